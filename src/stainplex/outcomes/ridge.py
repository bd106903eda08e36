"""Ridge-penalised logistic and Cox regression, on the principal axes of standardised features.

Repeated cross-validation and permutation tests fit these thousands of times. So each solves many
problems at once, which scikit-learn and lifelines cannot. The tests compare them with those two.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from stainplex.stats.survival import RiskSets, sum_at_risk

SPREADS = 2.0 ** np.arange(-3, 5)
"""The penalties that logistic regression tries, as the spread of log odds that each expects."""
USUAL_SPREAD = 3
"""The mean of the spread's exponential prior. Without it, few patients part too easily."""
MIN_COX_PENALTY = 0.1
TOLERANCE = 1e-4
MAX_NEWTON_STEPS = 50


def principal_axes(features: np.ndarray) -> np.ndarray:
    """Return the axes (features, axes) along which centred features vary.

    A ridge model on them is the same model, and is quick to fit where features outnumber cases.
    """
    _, lengths, axes = np.linalg.svd(features, full_matrices=False)
    return axes[lengths > 1e-3 * lengths[0]].T


def logistic_weights(
    scores: np.ndarray, is_positive: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the weights and the intercept of logistic regression, at the likeliest penalty.

    That has the highest marginal likelihood, by Laplace's approximation, times its prior. It is a
    strong one if the features are noise. `counts` says how much each case counts.
    """
    design = np.column_stack([scores, np.ones(len(scores))])
    penalties = scores.var(axis=0).sum() / SPREADS**2
    diagonals = np.outer(penalties, np.r_[np.ones(scores.shape[1]), 0])  # The intercept is free.
    weights, curvature = _newton(design, is_positive, counts, diagonals)
    odds = weights @ design.T
    fit = (is_positive * odds - np.logaddexp(0, odds)) @ counts
    fit -= (diagonals * weights**2).sum(axis=1) / 2
    complexity = np.linalg.slogdet(curvature).logabsdet - scores.shape[1] * np.log(penalties)
    best = weights[np.argmax(fit - complexity / 2 - SPREADS / USUAL_SPREAD)]
    return best[:-1], float(best[-1])


def cox_weights(scores: np.ndarray, follow_up: RiskSets) -> np.ndarray:
    """Fit a Cox model to each set of follow-up, and return the weights as (sets, axes).

    The penalty keeps the log hazard's expected spread near one, however many features there are.
    """
    variances = scores.var(axis=0)
    penalty = max(MIN_COX_PENALTY * len(scores), variances.sum())
    # In units of each weight's standard error, a few steps suffice.
    unit = 1 / np.sqrt(follow_up.event.sum(axis=1).mean() * variances + penalty)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, len(unit)) * unit
        loss, residuals = _partial_likelihood(weights @ scores.T, follow_up)
        gradient = (penalty * weights - residuals @ scores) * unit
        return loss + penalty * (weights**2).sum() / 2, gradient.ravel()

    start = np.zeros(len(follow_up.order) * len(unit))
    found = minimize(loss_and_gradient, start, method="CG", jac=True, tol=TOLERANCE)
    return found.x.reshape(-1, len(unit)) * unit


def cumulative_hazards(at_risk: np.ndarray, follow_up: RiskSets) -> np.ndarray:
    """Return Breslow's baseline hazard at each place in time, from the hazards at risk there."""
    return np.cumsum(follow_up.tied_events / at_risk, axis=1)


def _partial_likelihood(log_hazards: np.ndarray, follow_up: RiskSets) -> tuple[float, np.ndarray]:
    """Return minus the log of Cox's partial likelihood, and each case's martingale residual."""
    log_hazards = follow_up.by_time(log_hazards)
    hazards = np.exp(log_hazards)
    at_risk = sum_at_risk(hazards)
    loss = np.vdot(follow_up.tied_events, np.log(at_risk)) - np.vdot(follow_up.event, log_hazards)
    expected = hazards * cumulative_hazards(at_risk, follow_up)
    return float(loss), follow_up.by_case(follow_up.event - expected)


def _newton(
    design: np.ndarray, is_positive: np.ndarray, counts: np.ndarray, diagonals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return logistic weights for each row of penalties in `diagonals`, and the loss's Hessians."""
    weights, ridge = np.zeros_like(diagonals), diagonals[:, None] * np.eye(design.shape[1])
    for _ in range(MAX_NEWTON_STEPS):
        chances = expit(weights @ design.T)
        gradient = (counts * (is_positive - chances)) @ design - diagonals * weights
        curvature = design.T * (counts * chances * (1 - chances))[:, None] @ design + ridge
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        # The step is cut short while it is large, as a whole one can overshoot.
        change = abs(step @ design.T).max(axis=1, keepdims=True)
        weights += step / np.maximum(change / 4, 1)
        if change.max() < TOLERANCE:
            break
    return weights, curvature
