"""Load a process's share of each batch ahead of the step that needs it."""

import signal
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, pairwise
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset

from stainplex.errors import StainplexError
from stainplex.imaging.tiling import map_ordered
from stainplex.nets.device import on_device
from stainplex.nets.task import Task
from stainplex.nets.team import Team

SECONDS_AFTER_SIGTERM = 30
MOST_THREADS = 4  # more would wait for Python's lock


class Piece(NamedTuple):
    """As much of a batch as goes through the modules at once."""

    data: Any
    share: float
    """Its fraction of the examples of the whole batch."""


@dataclass
class Steps(Dataset):
    """This process's pieces of each step's batch."""

    task: Task
    seed: int
    team: Team

    def __getitem__(self, step: int) -> list[Piece]:
        examples, team = self.task.batch(self.seed, step), self.team
        if len(examples) < team.size:
            raise StainplexError(
                f"a batch of {len(examples)} cannot be shared by {team.size} processes; "
                "use a larger batch or fewer GPUs"
            )
        mine = _split(range(len(examples)), team.size)[team.rank]
        return [
            Piece(self.task.load(examples[part.start : part.stop]), len(part) / len(examples))
            for part in _split(mine, self.task.accumulation)
            if part
        ]


def batches(steps: Steps, first: int) -> Generator[list[Piece], None, None]:
    """From step `first` on, on the task's device. A GPU leaves the cores free to load."""
    cores, device = torch.get_num_threads(), steps.task.device
    if device.type == "cpu":
        yield from map_ordered(steps.__getitem__, count(first), max(2, cores // 4))
        return
    for pieces in load_for_gpu(steps, count(first), max(1, cores - 1)):
        yield on_device(pieces, device)


def load_for_gpu(steps: Steps, numbers: Iterable[int], workers: int) -> Iterator[list[Piece]]:
    """Threads take turns at Python, but a process takes longer to hand pixels over than to read."""
    if steps.task.load_only_copies:
        return map_ordered(partial(_pinned, steps), numbers, min(workers, MOST_THREADS))
    return _load_in_processes(steps, numbers, workers)


def _pinned(steps: Steps, step: int) -> list[Piece]:
    if (device := steps.task.device).type != "cuda":
        return steps[step]
    with torch.cuda.device(device):
        return tree_map_only(torch.Tensor, torch.Tensor.pin_memory, steps[step])


def _load_in_processes(steps: Steps, numbers: Iterable[int], workers: int) -> Iterator[list[Piece]]:
    loader = DataLoader(
        _Reporting(steps),
        batch_size=None,
        sampler=numbers,
        num_workers=workers,
        collate_fn=lambda pieces: pieces,
        pin_memory=steps.task.device.type == "cuda",
        worker_init_fn=_outlive_sigterm,
        multiprocessing_context="fork",  # a task holds its modules, and need not be picklable
    )
    for loaded in loader:
        if isinstance(loaded, Exception):
            raise loaded
        yield loaded


@dataclass
class _Reporting(Dataset):
    """Hands a user's mistake over as it is. Torch would put a traceback in its message."""

    steps: Steps

    def __getitem__(self, step: int) -> list[Piece] | Exception:
        try:
            return self.steps[step]
        except (StainplexError, OSError) as error:
            return error


def _outlive_sigterm(worker: int) -> None:
    """A scheduler signals every process, and the loop must still write its checkpoint."""
    signal.signal(signal.SIGTERM, lambda *_: signal.alarm(SECONDS_AFTER_SIGTERM))


def _split(indices: range, parts: int) -> list[range]:
    edges = (len(indices) * part // parts for part in range(parts + 1))
    return [indices[start:stop] for start, stop in pairwise(edges)]
