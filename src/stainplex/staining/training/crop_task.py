"""What every recipe shares: a network, and batches of random crops for it."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stainplex.nets.device import pick_device
from stainplex.nets.encoded_net import EncodedNet
from stainplex.nets.layer_net import LayerNet
from stainplex.nets.task import Task
from stainplex.staining.training.crops import Batch, Crop, Cropper
from stainplex.staining.training.fields import Fields

GPU_BATCH_SIZE = 16
GPU_CROP_PX = 256


class CropTask(Task):
    """`folder` is one that `prepare_data` has filled."""

    # A CPU learns sooner from many small steps, while a GPU needs large ones to be kept busy.
    cpu_batch_size = 4
    cpu_crop_px = 128
    load_only_copies = True

    def __init__(self, network: LayerNet, folder: Path, batch_size: int | None) -> None:
        on_gpu, fields = pick_device().type == "cuda", Fields(folder / "train")
        self.batch_size = batch_size or (GPU_BATCH_SIZE if on_gpu else self.cpu_batch_size)
        most_px = GPU_CROP_PX if on_gpu else self.cpu_crop_px
        self.training = Cropper(fields, _crop_px(fields, network, most_px))
        self.modules = {"network": network.channels_last()}

    def batch(self, seed: int, step: int) -> list[Crop]:
        rng = np.random.default_rng([seed, step])
        return [self.training.random(rng) for _ in range(self.batch_size)]

    def load(self, examples: Sequence[Crop]) -> Batch:
        return self.training.load(examples)


def _crop_px(fields: Fields, network: LayerNet, most_px: int) -> int:
    """No larger than the fields need, but two coarsest pixels wide, as batch norm needs."""
    if isinstance(network, EncodedNet):
        return network.encoding.window_px // fields.downscale
    stride_px = network.architecture.stride // fields.downscale
    return stride_px * max(2, math.ceil(min(most_px, fields.shapes.max()) / stride_px))
