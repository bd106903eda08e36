"""The steps that turn cells into tokens, and tokens into embeddings."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, Literal, Self

from stainplex.jobs.step import Made, Step
from stainplex.nets.budget import Budget
from stainplex.plan.cell_types import classifier_files
from stainplex.plan.cells import sources_with_morphology
from stainplex.plan.config import MEASURED
from stainplex.plan.morphology import MORPHOLOGY, morphology_samples
from stainplex.plan.nuclei import network_weights
from stainplex.plan.origins import TO_CELLS, TO_STAINS, Basis, Fit, own_settings
from stainplex.plan.sources import WEIGHTS, cell_source, cells_file, model_folder
from stainplex.plan.study import Study
from stainplex.plan.untyped_cells import to_measured_cells
from stainplex.study.samples import MAIN_COHORT
from stainplex.study.sources import CellSource
from stainplex.tokens.settings import Pooling, TransformerSettings, VocabularySettings

FOLDER = "results/tokens/{source}"
VOCABULARY = f"{FOLDER}/vocabulary"
MODEL = f"{FOLDER}/model"
LEVELS: Final = ("samples", "patients")


@dataclass(frozen=True)
class LearnVocabulary(Fit):
    learns_from = "the main cohort"
    model_folder = VOCABULARY
    copied_by = "learn_transformer"
    section = "tokens"

    source: str
    settings: VocabularySettings
    retrain: int
    seed: int
    samples: list[CellSource]

    @classmethod
    def plan(cls, study: Study, source: str) -> Self:
        settings, samples = study.config.tokens, cell_sources(study, source, external=False)
        return cls(
            source, settings.part(VocabularySettings), settings.retrain, _seed(study), samples
        )

    def basis(self, study: Study) -> Basis:
        return _basis(study, self.source, [*VocabularySettings.model_fields, "retrain"])


@dataclass(frozen=True)
class LearnTransformer(Fit):
    learns_from = "the main cohort"
    model_folder = MODEL
    section = "tokens"

    source: str
    vocabulary: Path
    settings: TransformerSettings
    budget: Budget
    seed: int
    samples: list[CellSource]

    @classmethod
    def plan(cls, study: Study, source: str) -> Self:
        return cls(
            source=source,
            vocabulary=Made(VOCABULARY.format(source=source)),
            settings=study.config.tokens.part(TransformerSettings),
            budget=study.config.tokens.part(Budget),
            seed=_seed(study),
            samples=cell_sources(study, source, external=False),
        )

    def basis(self, study: Study) -> Basis:
        keys = [*TransformerSettings.model_fields, *Budget.model_fields]
        basis = _basis(study, self.source, keys)
        return replace(
            basis,
            upstream=basis.upstream | {f"tokens.{key}" for key in VocabularySettings.model_fields},
        )


@dataclass(frozen=True)
class Tokenise(Step):
    version = 2

    model: Path
    is_imported: bool
    aliases: dict[str, dict[str, str]]
    """The markers' other names, by cohort, with the main cohort first."""
    samples: list[CellSource]

    @classmethod
    def plan(cls, study: Study, source: str) -> Self:
        settings, samples = study.config.tokens, cell_sources(study, source, external=True)
        cohorts = sorted({sample.cohort for sample in samples}, key=lambda n: (n != MAIN_COHORT, n))
        return cls(
            model=settings.from_ or Made(VOCABULARY.format(source=source)),
            is_imported=bool(settings.from_),
            aliases={name: study.cohorts[name].aliases | settings.aliases for name in cohorts},
            samples=samples,
        )


@dataclass(frozen=True)
class EmbedTokens(Step):
    model: Path
    pooling: Pooling | None
    cells: Path
    frequencies: Path

    @classmethod
    def plan(cls, study: Study, source: str) -> Self:
        learnt = MODEL if study.config.tokens.transformer else VOCABULARY
        return cls(
            model=study.config.tokens.from_ or Made(learnt.format(source=source)),
            pooling=study.config.tokens.pooling,
            cells=Made(FOLDER.format(source=source), "cells"),
            frequencies=Made(token_file(source, "frequencies", "samples")),
        )


def token_file(
    source: str,
    vectors: Literal["tokens", "frequencies", "neighbours"],
    level: Literal["samples", "patients"],
) -> str:
    """Return the path of a table with a vector for each sample or patient.

    Only that of `tokens` waits for the transformer.
    """
    folder = FOLDER.format(source=source)
    return f"{folder}/{level}.h5ad" if vectors == "tokens" else f"{folder}/{vectors}/{level}.h5ad"


def has_tokens(study: Study) -> bool:
    """Whether the config has a `tokens` section, and so asks for embeddings."""
    return "tokens" in study.config.model_fields_set


def has_vocabulary(study: Study, source: str | None) -> bool:
    """Whether a vocabulary is given, or can be learnt from this source's main cohort."""
    return bool(
        source and (study.config.tokens.from_ or _source_samples(study, source, external=False))
    )


def token_files(study: Study) -> list[str]:
    """Return the targets of `snakemake tokens`."""
    # IHC sections share no marker to cluster their cells by.
    is_ihc = any(row.ihc_marker and not row.is_external for row in study.samples.values())
    usual = [
        source
        for source in (MEASURED, study.slide_model or MORPHOLOGY)
        if has_vocabulary(study, source) and not (is_ihc and source == MEASURED)
    ]
    wanted = study.config.tokens.sources or usual
    sources = [
        source
        for source in sources_with_morphology(study)
        if source in wanted and has_tokens(study)
    ]
    files = [token_file(source, "tokens", level) for source in sources for level in LEVELS]
    if morphology_samples(study) and MORPHOLOGY in wanted:  # They need no transformer.
        files.append(token_file(MORPHOLOGY, "frequencies", "samples"))
    return files


def cell_sources(study: Study, source: str, external: bool) -> list[CellSource]:
    """Return the cells of a source's samples, with or without those of external cohorts.

    Nothing that learns reads an external sample.
    """
    names, on_he = _source_samples(study, source, external), source != MEASURED
    return [cell_source(study, name, cells_file(source, name), on_he) for name in names]


def _basis(study: Study, source: str, keys: Iterable[str]) -> Basis:
    """Return what a token model rests on: these keys of its settings, and the main cohort's cells.

    A sample that joins the study retrains nothing. It is given the tokens learnt from the others.
    """
    settings, unset = own_settings(study.config.tokens, keys)
    roles = {
        name: (study.samples[name].patient, "") for name in _source_samples(study, source, False)
    }
    upstream = to_measured_cells(study) if source == MEASURED else TO_CELLS
    files = network_weights(study)
    if source in study.models:
        upstream, files = upstream | TO_STAINS, [*files, model_folder(source) / WEIGHTS]
    if study.config.tokens.features == "types" or (source == MEASURED and study.has_cell_tables):
        upstream, files = upstream | {"cell_types"}, files + classifier_files(study, source)
    settings["seed"] = _seed(study)
    return Basis(settings, unset, roles, upstream, shared_files=files, may_grow=True)


def _source_samples(study: Study, source: str, external: bool) -> list[str]:
    names = sources_with_morphology(study).get(source, [])
    return [name for name in names if external or not study.samples[name].is_external]


def _seed(study: Study) -> int:
    """Return the tokens' own seed, or else the study's."""
    seed = study.config.tokens.seed
    return study.config.seed if seed is None else seed
