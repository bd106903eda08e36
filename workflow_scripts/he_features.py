"""Embed each patch of a slide's H&E."""

from stainplex.cells.sample_regions import sample_regions
from stainplex.formats.slide import open_slide
from stainplex.jobs.job import Job
from stainplex.outcomes.patches.extract import extract
from stainplex.outcomes.patches.grid import tissue_patches
from stainplex.outcomes.patches.networks import he_extractor
from stainplex.staining.model import load_model


def main(job: Job) -> None:
    with open_slide(**job.params["he"]) as slide:
        patches = tissue_patches(slide, sample_regions(job.params["regions"]).exclude, job.threads)
        extractor = he_extractor(job.params, job.input.get("model"), load_model, job.threads)
        extract(job.output["features"], patches, slide.read, extractor)
