"""Find the nuclei of a slide, or of a pair's prepared H&E, which is in the multiplex's frame."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np

from stainplex.cells.nuclei.choice import choose_segmenter
from stainplex.cells.nuclei.find import find_nuclei
from stainplex.cells.nuclei.signals import he_signal
from stainplex.formats.objects import corners_um, on_image, read_objects, viewer_matrix
from stainplex.formats.outlines import Outlines, write_outlines
from stainplex.formats.slide import Slide, open_slide
from stainplex.formats.transform import read_transform
from stainplex.imaging.affine import apply
from stainplex.jobs.job import Job

log = logging.getLogger(__name__)
REJECTED = "none, as the pair was rejected"


def main(job: Job) -> None:
    cv2.setNumThreads(1)  # tiles run side by side
    with ExitStack() as images:
        slide = field = images.enter_context(open_slide(**job.params["he"]))
        to_he, accepted = np.eye(3), True
        if "transform" in job.input:
            transform = read_transform(job.input["transform"])
            to_he, accepted = transform.matrix, transform.accepted
            field = images.enter_context(open_slide(job.input["prepared"]))
        method, nuclei = _nuclei(job, slide, field, to_he) if accepted else (REJECTED, iter(()))
        count = write_outlines(
            job.output["nuclei"],
            nuclei,
            segmenter=method,
            to_he_um=to_he.tolist(),
            to_viewer_px=(viewer_matrix(slide) @ to_he).tolist(),
            field_um=apply(to_he, corners_um(field)).tolist() if accepted else None,
        )
    log.info("%d nuclei; segmenter: %s", count, method)


def _nuclei(
    job: Job, slide: Slide, field: Slide, to_he: np.ndarray
) -> tuple[str, Iterator[Outlines]]:
    if given := job.params["given"]:
        moved = (batch.moved(np.linalg.inv(to_he)) for batch in read_objects(Path(given), slide))
        return "given", (batch.where(on_image(batch.centres_um, field)) for batch in moved)
    signal = he_signal(field, job.threads)
    segmenter = choose_segmenter(signal, job.input.get("network") or job.params["network"])
    return segmenter.name, find_nuclei(signal, segmenter, job.threads)
