"""The steps that check measured images.

An image is compared with those of the training patients, so no test patient decides what a fit
reads. A pair is compared with pairs alone, so that no other sample touches a staining model.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from stainplex.jobs.step import Made, Step
from stainplex.plan.sources import deciding_transform, multiplex_source, qc_source
from stainplex.plan.study import Study
from stainplex.plan.untyped_cells import OUTLINES
from stainplex.settings import Names
from stainplex.study.sources import CheckedImage, MultiplexSource, QcSource, ReferenceImage

SAMPLES_TABLE, CHANNELS_TABLE = "results/qc/samples.csv", "results/qc/channels.csv"
OUTLINE_PICTURE = "results/qc/outlines/{sample}.png"


def qc_files(study: Study) -> list[str]:
    """The files of the target `qc`."""
    pictures = [OUTLINE_PICTURE.format(sample=name) for name in study.images]
    return [SAMPLES_TABLE, CHANNELS_TABLE, *pictures] if pictures else []


@dataclass(frozen=True)
class MeasureImage(Step):
    multiplex: MultiplexSource
    markers: Names | None
    external: bool
    nuclear: Names | None

    @classmethod
    def plan(cls, study: Study, sample: str) -> Self:
        external, nuclear = study.samples[sample].is_external, study.cohort_of(sample).nuclear
        return cls(multiplex_source(study, sample), study.config.markers, external, nuclear)


@dataclass(frozen=True)
class TrainingReference(Step):
    """Sums up the training patients' `pairs`, or all of their `images`."""

    learns_from = "training patients"

    images: list[ReferenceImage]

    @classmethod
    def plan(cls, study: Study, peers: str) -> Self:
        names = study.in_split(study.pairs if peers == "pairs" else study.images, "train")
        transforms = {name: deciding_transform(study, name, on_he=False) for name in names}
        return cls([ReferenceImage(_compared(study, name), transforms[name]) for name in names])


@dataclass(frozen=True)
class ExternalReference(Step):
    """Sums up each external cohort's own images. No fit reads them."""

    images: list[ReferenceImage]

    @classmethod
    def plan(cls, study: Study) -> Self:
        names = (name for name in study.images if study.samples[name].is_external)
        return cls([ReferenceImage(_compared(study, name)) for name in names])


@dataclass(frozen=True)
class QcTables(Step):
    images: list[CheckedImage]

    @classmethod
    def plan(cls, study: Study) -> Self:
        rows = (study.samples[name] for name in study.images)
        return cls(
            [CheckedImage(r.sample, r.patient, r.batch, qc_source(study, r.sample)) for r in rows]
        )


@dataclass(frozen=True)
class DrawOutlines(Step):
    multiplex: MultiplexSource
    markers: Names | None
    external: bool
    nuclear: Names | None
    outlines: Path

    @classmethod
    def plan(cls, study: Study, sample: str) -> Self:
        outlines = Made(OUTLINES.format(sample=sample))
        return cls(**vars(MeasureImage.plan(study, sample)), outlines=outlines)


def _compared(study: Study, sample: str) -> QcSource:
    """An image of a reference. The user's word on a channel changes no other sample's flags."""
    return replace(qc_source(study, sample), reference=None, sound=(), unsound=())
