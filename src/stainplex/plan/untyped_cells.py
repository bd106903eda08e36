"""Measured cells before they are typed, and the step that corrects their batches."""

from dataclasses import dataclass, replace
from typing import Self

from stainplex.jobs.step import Made, Step
from stainplex.plan.origins import TO_CELLS, columns
from stainplex.plan.sources import cell_source, qc_source
from stainplex.plan.study import Study
from stainplex.study.sources import BatchSource, CellSource, QcSource

IMAGE_CELLS = "work/cells/images/{sample}.parquet"
TABLE_CELLS = "work/cells/tables/{sample}.parquet"
OUTLINES = "work/cells/outlines/{sample}.parquet"
BATCH_CORRECTIONS = "results/qc/batches/{values}.json"


def untyped_file(study: Study, sample: str) -> Made:
    """The file of a sample's measured cells before they are typed."""
    path = IMAGE_CELLS if study.samples[sample].multiplex else TABLE_CELLS
    return Made(path.format(sample=sample))


def to_measured_cells(study: Study) -> frozenset[str]:
    """The keys and columns that shape measured cells. Batches count only if they are corrected."""
    return TO_CELLS | columns("batch") if study.config.qc.correct_batches else TO_CELLS


@dataclass(frozen=True)
class FitBatches(Step):
    """Fits the batches' correction for the `values` of `images`, or for those of `tables`."""

    learns_from = "training patients"

    samples: list[CellSource]
    batches: dict[str, str]
    """By sample. One with no batch still counts towards what is usual."""

    @classmethod
    def plan(cls, study: Study, values: str) -> Self:
        images = set(study.images)
        names = [name for name in study.measured if (name in images) == (values == "images")]
        names = study.in_split(names, "train")
        batches = {name: study.samples[name].batch or "" for name in names}
        return cls([_uncorrected(study, name) for name in names], batches)


def untyped_cells(study: Study, names: list[str]) -> list[CellSource]:
    """These samples' cells as a fit reads them: after quality control and any correction."""
    return [replace(_uncorrected(study, name), batch=batch_source(study, name)) for name in names]


def _uncorrected(study: Study, sample: str) -> CellSource:
    source = cell_source(study, sample, untyped_file(study, sample))
    return replace(source, qc=image_qc(study, sample))


def batch_source(study: Study, sample: str) -> BatchSource | None:
    """The correction of a sample's batch. An external cohort has no training patient to fit one."""
    row = study.samples[sample]
    if not (study.config.qc.correct_batches and row.batch) or row.is_external:
        return None
    path = BATCH_CORRECTIONS.format(values="images" if row.multiplex else "tables")
    return BatchSource(row.batch, Made(path))


def image_qc(study: Study, sample: str) -> QcSource | None:
    return qc_source(study, sample) if study.samples[sample].multiplex else None
