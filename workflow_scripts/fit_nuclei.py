"""Train the nucleus U-Net on the training patients' annotated images."""

from pathlib import Path
from typing import Any

import numpy as np

from stainplex.cells.nuclei.examples import MAX_EXAMPLES, Example, cut_examples
from stainplex.cells.nuclei.network import NucleusCard
from stainplex.cells.nuclei.signals import he_signal, nuclear_signal
from stainplex.cells.nuclei.training import fit_network
from stainplex.cells.sample_regions import sample_regions
from stainplex.cells.shapes import Shapes
from stainplex.errors import StainplexError
from stainplex.formats.multiplex import open_multiplex
from stainplex.formats.objects import read_objects
from stainplex.formats.slide import Slide, open_slide
from stainplex.jobs.job import Job
from stainplex.nets.budget import Budget


def main(job: Job) -> None:
    images, seed = job.params["images"], job.params["seed"]
    rng = np.random.default_rng(seed)
    most = max(1, MAX_EXAMPLES // max(len(images), 1))
    cut = [_examples(image, most, rng, job.threads) for image in images]
    used = [image for image, examples in zip(images, cut, strict=True) if examples]
    if not used:
        raise StainplexError(
            "`cells.segmenter` is unet, and no training patient has nuclei in `he_nuclei` or "
            "`multiplex_nuclei`; add some, or name a trained network in `cells.from`"
        )
    card = NucleusCard(
        images=sorted({image["kind"] for image in used}),
        training_patients=sorted({image["patient"] for image in used}),
    )
    examples = [example for examples in cut for example in examples]
    budget = Budget(**job.params["budget"])
    fit_network(job.output["network"], examples, card, budget, seed, job.scratch, job.processes)


def _examples(
    source: dict[str, Any], most: int, rng: np.random.Generator, threads: int
) -> list[Example]:
    excluded_um = sample_regions(source["regions"]).exclude
    with (open_slide if source["kind"] == "he" else open_multiplex)(**source["image"]) as image:
        nuclear = source["nuclear"]
        signal = he_signal(image) if isinstance(image, Slide) else nuclear_signal(image, nuclear)
        nuclei = Shapes(read_objects(Path(source["nuclei"]), image))
        return cut_examples(signal, nuclei, most, rng, excluded_um, threads)
