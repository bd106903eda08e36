"""Convolutions of any shape as matrix products."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stainplex.staining.inference.kernels import Kernel

PIXELS_AT_ONCE = 1024


def matrix_conv(kernel: Kernel) -> Callable[[np.ndarray], np.ndarray]:
    """A function that applies a kernel to an array (h, w, channels), with no padding."""
    return _MatrixUpConv(kernel) if kernel.step == "up" else _MatrixConv(kernel)


class _MatrixConv:
    """Multiplies the windows of a few rows at a time, so as to stay in cache."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._matrix = kernel.weight.transpose(2, 3, 1, 0).reshape(-1, len(kernel.bias))

    def __call__(self, array: np.ndarray) -> np.ndarray:
        side, stride = self.kernel.weight.shape[-1], self.kernel.stride
        array = np.ascontiguousarray(array)  # so that a window's rows are copied whole
        windows = sliding_window_view(array, (side, side), (0, 1))[::stride, ::stride]
        result = np.empty((*windows.shape[:2], len(self.kernel.bias)), np.float32)
        step = max(PIXELS_AT_ONCE // result.shape[1], 1)
        for top in range(0, len(result), step):
            columns = np.moveaxis(windows[top : top + step], 2, -1).reshape(-1, len(self._matrix))
            rows = result[top : top + step].reshape(len(columns), -1)
            np.matmul(np.ascontiguousarray(columns, np.float32), self._matrix, out=rows)
            _finish(rows, self.kernel)
        return result


class _MatrixUpConv:
    """Applies the taps to the small map, then adds up their shifted products.

    Between neighbours x and y, taps a, b, c give the two values ax + cy + bx and ax + cy + by.
    Down the rows, two such ax + cy share a product, after Winograd. That makes 7.5 products a
    pixel, where upsampling takes thirty-six.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        taps = kernel.weight.transpose(2, 1, 3, 0).reshape(3, kernel.weight.shape[1], -1)
        self._a, self._b, self._c = taps
        self._a_and_c = self._a + self._c

    def __call__(self, array: np.ndarray) -> np.ndarray:
        rows = _doubled(self._between_rows(array), self._times(array, self._b)).swapaxes(0, 1)
        result = _doubled(rows[:-1, :, 0] + rows[1:, :, 2], rows[:, :, 1]).swapaxes(0, 1)
        _finish(result, self.kernel)
        return result

    def _between_rows(self, array: np.ndarray) -> np.ndarray:
        """For rows x, y, z: ax + cy is a(x - y) + (a + c)y, and ay + cz is c(z - y) + (a + c)y."""
        middle, below = array[1::2], array[2::2]
        shared = self._times(middle, self._a_and_c)
        sums = np.empty_like(shared, shape=(len(array) - 1, *shared.shape[1:]))
        np.add(self._times(array[:-1:2] - middle, self._a), shared, out=sums[0::2])
        lower = self._times(below - middle[: len(below)], self._c)
        np.add(lower, shared[: len(below)], out=sums[1::2])
        return sums

    def _times(self, array: np.ndarray, taps: np.ndarray) -> np.ndarray:
        """(h, w, three taps across, channels)."""
        products = array.reshape(-1, len(taps)) @ taps
        return products.reshape(*array.shape[:2], 3, len(self.kernel.bias))


def _doubled(between: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """What lies between each two neighbours on axis 0, plus the first, then plus the second."""
    doubled = np.empty_like(centres, shape=(2 * len(between), *between.shape[1:]))
    np.add(between, centres[:-1], out=doubled[0::2])
    np.add(between, centres[1:], out=doubled[1::2])
    return doubled


def _finish(result: np.ndarray, kernel: Kernel) -> None:
    result += kernel.bias
    if kernel.slope != 1:
        np.maximum(result, result * kernel.slope, out=result)
