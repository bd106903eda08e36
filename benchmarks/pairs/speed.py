"""Registration of fields, bent sections and IHC, and finding the cores of an array."""

import math
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import tifffile

from benchmarks.harness.case import Baseline, Case, Command, Function, Input, Rule
from benchmarks.inputs.studies import (
    BARE_PAIRS,
    SMALL_FIELDS,
    THREADS,
    draw_seed,
    draw_sides_um,
    write_counts,
    write_study,
)
from benchmarks.pairs.deformed import WAVELENGTHS_UM, deformation
from stainplex.formats.multiplex import open_multiplex
from stainplex.formats.ome_writer import write_image
from stainplex.formats.slide import open_slide
from stainplex.formats.stores.transform import Transform
from stainplex.imaging.stains import haematoxylin
from stainplex.pairs.register import register
from stainplex.pairs.signals import Signal
from stainplex.simulate.render import Window, render_he, render_ihc, render_multiplex
from stainplex.simulate.tissue import make_tissue, serial_section
from stainplex.tma.cores import dearray

HE, FIELD = "slide.tif", "field.tif"
FIELD_UM = 500
CORE_UM, PITCH_UM, ARRAY_MPP = 1000, 1400, 4
PLAIN_MPP, PLAIN_DEGREES = 4, 2
USUAL_RATE = "--max-jobs-per-timespan=100/1s"  # With the study's, it would wait a minute to exit.


def field_on_slide(mm2: float, rng: np.random.Generator) -> None:
    """Write a slide, and a field of the next section at any place and angle, perhaps mirrored."""
    tissue = make_tissue(draw_sides_um(mm2, rng), draw_seed(rng), margin=False)
    write_image(HE, render_he(tissue, Window.whole(tissue, 1)), mpp=1)
    centre_um = rng.uniform(0.4, 0.6, 2) * tissue.size_um
    pose = {"degrees": rng.uniform(0, 360), "mirrored": rng.random() < 0.5}
    window = Window.around(centre_um, (FIELD_UM, FIELD_UM), 1, **pose)
    write_counts(FIELD, render_multiplex(serial_section(tissue, 0.3, draw_seed(rng)), window))
    write_study([{"sample": "P", "he": HE, "multiplex": FIELD}])


def bent_section(mm2: float, rng: np.random.Generator) -> None:
    """Write a slide, and the nuclei of the whole next section, which is bent and turned."""
    side_um = round(1000 * math.sqrt(mm2))
    tissue = make_tissue((side_um, side_um), draw_seed(rng), margin=False)
    write_image(HE, render_he(tissue, window := Window.whole(tissue, 1)), mpp=1)
    nuclei = render_multiplex(serial_section(tissue, 0.3, draw_seed(rng)), window)[0]
    bent = deformation(side_um, 1, draw_seed(rng)).render(nuclei, 1)
    write_image(FIELD, bent[None], mpp=1, channels=["DNA1"], metadata={"is_counts": True})
    write_study([{"sample": "P", "he": HE, "multiplex": FIELD}])


def ihc_section(mm2: float, rng: np.random.Generator) -> None:
    """Write a slide, and the next section stained for CD8."""
    tissue = make_tissue(draw_sides_um(mm2, rng), draw_seed(rng), margin=False)
    write_image(HE, render_he(tissue, window := Window.whole(tissue, 1)), mpp=1)
    section = serial_section(tissue, 0.3, draw_seed(rng))
    write_image(FIELD, render_ihc(section, window, "CD8a"), mpp=1)
    write_study([{"sample": "P", "he": HE, "ihc": FIELD, "ihc_marker": "CD8a"}])


def array(cores: float, rng: np.random.Generator) -> None:
    """Write a tissue microarray of about that many cores, each a turned copy of one tissue."""
    tissue = make_tissue((CORE_UM, CORE_UM), draw_seed(rng), margin=False)
    core = render_he(tissue, Window.whole(tissue, ARRAY_MPP))
    radius, gap = len(core) // 2, (PITCH_UM - CORE_UM) // ARRAY_MPP // 2
    core[np.hypot(*(np.indices(core.shape[:2]) - radius)) > radius] = 245
    cell = np.pad(core, [(gap, gap), (gap, gap), (0, 0)], constant_values=245)
    turns = rng.integers(4, size=_grid_shape(cores))
    rows = [np.hstack([np.rot90(cell, turn) for turn in row]) for row in turns]
    write_image(HE, np.vstack(rows), mpp=ARRAY_MPP)


def _grid_shape(cores: float) -> tuple[int, int]:
    rows = max(round(math.sqrt(cores / 1.5)), 3)
    return rows, max(round(cores / rows), 3)


def search() -> Transform:
    with open_slide(HE) as slide, open_multiplex(FIELD) as image:
        nuclei = Signal.of_multiplex(image.select(image.nuclear()))
        found = register(Signal.of_slide(slide), nuclei, threads=THREADS)
    assert found.accepted, found.reason
    return found


def warp() -> None:
    with open_slide(HE) as slide:
        is_bent = min(slide.size_um) > min(WAVELENGTHS_UM)  # A smaller section stays nearly flat.
    assert search().warp or not is_bent


def find_cores() -> None:
    with open_slide(HE) as slide:
        written = round(math.prod(slide.size_um) / PITCH_UM**2)
    assert len(dearray(Path(HE)).cores) == written


def template_matching() -> float:
    """Do the coarse search alone, with the field's inner square at every angle and flip."""
    planes = haematoxylin(tifffile.imread(HE)), tifffile.imread(FIELD)[0]
    shrink = {"fx": 1 / PLAIN_MPP, "fy": 1 / PLAIN_MPP, "interpolation": cv2.INTER_AREA}
    scene, field = (cv2.resize(plane, None, **shrink) for plane in planes)
    side, edge, peaks = len(field), len(field) * 15 // 100, []
    for flipped, degrees in product((field, cv2.flip(field, 1)), range(0, 360, PLAIN_DEGREES)):
        turn = cv2.getRotationMatrix2D((side / 2, side / 2), degrees, 1)
        template = cv2.warpAffine(flipped, turn, (side, side))[edge:-edge, edge:-edge]
        peaks.append(cv2.matchTemplate(scene, template, cv2.TM_CCOEFF_NORMED).max())
    return max(peaks)


CASES = [
    Case(
        f"Find a field of {FIELD_UM} µm, with no hint",
        Input(2, "mm² of H&E", field_on_slide),
        [Function(search), Rule("pairs")],
        Baseline("OpenCV's template matching", Function(template_matching)),
    ),
    Case(
        "Register and warp a bent section",
        Input(5, "mm² in one pair", bent_section),
        [Function(warp), Rule("pairs")],
    ),
    Case("Register and unmix IHC", Input(2, "mm² of IHC", ihc_section), [Rule("pairs")]),
    Case(
        "Find the cores of a TMA",
        Input(24, f"cores, at {ARRAY_MPP} µm", array),
        [Function(find_cores), Command(f"stainplex dearray {HE} --out cores.csv")],
    ),
    Case(
        "Prepare many small fields",
        SMALL_FIELDS,
        [Rule("pairs")],
        Baseline(
            "A bare rule that only reads both images",
            Command(f"snakemake --snakefile {BARE_PAIRS} --cores {THREADS} {USUAL_RATE}"),
            small_only=True,
        ),
    ),
]
