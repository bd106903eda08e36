"""The demo: a small simulated study that gives every stage something to do."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from stainplex.formats.ome_writer import write_image
from stainplex.formats.table import write_table
from stainplex.simulate.raman import simulate_map, write_map_table
from stainplex.simulate.render import MARKERS, Window, render_he, render_multiplex
from stainplex.simulate.tissue import Compartment, Phenotype, Tissue, make_tissue, serial_section

PHENOTYPES: tuple[Phenotype, ...] = ("inflamed", "excluded", "desert")
HE_MPP, MULTIPLEX_MPP = 0.5, 1.0
BLOCK_UM, FIELD_UM, SLIDE_UM = (700, 700), (450, 450), (1500, 1200)
SHARED_CELLS = 0.4
FURTHER_PAIRS = 12  # so that there are patients enough for verdicts
MAP_SHAPE, MAP_STEP_UM = (32, 48), 2.5
METALS = ("Ir191", "Dy162", "Er170", "Gd156", "Dy161")
CONFIG = """\
# A simulated study. It proves the wiring; its scores say nothing about real tissue.
name: Demo
samples: samples.csv
split: {test: 0.34, validation: 0.3, stratify: [immune_phenotype]}
models:
  default: {recipe: stainplex, steps: 400}
evaluation: {tsne_cells: 400}
cell_types:
  gates:
    CD8 T cell: [CD3+, CD8a+]
    CD4 T cell: [CD3+]
    B cell: [CD20+]
    Tumour: [SOX10+]
immune: {margin_um: 150} # these tumours are too small for the usual 500
tokens: {sources: [default], clusters: 6, steps: 40, batch_size: 4, layers: 2, width: 32, heads: 2}
patches: {encoder: staining} # so that nothing is downloaded
outcomes: # these patients are too few for the usual five folds, or to prove anything
  hot:
    label: immune_phenotype
    classes: {hot: [inflamed], cold: [desert, excluded]}
    arms: [frequencies, density, markers, neighbours, tokens]
    folds: 2
  survival: {time: months, event: died, folds: 2}
raman: {label: infiltrate, size: small, steps: 2200}
"""
MEAN_SURVIVAL_MONTHS, FOLLOW_UP_MONTHS = {"inflamed": 90, "excluded": 25, "desert": 10}, 60
Row = dict[str, Any]


def write_demo(folder: Path, seed: int = 0) -> None:
    """Writes 18 pairs, a mislabelled pair, a slide of each phenotype, Raman maps and sheets."""
    (folder / "raw").mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    phenotypes = {f"P{number + 1}": PHENOTYPES[number % 3] for number in range(9 + FURTHER_PAIRS)}
    patients = list(phenotypes.items())
    rows = [_pair(folder, *patient, rng, aligned=patient[0] == "P1") for patient in patients[:6]]
    rows.append(_mislabelled_pair(folder, rows[1], rng))
    rows += [_slide(folder, *patient, rng) for patient in patients[6:9]]
    for number in (0, 1, 3, 4):  # two hot and two cold
        rows[number] |= _raman_map(folder, *patients[number], number)
    follow_up = [_patient(*patient, rng) for patient in patients[:9]]
    for patient in patients[9:]:
        rows.append(_pair(folder, *patient, rng, aligned=False))
        follow_up.append(_patient(*patient, rng))
    write_table(folder / "samples.csv", pd.DataFrame(rows))
    write_table(folder / "patients.csv", pd.DataFrame(follow_up))
    write_table(folder / "panel.csv", pd.DataFrame({"channel": METALS, "name": MARKERS}))
    (folder / "config.yaml").write_text(CONFIG)


def write_he(folder: Path, name: str, tissue: Tissue) -> str:
    """Writes a tissue's H&E under `folder`, and returns its path for the sheet."""
    path = f"raw/{name}.he.ome.tif"
    pixels = render_he(tissue, Window.whole(tissue, HE_MPP))
    write_image(folder / path, pixels, mpp=HE_MPP, metadata={"simulated": True})
    return path


def write_multiplex(folder: Path, name: str, tissue: Tissue, field: Window) -> str:
    """Writes a field's ion counts under `folder`, and returns their path for the sheet."""
    path = f"raw/{name}.imc.ome.tif"
    counts, about = render_multiplex(tissue, field), {"simulated": True, "is_counts": True}
    write_image(folder / path, counts, mpp=field.mpp, channels=METALS, metadata=about)
    return path


def write_regions(folder: Path, name: str, tissue: Tissue) -> str:
    """Writes the true compartments as QuPath would, and returns their path for the sheet."""
    path = f"raw/{name}.geojson"
    regions = {
        "Tumor": tissue.region(Compartment.TUMOUR),
        "Stroma": tissue.region(Compartment.STROMA, Compartment.LYMPHOID),
    }
    features = [
        {
            "type": "Feature",
            "geometry": shapely.transform(region, lambda um: um / HE_MPP).__geo_interface__,
            "properties": {"objectType": "annotation", "classification": {"name": label}},
        }
        for label, region in regions.items()
    ]
    (folder / path).write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def _patient(patient: str, phenotype: Phenotype, rng: np.random.Generator) -> Row:
    months = round(MEAN_SURVIVAL_MONTHS[phenotype] * rng.weibull(3), 1)
    follow_up = {"months": min(months, FOLLOW_UP_MONTHS), "died": int(months < FOLLOW_UP_MONTHS)}
    return {"patient": patient, "immune_phenotype": phenotype, **follow_up}


def _pair(
    folder: Path, patient: str, phenotype: Phenotype, rng: np.random.Generator, aligned: bool
) -> Row:
    """Writes a pair and returns its row. An unaligned field is of the next section, and turned."""
    name = f"{patient}_field"
    tissue = make_tissue(FIELD_UM if aligned else BLOCK_UM, _seed(rng), phenotype, margin=False)
    if aligned:
        section, field = tissue, Window.whole(tissue, MULTIPLEX_MPP)
    else:
        section, field = serial_section(tissue, SHARED_CELLS, _seed(rng)), _any_field(rng)
    return {
        "sample": name,
        "patient": patient,
        "he": write_he(folder, name, tissue),
        "multiplex": write_multiplex(folder, name, section, field),
        "aligned": "true" if aligned else "",
    }


def _mislabelled_pair(folder: Path, pair: Row, rng: np.random.Generator) -> Row:
    """Writes a field of another block and lists it with this pair's H&E, to be rejected."""
    name = f"{pair['patient']}_wrong_block"
    stranger = make_tissue(BLOCK_UM, _seed(rng), margin=False)
    multiplex = write_multiplex(folder, name, stranger, _any_field(rng))
    return pair | {"sample": name, "multiplex": multiplex}


def _slide(folder: Path, patient: str, phenotype: Phenotype, rng: np.random.Generator) -> Row:
    name = f"{patient}_slide"
    tissue = make_tissue(SLIDE_UM, _seed(rng), phenotype)
    he, regions = write_he(folder, name, tissue), write_regions(folder, name, tissue)
    return {"sample": name, "patient": patient, "he": he, "regions": regions}


def _raman_map(folder: Path, patient: str, phenotype: Phenotype, number: int) -> Row:
    path, is_hot = f"raw/{patient}.raman.csv", phenotype == "inflamed"
    counts = simulate_map(np.full(MAP_SHAPE, is_hot), MAP_STEP_UM, number, 0)
    write_map_table(folder / path, counts, MAP_STEP_UM)
    return {"raman": path, "infiltrate": "hot" if is_hot else "cold"}


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**32))


def _any_field(rng: np.random.Generator) -> Window:
    x, y = np.divide(BLOCK_UM, 2) + rng.uniform(-30, 30, 2)
    degrees, mirrored = rng.uniform(0, 360), rng.random() < 0.5
    return Window.around((x, y), FIELD_UM, MULTIPLEX_MPP, degrees=degrees, mirrored=mirrored)
