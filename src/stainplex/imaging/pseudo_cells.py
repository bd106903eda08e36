"""Disc means over an image of any size, a tile at a time."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from stainplex.imaging.discs import disc_means
from stainplex.imaging.tiling import Box, map_ordered
from stainplex.jobs.progress import progress

if TYPE_CHECKING:
    from stainplex.formats.multiplex import Multiplex

TILE_PX = 1024


def pseudo_cells(
    image: "Multiplex",
    centres_um: np.ndarray,
    diameter_um: float = 10,
    threads: int = 1,
    convert: Callable[[np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """Each marker's mean over a disc around each centre, as float32 (n, markers).

    Only tiles that hold a centre are read. `convert` maps a tile's pixels before the mean.
    """
    centres_px, radius_px = centres_um / image.mpp, diameter_um / 2 / image.mpp
    whole = Box.of_shape(image.shape(image.mpp))

    def measure(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        window = box_around(centres_px[rows], radius_px).intersection(whole)
        if not window.width * window.height:
            return rows, np.array(np.nan)
        pixels = image.read(*window, image.mpp)
        pixels = convert(pixels) if convert else pixels
        return rows, disc_means(pixels, centres_px[rows] - window[:2], radius_px)

    means = np.empty((len(centres_um), len(image.markers)), np.float32)
    # By each disc's corner, so that a window starts where the file's own tiles do.
    tiles = list(rows_by_tile((centres_px - radius_px).clip(0), TILE_PX))
    for rows, values in progress(map_ordered(measure, tiles, threads), "measuring", len(tiles)):
        means[rows] = values
    return means


def rows_by_tile(points_px: np.ndarray, size_px: int) -> Iterator[np.ndarray]:
    """The indices of the points in each tile that has any, row by row."""
    tiles = (points_px // size_px).astype(np.int64)
    order = np.lexsort(tiles.T)
    changes = np.flatnonzero(np.diff(tiles[order], axis=0).any(axis=1)) + 1
    return iter(np.split(order, changes) if len(order) else [])


def box_around(points_px: np.ndarray, margin_px: float) -> Box:
    left, top = map(math.floor, points_px.min(axis=0) - margin_px)
    right, bottom = map(math.floor, points_px.max(axis=0) + margin_px)
    return Box.between(left, top, right + 1, bottom + 1)
