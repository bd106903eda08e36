"""Pseudo-cells of a virtually stained image."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

from stainplex.imaging.pseudo_cells import pseudo_cells
from stainplex.imaging.scaling import FULL_SCALE, Scaling

if TYPE_CHECKING:
    from stainplex.formats.multiplex import Multiplex


def virtual_values(
    stained: "Multiplex", centres_um: np.ndarray, diameter_um: float = 10, threads: int = 1
) -> np.ndarray:
    """Disc means in the instrument's units, or from 0 to 1 where the image has no scaling."""
    if not (stated := stained.metadata.get("scaling")):
        return pseudo_cells(stained, centres_um, diameter_um, threads) / FULL_SCALE
    scaling = Scaling(**stated).select(stained.markers)
    tables = [channel.invert(np.arange(256) / FULL_SCALE) for channel in scaling.channels]

    def invert(pixels: np.ndarray) -> np.ndarray:
        for table, plane in zip(tables, pixels, strict=True):
            cv2.LUT(cv2.convertScaleAbs(plane), table, plane)
        return pixels

    return pseudo_cells(stained, centres_um, diameter_um, threads, invert)
