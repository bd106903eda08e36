"""Params and files of the jobs that train an outcome's slide arms, and that use them."""

from collections.abc import Sequence
from typing import Any

from stainplex.outcomes.selection import Case, fitted_cases
from stainplex.outcomes.settings import SLIDE_ARMS
from stainplex.plan.outcome_design import design_of, slides_of
from stainplex.plan.outcomes import OUTCOME, case_params, slide_arms
from stainplex.plan.pairs import PAIR_FILES
from stainplex.plan.patches import feature_file, feature_sources
from stainplex.plan.paths import stained_file
from stainplex.plan.sources import he_source
from stainplex.plan.study import Study

ARM_MODELS = f"{OUTCOME}/models/{{arm}}"


def train_arm(study: Study, outcome: str, arm: str) -> dict[str, Any]:
    """Only the fitted cases, so that a patient with no outcome retrains nothing."""
    cases = [_for_bags(case) for case in fitted_cases(design_of(study, outcome).cases)]
    return case_params(study, outcome) | {
        "cases": cases,
        "features": _features(study, SLIDE_ARMS[arm], cases),
        "epochs": study.config.outcomes[outcome].epochs,
    }


def train_arm_inputs(study: Study, outcome: str, arm: str) -> list[str]:
    cases = fitted_cases(design_of(study, outcome).cases)
    return feature_sources(study, SLIDE_ARMS[arm], slides_of(cases))


def predict_slides(study: Study, outcome: str) -> dict[str, Any]:
    design = design_of(study, outcome)
    own = {arm: ARM_MODELS.format(outcome=outcome, arm=arm) for arm in slide_arms(study, outcome)}
    return case_params(study, outcome) | {
        "cases": [_for_bags(case) for case in design.cases],
        "models": design.folders or own,
        "features": _features(study, design.kinds, design.cases),
        "images": _images(study, outcome),
        "maps": study.config.outcomes[outcome].maps,
    }


def predict_slides_inputs(study: Study, outcome: str) -> dict[str, list[str]]:
    design, images = design_of(study, outcome), _images(study, outcome).values()
    trained = [] if design.folders else slide_arms(study, outcome)
    made = (path for own in images for path in (own["he"]["path"], own["stained"]))
    return {
        "models": [ARM_MODELS.format(outcome=outcome, arm=arm) for arm in trained],
        "features": feature_sources(study, design.kinds, slides_of(design.cases)),
        "images": [path for path in made if isinstance(path, str)],
    }


def _for_bags(case: Case) -> Case:
    return {key: value for key, value in case.items() if key != "samples"}


def _features(study: Study, kinds: Sequence[str], cases: list[Case]) -> dict[str, dict[str, str]]:
    names = slides_of(cases)
    return {kind: {name: feature_file(study, kind, name) for name in names} for kind in kinds}


def _images(study: Study, outcome: str) -> dict[str, dict[str, Any]]:
    """For each sample, the H&E that its patches lie on, and the virtual image over that."""
    if not study.config.outcomes[outcome].maps:
        return {}
    is_stained, images = "virtual" in design_of(study, outcome).kinds, {}
    for name in slides_of(design_of(study, outcome).cases):
        row, stained = study.samples[name], stained_file(study, name) if is_stained else None
        if row.is_slide:
            images[name] = {"he": he_source(study, name), "stained": stained}
        elif row.is_pair and not row.features:  # Else its two kinds of patch lie in two frames.
            images[name] = {
                "he": {"path": PAIR_FILES["he"].format(sample=name)},
                "stained": stained,
            }
    return images
