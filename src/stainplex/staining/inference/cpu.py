"""The exact engine's arithmetic on a CPU, with no torch.

Whole stages are compiled by OpenVINO. What they leave, such as the image's edge and slivers of
tiles, runs layer by layer as matrix products in float32. Torch would be slower, and takes longer to
import than a field takes to stain.
"""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from stainplex.imaging.filters import copy_pixels
from stainplex.nets.quiet_openvino import has_bfloat16
from stainplex.staining.inference.compiled import CompiledStage
from stainplex.staining.inference.kernels import Kernel
from stainplex.staining.inference.matrix import matrix_conv
from stainplex.staining.inference.precision import as_bfloat16, to_grey_levels
from stainplex.staining.inference.schedule import TILE_PX, Stage

MAX_COMPILED_WEIGHTS = 100_000
"""On a CPU too old for bfloat16, a lone layer with more is faster as matrix products."""


class CpuBackend:
    """The engine's `Backend` on a CPU. The `rounded` stages run in bfloat16 once compiled."""

    tile_px = TILE_PX

    def __init__(self, kernels: Mapping[str, Kernel], rounded: Sequence[Stage] = ()) -> None:
        self._kernels, self.precision = kernels, "bfloat16" if rounded else "float32"
        self._rounded = {layer.name for stage in rounded for layer in stage.body}
        self._rounded_kernels = {n: k.rounded() for n, k in kernels.items() if n in self._rounded}
        self._convs = {name: matrix_conv(kernel) for name, kernel in kernels.items()}

    def compiled(self, stage: Stage) -> CompiledStage | None:
        if self._rounded.intersection(layer.name for layer in stage.body):
            return CompiledStage(stage, self._rounded_kernels, "bfloat16")
        if not stage.body or (self._is_one_large_layer(stage) and not has_bfloat16()):
            return None
        return CompiledStage(stage, self._kernels, "float32")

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

    def convolve(self, name: str, array: np.ndarray) -> np.ndarray:
        if name not in self._rounded:
            return super().convolve(name, array)
        return as_bfloat16(matrix_conv(self._rounded_kernels[name])(as_bfloat16(array)))
