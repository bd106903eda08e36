"""The steps that fit, score and apply cell classifiers.

Each source of cells has a classifier: `measured`, and each model. Values from another tool's
table are not pseudo-cells, so a study with both kinds has one more, `measured/tables`.
"""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

from stainplex.cells.settings import WHOLE_CELLS, CellTypeSettings, Condition
from stainplex.jobs.step import Made, Step
from stainplex.plan.config import MEASURED
from stainplex.plan.nuclei import network_weights
from stainplex.plan.origins import Basis, Facts, Fit, own_settings
from stainplex.plan.published import is_published_model, judging_pairs
from stainplex.plan.sources import model_folder
from stainplex.plan.study import Study
from stainplex.plan.untyped_cells import (
    batch_source,
    image_qc,
    to_measured_cells,
    untyped_cells,
    untyped_file,
)
from stainplex.settings import Names
from stainplex.study.sources import BatchSource, CellSource, QcSource

CLASSIFIER = "results/cell_types/{classifier}/typer"
CLUSTERS = f"results/cell_types/{MEASURED}/clusters"
CLUSTER_TABLE = f"results/cell_types/{MEASURED}/clusters.csv"
CLUSTER_FIGURES = {
    name: f"results/cell_types/{MEASURED}/{name}.png" for name in ("heatmap", "embedding")
}
SCALES = "results/cell_types/{classifier}/scales.csv"
TABLES = f"{MEASURED}/tables"
TYPED_VALUES = "the kind of value and the markers"
"""The name, in a fit's identity, of a setting that only the job can work out."""


def has_classifier(study: Study) -> bool:
    settings = study.config.cell_types
    return bool(settings.gates or settings.clusters or settings.from_ or study.has_cell_tables)


def classifier_folder(study: Study, classifier: str) -> Made | None:
    return Made(CLASSIFIER.format(classifier=classifier)) if has_classifier(study) else None


def classifier_files(study: Study, source: str) -> list[Path]:
    """The folders of the classifiers that type one source's cells."""
    classifiers = dict.fromkeys([source, table_classifier(study) if source == MEASURED else source])
    return [
        folder for classifier in classifiers if (folder := classifier_folder(study, classifier))
    ]


def table_classifier(study: Study) -> str:
    """The name of the classifier for the samples that have a table and no image."""
    return TABLES if _is_for_images(study, MEASURED) else MEASURED


def measured_classifiers(study: Study) -> list[str]:
    """The names of the classifiers that type some sample's measured cells."""
    rows = (study.samples[name] for name in study.measured)
    return sorted({MEASURED if row.multiplex else table_classifier(study) for row in rows})


def score_files(study: Study) -> list[str]:
    """What describes the classifiers: any clusters, scores on labels, and cohorts' scales."""
    classifiers = dict.fromkeys([MEASURED, table_classifier(study), *study.models])
    scores = [
        f"results/cell_types/{name}/scores.csv" for name in classifiers if _scored(study, name)
    ]
    scales = (_scales(study, name) for name in classifiers if name not in study.models)
    drawn = [CLUSTERS, CLUSTER_TABLE, *CLUSTER_FIGURES.values()]
    clusters = drawn if study.config.cell_types.clusters else []
    return clusters + scores + [str(path) for path in scales if path]


@dataclass(frozen=True)
class FitClusters(Fit):
    """Clusters the measured cells. Neither a new sample nor a new name has them learnt again."""

    learns_from = "training patients"
    model_folder = CLUSTERS
    section = "cell_types"

    settings: CellTypeSettings
    is_named: bool
    """Whether `classes` names clusters, so that any new ones must respect the earlier numbers."""
    seed: int
    aliases: dict[str, str]
    features: str
    diameter_um: float | None
    samples: list[CellSource]

    @classmethod
    def plan(cls, study: Study) -> Self:
        config, (features, diameter_um) = study.config, _kind_of_value(study, MEASURED)
        return cls(
            settings=config.cell_types.model_copy(update={"classes": {}, "checked": None}),
            is_named=bool(config.cell_types.classes),
            seed=config.seed,
            aliases=config.aliases,
            features=features,
            diameter_um=diameter_um,
            samples=untyped_cells(study, study.in_split(_same_kind(study, MEASURED), "train")),
        )

    def basis(self, study: Study) -> Basis:
        settings, unset = own_settings(
            self.settings, ["clusters", "markers", "max_cells", "retrain"]
        )
        settings |= {key: vars(self)[key] for key in ("seed", "features", "diameter_um")}
        return replace(_basis(study, settings, unset, self.samples), may_grow=True)


@dataclass(frozen=True)
class DrawClusters(Step):
    clusters: Path
    settings: CellTypeSettings

    @classmethod
    def plan(cls, study: Study) -> Self:
        return cls(Made(CLUSTERS), study.config.cell_types)


@dataclass(frozen=True)
class FitCellTypes(Fit):
    learns_from = "training patients"
    model_folder = CLASSIFIER
    section = "cell_types"
    version = 2

    settings: CellTypeSettings
    seed: int
    aliases: dict[str, str]
    features: str
    diameter_um: float | None
    samples: list[CellSource]
    model: Path | None
    """The staining model whose cells are to be typed."""
    failure_picture: str
    """Where the histograms go if a gate cannot be learnt, since a failed job has no outputs."""
    clusters: Path | None = None
    """The clusters to name. In a study with images, those of a table are of another kind."""
    heatmap: Path | None = None
    """Not read, but waited for, since a message may ask the user to check the names against it."""

    @classmethod
    def plan(cls, study: Study, classifier: str) -> Self:
        config, (features, diameter_um) = study.config, _kind_of_value(study, classifier)
        has_clusters = config.cell_types.clusters and classifier != TABLES
        return cls(
            settings=config.cell_types,
            seed=config.seed,
            aliases=config.aliases,
            features=features,
            diameter_um=diameter_um,
            samples=untyped_cells(study, _fitted(study, classifier)),
            model=model_folder(classifier) if classifier in study.models else None,
            failure_picture=f"logs/fit_cell_types/{classifier}/thresholds.png",
            clusters=Made(CLUSTERS) if has_clusters else None,
            heatmap=Made(CLUSTER_FIGURES["heatmap"]) if has_clusters else None,
        )

    def basis(self, study: Study) -> Basis:
        keys = self.settings.model_dump().keys() - {"gates", "values"}  # `features` has `values`.
        settings, unset = own_settings(self.settings, keys)
        settings |= {key: vars(self)[key] for key in ("seed", "aliases", "features", "diameter_um")}
        # As a list, since their order counts. It is never among the unset: no section takes a list.
        settings["gates"] = list(self.settings.gates.items())
        return _basis(study, settings, unset, self.samples)


@dataclass(frozen=True)
class CompareScales(Step):
    """Compares the external cohorts with the training patients, in one kind of value."""

    training: list[CellSource]
    external: list[CellSource]
    aliases: dict[str, dict[str, str]]
    """The markers' other names, by external cohort."""

    @classmethod
    def plan(cls, study: Study, classifier: str) -> Self:
        training, external = (untyped_cells(study, names) for names in _compared(study, classifier))
        cohorts = sorted({sample.cohort for sample in external})
        return cls(training, external, {name: study.cohorts[name].aliases for name in cohorts})


@dataclass(frozen=True)
class ScoreCellTypes(Step):
    version = 2

    classifier: Path
    classes: dict[str, Names]
    samples: list[CellSource]
    scales: Path | None

    @classmethod
    def plan(cls, study: Study, classifier: str) -> Self:
        folder = Made(CLASSIFIER.format(classifier=classifier))
        samples = untyped_cells(study, _scored(study, classifier))
        return cls(folder, study.config.cell_types.classes, samples, _scales(study, classifier))


@dataclass(frozen=True)
class TypeCells(Step):
    version = 2

    cells: Path
    classifier: Path | None
    classes: dict[str, Names]
    aliases: dict[str, str]
    external: bool
    cohort: str
    scales: Path | None
    qc: QcSource | None
    batch: BatchSource | None

    @classmethod
    def plan(cls, study: Study, sample: str) -> Self:
        row = study.samples[sample]
        classifier = MEASURED if row.multiplex else table_classifier(study)
        return cls(
            cells=untyped_file(study, sample),
            classifier=classifier_folder(study, classifier),
            classes=study.config.cell_types.label_classes,
            aliases=study.cohort_of(sample).aliases,
            external=row.is_external,
            cohort=row.cohort,
            scales=_scales(study, classifier) if row.is_external else None,
            qc=image_qc(study, sample),
            batch=batch_source(study, sample),
        )


def _basis(study: Study, settings: Facts, unset: list[str], samples: list[CellSource]) -> Basis:
    """What a fit with these settings rests on, if it learns from these training samples."""
    roles = {sample.sample: (sample.patient, "train") for sample in samples}
    corrections = sorted({sample.batch.path for sample in samples if sample.batch})
    files = network_weights(study) + corrections
    return Basis(settings, unset, roles, to_measured_cells(study), shared_files=files)


def _kind_of_value(study: Study, classifier: str) -> tuple[str, float | None]:
    """The values that a classifier takes, and their discs' diameter. Virtual cells are discs."""
    if not _is_for_images(study, classifier):
        return "table", None
    if classifier == MEASURED and study.config.cell_types.values == WHOLE_CELLS:
        return WHOLE_CELLS, None
    return "pseudo-cells", study.config.cells.diameter_um


def _is_for_images(study: Study, classifier: str) -> bool:
    """Whether a classifier types the pseudo-cells of images, and not the rows of tables."""
    images = (study.samples[name].multiplex for name in study.measured)
    return any(images) if classifier == MEASURED else classifier != TABLES


def _same_kind(study: Study, classifier: str) -> list[str]:
    """The measured samples whose kind of value, image or table, this classifier takes."""
    images = _is_for_images(study, classifier)
    return [name for name in study.measured if bool(study.samples[name].multiplex) == images]


def _fitted(study: Study, classifier: str) -> list[str]:
    """The training samples to fit on: those with a table of labels, or all if a gate is learnt.

    Clusters are only named, except for a model, which must tell them apart by its own markers.
    """
    is_published = classifier in study.models and is_published_model(study, classifier)
    if is_published and not judging_pairs(study, classifier):
        return []  # Only pairs can bring its values to the scale of measured cells.
    settings = study.config.cell_types
    if settings.clusters:
        names = _same_kind(study, classifier) if classifier in study.models else []
        return study.in_split(names, "train")
    conditions = (Condition.parse(text) for gate in settings.gates.values() for text in gate)
    learns = any(condition.threshold is None for condition in conditions)
    names = [] if settings.from_ else study.in_split(_same_kind(study, classifier), "train")
    return [name for name in names if learns or study.samples[name].cells]


def _compared(study: Study, classifier: str) -> tuple[list[str], list[str]]:
    """The training samples and the external ones, of this classifier's kind of value."""
    names = _same_kind(study, classifier)
    return study.in_split(names, "train"), [n for n in names if study.samples[n].is_external]


@cache
def _scales(study: Study, classifier: str) -> Made | None:
    """The comparison of scales for a classifier's kind of value, if there are two sides to it."""
    owner = MEASURED if classifier in study.models else classifier
    is_same_kind = _is_for_images(study, owner) == _is_for_images(study, classifier)
    is_made = has_classifier(study) and is_same_kind and all(_compared(study, owner))
    return Made(SCALES.format(classifier=owner)) if is_made else None


def _scored(study: Study, classifier: str) -> list[str]:
    """The test samples with a table, which may hold labels. Clusters take no account of those."""
    names = study.in_split(_same_kind(study, classifier), "test")
    return [n for n in names if study.samples[n].cells and not study.config.cell_types.clusters]
