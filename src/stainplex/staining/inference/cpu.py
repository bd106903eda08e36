"""The exact engine's arithmetic on a CPU, with no torch.

Whole stages are compiled by OpenVINO. What they leave, such as large layers, the image's edge and
slivers of tiles, runs layer by layer as matrix products in float32. Torch would be slower, and
takes longer to import than a field takes to stain.
"""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from stainplex.imaging.filters import copy_pixels
from stainplex.staining.inference.compiled import CompiledStage
from stainplex.staining.inference.kernels import Kernel
from stainplex.staining.inference.matrix import matrix_conv
from stainplex.staining.inference.precision import as_bfloat16, to_grey_levels
from stainplex.staining.inference.schedule import TILE_PX, Stage

MAX_COMPILED_WEIGHTS = 100_000
"""A lone layer with more is faster in float32 as matrix products, which need no whole window."""


class CpuBackend:
    """The engine's `Backend` on a CPU. `precision` is that of its compiled stages.

    The stage that reads the image is always in float32: H&E is bright and low in contrast, so most
    of the error of bfloat16 would arise there.
    """

    tile_px = TILE_PX

    def __init__(self, kernels: Mapping[str, Kernel], precision: str = "float32") -> None:
        self._kernels, self.precision = kernels, precision
        self._convs = {name: matrix_conv(kernel) for name, kernel in kernels.items()}

    def compiled(self, stage: Stage) -> CompiledStage | None:
        precision = "float32" if stage.reads_image else self.precision
        if not stage.body or (precision == "float32" and self._is_one_large_layer(stage)):
            return None
        return CompiledStage(stage, self._kernels, precision)

    def _is_one_large_layer(self, stage: Stage) -> bool:
        kernel = self._kernels.get(stage.body[0].name) if len(stage.body) == 1 else None
        return kernel is not None and kernel.weight.size > MAX_COMPILED_WEIGHTS

    def upload(self, rgb: np.ndarray) -> np.ndarray:
        return rgb

    def download(self, array: np.ndarray) -> np.ndarray:
        return to_grey_levels(array)

    def empty(self, shape: tuple[int, int, int], is_image: bool) -> np.ndarray:
        return np.empty(shape, np.uint8 if is_image else np.float32)

    def copy(self, source: np.ndarray, target: np.ndarray) -> None:
        copy_pixels(source, target)

    def convolve(self, name: str, array: np.ndarray) -> np.ndarray:
        return self._convs[name](array)

    def add(self, arrays: Sequence[np.ndarray], slope: float) -> np.ndarray:
        total = sum(arrays[1:], arrays[0])
        return total if slope == 1 else np.maximum(total, total * slope)

    def sigmoid(self, array: np.ndarray) -> np.ndarray:
        return (np.tanh(array / 2) + 1) / 2  # Unlike exp, tanh cannot overflow.

    def shrink(self, array: np.ndarray, factor: int) -> np.ndarray:
        upper, lower = array[factor // 2 - 1 :: factor], array[factor // 2 :: factor]
        rows = cv2.addWeighted(upper, 0.5, lower, 0.5, 0, dtype=cv2.CV_32F)
        return cv2.resize(rows, None, fx=1 / factor, fy=1)


class RoundingBackend(CpuBackend):
    """Rounds layer by layer where the compiled stages would in bfloat16, for a quick trial."""

    def __init__(self, kernels: Mapping[str, Kernel], stages: Sequence[Stage]) -> None:
        self._rounded = {layer.name for s in stages if not s.reads_image for layer in s.body}
        rounded = {
            name: kernel._replace(weight=as_bfloat16(kernel.weight))
            for name, kernel in kernels.items()
            if name in self._rounded
        }
        super().__init__({**kernels, **rounded})

    def convolve(self, name: str, array: np.ndarray) -> np.ndarray:
        if name not in self._rounded:
            return super().convolve(name, array)
        return as_bfloat16(super().convolve(name, as_bfloat16(array)))
