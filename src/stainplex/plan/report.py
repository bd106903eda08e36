"""Params and files of the jobs that make the report."""

import hashlib
import zlib
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stainplex.plan import raman
from stainplex.plan.cell_types import TYPER, has_typer, score_files, table_typer
from stainplex.plan.cells import source_samples
from stainplex.plan.config import MEASURED
from stainplex.plan.evaluation import FOLDER, evaluated_models, evaluation_files, score_model
from stainplex.plan.immune import immune_files
from stainplex.plan.outcome_design import design_of
from stainplex.plan.outcomes import OUTCOME, score_outcome_inputs, slide_arms
from stainplex.plan.paths import CELLS, STAINING_MODEL
from stainplex.plan.sources import he_source
from stainplex.plan.study import Study
from stainplex.plan.tokens import MODEL, token_file, token_files
from stainplex.study.samples import Sample

PART = "work/report/{part}"
EXAMPLES = f"{FOLDER}examples"
SAMPLES_IN_A_PART = 50
TEMPLATES = Path(__file__).parents[1] / "report" / "templates"


@cache
def parts(study: Study) -> dict[str, dict[str, list[str]]]:
    """The samples that have cells, with their sources, dealt into parts by their names.

    So a new sample redraws one part, but for when the study has doubled.
    """
    sources: dict[str, list[str]] = {}
    for source, names in source_samples(study).items():
        for name in names:
            sources.setdefault(name, []).append(source)
    count = 2 ** ((len(sources) - 1) // SAMPLES_IN_A_PART).bit_length()
    dealt: dict[str, dict[str, list[str]]] = {}
    for name in sorted(sources):
        dealt.setdefault(str(zlib.crc32(name.encode()) % count), {})[name] = sources[name]
    return dealt


def report_samples(study: Study, part: str) -> dict[str, Any]:
    return {"samples": [_sample(study, *own) for own in parts(study)[part].items()]}


def report_samples_inputs(study: Study, part: str) -> dict[str, list[str]]:
    samples = report_samples(study, part)["samples"]
    slides = [row["slide"] for row in samples if row["slide"]]
    return {
        "cells": [path for row in samples for path in row["cells"].values()],
        "stained": [path for slide in slides for path in slide["files"].values()],
    }


def marker_examples(study: Study, model: str) -> dict[str, Any]:
    return score_model(study, model)


def report_pages(study: Study) -> dict[str, Any]:
    """Of the sheets it takes only what the pages show: no label, no follow-up and no path."""
    return {
        "samples": [
            [name, row.patient, _kind(row), row.cohort, row.batch or "", _split(study, row)]
            for name, row in study.samples.items()
        ],
        "excluded": dict(sorted(study.excluded.items())),
        "models": study.models,
        "slide_model": study.slide_model,
        "sources": list(source_samples(study)),
        "typers": _typers(study),
        "token_sources": _token_sources(study),
        "outcomes": list(study.config.outcomes),
        "snakemake": version("snakemake"),
        "templates": _templates_hash(),
    }


def shown_files(study: Study) -> list[str]:
    """Only results, so that no report waits for a deleted intermediate to be made again."""
    evaluated = ("samples.csv", "colocalisation.csv", "tsne.csv", "examples")
    return [
        "results/split/patients.csv",
        *["results/pairs/summary.csv"] * bool(study.pairs),
        *(f"results/pairs/{name}/overlay.png" for name in study.pairs),
        *(STAINING_MODEL.format(model=model) for model in study.models),
        *evaluation_files(study),
        *(FOLDER.format(model=own) + file for own in evaluated_models(study) for file in evaluated),
        *(TYPER.format(typer=typer) for typer in _typers(study)),
        *score_files(study),
        *immune_files(study),
        *token_files(study),
        *(file for source in _token_sources(study) for file in _token_files(study, source)),
        *(file for outcome in study.config.outcomes for file in _outcome_files(study, outcome)),
        *_raman_files(study),
    ]


def _sample(study: Study, name: str, sources: list[str]) -> dict[str, Any]:
    cells = {source: CELLS.format(source=source, sample=name) for source in sources}
    model, slide = study.slide_model, None
    if model and study.samples[name].is_slide:
        endings = {"image": "ome.tif", "tiles": "tiles.csv", "qc": "qc.json"}
        files = {key: f"results/stained/{model}/{name}.{end}" for key, end in endings.items()}
        slide = {"he": he_source(study, name), "model": model, "files": files}
    return {"sample": name, "cells": cells, "slide": slide}


def _kind(row: Sample) -> str:
    kinds = {"pair": row.is_pair, "raman": row.raman, "slide": row.he, "measured": row.is_measured}
    return next((kind for kind, has_it in kinds.items() if has_it), "features")


def _split(study: Study, row: Sample) -> str:
    return "test" if row.is_external else study.splits[row.patient]


def _typers(study: Study) -> list[str]:
    """Those that type some sample."""
    rows = (study.samples[name] for name in study.measured)
    measured = sorted({MEASURED if row.multiplex else table_typer(study) for row in rows})
    virtual = [source for source in source_samples(study) if source != MEASURED]
    return measured + virtual if has_typer(study) else []


def _token_sources(study: Study) -> list[str]:
    """Those that the config asks for, and those that an outcome's arm needs."""
    needed = (score_outcome_inputs(study, name).values() for name in study.config.outcomes)
    files = [
        *token_files(study),
        *(file for own in needed for file in own),
    ]
    return [
        source
        for source in source_samples(study)
        if any(file.startswith(f"results/tokens/{source}/") for file in files)
    ]


def _token_files(study: Study, source: str) -> list[str]:
    files = [f"results/tokens/{source}/{name}" for name in ("tokens.csv", "profiles.png", "maps")]
    is_learnt = token_file(source, "tokens", "samples") in token_files(study)
    model = [MODEL.format(source=source)] * (is_learnt and not study.config.tokens.from_)
    return [*files, token_file(source, "frequencies", "samples"), *model]


def _outcome_files(study: Study, outcome: str) -> list[str]:
    summary = "kaplan_meier" if design_of(study, outcome).is_survival else "confusion"
    names = ["scores.csv", "omissions.csv", f"{summary}.csv", f"{summary}.png"]
    names += ["slides.csv", "attention"] if slide_arms(study, outcome) else []
    return [f"{OUTCOME.format(outcome=outcome)}/{name}" for name in names]


def _raman_files(study: Study) -> list[str]:
    if not (maps := raman.raman_maps(study)):
        return []
    pictures = [path.format(sample=name) for name in maps for path in raman.PICTURES.values()]
    return [
        raman.PREDICTIONS,
        raman.SCORES,
        *pictures,
        *[raman.MODEL] * bool(raman.model_input(study)),
    ]


@cache
def _templates_hash() -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(TEMPLATES.iterdir())))).hexdigest()
