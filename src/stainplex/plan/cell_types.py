"""Params and files of the jobs that fit, score and apply cell typers.

Each source of cells has a typer: `measured`, and each model. Values from another tool's table are
not pseudo-cells, so a study with both kinds has one more, `measured/tables`.
"""

from typing import Any

from stainplex.cells.types.settings import Condition
from stainplex.plan.config import MEASURED
from stainplex.plan.paths import STAINING_MODEL, any_of
from stainplex.plan.regions import described, transform_files
from stainplex.plan.study import Study

TYPER = "results/cell_types/{typer}/typer"
IMAGE_CELLS = "work/cells/images/{sample}.parquet"
TABLE_CELLS = "work/cells/tables/{sample}.parquet"
TABLES = f"{MEASURED}/tables"


def has_typer(study: Study) -> bool:
    settings = study.config.cell_types
    return bool(settings.gates or settings.from_ or study.has_cell_tables)


def typer_folder(study: Study, typer: str) -> str | None:
    return TYPER.format(typer=typer) if has_typer(study) else None


def untyped_file(study: Study, sample: str) -> str:
    return (IMAGE_CELLS if study.samples[sample].multiplex else TABLE_CELLS).format(sample=sample)


def score_files(study: Study) -> list[str]:
    typers = dict.fromkeys([MEASURED, table_typer(study), *study.models])
    return [f"results/cell_types/{typer}/scores.csv" for typer in typers if _scored(study, typer)]


def fit_cell_types(study: Study, typer: str) -> dict[str, Any]:
    config, from_images = study.config, _is_for_images(study, typer)
    return {
        "settings": config.cell_types,
        "seed": config.seed,
        "aliases": config.aliases,
        "features": "pseudo-cells" if from_images else "table",
        "diameter_um": config.cells.diameter_um if from_images else None,
        "samples": [described(study, name) for name in _fitted(study, typer)],
    }


def fit_cell_types_inputs(study: Study, typer: str) -> dict[str, Any]:
    model = {"model": STAINING_MODEL.format(model=typer)} if typer in study.models else {}
    return _sample_files(study, _fitted(study, typer)) | model


def score_cell_types(study: Study, typer: str) -> dict[str, Any]:
    return {
        "classes": study.config.cell_types.classes,
        "seed": study.config.seed,
        "samples": [described(study, name) for name in _scored(study, typer)],
    }


def score_cell_types_inputs(study: Study, typer: str) -> dict[str, Any]:
    return _sample_files(study, _scored(study, typer))


def type_cells(study: Study, sample: str) -> dict[str, Any]:
    return {
        "classes": study.config.cell_types.classes,
        "aliases": study.cohort_of(sample).aliases,
        "external": study.samples[sample].is_external,
    }


def table_typer(study: Study) -> str:
    """The typer of the samples that have a table and no image."""
    return TABLES if _is_for_images(study, MEASURED) else MEASURED


def table_only_pattern(study: Study) -> str:
    """Matches the samples whose cells have no image, and so no outlines to export."""
    return any_of(name for name in study.measured if not study.samples[name].multiplex)


def _is_for_images(study: Study, typer: str) -> bool:
    images = (study.samples[name].multiplex for name in study.measured)
    return any(images) if typer == MEASURED else typer != TABLES


def _like_its_cells(study: Study, typer: str) -> list[str]:
    images = _is_for_images(study, typer)
    return [name for name in study.measured if bool(study.samples[name].multiplex) == images]


def _fitted(study: Study, typer: str) -> list[str]:
    """Only a sample with a table can have labels. Any can teach a gate its threshold."""
    settings = study.config.cell_types
    conditions = (Condition.parse(text) for gate in settings.gates.values() for text in gate)
    learns = any(condition.threshold is None for condition in conditions)
    names = [] if settings.from_ else study.in_split(_like_its_cells(study, typer), "train")
    return [name for name in names if learns or study.samples[name].cells]


def _scored(study: Study, typer: str) -> list[str]:
    names = study.in_split(_like_its_cells(study, typer), "test")
    return [name for name in names if study.samples[name].cells]


def _sample_files(study: Study, names: list[str]) -> dict[str, Any]:
    cells = [untyped_file(study, name) for name in names]
    return {"cells": cells, "transforms": transform_files(study, names)}
