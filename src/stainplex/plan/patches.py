"""Params and files of the jobs that turn a sample into patch features."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from stainplex.outcomes.patch_settings import STAINING
from stainplex.plan.encoders import encoder_source, fetched
from stainplex.plan.pairs import PAIR_FILES
from stainplex.plan.paths import STAINING_MODEL, stained_file
from stainplex.plan.regions import excluded_source
from stainplex.plan.sources import he_source
from stainplex.plan.study import Study

FEATURES = {kind: f"results/features/{kind}/{{sample}}.h5" for kind in ("he", "virtual")}
STAMP_FEATURES = "results/features/stamp/{kind}/{sample}.h5"
GIVEN_FEATURES = "work/features/given/{sample}.h5"
FIELD_FEATURES = {kind: f"work/features/{kind}" for kind in FEATURES}
"""A field has few patches, so one job does all pairs, and loads its encoder once."""


def has_patches(study: Study) -> bool:
    return "patches" in study.config.model_fields_set or bool(_given(study))


@cache
def patched_samples(study: Study) -> set[str]:
    """Where some rows have `features`, no encoder is guessed for the others."""
    if _given(study) and "encoder" not in study.config.patches.model_fields_set:
        return _given(study)
    return _given(study) | {name for name, row in study.samples.items() if row.he}


def feature_file(study: Study, kind: str, sample: str) -> str:
    source = feature_source(study, kind, sample)
    return f"{source}/{sample}.h5" if source == FIELD_FEATURES[kind] else source


def feature_source(study: Study, kind: str, sample: str) -> str:
    """The output that holds `feature_file`."""
    row = study.samples[sample]
    if kind == "he" and row.features:
        return GIVEN_FEATURES.format(sample=sample)
    return FIELD_FEATURES[kind] if row.is_pair else FEATURES[kind].format(sample=sample)


def feature_sources(study: Study, kinds: Iterable[str], samples: Iterable[str]) -> list[str]:
    return sorted({feature_source(study, kind, name) for name in samples for kind in kinds})


def feature_targets(study: Study) -> list[str]:
    names = patched_samples(study)
    stained = [name for name in names if study.samples[name].he and study.slide_model]
    return feature_sources(study, ["he"], names) + feature_sources(study, ["virtual"], stained)


def stamp_targets(study: Study) -> list[str]:
    made = set(feature_targets(study))
    return [
        STAMP_FEATURES.format(kind=kind, sample=name)
        for kind, path in FEATURES.items()
        for name in study.slides
        if path.format(sample=name) in made
    ]


def stamp_copy(study: Study, kind: str, sample: str) -> dict[str, Any]:
    return {}


def given_features(study: Study, sample: str) -> dict[str, Any]:
    row = study.samples[sample]
    return {
        "features": row.features,
        "he": he_source(study, sample),
        "regions": excluded_source(study, sample, on_he=True) if row.he else None,
    }


def he_features(study: Study, sample: str) -> dict[str, Any]:
    return _slide(study, sample) | _he_encoder(study)


def he_field_features(study: Study) -> dict[str, Any]:
    names = [name for name in study.pairs if not study.samples[name].features]
    return {"fields": _fields(study, names)} | _he_encoder(study)


def virtual_features(study: Study, sample: str) -> dict[str, Any]:
    return _slide(study, sample) | _virtual_encoder(study)


def virtual_field_features(study: Study) -> dict[str, Any]:
    stained = {name: stained_file(study, name) for name in study.pairs}
    return {"fields": _fields(study, study.pairs), "stained": stained} | _virtual_encoder(study)


def he_inputs(study: Study) -> dict[str, Any]:
    encoder = study.config.patches.encoder
    return _model(study) if encoder == STAINING else {"fetched": fetched([encoder])}


def virtual_inputs(study: Study, samples: list[str]) -> dict[str, Any]:
    settings, given = study.config.patches, _given(study).intersection(samples)
    return _model(study) | {
        "fetched": fetched([settings.rgb_encoder] if settings.rgb else []),
        "stained": [stained_file(study, name) for name in samples],
        "given": [
            GIVEN_FEATURES.format(sample=name) for name in given if study.samples[name].is_slide
        ],
    }


def field_inputs(params: dict[str, Any]) -> dict[str, list[str]]:
    return {key: [field[key] for field in params["fields"].values()] for key in ("transform", "he")}


@cache
def _given(study: Study) -> set[str]:
    return {name for name, row in study.samples.items() if row.features}


def _slide(study: Study, sample: str) -> dict[str, Any]:
    return {"he": he_source(study, sample), "regions": excluded_source(study, sample, on_he=True)}


def _fields(study: Study, names: list[str]) -> dict[str, dict[str, Any]]:
    return {
        name: {key: PAIR_FILES[key].format(sample=name) for key in ("transform", "he")}
        | {"regions": excluded_source(study, name)}
        for name in names
    }


def _model(study: Study) -> dict[str, str]:
    return {"model": STAINING_MODEL.format(model=study.slide_model)}


def _he_encoder(study: Study) -> dict[str, Any]:
    name = study.config.patches.encoder
    if name == STAINING:
        return {"encoder": None, "name": name}
    source = encoder_source(name)
    return {"encoder": source, "name": source.name if isinstance(source, Path) else name}


def _virtual_encoder(study: Study) -> dict[str, Any]:
    settings = study.config.patches
    return {"rgb": settings.rgb, "encoder": settings.rgb and encoder_source(settings.rgb_encoder)}
