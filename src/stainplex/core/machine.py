"""What a process may use of its machine: cores, floating-point precision and GPUs.

Only checking a GPU imports torch, because staining on a CPU does not need it.
"""

import atexit
import gc
import logging
import os
import threading
from pathlib import Path

from stainplex.errors import StainplexError

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)

PRECISION_VARIABLE = "STAINPLEX_PRECISION"
PRECISIONS = ("float32", "bfloat16", "float16")

log = logging.getLogger(__name__)

VISIBLE = "CUDA_VISIBLE_DEVICES"
NVIDIA_DRIVERS = ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")
OTHER_DRIVERS = ("/dev/kfd", "/dev/dxg")  # Laptops with built-in graphics have these too.
CUDA_BUILDS = {
    "cu126": "runs V100 and older cards up to the H200, on a driver from 525",
    "cu130": "runs T4 and newer cards, on a driver from 580",
}
USE_CPU = "To run on CPUs, set `gpus: 0` in the site file"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def limit_threads(wanted: int) -> int:
    """Limit libraries not yet imported to `wanted` threads, or to the cores. Return the count."""
    threads = min(wanted, usable_cores())
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
    return threads


def skip_last_collection() -> None:
    """Skip the garbage collection at exit, which takes a third of a second with torch or pandas."""
    atexit.register(gc.freeze)


def skip_last_timers() -> None:
    """Let the process end without waiting for the timers that are still running."""

    def cancel() -> None:
        threading.main_thread().join()  # `atexit` would be called only after they had run out.
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.cancel()

    threading.Thread(target=cancel, daemon=True).start()


def forced_precision() -> str | None:
    """Return the precision that `STAINPLEX_PRECISION` sets, or None if it is unset."""
    name = os.environ.get(PRECISION_VARIABLE)
    if name and name not in PRECISIONS:
        raise StainplexError(
            f"{PRECISION_VARIABLE} is {name!r}, which is not a precision; set it to float32, "
            "bfloat16 or float16, or unset it"
        )
    return name or None


def claim_gpus(count: int) -> None:
    """Hide the GPUs from a job that asked for none, or else check that torch can use them.

    Call it before torch is imported. A computer with no NVIDIA GPU uses its CPU, but it is an error
    if SLURM has allocated a GPU that the job would not use.
    """
    is_allocated = "SLURM_JOB_ID" in os.environ
    if count == 0:
        os.environ[VISIBLE] = ""
    elif _has_driver(*NVIDIA_DRIVERS) or (is_allocated and _has_driver(*OTHER_DRIVERS)):
        _check_torch()
    elif is_allocated:
        raise StainplexError(
            "the job asked for a GPU, and its SLURM allocation shows none. Check `gpu_partition` "
            f"in the site file, and that the node's driver is loaded. The torch build "
            f"{_builds()}. {USE_CPU}"
        )
    else:
        log.info("this computer shows no NVIDIA GPU")


def may_have_gpu() -> bool:
    """Whether a GPU driver is visible. Asking torch itself would take two seconds."""
    return _has_driver(*NVIDIA_DRIVERS, *OTHER_DRIVERS)


def stains_in_torch() -> bool:
    """Whether staining needs torch: for a GPU, or for a forced half precision."""
    if forced_precision() in ("bfloat16", "float16"):
        return True
    if not may_have_gpu():
        return False
    from torch import cuda

    return cuda.is_available()


def _has_driver(*drivers: str) -> bool:
    is_hidden = os.environ.get(VISIBLE) in ("", "-1", "NoDevFiles")
    return not is_hidden and any(Path(driver).exists() for driver in drivers)


def _check_torch() -> None:
    import torch

    if cause := _why_unusable():
        build = "cu126" if (torch.version.cuda or "").startswith("13.") else "cu130"
        version = torch.__version__.partition("+")[0]
        raise StainplexError(
            f"torch {torch.__version__} cannot use this computer's GPU ({cause}). The torch "
            f"build {_builds()}. To install {build}, run `pip install torch=={version}+{build} "
            f"--index-url https://download.pytorch.org/whl/{build}`. {USE_CPU}"
        )


def _why_unusable() -> str | None:
    """Return why torch cannot use the GPUs, or None if it can.

    It launches no kernel, as that would take memory on a GPU that a child process will use.
    """
    import torch

    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:  # A CPU build raises the first.
        return " ".join(str(error).split()).partition(" Please ")[0].rstrip(".")
    for index in range(torch.cuda.device_count() if torch.version.cuda else 0):
        capability = torch.cuda.get_device_capability(index)
        if not any(_runs_on(target, capability) for target in torch.cuda.get_arch_list()):
            return f"it has no kernels for the {torch.cuda.get_device_name(index)}"
    return None


def _runs_on(target: str, capability: tuple[int, int]) -> bool:
    """Whether code built for `target` runs on a GPU of this compute capability.

    Machine code such as `sm_80` runs within its major version, and `compute_80` on any later one.
    """
    kind, _, number = target.partition("_")
    built_for = divmod(int(number.rstrip("af")), 10)
    return built_for <= capability and (kind == "compute" or built_for[0] == capability[0])


def _builds() -> str:
    return "; ".join(f"{build} {needs}" for build, needs in CUDA_BUILDS.items())
