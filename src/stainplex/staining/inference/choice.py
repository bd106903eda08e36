"""Chooses how a model runs over an image: the engine, the device and the precision."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from stainplex.core.machine import forced_precision, stains_in_torch
from stainplex.imaging.tiling import Box
from stainplex.nets.layers import Architecture
from stainplex.nets.networks.published import GIGATIME, ONNX
from stainplex.nets.quiet_openvino import may_use_bfloat16
from stainplex.staining.inference.cpu import CpuBackend, RoundingBackend
from stainplex.staining.inference.engine import Backend, Engine
from stainplex.staining.inference.kernels import Kernel, fold_kernels
from stainplex.staining.inference.precision import rounds_alike
from stainplex.staining.inference.schedule import TILE_PX, Stage, split_into_stages
from stainplex.staining.inference.windows import CompiledWindows
from stainplex.staining.model import Model
from stainplex.staining.onnx_model import stored_graph

GPU_PRECISION = "float16"  # Bfloat16 is no faster, and has too few digits for 256 grey levels.

MIN_TRIAL_TILES, MIN_TRIAL_WINDOWS = 48, 8
"""On less tissue, trying bfloat16 takes longer than it saves."""
TRIAL_PX = 128  # of the exact engine's output

Read = Callable[[Box], np.ndarray]
Sample = Callable[[int], np.ndarray]
"""Gives a square of typical H&E, with that many pixels a side."""


class Runner(Protocol):
    precision: str

    def run(self, boxes: Iterable[Box], threads: int) -> Iterator[tuple[Box, np.ndarray]]:
        """Yield each box of the output with its pixels as uint8 (channels, h, w), in any order."""


def pick_runner(
    model: Model,
    read: Read,
    shape_at: Callable[[float], tuple[int, int]],
    boxes: Sequence[Box],
    sample: Sample,
) -> Runner:
    """The exact engine if it can run the model, or else blended windows.

    `shape_at` gives the image's shape at a pixel size, and `boxes` of the output will be stained.
    """
    card, area_px = model.card, sum(box.width * box.height for box in boxes)
    if model.window_px or not model.architecture:
        return _windows(model, read, shape_at(card.output_mpp), area_px, sample)
    architecture, is_large = model.architecture.pruned(), area_px >= MIN_TRIAL_TILES * TILE_PX**2
    trial = sample(TRIAL_PX * architecture.output_scale) if is_large else None
    backend = pick_backend(architecture, model.weights, trial)
    return Engine(architecture, backend, read, shape_at(card.input_mpp))


def pick_backend(
    architecture: Architecture, weights: Mapping[str, np.ndarray], sample: np.ndarray | None = None
) -> Backend:
    """Choose torch for a GPU or for forced half precision, and otherwise OpenVINO.

    That runs in bfloat16 if the CPU has it, and it stains a `sample` of H&E as float32 does.
    """
    kernels = fold_kernels(architecture, weights)
    if not stains_in_torch():
        if sample is None or not may_use_bfloat16():
            return CpuBackend(kernels)
        return CpuBackend(kernels, _stages_to_round(architecture, kernels, sample))
    import torch

    from stainplex.nets.device import pick_device
    from stainplex.staining.inference.torch_backend import TorchBackend

    return TorchBackend(kernels, pick_device(), getattr(torch, forced_precision() or GPU_PRECISION))


def _windows(
    model: Model, read: Read, shape: tuple[int, int], area_px: int, sample: Sample
) -> Runner:
    """OpenVINO for an ONNX model, and for GigaTIME on a CPU. Torch for any other."""
    assert model.window_px
    name = model.card.network["name"]
    if name == ONNX.name:
        graph = stored_graph(model.weights)
    else:
        from stainplex.staining.inference.torch_backend import WindowedEngine, exported_graph

        if name != GIGATIME.name or stains_in_torch():
            return WindowedEngine(model, read, shape)
        graph = exported_graph(model)
    runner, rgb = CompiledWindows(model, graph, read, shape), sample(model.window_px)
    if name == ONNX.name:
        runner.check_range(rgb)
    windows = area_px * (model.card.pixel_sizes.downscale / model.window_px) ** 2
    if windows >= MIN_TRIAL_WINDOWS and may_use_bfloat16():
        runner.try_bfloat16(rgb)
    return runner


def _stages_to_round(
    architecture: Architecture, kernels: Mapping[str, Kernel], rgb: np.ndarray
) -> list[Stage]:
    """The stages in which bfloat16 leaves the stain of a small image nearly as it is.

    That is all of them, or else all but the one that reads the image and errs the most, or none.
    """
    whole = Box.of_shape(rgb.shape)
    padded = np.pad(rgb, [(0, architecture.stride)] * 2 + [(0, 0)], "wrap")

    def stain(backend: Backend) -> np.ndarray:
        engine = Engine(architecture, backend, lambda box: padded[box.slices], rgb.shape[:2])
        [(_, pixels)] = engine.run([whole.reduced(architecture.output_scale)], threads=1)
        return pixels

    exact, stages = stain(CpuBackend(kernels)), split_into_stages(architecture)[1:]
    for rounded in (stages, [stage for stage in stages if not stage.reads_image]):
        if rounds_alike(exact, stain(RoundingBackend(kernels, rounded))):
            return rounded
    return []
