"""Embed each patch of the H&E in every pair's field."""

from stainplex.cells.sample_regions import sample_regions
from stainplex.formats.slide import open_slide
from stainplex.jobs.job import Job
from stainplex.jobs.progress import progress
from stainplex.outcomes.patches.extract import extract
from stainplex.outcomes.patches.fields import field_patches
from stainplex.outcomes.patches.networks import he_extractor
from stainplex.staining.model import load_model


def main(job: Job) -> None:
    extractor = he_extractor(job.params, job.input.get("model"), load_model, job.threads)
    job.output["features"].mkdir()
    for sample, field in progress(job.params["fields"].items(), "fields", unit="field"):
        patches = field_patches(field, sample_regions(field["regions"]).exclude, job.threads)
        with open_slide(field["he"]) as slide:
            extract(job.output["features"] / f"{sample}.h5", patches, slide.read, extractor)
