"""Params and files of the jobs that turn cells into tokens, and tokens into embeddings."""

from typing import Any, Final, Literal

from stainplex.nets.budget import Budget
from stainplex.plan.cells import source_samples
from stainplex.plan.config import MEASURED
from stainplex.plan.paths import CELLS
from stainplex.plan.regions import described, transform_files
from stainplex.plan.study import Study
from stainplex.study.samples import MAIN_COHORT
from stainplex.tokens.settings import TransformerSettings, VocabularySettings

FOLDER = "results/tokens/{source}"
VOCABULARY = "work/tokens/{source}/vocabulary"
MODEL = f"{FOLDER}/model"
LEVELS: Final = ("samples", "patients")


def token_file(
    source: str,
    arm: Literal["tokens", "frequencies", "neighbours"],
    level: Literal["samples", "patients"],
) -> str:
    """A table of `formats.embeddings`. Only that of `tokens` waits for the transformer."""
    folder = FOLDER.format(source=source)
    return f"{folder}/{level}.h5ad" if arm == "tokens" else f"{folder}/{arm}/{level}.h5ad"


def has_tokens(study: Study) -> bool:
    return "tokens" in study.config.model_fields_set


def has_vocabulary(study: Study, source: str | None) -> bool:
    """One is given, or the main cohort has cells of this source to learn it from."""
    return bool(source and (study.config.tokens.from_ or _names(study, source, external=False)))


def token_files(study: Study) -> list[str]:
    usual = [source for source in (MEASURED, study.slide_model) if has_vocabulary(study, source)]
    wanted = study.config.tokens.sources or usual
    sources = [source for source in source_samples(study) if source in wanted and has_tokens(study)]
    return [token_file(source, "tokens", level) for source in sources for level in LEVELS]


def learn_vocabulary(study: Study, source: str) -> dict[str, Any]:
    settings = study.config.tokens.part(VocabularySettings)
    return {"settings": settings, "seed": _seed(study), "samples": _rows(study, source, False)}


def learn_transformer(study: Study, source: str) -> dict[str, Any]:
    return {
        "settings": study.config.tokens.part(TransformerSettings),
        "budget": study.config.tokens.part(Budget),
        "seed": _seed(study),
        "samples": _rows(study, source, False),
    }


def tokenise(study: Study, source: str) -> dict[str, Any]:
    settings, rows = study.config.tokens, _rows(study, source, True)
    cohorts = sorted({row["cohort"] for row in rows}, key=lambda name: (name != MAIN_COHORT, name))
    aliases = {name: study.cohorts[name].aliases | settings.aliases for name in cohorts}
    return {"from": settings.from_, "aliases": aliases, "samples": rows}


def embed_tokens(study: Study, source: str) -> dict[str, Any]:
    return {"from": study.config.tokens.from_, "pooling": study.config.tokens.pooling}


def cell_inputs(study: Study, source: str, external: bool) -> dict[str, list[str]]:
    """In the order of the params' `samples`. Nothing that learns reads an `external` sample."""
    names = _names(study, source, external)
    return {
        "cells": [CELLS.format(source=source, sample=name) for name in names],
        "transforms": transform_files(study, names if source == MEASURED else []),
    }


def _names(study: Study, source: str, external: bool) -> list[str]:
    names = source_samples(study).get(source, [])
    return [name for name in names if external or not study.samples[name].is_external]


def _rows(study: Study, source: str, external: bool) -> list[dict[str, Any]]:
    return [described(study, name, source != MEASURED) for name in _names(study, source, external)]


def _seed(study: Study) -> int:
    own = study.config.tokens.seed
    return study.config.seed if own is None else own
