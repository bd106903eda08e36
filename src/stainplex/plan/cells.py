"""Params and files of the jobs that find nuclei and measure cells."""

from functools import cache
from pathlib import Path
from typing import Any

from stainplex.formats.cell_tables.dialects import sidecars
from stainplex.plan.cell_types import score_files, typer_folder
from stainplex.plan.pairs import PAIR_FILES
from stainplex.plan.paths import CELLS, stained_file
from stainplex.plan.regions import excluded_source, transform_files
from stainplex.plan.sources import cells_source, he_source, multiplex_source
from stainplex.plan.study import Study

KINDS = ("he", "multiplex")
NETWORK = "results/nuclei"
NUCLEI = "work/nuclei/{sample}.parquet"
OUTLINES = "work/cells/outlines/{sample}.parquet"
CELLPROFILER_LABELS = "work/cellprofiler/{sample}/labels"
SHIPPED_PIPELINE = Path(__file__).parents[1] / "cells" / "nuclei" / "nuclei.cppipe"


def source_samples(study: Study) -> dict[str, list[str]]:
    """Pairs are measured under every model, and slides under the one that stains them."""
    sources = {"measured": study.measured} | dict.fromkeys(study.models, study.pairs)
    if study.slide_model:
        sources[study.slide_model] = sorted(study.pairs + study.slides)
    return {source: names for source, names in sources.items() if names}


def cell_files(study: Study) -> list[str]:
    sources = source_samples(study)
    tables = [
        CELLS.format(source=key, sample=name) for key, names in sources.items() for name in names
    ]
    return tables + score_files(study) + [NETWORK] * _trains(study)


def learnt_kinds(study: Study) -> set[str]:
    """The kinds of image that wait for the network's training, since it learns from their like."""
    return {kind for kind in KINDS if _trains(study) and _annotated(study, kind)}


def he_nuclei(study: Study, sample: str) -> dict[str, Any]:
    given = study.samples[sample].he_nuclei
    network = None if given else study.config.cells.from_
    return {"he": he_source(study, sample), "given": given, "network": network}


def he_nuclei_inputs(study: Study, learnt: set[str], sample: str) -> dict[str, str]:
    row = study.samples[sample]
    inputs = {"network": NETWORK} if "he" in learnt and not row.he_nuclei else {}
    if row.is_pair:
        inputs["transform"] = PAIR_FILES["transform"].format(sample=sample)
        inputs["prepared"] = PAIR_FILES["he"].format(sample=sample)
    return inputs


def table_cells(study: Study, sample: str) -> dict[str, Any]:
    table = study.samples[sample].cells and cells_source(study, sample)
    return {"table": table, "sidecars": table and sidecars(table["path"], table["columns"])}


def measured_cells(study: Study, sample: str) -> dict[str, Any]:
    row, settings = study.samples[sample], study.config.cells
    return table_cells(study, sample) | {
        "multiplex": multiplex_source(study, sample),
        "external": row.is_external,
        "markers": study.config.markers,
        "nuclear": study.cohort_of(sample).nuclear,
        "nuclei": row.multiplex_nuclei,
        "cells": row.multiplex_cells,
        "network": None if row.multiplex_nuclei else settings.from_,
        "diameter_um": settings.diameter_um,
        "expansion_um": settings.expansion_um,
    }


def measured_cells_inputs(study: Study, learnt: set[str], sample: str) -> dict[str, str]:
    row = study.samples[sample]
    if row.multiplex_nuclei:
        return {}
    if study.config.cells.segmenter == "cellprofiler":
        return {"labels": CELLPROFILER_LABELS.format(sample=sample)}
    return {"network": NETWORK} if "multiplex" in learnt else {}


def virtual_cells(study: Study, model: str, sample: str) -> dict[str, Any]:
    return {"diameter_um": study.config.cells.diameter_um, "aliases": study.config.aliases}


def virtual_cells_inputs(study: Study, model: str, sample: str) -> dict[str, str]:
    inputs = {
        "stained": stained_file(study, sample, model),
        "nuclei": NUCLEI.format(sample=sample),
        "typer": typer_folder(study, model),
    }
    return {key: path for key, path in inputs.items() if path}


def cellprofiler_tiles(study: Study, sample: str) -> dict[str, Any]:
    pipeline = study.config.cells.pipeline
    return {
        "multiplex": multiplex_source(study, sample),
        "nuclear": study.cohort_of(sample).nuclear,
        "pipeline": pipeline,
        "shipped_pipeline": None if pipeline else _shipped_pipeline(),
    }


def cellprofiler(study: Study, sample: str) -> dict[str, Any]:
    return {}


def fit_nuclei(study: Study) -> dict[str, Any]:
    settings = study.config.cells
    budget = {"steps": settings.steps, "minutes": settings.minutes}
    images = [_annotated_image(study, k, name) for k in KINDS for name in _annotated(study, k)]
    return {"images": images, "budget": budget, "seed": study.config.seed}


def fit_nuclei_inputs(study: Study) -> dict[str, list[str]]:
    return {"transforms": transform_files(study, _annotated(study, "multiplex"))}


def _annotated(study: Study, kind: str) -> list[str]:
    names = [name for name, row in study.samples.items() if getattr(row, f"{kind}_nuclei")]
    return study.in_split(names, "train")


def _annotated_image(study: Study, kind: str, sample: str) -> dict[str, Any]:
    row, is_he = study.samples[sample], kind == "he"
    return {
        "kind": kind,
        "patient": row.patient,
        "image": he_source(study, sample) if is_he else multiplex_source(study, sample),
        "nuclear": None if is_he else study.cohort_of(sample).nuclear,
        "nuclei": row.he_nuclei if is_he else row.multiplex_nuclei,
        "regions": excluded_source(study, sample, on_he=is_he),
    }


def _trains(study: Study) -> bool:
    return study.config.cells.segmenter == "unet" and not study.config.cells.from_


@cache
def _shipped_pipeline() -> str:
    return SHIPPED_PIPELINE.read_text("utf-8")
