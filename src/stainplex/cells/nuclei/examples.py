"""Squares of annotated images, for training the U-Net."""

from typing import NamedTuple

import numpy as np
import shapely
from scipy.spatial import KDTree

from stainplex.cells.nuclei.network import MPP, as_brightfield
from stainplex.cells.nuclei.signals import Signal
from stainplex.cells.shapes import Shapes
from stainplex.imaging.pseudo_cells import rows_by_tile
from stainplex.imaging.rasterise import paint_labels
from stainplex.imaging.tiling import Box, map_ordered

SIDE_PX = 256
MAX_EXAMPLES = 2048  # about 700 MB
SIGMA_PER_RADIUS = 0.55
SIGMA_RANGE_UM = (1.3, 4.0)
BARE_RADIUS_UM = 3.0


class Example(NamedTuple):
    """uint8 (h, w, 3), and uint8 (h, w, 2) in which 255 is "in a nucleus" and "at a centre"."""

    rgb: np.ndarray
    targets: np.ndarray


def cut_examples(
    signal: Signal,
    nuclei: Shapes,
    most: int,
    rng: np.random.Generator,
    excluded_um: shapely.Geometry | None = None,
    threads: int = 1,
) -> list[Example]:
    """Up to `most` of the squares that hold a nucleus and touch no excluded region."""
    centres_px = nuclei.centres_um / MPP
    firsts = [rows[0] for rows in rows_by_tile(centres_px, SIDE_PX)]
    corners = (centres_px[firsts] // SIDE_PX).astype(int) * SIDE_PX
    squares_um = shapely.box(*corners.T * MPP, *(corners.T + SIDE_PX) * MPP)
    corners = corners[~shapely.intersects(squares_um, excluded_um)]
    chosen = corners[np.sort(rng.permutation(len(corners))[:most])].tolist()
    image = Box.of_shape(signal.image.shape(MPP))
    boxes = [Box(x, y, SIDE_PX, SIDE_PX).intersection(image) for x, y in chosen]

    def cut(box: Box) -> Example:
        return Example(as_brightfield(signal.read(box, MPP)), _targets(nuclei, box))

    return list(map_ordered(cut, boxes, threads))


def _targets(nuclei: Shapes, box: Box) -> np.ndarray:
    """A centre is a Gaussian that grows with its nucleus: sharp if small, lenient if large."""
    near = nuclei.near(box.grown(round(3 * SIGMA_RANGE_UM[1] / MPP)), MPP)
    centres_um, shapes = nuclei.centres_um[near], nuclei.shapes(near)
    pixels_um = (np.moveaxis(np.mgrid[box.slices][::-1], 0, -1) + 0.5) * MPP
    labels = paint_labels(shapes, box, MPP)
    owner, between = labels - 1, labels == 0
    owner[between] = KDTree(centres_um).query(pixels_um[between])[1]
    distance_um = np.linalg.norm(pixels_um - centres_um[owner], axis=-1)
    radii_um = np.nan_to_num(np.sqrt(shapely.area(shapes) / np.pi), nan=BARE_RADIUS_UM)
    sigmas_um = np.clip(SIGMA_PER_RADIUS * radii_um, *SIGMA_RANGE_UM)
    inside = (labels > 0) | shapely.is_missing(shapes)[owner] & (distance_um < BARE_RADIUS_UM)
    centre = np.exp(-0.5 * (distance_um / sigmas_um[owner]) ** 2)
    return np.rint(255 * np.dstack([inside, centre])).astype(np.uint8)
