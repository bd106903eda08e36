"""From images to typed cells through `snakemake`, beside release 0.3.0 on the same files.

`slide` is a mosaic of real H&E fields, stained by HistoPlexer's network with random weights.
`dim_slide` has the dim checkpoint, which like a trained one may run in bfloat16.
`fields` are simulated multiplex fields of 0.25 mm². All are typed by gates.
"""

import argparse
import secrets
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness.measure import BIN, CHECKOUT, Cost, run_process
from benchmarks.harness.table import print_table
from benchmarks.inputs import slides
from benchmarks.inputs.models import CHECKPOINT, DIM_CHECKPOINT
from benchmarks.inputs.studies import draw_seed, write_counts, write_study
from stainplex.simulate import render
from stainplex.simulate.tissue import make_tissue

RELEASE = "b7685bd"
FIELD_UM, DISTINCT_FIELDS = 500, 10


def slide(checkpoint: str, raw: Path, size: float, rng: np.random.Generator) -> Callable[[], None]:
    slides.slide(size, rng)
    models = {"default": {"from": str(raw / slides.MODELS / checkpoint)}}
    gates = {"CD8 T cell": ["CD8a>0.4"], "Tumour": ["SOX10>0.4"]}
    rows = [{"sample": "P", "he": raw / slides.SLIDE}]
    return lambda: write_study(rows, models=models, cell_types={"gates": gates})


def fields(raw: Path, size: float, rng: np.random.Generator) -> Callable[[], None]:
    shape = FIELD_UM, FIELD_UM
    tissues = [make_tissue(shape, draw_seed(rng), margin=False) for _ in range(DISTINCT_FIELDS)]
    counts = [render.render_multiplex(own, render.Window.whole(own, 1)) for own in tissues]
    rows = []
    for number in range(int(size)):  # Each is rolled, so that no two files are the same.
        rolled = np.roll(counts[number % DISTINCT_FIELDS], number, axis=2)
        path = write_counts(str(raw / f"F{number}.ome.tif"), rolled)
        rows.append({"sample": f"F{number}", "multiplex": path})
    gates = {"CD8 T cell": ["CD3+", "CD8a+"], "Tumour": ["SOX10+"]}
    return lambda: write_study(rows, cell_types={"gates": gates})


PARTS = {
    "slide": partial(slide, CHECKPOINT),
    "dim_slide": partial(slide, DIM_CHECKPOINT),
    "fields": fields,
}


def run(study: Path, code: Path, write_sheets: Callable[[], None]) -> Cost:
    """The cost of `snakemake cells` in a new study, with the stainplex in the checkout `code`."""
    with_code = ["env", f"PYTHONPATH={code / 'src'}"]
    run_process([*with_code, BIN / "stainplex", "init", study], quiet=True)
    with chdir(study):
        write_sheets()
    return run_process([*with_code, BIN / "snakemake", "cells", "--cores", "all"], study, True)


def results_mb(study: Path) -> float:
    """The size of the samples' results, but for stained images."""
    folders = (study / "results" / name for name in ("stained", "cells"))
    files = (path for folder in folders for path in folder.rglob("*.*"))
    return sum(path.stat().st_size for path in files if path.suffix != ".tif") / 1e6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mm2", type=float, default=200, help="of the slide")
    parser.add_argument("--count", type=int, default=500, help="of fields")


def main(only: list[str], mm2: float, count: int) -> None:
    seed, rows = secrets.randbelow(10_000), []
    for name in only:
        with tempfile.TemporaryDirectory() as folder, chdir(raw := Path(folder)):
            (release := raw / "release").mkdir()
            packed = subprocess.check_output(["git", "-C", CHECKOUT, "archive", RELEASE])
            subprocess.run(["tar", "-C", release, "-x"], input=packed, check=True)
            size = count if name == "fields" else mm2
            write_sheets = PARTS[name](raw, size, np.random.default_rng(seed))
            for label, code in {"0.3.0": release, "now": CHECKOUT}.items():
                cost = run(raw / label, code, write_sheets)
                rows.append([f"{name}, {size:g}", label, *cost, results_mb(raw / label)])
    header = "Release", "Seconds", "CPU seconds", "Peak GB", "MB beside stained images"
    print_table([f"Seed {seed}", *header], rows)
