"""Pearson's correlation of data that is never in memory at once."""

import numpy as np

# Rounding leaves a constant some variance. In float32 data, this share of its square is none.
_CONSTANT = 1e-11


def pair_sums(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(channels, 6) sums of two (channels, ...) arrays, wherever both are finite.

    The sums of several pieces of data add up to those of the whole.
    """
    sums = np.empty((len(first), 6))
    for channel, (x, y) in enumerate(zip(first, second, strict=True)):
        both = np.isfinite(x) & np.isfinite(y)
        x, y = (np.asarray(own if both.all() else own[both], np.float64).ravel() for own in (x, y))
        products = (np.einsum("i,i", *factors) for factors in ((x, x), (y, y), (x, y)))
        sums[channel] = len(x), x.sum(), y.sum(), *products
    return sums


def pearson(sums: np.ndarray) -> np.ndarray:
    """The correlations of (..., 6) sums. NaN where either side is constant or empty."""
    count, x, y, xx, yy, xy = np.moveaxis(sums, -1, 0)
    spread_x, spread_y = count * xx - x * x, count * yy - y * y
    defined = (spread_x > _CONSTANT * count * xx) & (spread_y > _CONSTANT * count * yy)
    scale = np.sqrt(np.where(defined, spread_x * spread_y, np.nan))
    return np.clip((count * xy - x * y) / scale, -1, 1)


def product_sums(table: np.ndarray) -> np.ndarray:
    """The sums of products of 1 and each column. Like `pair_sums`, they add up."""
    with_ones = np.insert(table.astype(np.float64), 0, 1, axis=1)
    return with_ones.T @ with_ones


def correlations(moments: np.ndarray) -> np.ndarray:
    """Between each two columns, as (..., columns, columns)."""
    totals, products = moments[..., :1, 1:], moments[..., 1:, 1:]
    squares = np.diagonal(products, axis1=-2, axis2=-1)[..., None, :]
    sums = moments[..., :1, :1], totals, totals.mT, squares, squares.mT, products
    return pearson(np.stack(np.broadcast_arrays(*sums), axis=-1))


def mean_of_defined(scores: np.ndarray) -> np.ndarray:
    """The mean over the last axis of what is not NaN; NaN, with no warning, if nothing is."""
    count = np.isfinite(scores).sum(axis=-1)
    return np.nansum(scores, axis=-1) / np.where(count, count, np.nan)
