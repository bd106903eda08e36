"""The neighbourhoods over which images are filtered."""

import cv2
import numpy as np


def disc(radius_px: int) -> np.ndarray:
    """A footprint for OpenCV's morphology."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius_px + 1,) * 2)


def mean_around(image: np.ndarray, side_px: float) -> np.ndarray:
    """Over a square that is centred on each pixel."""
    return cv2.blur(image, (int(side_px) | 1,) * 2)
