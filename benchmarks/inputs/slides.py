"""Studies of one H&E slide, a mosaic of real fields, with models whose weights are random."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.harness.case import Input
from benchmarks.inputs import models
from benchmarks.inputs.mosaic import MPP, write_mosaic
from benchmarks.inputs.studies import draw_seed, draw_sides_um, write_study
from stainplex.core.model_folder import save_model
from stainplex.imaging.scaling import Scaling
from stainplex.nets.networks.resunet import resunet
from stainplex.staining.model import load_model

SLIDE, MODELS = "slide.tif", Path("models")
MODEL, CHECKPOINT = MODELS / "default", MODELS / models.CHECKPOINT
STRIP_ROWS = 64


def slide(mm2: float, rng: np.random.Generator, markers: int = 11, **storage) -> None:
    """Write a study of one slide of `mm2`, with a model and gates."""
    write_models(markers)
    write_slide(mm2, rng, **storage)
    gates = {"CD8 T cell": ["M0>0.4"], "Tumour": ["M1>0.4"]}
    stained = {"default": {"from": str(MODEL)}}
    write_study([{"sample": "P", "he": SLIDE}], models=stained, cell_types={"gates": gates})


def write_slide(mm2: float, rng: np.random.Generator, **storage) -> None:
    shape = tuple(round(side / storage.get("mpp", MPP)) for side in draw_sides_um(mm2, rng))
    write_mosaic(Path(SLIDE), shape, seed=draw_seed(rng), **storage)


def write_models(markers: int) -> None:
    """Write models with random weights. The default one has a scaling, as a trained one would."""
    MODELS.mkdir()
    write_mosaic(MODELS / SLIDE, 1024)  # for the weights to be scaled to
    models.write_models(MODELS)
    names = [f"M{number}" for number in range(markers)]
    channels = [{"marker": name, "floor": 0, "clip": 50, "cofactor": 1} for name in names]
    card = load_model(MODEL).card
    own = {"markers": names, "scaling": Scaling(is_counts=True, otsu=False, channels=channels)}
    card = card.model_copy(update=own | {"network": card.network | {"out_channels": markers}})
    image = models.read_corner(MODELS / SLIDE, 1024)[..., ::2, ::2]
    save_model(MODEL, models.synthetic_weights(resunet(markers, 2), image), card)


def striped(mm2: float, rng: np.random.Generator) -> None:
    """Write the same study, with the slide as one level in strips."""
    slide(mm2, rng)
    scale = {"resolution": (1e4 / MPP,) * 2, "resolutionunit": "CENTIMETER"}
    pixels = tifffile.imread(SLIDE)
    tifffile.imwrite(SLIDE, pixels, rowsperstrip=STRIP_ROWS, compression="jpeg", **scale)


def without_model(mm2: float, rng: np.random.Generator) -> None:
    """Write a study of the same slide alone."""
    write_slide(mm2, rng)
    write_study([{"sample": "P", "he": SLIDE}])


def slide_input(mm2: float, about: str, make: Callable[..., None] = slide, **options) -> Input:
    return Input(mm2, f"mm², {about}", partial(make, **options), public=True)


USUAL = slide_input(0.6, f"JPEG at {MPP} µm")
