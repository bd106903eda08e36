"""Params and files of the jobs that predict and score outcomes."""

from functools import cache
from typing import Any

from stainplex.errors import Problems
from stainplex.outcomes.selection import fitted_cases
from stainplex.outcomes.settings import SLIDE_ARMS
from stainplex.plan.cells import source_samples
from stainplex.plan.config import MEASURED
from stainplex.plan.immune import DENSITIES
from stainplex.plan.outcome_design import TOKEN_ARMS, design_of
from stainplex.plan.paths import CELLS, STAINING_MODEL, any_of
from stainplex.plan.regions import excluded_source
from stainplex.plan.study import CONFIG, Study, patient_sheets
from stainplex.plan.tokens import token_file
from stainplex.study.patients import unknown_patients

OUTCOME = "results/outcomes/{outcome}"
OUTCOME_TABLES = {
    name: f"{OUTCOME}/{name}.csv"
    for name in ("scores", "predictions", "differences", "folds", "cases", "arms", "omissions")
}
SLIDES = f"{OUTCOME}/slides.csv"
SLIDE_PREDICTIONS = "work/outcomes/{outcome}/slide_predictions.csv"
MARKER_STATISTICS = "work/marker_statistics/{source}.csv"
NO_FILE = "left out: others have a `features` file, and `patches.encoder` is not set"
NO_IMAGE = "left out: it has no `he` to stain; `arms: [he]` would use its `features`"


def outcome_files(study: Study) -> list[str]:
    return [OUTCOME_TABLES["scores"].format(outcome=name) for name in study.config.outcomes]


def survival_pattern(study: Study) -> str:
    return any_of(name for name in study.config.outcomes if design_of(study, name).is_survival)


def slide_arms(study: Study, outcome: str) -> list[str]:
    return [arm for arm in design_of(study, outcome).arms if arm in SLIDE_ARMS]


def outcome_problems(study: Study) -> Problems:
    problems = Problems()
    for name in study.config.outcomes:
        with problems.gathering(f"{CONFIG}: outcomes.{name}"):
            design_of(study, name)
    return problems


def case_params(study: Study, outcome: str) -> dict[str, Any]:
    """For `outcomes.cases.kept_cases`, which gives every job of an outcome the same folds."""
    design, folds = design_of(study, outcome), study.config.outcomes[outcome].folds
    dealing = {"folds": folds, "seed": study.config.seed}
    return {"cases": design.cases, "classes": design.classes, **dealing}


def score_outcome(study: Study, outcome: str) -> dict[str, Any]:
    settings, design = study.config.outcomes[outcome], design_of(study, outcome)
    attending = slide_arms(study, outcome)
    return case_params(study, outcome) | {
        "source": design.source,
        "arms": design.arms,
        "covariates": design.covariates,
        "required": [*(settings.arms or ()), "clinical", "embeddings"],
        "embeddings": settings.embeddings if "embeddings" in design.arms else None,
        "columns": settings.own_columns,
        "slide_sources": {arm: None if arm == "he" else study.slide_model for arm in attending},
        "unused_slides": _unused_slides(study, outcome) if attending else {},
        "unsampled": _unsampled(study, tuple(settings.own_columns)) if attending else [],
    }


def score_outcome_inputs(study: Study, outcome: str) -> dict[str, str]:
    """A file for each arm that reads cells; and any table of virtual cells, for its verdicts."""
    source, arms, cases, *_ = design_of(study, outcome)
    inputs = {}
    if slide_arms(study, outcome):
        attended = {"slides": SLIDES, "slide_predictions": SLIDE_PREDICTIONS}
        inputs = {key: path.format(outcome=outcome) for key, path in attended.items()}
    if "virtual" in design_of(study, outcome).kinds:
        inputs["model"] = STAINING_MODEL.format(model=study.slide_model)
    if source is None:
        return inputs
    files = {arm: token_file(source, arm, "samples") for arm in TOKEN_ARMS}
    files |= {"markers": MARKER_STATISTICS.format(source=source), "density": DENSITIES}
    if source != MEASURED:
        inputs["cells"] = CELLS.format(source=source, sample=fitted_cases(cases)[0]["samples"][0])
    return inputs | {arm: files[arm] for arm in arms if arm in files}


def marker_statistics(study: Study, source: str) -> dict[str, Any]:
    names = source_samples(study)[source]
    return {"regions": {name: excluded_source(study, name, source != MEASURED) for name in names}}


def _unused_slides(study: Study, outcome: str) -> dict[str, str]:
    """The rows with an H&E or its features that are in no bag, and why."""
    settings, cases = study.config.outcomes[outcome], design_of(study, outcome).cases
    used = {name for case in cases for name in case["slides"]}
    return {
        name: NO_FILE if row.he else NO_IMAGE
        for name, row in study.samples.items()
        if row.cohort in (*settings.cohort, *settings.test_on) and (row.he or row.features)
        if name not in used
    }


@cache
def _unsampled(study: Study, columns: tuple[str, ...]) -> list[str]:
    """The patients of the tables with these columns whom no usable row of the samples names."""
    return unknown_patients(patient_sheets(study.config), study.patients, columns)
