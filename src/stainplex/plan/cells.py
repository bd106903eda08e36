"""The steps that measure cells."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from stainplex.formats.cell_tables.dialects import sidecars
from stainplex.jobs.step import Made, Step
from stainplex.plan.calibration import calibration_folder
from stainplex.plan.cell_types import classifier_folder, score_files
from stainplex.plan.config import MEASURED
from stainplex.plan.morphology import MORPHOLOGY, morphology_files, morphology_samples
from stainplex.plan.nuclei import CELLPROFILER_LABELS, NETWORK, NUCLEI, network_for, trains_network
from stainplex.plan.patches import features_before_dropping
from stainplex.plan.sources import CELLS, multiplex_source, qc_source, table_source
from stainplex.plan.staining import Stained, stained_file, tiles_file
from stainplex.plan.study import Study
from stainplex.plan.untyped_cells import OUTLINES
from stainplex.settings import Names
from stainplex.study.sources import MultiplexSource, QcSource, TableSource

GEOJSON = "results/cells/{source}/{sample}.geojson"
STAINED_GEOJSON = "results/stained/{model}/{sample}.geojson"


def source_samples(study: Study) -> dict[str, list[str]]:
    """The samples of each source of cells. Every model has the pairs, and one has the slides."""
    sources = {"measured": study.measured} | dict.fromkeys(study.models, study.pairs)
    if study.slide_model:
        sources[study.slide_model] = sorted(study.pairs + study.slides)
    return {source: names for source, names in sources.items() if names}


def sources_with_morphology(study: Study) -> dict[str, list[str]]:
    """Like `source_samples`, with the nuclei of the slides that no model stains.

    Those have features, and so tokens and outcomes, but no markers and no types.
    """
    names = morphology_samples(study)
    return source_samples(study) | ({MORPHOLOGY: names} if names else {})


def cell_files(study: Study) -> list[str]:
    """The files of the target `cells`."""
    sources = sources_with_morphology(study)
    tables = [
        CELLS.format(source=key, sample=name) for key, names in sources.items() for name in names
    ]
    tables += morphology_files(study)
    # Once it has been asked for, a file for QuPath is kept up to date.
    asked_for = [path for path in qupath_files(study) if Path(path).exists()]
    return tables + asked_for + score_files(study) + ([NETWORK] if trains_network(study) else [])


def measured_inputs(study: Study) -> list[Path]:
    """The users' images and tables from which measured cells come."""
    rows = (study.samples[name] for name in study.measured)
    return [path for row in rows for path in (row.multiplex, row.cells) if path]


def qupath_files(study: Study) -> list[str]:
    """The files of the target `qupath`. The cells of a table with no image have no outlines."""
    stained = study.slides if study.slide_model and study.config.stain.keep_images else []
    return [STAINED_GEOJSON.format(model=study.slide_model, sample=name) for name in stained] + [
        GEOJSON.format(source=source, sample=name)
        for source, names in sources_with_morphology(study).items()
        for name in names
        if source != MEASURED or study.samples[name].multiplex
    ]


@dataclass(frozen=True)
class TableCells(Step):
    version = 2

    sample: str
    table: TableSource
    sidecars: list[Path]
    """The files beside the table that its reader opens too."""

    @classmethod
    def plan(cls, study: Study, sample: str) -> Self:
        table = table_source(study, sample)
        return cls(sample, table, sidecars(table.path, table.columns))


@dataclass(frozen=True)
class MeasuredCells(Step):
    sample: str
    multiplex: MultiplexSource
    table: TableSource | None
    """Gives the cells their positions and labels."""
    sidecars: list[Path]
    external: bool
    markers: Names | None
    nuclear: Names | None
    nuclei: Path | None
    cells: Path | None
    network: Path | None
    cellprofiler_labels: Path | None
    diameter_um: float
    expansion_um: float
    qc: QcSource
    """With no reference, so that no other sample has the cells found again."""

    @classmethod
    def plan(cls, study: Study, sample: str) -> Self:
        row, settings = study.samples[sample], study.config.cells
        by_cellprofiler = settings.segmenter == "cellprofiler" and not row.multiplex_nuclei
        labels = Made(CELLPROFILER_LABELS.format(sample=sample))
        table = table_source(study, sample) if row.cells else None
        return cls(
            sample=sample,
            multiplex=multiplex_source(study, sample),
            table=table,
            sidecars=sidecars(table.path, table.columns) if table else [],
            external=row.is_external,
            markers=study.config.markers,
            nuclear=study.cohort_of(sample).nuclear,
            nuclei=row.multiplex_nuclei,
            cells=row.multiplex_cells,
            network=None if row.multiplex_nuclei else network_for(study, "multiplex"),
            cellprofiler_labels=labels if by_cellprofiler else None,
            diameter_um=settings.diameter_um,
            expansion_um=settings.expansion_um,
            qc=replace(qc_source(study, sample), reference=None, batch=None),
        )


@dataclass(frozen=True)
class VirtualCells(Step):
    """Measures and types virtual cells. Values are reused, so new types need no stained image."""

    is_reused = True

    sample: str
    stained: Stained
    tiles: Path
    nuclei: Path
    classifier: Path | None
    calibration: Path | None
    diameter_um: float
    aliases: dict[str, str]
    after: Path | None
    """This job drops an image that is not kept, so it waits for the image's other reader."""

    @classmethod
    def plan(cls, study: Study, model: str, sample: str) -> Self:
        stained = Stained.plan(study, model, sample)
        return cls(
            sample=sample,
            stained=stained,
            tiles=tiles_file(study, sample, model),
            nuclei=Made(NUCLEI.format(sample=sample)),
            classifier=classifier_folder(study, model),
            calibration=calibration_folder(study, model),
            diameter_um=study.config.cells.diameter_um,
            aliases=study.config.aliases,
            after=features_before_dropping(study, model, sample) if stained.restain else None,
        )


@dataclass(frozen=True)
class QupathCells(Step):
    cells: Path
    outlines: Path

    @classmethod
    def plan(cls, study: Study, source: str, sample: str) -> Self:
        outlines = OUTLINES if source == MEASURED else NUCLEI
        return cls(*(Made(path.format(source=source, sample=sample)) for path in (CELLS, outlines)))


@dataclass(frozen=True)
class QupathStainedCells(Step):
    """Writes a slide's cells in the pixels of its stained image, which are not its H&E's."""

    cells: Path
    outlines: Path
    image: Path

    @classmethod
    def plan(cls, study: Study, model: str, sample: str) -> Self:
        files = QupathCells.plan(study, model, sample)
        return cls(files.cells, files.outlines, stained_file(study, sample, model))
