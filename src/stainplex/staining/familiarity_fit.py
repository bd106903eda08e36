"""Learn the look of a model's training tissue."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from stainplex.formats.prepared import Pair, grouped
from stainplex.formats.slide import open_slide
from stainplex.imaging.sampling import sample_tiles
from stainplex.imaging.tissue import find_tissue
from stainplex.staining.familiarity import PATCH_PX, describe_patches, distances, tissue_shares
from stainplex.staining.training_tissue import FEATURES, TrainingTissue

TILES = 512
TILE_PX = 4 * PATCH_PX
MIN_PATCHES = FEATURES + 1
# Each feature is taken to vary at least this much, however uniform the training tissue is.
LEAST_SPREAD = np.array([0.01, 0.01, 0.1, 0.1, 0.003, 0.003, 0.1, 0.1, 0.1])
PERCENTILE = 98
MIN_LIMIT = 4.5  # that percentile of a true Gaussian
FOLDS = 5


def fit_training_tissue(pairs: Sequence[Pair], mpp: float, seed: int) -> TrainingTissue | None:
    rng, most = np.random.default_rng(seed), math.ceil(TILES / len(pairs))
    patients = [
        np.concatenate([patches for pair in own for patches in _features(pair, mpp, most, rng)])
        for own in grouped(pairs, lambda pair: pair.patient).values()
    ]
    return fit_to_features(patients)


def fit_to_features(patients: Sequence[np.ndarray]) -> TrainingTissue | None:
    """From each patient's (patches, features). The limit is what patients reach when left out."""
    every = np.concatenate(patients)
    if len(every) < MIN_PATCHES:
        return None
    folds = np.repeat(np.arange(len(patients)) % FOLDS, [len(own) for own in patients])
    left_out = [
        distances(every[folds == fold], _gaussian(every[folds != fold]))
        for fold in np.unique(folds)
        if np.count_nonzero(folds != fold) >= MIN_PATCHES
    ]
    reached = np.percentile(np.concatenate(left_out), PERCENTILE) if left_out else 0
    return _gaussian(every, round(max(float(reached), MIN_LIMIT), 3))


def _gaussian(features: np.ndarray, limit: float = 1) -> TrainingTissue:
    covariance = np.cov(features.T) + np.diag(LEAST_SPREAD**2)
    return TrainingTissue(
        mean=features.mean(axis=0, dtype=np.float64).round(5).tolist(),
        whitening=np.linalg.cholesky(np.linalg.inv(covariance)).round(3).tolist(),
        limit=limit,
        patches=len(features),
    )


def _features(pair: Pair, mpp: float, most: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """It leaves out regions that were excluded, such as ink: the model has not learnt them."""
    with open_slide(pair.he) as slide, pair.open_multiplex() as image:
        tissue, shape = find_tissue(slide), slide.shape(mpp)
        shares = tissue_shares(tissue, shape, mpp)
        for box in sample_tiles(tissue, shape, mpp, TILE_PX, most, rng):
            features = describe_patches(slide.read(*box, mpp))
            patches = box.reduced(PATCH_PX)
            is_measured = image.is_measured(*patches, mpp * PATCH_PX)
            yield features[(shares[patches.slices] > 0) & is_measured]
