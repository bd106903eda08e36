"""What the training loop is asked to do: a task, and the updates that make up each step."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

WARM_UP = 0.03  # of the budget


@dataclass(frozen=True)
class Phase:
    """One update: a loss, and the names of the optimisers whose parameters it moves.

    `loss(batch, progress)` must be a mean over the batch's examples, so that accumulation and
    several processes leave the gradient unchanged. `progress` runs from 0 to 1.
    """

    name: str
    optimiser: str | tuple[str, ...]
    loss: Callable[[Any, float], Tensor]
    every: int = 1
    """It runs on every so many steps."""


class Task(ABC):
    """Everything about one network's training: its modules, optimisers, data and losses.

    A subclass sets `modules`, `optimisers` and `phases`, and defines `batch`. The loop seeds torch,
    builds the task on the CPU, and then moves its modules to the device.
    """

    modules: dict[str, nn.Module]
    optimisers: dict[str, torch.optim.Optimizer]
    phases: Sequence[Phase]
    """With no validation, the last one's loss tells whether a fit is still improving."""

    device = torch.device("cpu")
    """Where the loop has moved the modules."""
    accumulation = 1
    """A process takes its share of a batch in this many micro-batches."""
    load_only_copies = False
    """Whether `load` spends its time reading and copying arrays, and little of it in Python."""
    is_thin = False
    """Whether it has so few channels that a CPU gains nothing from bfloat16, and keeps float32."""
    ema_decay: float | None = None
    """If set, what is validated and returned is a moving average of the weights."""
    max_gradient_norm: float | None = None
    """If set, the gradient of each optimiser's parameters is clipped to this norm."""
    validations = 20
    """How often `validate` runs, spread evenly over the budget."""
    patience: int | None = None
    """Stop after this many validations without a better score."""

    @abstractmethod
    def batch(self, seed: int, step: int) -> Sequence[Any] | Tensor:
        """Choose one step's examples, for all processes together. Indices will do; see `load`.

        This and `load` run ahead on other threads, or beside a GPU in forked processes. So they
        change nothing, touch no module, and draw only from generators of their own, such as
        `np.random.default_rng([seed, step])`.
        """

    def load(self, examples: Any) -> Any:
        """Turn a slice of `batch` into what a loss takes: tensors, in lists, tuples or dicts.

        Compute in NumPy. Torch would give each loader a team of threads, which slows the steps.
        """
        return examples

    def validate(self, modules: Mapping[str, nn.Module]) -> float | None:
        """Score `modules`, which are in evaluation mode; the highest score's weights are kept.

        With no score, the last weights are.
        """
        return None

    def describe(self) -> dict[str, Any]:
        """Fields of the card's `FitRecord`: batch_size, crop_px, loss_weights and settings."""
        return {}

    def is_due(self, phase: Phase, step: int) -> bool:
        """Whether a phase runs in this step."""
        return step % phase.every == 0

    def learning_rate(self, progress: float) -> float:
        """The factor on each optimiser's rate: a short warm-up, then half a cosine."""
        return min(1, 0.1 + progress / WARM_UP) * (1 + math.cos(math.pi * progress)) / 2
