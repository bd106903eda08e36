"""Hide some of a window's cells, and say what the network should answer about them."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from stainplex.imaging.affine import turn
from stainplex.tokens.network import FAR_BINS, MASK, NEAR_BINS, as_sequence
from stainplex.tokens.settings import TransformerSettings


class Exercise(NamedTuple):
    sequence: np.ndarray
    answers: np.ndarray
    """The weight of each of `TokenNet.predict`'s log-probabilities. Each question's sum to 1."""


def make_exercise(
    window: np.ndarray, tokens: int, settings: TransformerSettings, rng: np.random.Generator
) -> Exercise:
    """The paper asks each hidden cell for its token.

    The default also asks every cell for the hidden tokens near it and far around it. So a visible
    cell, which is all that an embedding ever sees, must know its surroundings.
    """
    sequence = as_sequence(window, settings.is_dense)
    cells = np.flatnonzero(sequence["token"] >= 0)
    hidden = rng.permutation(cells)[: max(1, round(settings.mask_fraction * len(cells)))]
    truth = np.eye(tokens)[sequence["token"][hidden]]
    sequence["token"][hidden] = MASK
    itself = np.arange(len(sequence))[:, None] == hidden
    questions = [itself]
    if not settings.is_dense:
        sequence["xy"] = sequence["xy"] @ _any_turn(rng)
        squares = cdist(sequence["xy"], sequence["xy"][hidden], "sqeuclidean")
        questions += [np.exp(-squares / (2 * bins**2)) * ~itself for bins in (NEAR_BINS, FAR_BINS)]
    answers = np.stack([weights @ truth / weights.sum() for weights in questions], axis=1)
    return Exercise(sequence, answers.astype(np.float32))


def _any_turn(rng: np.random.Generator) -> np.ndarray:
    """Tissue has no up and no left."""
    return turn(rng.uniform(0, 2 * np.pi)) * (rng.choice([-1, 1]), 1)
