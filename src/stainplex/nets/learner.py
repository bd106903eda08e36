"""One training step: precision, accumulation, DDP and the moving average of the weights."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.swa_utils import get_ema_multi_avg_fn

from stainplex.nets.batches import MicroBatch
from stainplex.nets.device import autocast, compute_dtype, pick_device
from stainplex.nets.process_group import ProcessGroup
from stainplex.nets.task import Phase, Task

# Float16 skips each step whose gradients overflow. From torch's scale of 65,536 that would be all
# the first ones, so the loss scale starts lower and grows sooner.
FIRST_LOSS_SCALE, STEPS_PER_DOUBLING = 256.0, 250


class Learner:
    """Holds a task's modules on a device, by default this process's, and updates them."""

    def __init__(
        self,
        task: Task,
        processes: ProcessGroup,
        device: torch.device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.task, self.processes = task, processes
        task.device = device or pick_device(processes.rank)
        self.dtype = dtype or compute_dtype(task.device, task.is_thin)
        self.model = nn.ModuleDict(task.modules).to(task.device)
        self.ema_model = deepcopy(self.model) if task.ema_decay else self.model
        """What is validated and returned: a moving average of `model`, or else `model` itself."""
        if task.device.type == "cuda" and processes.size > 1:
            nn.SyncBatchNorm.convert_sync_batchnorm(self.model)
        self._scaler = torch.GradScaler(
            task.device.type,
            FIRST_LOSS_SCALE,
            growth_interval=STEPS_PER_DOUBLING,
            enabled=self.dtype == torch.float16,
        )
        self._objectives = {phase.name: self._objective(phase) for phase in task.phases}
        self._groups = [
            (name, index, group["lr"])
            for name, optimiser in task.optimisers.items()
            for index, group in enumerate(optimiser.param_groups)
        ]

    def step(self, micro_batches: list[MicroBatch], step: int, progress: float) -> dict[str, float]:
        """Run the phases that are due, and return this process's part of each one's loss."""
        factor = self.task.learning_rate(progress)
        for name, index, rate in self._groups:
            self.task.optimisers[name].param_groups[index]["lr"] = rate * factor
        due = [phase for phase in self.task.phases if self.task.is_due(phase, step)]
        losses = {phase.name: self._update(phase, micro_batches, progress) for phase in due}
        if self.task.ema_decay and self.processes.is_rank_zero:
            # A short run averages over its last tenth, or the initial weights would linger.
            self._update_ema(min(self.task.ema_decay, step / (step + 10)))
        return {name: float(loss) for name, loss in losses.items()}

    @torch.no_grad()
    def validate(self) -> float | None:
        """The task's score for the EMA model, or None if it has no validation data."""
        with _evaluating(self.ema_model), autocast(self.task.device, self.dtype):
            return self.task.validate(dict(self.ema_model.items()))

    @property
    def loss_scale(self) -> float:
        """The factor on the loss: 1, except in float16, where overflowing gradients halve it."""
        return self._scaler.get_scale()

    def is_finite(self) -> bool:
        """Whether no weight is NaN or infinite."""
        return all(tensor.isfinite().all() for tensor in self.model.state_dict().values())

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._stateful_parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful_parts().items():
            if isinstance(part, Optimizer):  # Loading would bring back the saved kind of kernel.
                for group in state[name]["param_groups"]:
                    group["fused"] = part.defaults.get("fused")
            # Only float16 has a loss scale, so the state of any other precision leaves it new.
            if part is not self._scaler or state[name]:
                part.load_state_dict(state[name])

    def _stateful_parts(self) -> dict[str, Any]:
        optimisers = {f"optimiser {name}": part for name, part in self.task.optimisers.items()}
        # The first two keys are those of existing checkpoints.
        return {"live": self.model, "kept": self.ema_model, "scaler": self._scaler} | optimisers

    def _optimisers(self, phase: Phase) -> list[Optimizer]:
        names = [phase.optimiser] if isinstance(phase.optimiser, str) else phase.optimiser
        return [self.task.optimisers[name] for name in names]

    def _objective(self, phase: Phase) -> nn.Module:
        """A phase's loss as a module, wrapped in DDP where there are several processes."""
        trained = [value for each in self._optimisers(phase) for value in _parameters(each)]
        objective = _Objective(phase.loss, trained)
        return DistributedDataParallel(objective) if self.processes.size > 1 else objective

    def _update(self, phase: Phase, micro_batches: list[MicroBatch], progress: float) -> Tensor:
        """Accumulate one phase's gradients, step its optimisers, and return its loss."""
        objective = self._objectives[phase.name]
        parameters = [value for value in objective.parameters() if value.requires_grad]
        objective.zero_grad()
        losses = []
        for micro_batch in micro_batches:
            with _gradient_sync(objective, micro_batch is micro_batches[-1]):
                with autocast(self.task.device, self.dtype):
                    loss = objective(micro_batch.data, progress) * micro_batch.share
                # DDP averages the processes' gradients, where shares need their sum.
                self._scaler.scale(loss * self.processes.size).backward(inputs=parameters)
            losses.append(loss.detach())
        self._step_optimisers(self._optimisers(phase))
        return torch.stack(losses).sum()

    def _step_optimisers(self, optimisers: list[Optimizer]) -> None:
        for optimiser in optimisers:
            self._scaler.unscale_(optimiser)
            if self.task.max_gradient_norm:
                nn.utils.clip_grad_norm_(_parameters(optimiser), self.task.max_gradient_norm)
            self._scaler.step(optimiser)
        self._scaler.update()

    def _update_ema(self, decay: float) -> None:
        get_ema_multi_avg_fn(decay)(
            _float_tensors(self.ema_model), _float_tensors(self.model), None
        )


class _Objective(nn.Module):
    """A loss with the parameters that it trains, so that DDP sees each phase as one module."""

    def __init__(self, loss: Callable[[Any, float], Tensor], trained: list[nn.Parameter]) -> None:
        super().__init__()
        self.loss = loss
        self.trained = nn.ParameterList(trained)

    def forward(self, data: Any, progress: float) -> Tensor:
        return self.loss(data, progress)


def _parameters(optimiser: Optimizer) -> list[nn.Parameter]:
    return [value for group in optimiser.param_groups for value in group["params"]]


def _float_tensors(module: nn.Module) -> list[Tensor]:
    tensors = (*module.parameters(), *module.buffers())
    return [tensor for tensor in tensors if tensor.is_floating_point()]


def _gradient_sync(objective: nn.Module, is_last: bool) -> Any:
    """A context in which DDP exchanges gradients only for a step's last micro-batch."""
    if isinstance(objective, DistributedDataParallel) and not is_last:
        return objective.no_sync()
    return nullcontext()


@contextmanager
def _evaluating(root: nn.Module) -> Iterator[None]:
    """Set evaluation mode, then restore each module's own: a frozen encoder never trains."""
    modes = {module: module.training for module in root.modules()}
    root.eval()
    yield
    for module, training in modes.items():
        module.training = training
