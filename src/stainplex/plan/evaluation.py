"""Params and files of the jobs that score models."""

from functools import cache
from pathlib import Path
from typing import Any

from stainplex.plan.cell_types import has_typer
from stainplex.plan.pairs import pair_files
from stainplex.plan.paths import STAINING_MODEL, stained_file
from stainplex.plan.study import Study
from stainplex.plan.training import pair_rows

FOLDER = "results/evaluation/{model}/"
DRAWS = "work/evaluation/{model}/draws.parquet"
HYPE_KEY = "work/evaluation/{model}/hype_key.csv"
HYPE_ANSWERS = Path("hype")
HYPE_TEMPLATE = Path(__file__).parents[1] / "evaluation" / "hype" / "page.html"


def scored_pairs(study: Study) -> list[str]:
    return study.in_split(study.pairs, "test")


def evaluated_models(study: Study) -> list[str]:
    return study.models if scored_pairs(study) else []


def evaluation_files(study: Study) -> list[str]:
    models = evaluated_models(study)
    each = ["scores.csv", "trust.csv", "tsne.png", "hype.html"]
    each += ["proportions.csv"] * has_typer(study)
    shared = ["comparison.csv", *["hype.csv"] * bool(_hype_answers())] if models else []
    files = [FOLDER.format(model=model) + name for model in models for name in each]
    return files + [f"results/evaluation/{name}" for name in shared]


def compared_files(study: Study) -> dict[str, Any]:
    """The inputs of a job that sets a model's virtual images beside the measured ones."""
    names = scored_pairs(study)
    stained = [stained_file(study, name, "{model}") for name in names]
    return {**pair_files(names), "stained": stained, "model": STAINING_MODEL}


def score_model(study: Study, model: str) -> dict[str, Any]:
    names = scored_pairs(study)
    is_external = {study.samples[name].cohort: study.samples[name].is_external for name in names}
    return {
        "seed": study.config.seed,
        "pairs": pair_rows(study, names),
        "cohorts": {
            name: {
                "is_external": external,
                "preprocess": study.cohorts[name].preprocess,
                "aliases": study.cohorts[name].aliases,
            }
            for name, external in is_external.items()
        },
    }


def compare_models(study: Study) -> dict[str, Any]:
    return {"models": evaluated_models(study)}


def joint_tsne(study: Study, model: str) -> dict[str, Any]:
    return {"seed": study.config.seed, "cells": study.config.evaluation.tsne_cells}


def score_proportions(study: Study, model: str) -> dict[str, Any]:
    return {"seed": study.config.seed, "pairs": pair_rows(study, scored_pairs(study))}


def hype_page(study: Study, model: str) -> dict[str, Any]:
    settings = study.config.evaluation
    own = {"crops": settings.hype_crops, "markers": settings.hype_markers, "template": _template()}
    return score_model(study, model) | own


def score_hype(study: Study) -> dict[str, Any]:
    models = evaluated_models(study)
    return {"seed": study.config.seed, "models": models, "answers": _hype_answers()}


def _hype_answers() -> list[Path]:
    return sorted(path for kind in ("csv", "xlsx") for path in HYPE_ANSWERS.glob(f"[!.~]*.{kind}"))


@cache
def _template() -> str:
    return HYPE_TEMPLATE.read_text("utf-8")
