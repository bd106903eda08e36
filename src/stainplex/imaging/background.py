"""Otsu's removal of background, with one threshold for each patient and marker."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from stainplex.imaging.scaling import MarkerScale, Scaling
from stainplex.imaging.tiling import map_ordered

BINS = 256
NOISE_COUNTS = 1.0
"""A class of pixels whose level is below this many ions is noise."""
SIGNAL_COUNTS = 2.0
"""One above this many is signal, however bright the other class is."""
MIN_CONTRAST = 3.0
"""Fluorescence has no absolute level: background is at least this many times dimmer."""


@dataclass(frozen=True)
class Preprocessor:
    """All of preprocessing, for one patient: (markers, h, w) in instrument units to 0 to 1."""

    scaling: Scaling
    thresholds: list[float]
    """Of the smoothed, scaled image."""

    def __call__(self, intensities: np.ndarray) -> np.ndarray:
        scaled = self.scaling.apply(intensities)
        for plane, threshold in zip(scaled, self.thresholds, strict=True):
            if threshold:
                plane *= _smooth(plane) >= threshold
        return scaled


def fit_preprocessor(
    tiles: Iterable[np.ndarray], scaling: Scaling, threads: int = 1
) -> Preprocessor:
    """`tiles` are all of one patient's pixels. They are read only if `scaling` asks for Otsu."""
    if not scaling.otsu:
        return Preprocessor(scaling, [0.0] * len(scaling.channels))
    histograms = np.zeros((len(scaling.channels), BINS), np.int64)
    for counts in map_ordered(partial(_histograms, scaling), tiles, threads):
        histograms += counts
    markers = zip(histograms, scaling.channels, strict=True)
    return Preprocessor(scaling, [_threshold(*marker, scaling.is_counts) for marker in markers])


def _histograms(scaling: Scaling, tile: np.ndarray) -> list[np.ndarray]:
    planes = (channel.apply(plane) for channel, plane in zip(scaling.channels, tile, strict=True))
    bins = ((_smooth(plane)[np.isfinite(plane)] * BINS).astype(np.intp) for plane in planes)
    return [np.bincount(own.clip(max=BINS - 1), minlength=BINS) for own in bins]


def _threshold(histogram: np.ndarray, scale: MarkerScale, is_counts: bool) -> float:
    """Otsu's method splits anything in two, so its two classes are checked first."""
    from skimage.filters import threshold_otsu  # Fluorescence seldom needs this slow import.

    if np.count_nonzero(histogram) < 2:
        return 0.0
    split = int(threshold_otsu(hist=(histogram, np.arange(BINS)))) + 1
    levels = (np.arange(BINS) + 0.5) / BINS
    means = [np.average(levels[part], weights=histogram[part]) for part in np.s_[:split, split:]]
    dim, bright = scale.invert(np.array(means))
    if not is_counts:
        return split / BINS if bright >= MIN_CONTRAST * dim else 0.0
    if bright < NOISE_COUNTS:
        return float(scale.apply(np.array(NOISE_COUNTS)))
    return split / BINS if dim < SIGNAL_COUNTS else 0.0


def _smooth(plane: np.ndarray) -> np.ndarray:
    """The 3 × 3 binomial mean of the pixels that exist."""
    if (known := np.isfinite(plane)).all():
        return cv2.GaussianBlur(plane, (3, 3), 0)
    total = cv2.GaussianBlur(np.where(known, plane, 0), (3, 3), 0)
    return total / np.maximum(cv2.GaussianBlur(known.astype(np.float32), (3, 3), 0), 1e-6)
