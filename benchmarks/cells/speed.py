"""Finding, measuring and typing cells."""

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score

from benchmarks.cells import plain
from benchmarks.harness.case import Baseline, Case, Function, Input, Rule, Seconds
from benchmarks.harness.measure import time_call
from benchmarks.inputs.slides import SLIDE, USUAL, slide_input, without_model
from benchmarks.inputs.studies import (
    COHORT,
    MANY_MARKERS,
    THREADS,
    draw_seed,
    draw_sides_um,
    write_counts,
    write_study,
)
from stainplex.cells.measure import Measurement, lay_out
from stainplex.cells.nuclei.find import find_nuclei, watershed_centres
from stainplex.cells.nuclei.signals import nuclear_signal
from stainplex.cells.shapes import Shapes
from stainplex.cells.types.classifier import Forest
from stainplex.cells.virtual import virtual_values
from stainplex.formats.multiplex import open_multiplex
from stainplex.formats.slide import open_slide
from stainplex.imaging.pseudo_cells import disc_means
from stainplex.simulate.render import Window, render_multiplex
from stainplex.simulate.tissue import make_tissue

STAINED, MULTIPLEX = "results/stained/default/P.ome.tif", "multiplex.tif"
RADIUS_PX, TIMED_CELLS = 5, 100
TRAINING_CELLS = 5000


def virtual_cells() -> None:
    with open_slide(SLIDE) as slide, open_multiplex(STAINED, filter_hot_pixels=False) as stained:
        virtual_values(stained, watershed_centres(slide, THREADS), threads=THREADS)


def multiplex(mm2: float, rng: np.random.Generator) -> None:
    tissue = make_tissue(draw_sides_um(mm2, rng), draw_seed(rng), margin=False)
    write_counts(MULTIPLEX, render_multiplex(tissue, Window.whole(tissue, 1)), MANY_MARKERS)
    write_study([{"sample": "P", "multiplex": MULTIPLEX}])


def measured_cells() -> None:
    with open_multiplex(MULTIPLEX) as image:
        nuclei = Shapes(find_nuclei(nuclear_signal(image, threads=THREADS), threads=THREADS))
        list(Measurement(image, lay_out(nuclei)).outlines(THREADS))


def scattered(cells: float, rng: np.random.Generator) -> None:
    """Write an image of noise, and cell centres at random, 10,000 to the mm²."""
    width, height = draw_sides_um(cells / 10_000, rng)
    np.save("image.npy", rng.random((11, height, width), np.float32))
    np.save("centres.npy", rng.random((round(cells), 2)) * (width, height))


def discs() -> None:
    disc_means(np.load("image.npy"), np.load("centres.npy"), RADIUS_PX)


def masked_discs() -> Seconds:
    image, centres = np.moveaxis(np.load("image.npy"), 0, -1).copy(), np.load("centres.npy")
    few = centres[:TIMED_CELLS]
    seconds = time_call(plain.masking_loop, image, few, RADIUS_PX).seconds
    return Seconds(seconds * len(centres) / len(few))


def forest(cells: float, rng: np.random.Generator) -> None:
    """Write a fitted forest, as ours and as scikit-learn's, and the cells to type with it."""
    kinds = rng.integers(5, size=TRAINING_CELLS + round(cells))
    values = rng.gamma(1 + 6 * np.eye(5, MANY_MARKERS)[kinds]).astype(np.float32)
    peer = RandomForestClassifier(max_depth=30, n_jobs=THREADS).fit(
        values[:TRAINING_CELLS], kinds[:TRAINING_CELLS]
    )
    Path("forests").write_bytes(
        pickle.dumps((Forest.from_sklearn(peer), peer, values[TRAINING_CELLS:]))
    )


def type_cells() -> None:
    ours, _, values = pickle.loads(Path("forests").read_bytes())
    ours.predict(values, THREADS)


def type_with_sklearn() -> None:
    _, peer, values = pickle.loads(Path("forests").read_bytes())
    peer.predict(values)


def plain_typing() -> None:
    """Fit and score a forest in one process, with no interval and nothing written."""
    first, *others = (pd.read_csv(path) for path in sorted(Path().glob("P*.csv")))
    markers, known = first.columns.drop(["x_um", "y_um", "cell_type"]), first[:TRAINING_CELLS]
    peer = RandomForestClassifier(max_depth=30, n_jobs=THREADS).fit(
        known[markers], known["cell_type"]
    )
    for table in (first, *others):
        f1_score(table["cell_type"], peer.predict(table[markers]), average="macro")


CASES = [
    Case(
        "Find a slide's nuclei, and measure its virtual markers",
        USUAL,
        [Function(virtual_cells), Rule("cells")],
        Baseline("scikit-image", Function(partial(plain.virtual_cells, SLIDE, STAINED))),
        after="stain",
    ),
    Case(
        "Find, measure and map the nuclei of H&E alone",
        slide_input(2, "with no model", without_model),
        [Rule("results/morphology/samples.csv")],
    ),
    Case(
        "Segment and measure a multiplex image",
        Input(0.3, f"mm² of {MANY_MARKERS} markers", multiplex),
        [Function(measured_cells), Rule("cells")],
        Baseline("scikit-image", Function(partial(plain.measured_cells, MULTIPLEX))),
    ),
    Case(
        "Pseudo-cells",
        Input(1000, "cells of 11 markers", scattered),
        [Function(discs)],
        Baseline("A mask for each cell, extrapolated", Function(masked_discs)),
    ),
    Case(
        "Type cells with a forest",
        Input(100_000, f"cells of {MANY_MARKERS} markers", forest),
        [Function(type_cells)],
        Baseline("scikit-learn", Function(type_with_sklearn)),
    ),
    Case(
        "Read tables, fit a classifier and score it",
        COHORT,
        [Rule("cells")],
        Baseline("pandas and scikit-learn", Function(plain_typing)),
    ),
]
