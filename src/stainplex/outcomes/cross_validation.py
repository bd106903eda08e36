"""Cross-validated predictions from a vector of features for each case.

Each case is predicted by models that never saw its patient. A penalty is chosen on the training
folds alone.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from stainplex.core.progress import progress
from stainplex.outcomes.cases import (
    each_repeat,
    follow_up_of,
    has_outcome,
    hazard_times,
    is_survival,
    predicted_columns,
    targets_of,
)
from stainplex.outcomes.predictions import Predicted
from stainplex.outcomes.ridge import (
    cox_weights,
    cumulative_hazards,
    logistic_weights,
    principal_axes,
)
from stainplex.stats.survival import RiskSets, sum_at_risk

Predictor = Callable[[np.ndarray], np.ndarray]
"""A fitted model: from rows of standardised features to their `predicted_columns`."""
DECIMALS = 10  # so that rounding in a product never breaks the tie of two equal rows

FitAndPredict = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Fits on the cases of the first mask, and returns the `predicted_columns` of the second's."""


class _Features(NamedTuple):
    """The features (cases, features) that a model may use, and the scale of each."""

    values: np.ndarray
    scales: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, scales: np.ndarray | None, is_used: np.ndarray) -> Self:
        scales = np.ones(len(is_used)) if scales is None else scales
        return cls(values[:, is_used], scales[is_used])

    def varies(self, fitted: np.ndarray) -> np.ndarray:
        """Return a mask of the features that are not constant among the fitted rows."""
        low, high = np.fmin.reduce(self.values[fitted]), np.fmax.reduce(self.values[fitted])
        return high - low > 1e-9 * np.fmax(abs(low), abs(high))

    def standardised(self, fitted: np.ndarray) -> np.ndarray:
        """Z-score all rows by the fitted rows alone, and scale them.

        A missing value takes their mean, and a constant feature is dropped.
        """
        varied = self.values[:, (varies := self.varies(fitted))]
        mean, spread = np.nanmean(varied[fitted], axis=0), np.nanstd(varied[fitted], axis=0)
        return np.nan_to_num((varied - mean) / spread) * self.scales[varies]


def repeated_predict(
    cases: pd.DataFrame,
    features: pd.DataFrame | np.ndarray,
    forest_seed: int | None = None,
    scales: np.ndarray | None = None,
) -> Predicted:
    """Run `cross_predict` on every repeat's folds, so that no one choice of folds decides a score.

    It takes the arguments of `cross_predict`. `score_arms` takes the result, and its `mean` is a
    table of each case's mean prediction.
    """
    repeats = [
        cross_predict(repeat, features, forest_seed, scales) for repeat in each_repeat(cases)
    ]
    names = list(map(str, pd.DataFrame(features).columns))
    return Predicted(repeats, np.asarray(features, float), names=names, scales=scales)


def cross_predict(
    cases: pd.DataFrame,
    features: pd.DataFrame | np.ndarray,
    forest_seed: int | None = None,
    scales: np.ndarray | None = None,
) -> pd.DataFrame:
    """Predict each case's outcome from its features, by models that never saw its patient.

    A label is predicted by logistic regression and survival by a Cox model, both with a ridge
    penalty. They use the features that every fitted cohort has. An external cohort with fewer of
    them gets models of its own, and a cohort with none gets NaN. Only the first repeat is run.

    Args:
        cases: The table that `with_folds` returns.
        features: (cases, features), in the order of the cases and in any unit. NaN is missing, and
            takes the mean of the training folds.
        forest_seed: If given, a label is predicted by a random forest with this seed.
        scales: The standard deviation to which each feature is scaled, by default 1. The penalty
            shrinks a feature with a smaller scale more.

    Returns:
        A table with the index of `cases`. For a label it has each class's probability, `p_{class}`.
        For survival it has `risk`, the log hazard ratio to the median training patient, and the
        cumulative hazards `hazard_{n}` at the times of the events.
    """
    values = np.asarray(features, float)
    columns = predicted_columns(cases)
    predictions = np.full((len(cases), len(columns)), np.nan)
    for usable, rows in _cases_by_features(cases, values).items():
        if any(usable):
            fit = _fold_fitter(cases, _Features.of(values, scales, np.array(usable)), forest_seed)
            predictions[rows] = out_of_fold(cases, fit).to_numpy()[rows]
    return pd.DataFrame(predictions, cases.index, columns)


def out_of_fold(cases: pd.DataFrame, fit_and_predict: FitAndPredict) -> pd.DataFrame:
    """Run any model over the folds, and return its predictions for every case.

    A case with a fold is predicted by that fold's model, and any other by the mean of all.
    """
    folds, known = cases["fold"].to_numpy(int, na_value=-1), has_outcome(cases).to_numpy()
    columns, numbers = predicted_columns(cases), np.unique(folds[folds >= 0])
    totals = np.zeros((len(cases), len(columns)))
    for fold in progress(numbers, "fitting", unit="fold"):
        held_out = np.isin(folds, [fold, -1])
        totals[held_out] += fit_and_predict(known & ~held_out, held_out)
    totals[folds < 0] /= len(numbers)
    return pd.DataFrame(totals, cases.index, columns)


def permuted_risks(
    cases: pd.DataFrame,
    features: np.ndarray,
    time: np.ndarray,
    event: np.ndarray,
    scales: np.ndarray | None = None,
) -> np.ndarray:
    """Return the risks that `repeated_predict` would sum up if the cases had other follow-up.

    `time`, `event` and the result are (permutations, cases). A case with no fold gets no risk.
    """
    shared = _Features.of(features, scales, _shared_features(cases, features))
    risks = np.zeros(time.shape)
    for repeat in progress(list(each_repeat(cases)), "permuting", unit="repeat"):
        folds = repeat["fold"].to_numpy(int, na_value=-1)
        for fold in np.unique(folds[folds >= 0]):
            held_out, fitted = folds == fold, ~np.isin(folds, [fold, -1])
            if (scores := _on_principal_axes(shared.standardised(fitted), fitted)).size:
                follow_up = RiskSets.of(time[:, fitted], event[:, fitted])
                found = cox_weights(scores[fitted], follow_up) @ scores.T
                median = np.median(found[:, fitted], axis=1, keepdims=True)
                risks[:, held_out] += (found[:, held_out] - median).round(DECIMALS)
    return risks


def fold_weights(
    cases: pd.DataFrame, features: np.ndarray, scales: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Return by target the weights (folds, features) of the first repeat's linear models.

    They are per standard deviation in the training folds. An unused feature has the weight 0.
    """
    is_shared = _shared_features(cases, features)
    shared, folds = (
        _Features.of(features, scales, is_shared),
        cases["fold"].to_numpy(int, na_value=-1),
    )
    numbers = np.unique(folds[folds >= 0])
    weights = {target: np.zeros((len(numbers), len(is_shared))) for target in targets_of(cases)}
    for row, fold in enumerate(numbers):
        fitted = has_outcome(cases).to_numpy() & ~np.isin(folds, [fold, -1])
        if (scaled := shared.standardised(fitted)[fitted]).size:
            axes, varies = principal_axes(scaled), shared.varies(fitted)
            for target, found in weights.items():
                on_axes = _linear_weights(cases, fitted, scaled @ axes, target)
                found[row, np.flatnonzero(is_shared)[varies]] = (
                    axes @ on_axes * shared.scales[varies]
                )
    return weights


def fit_logistic(features: np.ndarray, truth: np.ndarray, counts: np.ndarray) -> Predictor:
    """Fit logistic regression to a mask (cases, classes), one class against the rest.

    `counts` says how much each case counts.
    """
    present = np.flatnonzero(truth.any(axis=0))
    fitted = present[1:] if len(present) == 2 else present  # Of two, one is the other's mirror.
    models = {number: logistic_weights(features, truth[:, number], counts) for number in fitted}

    def predict(rows: np.ndarray) -> np.ndarray:
        chances = np.zeros((len(rows), truth.shape[1]))
        for number, (weights, intercept) in models.items():
            chances[:, number] = expit((rows @ weights + intercept).clip(-30, 30))
        if len(present) == 2:
            chances[:, present[0]] = 1 - chances[:, present[1]]
        return chances / chances.sum(axis=1, keepdims=True)

    return predict


def fit_forest(features: np.ndarray, truth: np.ndarray, seed: int) -> Predictor:
    """Fit a random forest to a mask (cases, classes)."""
    from sklearn.ensemble import RandomForestClassifier

    model = RandomForestClassifier(random_state=seed).fit(features, truth.argmax(axis=1))
    return lambda rows: model.predict_proba(rows) @ np.eye(truth.shape[1])[model.classes_]


def fit_cox(
    features: np.ndarray, time: np.ndarray, event: np.ndarray, times: np.ndarray
) -> Predictor:
    """Fit a Cox model. It predicts the risk, and then the cumulative hazard at each of `times`."""
    follow_up = RiskSets.of(time[None], event[None])
    [weights] = cox_weights(features, follow_up)
    at_risk = sum_at_risk(follow_up.by_time(np.exp(features @ weights)))
    [baseline] = cumulative_hazards(at_risk, follow_up)
    # The estimate is in steps; joined up, it tells patients apart before the first step too.
    is_step = follow_up.tied_events[0] > 0
    hazards = np.interp(times, [-1e-6, *np.sort(time)[is_step]], [0, *baseline[is_step]])
    median = np.median(features @ weights)

    def predict(rows: np.ndarray) -> np.ndarray:
        risk = (rows @ weights - median).round(DECIMALS)
        return np.column_stack([risk, np.outer(np.exp(np.minimum(risk + median, 500)), hazards)])

    return predict


def _shared_features(cases: pd.DataFrame, values: np.ndarray) -> np.ndarray:
    """Return a mask of the features that every fitted cohort has."""
    cohorts = cases["cohort"].to_numpy()
    fitted = set(cohorts[cases["fold"].notna()])
    return np.all([np.isfinite(values[cohorts == name]).any(axis=0) for name in fitted], axis=0)


def _cases_by_features(cases: pd.DataFrame, values: np.ndarray) -> dict[tuple, list[int]]:
    """Group the cases' positions by the mask of the features that their cohort can use."""
    shared, cohorts = _shared_features(cases, values), cases["cohort"].to_numpy()
    groups: dict[tuple, list[int]] = {}
    for name in dict.fromkeys(cohorts):
        usable = shared & np.isfinite(values[cohorts == name]).any(axis=0)
        groups.setdefault(tuple(usable), []).extend(np.flatnonzero(cohorts == name))
    return groups


def _fold_fitter(
    cases: pd.DataFrame, features: _Features, forest_seed: int | None
) -> FitAndPredict:
    """Return the function that fits one fold's model to the features, and predicts by it."""
    if is_survival(cases):
        return _survival_fitter(cases, features)
    return _label_fitter(cases, features, forest_seed)


def _survival_fitter(cases: pd.DataFrame, features: _Features) -> FitAndPredict:
    (time, event), times = follow_up_of(cases), hazard_times(cases)

    def fit_and_predict(fitted: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        scores = _on_principal_axes(features.standardised(fitted), fitted)
        if not scores.size:
            return np.zeros((held_out.sum(), 1 + len(times)))
        return fit_cox(scores[fitted], time[fitted], event[fitted], times)(scores[held_out])

    return fit_and_predict


def _label_fitter(
    cases: pd.DataFrame, features: _Features, forest_seed: int | None
) -> FitAndPredict:
    """With no feature or only one class, a fold predicts the share of each class."""
    labels = pd.Categorical(cases["label"])
    truth = labels.codes[:, None] == np.arange(len(labels.categories))
    counts = _case_counts(cases)

    def fit_and_predict(fitted: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        scaled, shares = features.standardised(fitted), truth[fitted].mean(axis=0)
        if not scaled.size or shares.max() == 1:
            return np.tile(shares, (held_out.sum(), 1))
        if forest_seed is None:
            scaled = _on_principal_axes(scaled, fitted)
            model = fit_logistic(scaled[fitted], truth[fitted], counts[fitted])
        else:
            model = fit_forest(scaled[fitted], truth[fitted], forest_seed)
        return model(scaled[held_out]).round(DECIMALS)

    return fit_and_predict


def _case_counts(cases: pd.DataFrame) -> np.ndarray:
    """Return how much each case counts in a logistic fit.

    A patient's samples count as one, or they would pass for evidence against the penalty.
    """
    patients = pd.factorize(cases["patient"], use_na_sentinel=False)[0]
    is_fitted = (has_outcome(cases) & cases["fold"].notna()).to_numpy()
    return 1 / np.maximum(np.bincount(patients, is_fitted), 1)[patients]


def _linear_weights(
    cases: pd.DataFrame, fitted: np.ndarray, scores: np.ndarray, target: str
) -> np.ndarray:
    """Fit one fold's model to the `scores` of its fitted cases, and return its weights."""
    if is_survival(cases):
        return cox_weights(scores, RiskSets.of(*follow_up_of(cases)[:, None, fitted]))[0]
    is_target = (cases["label"].astype(str) == target).to_numpy()[fitted]
    if is_target.all() or not is_target.any():
        return np.zeros(scores.shape[1])
    return logistic_weights(scores, is_target, _case_counts(cases)[fitted])[0]


def _on_principal_axes(scaled: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Project all rows onto the axes along which the fitted rows vary."""
    return scaled @ principal_axes(scaled[fitted]) if scaled.size else scaled
