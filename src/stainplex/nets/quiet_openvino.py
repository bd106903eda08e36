"""OpenVINO, imported with no telemetry. Import it from here, and nowhere else first."""

import sys
from functools import cache
from pathlib import Path

from stainplex.core.machine import forced_precision

# Its model converter reports every import of the package to Intel, unless it is missing.
# The runtime and its frontends have no network code.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

__all__ = ["compile_for_cpu", "has_bfloat16", "may_use_bfloat16", "openvino", "read_graph"]


def has_bfloat16() -> bool:
    """Whether this CPU has instructions for bfloat16."""
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def may_use_bfloat16() -> bool:
    """Whether this CPU computes in bfloat16, and float32 is not forced."""
    return has_bfloat16() and forced_precision() != "float32"


def read_graph(model: Path | bytes, weights: openvino.Tensor | None = None) -> openvino.Model:
    """Read an ONNX file, or the XML of OpenVINO's own format with its `weights`."""
    return _core().read_model(model, weights) if weights is not None else _core().read_model(model)


def compile_for_cpu(
    graph: openvino.Model, threads: int = 1, precision: str = "float32"
) -> openvino.CompiledModel:
    """Compile a graph, to be called from `threads` threads that each use one core."""
    one_each = dict.fromkeys(["NUM_STREAMS", "INFERENCE_NUM_THREADS"], threads)
    hint = {"float32": "f32", "bfloat16": "bf16"}[precision]
    settings = {**one_each, "ENABLE_CPU_PINNING": False, "INFERENCE_PRECISION_HINT": hint}
    return _core().compile_model(graph, "CPU", settings)


@cache
def _core() -> openvino.Core:
    return openvino.Core()
