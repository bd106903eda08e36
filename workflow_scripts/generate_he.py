"""Give a Raman map its class, a picture of the evidence, and a generated H&E."""

import zlib

import torch

from stainplex.formats.raman.prepared import PreparedMap
from stainplex.formats.slide import open_slide
from stainplex.formats.tables.sheet import write_sheet
from stainplex.jobs.step import Job
from stainplex.nets.device import pick_device
from stainplex.plan.raman import GenerateHe
from stainplex.plots.style import write_png
from stainplex.raman.generate import evidence_picture, fast_sampler, preview, write_generated
from stainplex.raman.model import load_raman_model
from stainplex.raman.reading import read_map
from stainplex.raman.settings import SIZES

fast_sampler(SIZES["small"], 2)  # It imports diffusers, which the forked jobs then share.


def main(step: GenerateHe, job: Job) -> None:
    torch.set_num_threads(job.threads)
    model = load_raman_model(step.model, pick_device())
    raman, classes = PreparedMap(step.prepared), model.card.classes
    reading = read_map(model, raman)
    rows = zip(classes, map(str, reading.probabilities.numpy()), strict=True)
    write_sheet(job.output["probabilities"], ["class", "probability"], rows)
    write_png(job.output["evidence"], evidence_picture(reading, classes))
    # Each map has noise of its own, or all of a class would get the same cells.
    seed = zlib.crc32(step.sample.encode(), step.seed)
    write_generated(job.output["image"], model, raman.grid, reading, step.settings, seed)
    with open_slide(job.output["image"]) as image:
        write_png(job.output["preview"], preview(image))
