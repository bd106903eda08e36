"""Params of the jobs that make a staining model."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from stainplex.plan.encoders import encoder_source, fetched
from stainplex.plan.pairs import pair_files
from stainplex.plan.paths import STAINING_MODEL
from stainplex.plan.study import Study


def fitted_pairs(study: Study) -> list[str]:
    return [*study.in_split(study.pairs, "train"), *study.in_split(study.pairs, "validation")]


def pair_rows(study: Study, names: list[str]) -> list[dict[str, str]]:
    """Who each pair is, as `formats.prepared.accepted_pairs` takes it."""
    rows = (study.samples[name] for name in names)
    return [
        {
            "sample": r.sample,
            "patient": r.patient,
            "cohort": r.cohort,
            "split": study.splits[r.patient],
        }
        for r in rows
    ]


def fit_model(study: Study, model: str) -> dict[str, Any]:
    settings, earlier = study.config.models[model], _earlier(study, model)
    return {
        "settings": settings.model_dump() | {"finetune": earlier.get("earlier", settings.finetune)},
        "preprocess": study.config.preprocess,
        "seed": study.config.seed if settings.seed is None else settings.seed,
        "pairs": pair_rows(study, fitted_pairs(study)),
        "encoders": {key: encoder_source(name) for key, name in settings.encoders.items()},
        "earlier_splits": _splits_of_patients(study, _imported(study, model)),
        "checkpoint_config": _checkpoint_config(settings.finetune),
    }


def fit_model_inputs(study: Study, model: str) -> dict[str, Any]:
    encoders = fetched(study.config.models[model].encoders.values())
    return pair_files(fitted_pairs(study)) | {"encoders": encoders} | _earlier(study, model)


def publish_model(study: Study, model: str) -> dict[str, Any]:
    if source := study.config.models[model].from_:
        folder = _earlier(study, model).get("earlier", source)
        return {"from": folder, "checkpoint_config": _checkpoint_config(source)}
    pairs = pair_rows(study, fitted_pairs(study))
    return {"pairs": pairs, "settings": study.config.stain, "seed": study.config.seed}


def publish_model_inputs(study: Study, model: str) -> dict[str, Any]:
    """A model that `from` names keeps its verdicts, so it needs no pairs."""
    own = {"fit": f"work/fits/{model}", **pair_files(fitted_pairs(study))}
    return _earlier(study, model) if study.config.models[model].from_ else own


def parent_model(study: Study, model: str) -> str | None:
    """The other model of this study that `from` or `finetune` names, if either does."""
    settings = study.config.models[model]
    folders = {Path(STAINING_MODEL.format(model=name)).resolve(): name for name in study.models}
    source = settings.from_ or settings.finetune
    parent = folders.get(source.resolve()) if source else None
    return None if parent == model else parent


def _earlier(study: Study, model: str) -> dict[str, str]:
    """As an input, and as text in the params, a parent is waited for and is no raw file."""
    parent = parent_model(study, model)
    return {"earlier": STAINING_MODEL.format(model=parent)} if parent else {}


def _imported(study: Study, model: str) -> Path | None:
    """The outside model that a fit starts from, perhaps by way of this study's copies of it."""
    source = study.config.models[model].finetune
    for _ in study.models:
        if not (parent := parent_model(study, model)):
            return source
        model, source = parent, study.config.models[parent].from_
        if not source:  # trained here, and so on today's split
            break
    return None


def _checkpoint_config(model: Path | None) -> Path | None:
    """A HistoPlexer checkpoint is described by the file beside it."""
    return model.with_name("config.json") if model and model.is_file() else None


def _splits_of_patients(study: Study, model: Path | None) -> dict[str, str]:
    """Only of those whom a model has seen, so that another patient's arrival retrains nothing."""
    if model:
        with suppress(OSError, ValueError, LookupError, TypeError):  # The job reports a bad card.
            card = json.loads((model / "card.json").read_bytes())
            seen = {*card["training_patients"], *card["validation_patients"]}
            return {name: study.splits[name] for name in sorted(seen & study.splits.keys())}
    return {}
