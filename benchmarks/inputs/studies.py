"""Simulated studies that several stages are timed on, and ways into their results."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import yaml
from pyarrow import csv

from benchmarks.harness.case import Input
from stainplex.cli.init import init_study
from stainplex.core.machine import usable_cores
from stainplex.core.pair import Pair
from stainplex.formats.ome_writer import write_image
from stainplex.plan.pairs import pair_sources
from stainplex.plan.study import load_study
from stainplex.simulate import arrangements, render
from stainplex.simulate.tissue import make_tissue
from stainplex.study.sources import accepted_pairs

THREADS = usable_cores()
MANY_MARKERS = 40
TRAINING_STEPS = 10
PATIENTS = 4
BARE_PAIRS = "bare.smk"
BARE_RULES = """\
import sys

rule all:
    input: expand("bare/{sample}", sample=glob_wildcards("{sample}.he.tif").sample)

rule read:
    input: "{sample}.he.tif", "{sample}.imc.tif"
    output: touch("bare/{sample}")
    shell: "{sys.executable} -c 'import sys, tifffile; [*map(tifffile.imread, sys.argv[1:])]' "
        "{input}"
"""


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def draw_sides_um(mm2: float, rng: np.random.Generator) -> tuple[int, int]:
    """The width and height of an area; either may be up to twice the other."""
    stretch = 2 ** rng.uniform(-0.5, 0.5)
    return round(1000 * math.sqrt(mm2) * stretch), round(1000 * math.sqrt(mm2) / stretch)


def create_study(folder: Path, samples: pd.DataFrame, config: Mapping[str, Any]) -> Path:
    """Start a study in `folder` with this sheet and config, or replace those of one that exists."""
    init_study(folder)
    samples.to_csv(folder / "samples.csv", index=False)
    (folder / "config.yaml").write_text(yaml.safe_dump(dict(config), sort_keys=False))
    return folder


def write_study(samples: Iterable[Mapping[str, Any]], **config: Any) -> None:
    """Write the sheets and config here. Each row is a patient, and may state their `split`."""
    sheet = pd.DataFrame(samples).assign(patient=lambda rows: rows["sample"])
    sheet.drop(columns="split", errors="ignore").to_csv("samples.csv", index=False)
    sheet.filter(["patient", "split"]).to_csv("patients.csv", index=False)
    Path("config.yaml").write_text(yaml.safe_dump({"samples": "samples.csv", **config}))


def write_counts(path: str, counts: np.ndarray, markers: int = len(render.MARKERS)) -> str:
    """Write a multiplex image. Markers beyond the simulated ones repeat those."""
    names = [*render.MARKERS, *(f"M{number}" for number in range(len(counts), markers))]
    counts = np.resize(counts, (markers, *counts.shape[1:]))
    write_image(path, counts, mpp=1, channels=names, metadata={"is_counts": True})
    return path


def write_pair(name: str, mm2: float, rng: np.random.Generator, **panel: int) -> dict[str, Any]:
    tissue, he = (
        make_tissue(draw_sides_um(mm2, rng), draw_seed(rng), margin=False),
        f"{name}.he.tif",
    )
    write_image(he, render.render_he(tissue, render.Window.whole(tissue, 0.5)), mpp=0.5)
    counts = render.render_multiplex(tissue, render.Window.whole(tissue, 1))
    multiplex = write_counts(f"{name}.imc.tif", counts, **panel)
    return {"sample": name, "he": he, "multiplex": multiplex, "aligned": True}


def prepared_pairs(*splits: str) -> list[Pair]:
    study = load_study()
    names = [name for split in splits for name in study.in_split(study.pairs, split)]
    # The target `pairs` runs no quality control, and no simulated channel would fail it.
    return accepted_pairs(replace(source, qc=None) for source in pair_sources(study, names))


def write_cell_table(path: str, table: pd.DataFrame, rng: np.random.Generator) -> str:
    """Write a cell table, with markers of noise added up to `MANY_MARKERS`."""
    extra = range(len(arrangements.MARKERS), MANY_MARKERS)
    table = table.assign(**{f"M{number}": rng.gamma(2, size=len(table)) for number in extra})
    table = table.astype({"cell_type": str}).round(3)
    csv.write_csv(pa.Table.from_pandas(table), path)
    return path


def _pairs(mm2: float, rng: np.random.Generator, **panel: int) -> None:
    splits = ["train", "train", "validation", "test", "test"]
    rows = [
        write_pair(f"P{number}", mm2 / len(splits), rng, **panel) | {"split": split}
        for number, split in enumerate(splits)
    ]
    models = {"default": {"steps": TRAINING_STEPS}}
    write_study(rows, seed=draw_seed(rng), models=models, evaluation={"tsne_cells": 400})


def _small_fields(count: float, rng: np.random.Generator) -> None:
    rows = [write_pair(f"P{number}", 0.02, rng) for number in range(math.ceil(count))]
    Path(BARE_PAIRS).write_text(BARE_RULES)
    write_study(rows, seed=draw_seed(rng), models={"default": {"steps": TRAINING_STEPS}})


def _cohort(cells: float, rng: np.random.Generator) -> None:
    tables = arrangements.two_groups("mixing", PATIENTS, int(cells / PATIENTS), draw_seed(rng))
    rows = [
        {"sample": f"P{number}", "cells": write_cell_table(f"P{number}.csv", table, rng)}
        for number, (_, table) in enumerate(tables)
    ]
    write_study(
        rows,
        seed=draw_seed(rng),
        cell_types={"max_cells": 5000},
        immune={"margin_um": 50, "tumour_types": list(arrangements.TYPES)[:3]},
        tokens={"steps": 10, "batch_size": 4, "layers": 2, "width": 64},
    )


PAIRS = Input(0.5, "mm² in five pairs", _pairs)
WIDE_PANEL = Input(
    0.3, f"mm² in five pairs of {MANY_MARKERS} markers", partial(_pairs, markers=MANY_MARKERS)
)
SMALL_FIELDS = Input(50, "pairs of 0.02 mm²", _small_fields)
COHORT = Input(20_000, f"cells of {MANY_MARKERS} markers, in {PATIENTS} tables", _cohort)
