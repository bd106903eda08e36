"""Fit the correction of batches on the training patients' measured cells."""

from collections.abc import Iterator
from dataclasses import replace

from anndata import AnnData

from stainplex.cells.failed_channels import without_failed_channels
from stainplex.cells.sample_regions import included_samples
from stainplex.formats.stores.untyped_cells import read_untyped
from stainplex.jobs.step import Job
from stainplex.plan.untyped_cells import FitBatches
from stainplex.qc.batches import fit_corrections


def main(step: FitBatches, job: Job) -> None:
    fit_corrections(_samples(step)).write(job.output["corrections"])


def _samples(step: FitBatches) -> Iterator[tuple[str, str, AnnData]]:
    """Yields each batch, patient and cells. A channel whose only fault is its batch is kept."""
    samples = included_samples([replace(own, qc=None) for own in step.samples], read_untyped)
    for source, (name, patient, cells) in zip(step.samples, samples, strict=True):
        sound = without_failed_channels(cells, source.qc, corrected=cells.var_names)
        yield step.batches[name], patient, sound
