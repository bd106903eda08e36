"""Rectangles in µm, and what poses, which are affine matrices, do to them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stainplex.imaging.affine import affine, apply


@dataclass(frozen=True)
class Extent:
    """An upright rectangle in µm."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of_size(cls, size_um: ArrayLike) -> "Extent":
        return cls(np.zeros(2), np.array(size_um, float))

    @classmethod
    def around(cls, centre_um: ArrayLike, reach_um: float) -> "Extent":
        return cls(np.subtract(centre_um, reach_um), np.add(centre_um, reach_um))

    @property
    def size(self) -> np.ndarray:
        return np.maximum(self.high - self.low, 0)

    @property
    def side(self) -> float:
        """The side of a square of the same area."""
        return float(np.sqrt(self.size.prod()))

    @property
    def radius(self) -> float:
        return float(np.hypot(*self.size) / 2)

    @property
    def centre(self) -> np.ndarray:
        return (self.low + self.high) / 2

    @property
    def corners(self) -> np.ndarray:
        return self.low + self.size * [[0, 0], [1, 0], [1, 1], [0, 1]]

    def grown(self, margin_um: float) -> "Extent":
        return Extent(self.low - margin_um, self.high + margin_um)

    def within(self, other: "Extent") -> "Extent":
        return Extent(np.maximum(self.low, other.low), np.minimum(self.high, other.high))

    def moved(self, pose: np.ndarray) -> "Extent":
        """The least extent that holds this one in the given pose."""
        corners = apply(pose, self.corners)
        return Extent(corners.min(axis=0), corners.max(axis=0))

    def distance(self, pose: np.ndarray, others: np.ndarray) -> np.ndarray:
        """How far apart poses put this extent's points: the root mean square, in µm."""
        moments = affine(np.diag(self.size / np.sqrt(12)), target=self.centre)
        return np.linalg.norm((others - pose) @ moments, axis=(-2, -1))
