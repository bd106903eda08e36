"""The processes that share each training step: one for each GPU of a machine."""

import os
import signal
import socket
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import connection
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import NoReturn

import torch
from torch import distributed, multiprocessing

from stainplex.errors import StainplexError
from stainplex.nets.device import pick_device


@dataclass(frozen=True)
class ProcessGroup:
    """One process's rank, and the number of processes. Rank zero validates, logs and saves."""

    rank: int = 0
    size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def all_sum(self, values: Sequence[float]) -> list[float]:
        """Sum each value over the processes. All must call this together."""
        if self.size == 1:
            return list(values)
        totals = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(totals)
        return totals.tolist()


def run_in_processes(work: Callable[[ProcessGroup], None], processes: int) -> None:
    """Run `work` here, or in that many new processes, for which it must be picklable."""
    if processes == 1:
        work(ProcessGroup())
        return
    if 0 < (gpus := torch.cuda.device_count()) < processes:
        raise StainplexError(f"{processes} processes need a GPU each, and {gpus} are visible")
    errors = multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(1, torch.get_num_threads() // processes)
    with tempfile.TemporaryDirectory() as folder:
        arguments = (work, processes, threads, Path(folder) / "store", errors)
        _wait_for(multiprocessing.spawn(_run_rank, arguments, processes, join=False), errors)


@contextmanager
def on_sigterm(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` on SIGTERM, which schedulers send some seconds before they kill.

    Only a main thread can receive a signal, so in any other this does nothing.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _wait_for(ranks: multiprocessing.ProcessContext, errors: SimpleQueue) -> None:
    """Wait for the processes, pass SIGTERM on to rank zero, and raise the first error."""
    try:
        with on_sigterm(ranks.processes[0].terminate):
            while ranks.sentinels:
                lowest = min(_next_exit_codes(ranks))
                ranks.join(grace_period=10)
    except multiprocessing.ProcessExitedException as exited:
        # After a signal, the others can report only that they lost their peer.
        if lowest < 0:
            raise RuntimeError(f"a process was killed by {signal.Signals(-lowest).name}") from None
        if exited.signal_name or errors.empty():
            raise
        raise errors.get() from None


def _next_exit_codes(ranks: multiprocessing.ProcessContext) -> Iterator[int]:
    """Wait for a process to end. If several have by then, torch would report only one of them."""
    for sentinel in connection.wait(ranks.sentinels):
        (process := ranks.processes[ranks.sentinels[sentinel]]).join()
        yield process.exitcode


def _run_rank(
    rank: int,
    work: Callable[[ProcessGroup], None],
    size: int,
    threads: int,
    store: Path,
    errors: SimpleQueue,
) -> None:
    """The body of one spawned process: join the group, and do the work."""
    torch.set_num_threads(threads)
    _connect(rank, size, store)
    try:
        work(ProcessGroup(rank, size))
    except (StainplexError, OSError) as error:
        _fail(error, errors)
    except Exception as error:
        traceback.print_exc()
        # Not every exception can be pickled.
        _fail(RuntimeError(f"rank {rank} failed with {error!r:.500}"), errors)
    distributed.destroy_process_group()


def _fail(error: Exception, errors: SimpleQueue) -> NoReturn:
    """Report an error and exit at once: in a clean exit NCCL would wait for the other ranks."""
    errors.put(error)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)


def _connect(rank: int, size: int, store: Path) -> None:
    """Join the group through a file, and talk on loopback, so that no port is open to others."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    device = pick_device(rank)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    meeting = distributed.FileStore(str(store), size)
    distributed.init_process_group(backend, store=meeting, rank=rank, world_size=size)
