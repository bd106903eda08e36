"""From an instrument's intensities to values from 0 to 1, and back.

The steps are clip, arcsinh, background removal (`imaging.background`), standardise and min-max.
The last two are both affine, so together they are one min-max.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat, model_validator

FULL_SCALE = 255
"""What 1 is in a stained image."""


class MarkerScale(BaseModel):
    """One marker's statistics. `floor` maps to 0 and `clip` to 1, both in instrument units."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    marker: str
    floor: float
    clip: float
    cofactor: PositiveFloat
    mean: float = 0.0
    std: float = 0.0
    """With `mean`: of the scaled training pixels, before background removal."""

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.clip <= self.floor:
            raise ValueError("clip must be above floor")
        return self

    def apply(self, intensities: np.ndarray) -> np.ndarray:
        low, high = self._arcsinh(np.array([self.floor, self.clip], np.float32))
        clipped = np.clip(np.asarray(intensities, np.float32), self.floor, self.clip)
        return np.clip((self._arcsinh(clipped) - low) / (high - low), 0, 1)

    def invert(self, scaled: np.ndarray) -> np.ndarray:
        low, high = self._arcsinh(np.array([self.floor, self.clip], np.float32))
        angles = np.asarray(scaled, np.float32) * (high - low) + low
        if not self._suits_log_and_exp:
            return np.sinh(angles) * self.cofactor
        power = np.exp(angles)
        return (power - 1 / power) * (self.cofactor / 2)

    def _arcsinh(self, intensities: np.ndarray) -> np.ndarray:
        ratio = intensities / self.cofactor
        if not self._suits_log_and_exp:
            return np.arcsinh(ratio)
        return np.log(np.sqrt(ratio * ratio + 1) + ratio)

    @property
    def _suits_log_and_exp(self) -> bool:
        """They are several times as fast as arcsinh and sinh, but lose digits past these bounds."""
        return 0 <= self.floor <= self.clip / 2 and 0.1 <= self.clip / self.cofactor <= 1e18


class Scaling(BaseModel):
    """A panel's statistics, as a model's card and its stained images carry them.

    Arrays have one entry per marker along their first axis. NaN stays NaN.
    """

    model_config = ConfigDict(frozen=True)

    is_counts: bool
    otsu: bool
    channels: list[MarkerScale]

    @property
    def markers(self) -> list[str]:
        return [channel.marker for channel in self.channels]

    def select(self, markers: Sequence[str]) -> Self:
        by_name = dict(zip(self.markers, self.channels, strict=True))
        return self.model_copy(update={"channels": [by_name[marker] for marker in markers]})

    def apply(self, intensities: np.ndarray) -> np.ndarray:
        """Instrument units to float32 from 0 to 1."""
        planes = zip(self.channels, intensities, strict=True)
        return np.stack([channel.apply(plane) for channel, plane in planes])

    def invert(self, scaled: np.ndarray) -> np.ndarray:
        """0 to 1 back to instrument units. It is not linear: invert pixels, then average."""
        planes = zip(self.channels, scaled, strict=True)
        return np.stack([channel.invert(plane) for channel, plane in planes])


def as_grey(scaled: np.ndarray) -> np.ndarray:
    """From 0 to 1 to the levels of a stained image. NaN is black."""
    return np.nan_to_num(scaled * FULL_SCALE).round().astype(np.uint8)
