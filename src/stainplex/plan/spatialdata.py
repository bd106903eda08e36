"""The step that writes a sample's images and cells as a SpatialData store."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stainplex.jobs.step import Made, Step
from stainplex.plan.cells import source_samples
from stainplex.plan.config import MEASURED
from stainplex.plan.nuclei import NUCLEI
from stainplex.plan.sources import cells_file, he_source, multiplex_source, pair_file
from stainplex.plan.spatial import main_sources
from stainplex.plan.staining import stained_file
from stainplex.plan.study import Study
from stainplex.plan.untyped_cells import OUTLINES
from stainplex.study.sources import MultiplexSource, SlideSource

STORE = "results/spatialdata/{sample}.zarr"


def spatialdata_files(study: Study) -> list[str]:
    """The files of the target `spatialdata`: one for each sample that has cells."""
    names = {name for source in main_sources(study) for name in source_samples(study)[source]}
    return [STORE.format(sample=name) for name in sorted(names)]


@dataclass(frozen=True)
class CellFiles:
    cells: Path
    outlines: Path | None


@dataclass(frozen=True)
class SpatialdataStore(Step):
    is_optional = True

    he: SlideSource | None
    multiplex: MultiplexSource | None
    stained: Path | None
    measured: CellFiles | None
    virtual: CellFiles | None
    transform: Path | None
    is_apart: bool
    """Whether the measured cells are from a table that is not known to lie on the H&E."""

    @classmethod
    def plan(cls, study: Study, sample: str) -> Self:
        row, model = study.samples[sample], study.slide_model if study.samples[sample].he else None
        outlines = Made(OUTLINES.format(sample=sample)) if row.multiplex else None
        nuclei = Made(NUCLEI.format(sample=sample))
        return cls(
            he=he_source(study, sample) if row.he else None,
            multiplex=multiplex_source(study, sample) if row.multiplex else None,
            stained=stained_file(study, sample) if model and row.is_slide else None,
            measured=CellFiles(cells_file(MEASURED, sample), outlines) if row.is_measured else None,
            virtual=CellFiles(cells_file(model, sample), nuclei) if model else None,
            transform=pair_file("transform", sample) if row.is_pair else None,
            is_apart=row.is_slide and not row.aligned,
        )
