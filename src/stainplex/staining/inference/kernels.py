"""Each layer as one unpadded convolution, with batch norm folded into it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stainplex.nets.layers import NORM_EPSILON, Architecture, Conv
from stainplex.staining.inference.precision import as_bfloat16

TYPICAL_LEVEL = 192  # of an H&E's pixels


class Kernel(NamedTuple):
    """One `Conv` layer's weights, ready to run: with its batch norm, and without padding."""

    weight: np.ndarray  # (out, in, side, side)
    bias: np.ndarray
    step: str
    slope: float
    reads_image: np.ndarray | bool = False  # for each input channel

    def rounded(self) -> "Kernel":
        """The kernel as bfloat16 holds it, with a bias that makes up for the rounding.

        H&E is bright and low in contrast, so most of a weight's error is the same in every pixel.
        """
        weight = as_bfloat16(self.weight)
        lost = (self.weight - weight).sum(axis=(2, 3)) * self.reads_image
        return self._replace(weight=weight, bias=self.bias + TYPICAL_LEVEL * lost.sum(axis=1))

    @property
    def stride(self) -> int:
        return 2 if self.step == "down" else 1

    @property
    def transposed_weight(self) -> np.ndarray:
        """An "up" kernel as (in, out, 3, 3), for `nets.layer_net.convolve_doubled`."""
        return self.weight[..., ::-1, ::-1].swapaxes(0, 1).copy()


def fold_kernels(
    architecture: Architecture, weights: Mapping[str, np.ndarray]
) -> dict[str, Kernel]:
    """Each `Conv` layer's kernel by name, for an image whose values run from 0 to 255."""
    kernels = {}
    for layer in architecture.convs:
        weight, bias = _with_norm(layer, weights)
        reads_image = _image_channels(architecture, layer)
        weight[:, reads_image] *= np.float32(1 / 255)
        if layer.step == "up":
            weight = np.pad(weight, [(0, 0), (0, 0), *[(1 - layer.kernel // 2,) * 2] * 2])
        kernels[layer.name] = Kernel(weight, bias, layer.step, layer.slope, reads_image)
    return kernels


def _with_norm(layer: Conv, weights: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A layer's weight and bias, with its batch norm folded in."""

    def get(key: str) -> np.ndarray:
        return weights[f"{layer.name}.{key}"].astype(np.float32)

    if not layer.norm:
        return get("conv.weight"), get("conv.bias")
    gain = get("norm.weight") / np.sqrt(get("norm.running_var") + NORM_EPSILON)
    bias = (get("conv.bias") - get("norm.running_mean")) * gain + get("norm.bias")
    return get("conv.weight") * gain[:, None, None, None], bias


def _image_channels(architecture: Architecture, layer: Conv) -> np.ndarray:
    """Which of a layer's input channels are those of the image."""
    is_image = [name in architecture.images for name in layer.inputs]
    return np.repeat(is_image, [architecture.channels[name] for name in layer.inputs])
