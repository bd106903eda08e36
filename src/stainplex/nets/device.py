"""Where networks run, and at what precision."""

import os
from typing import TypeVar

import torch
from torch.utils._pytree import tree_map_only

Data = TypeVar("Data")


def pick_device(index: int = 0) -> torch.device:
    """The GPU of that index where there are GPUs, or else the CPU."""
    return torch.device("cuda", index) if torch.cuda.is_available() else torch.device("cpu")


def compute_dtype(device: torch.device) -> torch.dtype:
    """The narrowest float that the hardware computes natively. Emulated ones are slower."""
    if os.environ.get("STAINPLEX_PRECISION") == "float32":
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def autocast(device: torch.device) -> torch.autocast:
    """A context with mixed precision where the hardware has it."""
    dtype = compute_dtype(device)
    mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if mixed else None, enabled=mixed)


def on_device(data: Data, device: torch.device) -> Data:
    """With every tensor in its lists, tuples and dicts moved."""
    return tree_map_only(torch.Tensor, lambda one: one.to(device, non_blocking=True), data)
