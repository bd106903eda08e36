"""Params and files of the jobs that count CD8 T cells and draw them."""

from typing import Any

from stainplex.formats.table_header import column_key
from stainplex.plan.cell_types import has_typer
from stainplex.plan.cells import source_samples
from stainplex.plan.config import MEASURED
from stainplex.plan.paths import CELLS
from stainplex.plan.regions import regions_source, transform_files
from stainplex.plan.sources import he_source
from stainplex.plan.study import Study

DENSITIES = "results/immune/densities.csv"


def immune_files(study: Study) -> list[str]:
    """With no typer there is nothing to draw, and the table says why."""
    figures = [f"results/immune/{source}.png" for source in _sources(study)]
    return [DENSITIES, *figures * has_typer(study)] if figures else []


def immune_densities(study: Study) -> dict[str, Any]:
    samples = [_described(study, *both) for both in _tables(study)]
    return {"settings": study.config.immune, "samples": samples}


def immune_figure(study: Study, source: str) -> dict[str, Any]:
    samples = [
        _described(study, source, name)
        | {"label": _label(study, name), "he": source != MEASURED and he_source(study, name)}
        for name in _sources(study)[source]
    ]
    return {"settings": study.config.immune, "samples": samples}


def immune_inputs(study: Study, source: str | None = None) -> dict[str, list[str]]:
    """The cells of one source, or of all, in the order of the params' `samples`."""
    tables = [(own, name) for own, name in _tables(study) if source in (None, own)]
    return {
        "cells": [CELLS.format(source=own, sample=name) for own, name in tables],
        "transforms": transform_files(study, [name for own, name in tables if own == MEASURED]),
    }


def _sources(study: Study) -> dict[str, list[str]]:
    counted = (MEASURED, study.slide_model)
    return {source: names for source, names in source_samples(study).items() if source in counted}


def _tables(study: Study) -> list[tuple[str, str]]:
    return [(source, name) for source, names in _sources(study).items() for name in names]


def _described(study: Study, source: str, sample: str) -> dict[str, Any]:
    row = study.samples[sample]
    names = {"sample": sample, "patient": row.patient, "source": source, "cohort": row.cohort}
    return names | {"regions": regions_source(study, sample, on_he=source != MEASURED)}


def _label(study: Study, sample: str) -> str:
    row, wanted = study.samples[sample], column_key(study.config.immune.label)
    facts = [*row.labels.items(), *study.patients.get(row.patient, {}).items()]
    return next((text for column, text in facts if text and column_key(column) == wanted), "")
