"""The baseline that knows only a pixel's colour and the density of nuclei around it."""

from itertools import combinations_with_replacement

import cv2
import numpy as np

from stainplex.imaging.filters import mean_around
from stainplex.imaging.stains import haematoxylin, optical_density

# Cards hold one coefficient for each term, so what the terms are cannot change.
TERMS = 15
NUCLEUS_UM = 12
NUCLEUS_CONTRAST = 0.1  # in optical density, above the mean of that square
SURROUNDINGS_UM = 32


def baseline_terms(rgb: np.ndarray, mpp: float) -> np.ndarray:
    """float32 (TERMS, h, w): a quadratic in three optical densities and the nuclear density."""
    stain = haematoxylin(rgb)
    is_nucleus = stain > mean_around(stain, NUCLEUS_UM / mpp) + NUCLEUS_CONTRAST
    density = mean_around(is_nucleus.astype(np.float32), SURROUNDINGS_UM / mpp)
    factors: list[np.ndarray] = [np.ones((), np.float32), *cv2.split(optical_density(rgb)), density]
    terms = np.empty((TERMS, *stain.shape), np.float32)
    for term, (first, second) in zip(terms, combinations_with_replacement(factors, 2), strict=True):
        np.multiply(first, second, out=term)
    return terms


def predict_baseline(terms: np.ndarray, coefficients: list[float]) -> np.ndarray:
    return np.tensordot(np.array(coefficients, np.float32), terms, 1).clip(0, 1)
