"""Every network in every precision, whichever this machine would choose."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional

from stainplex.cli.selftest import compare_features, compare_staining, compare_training
from stainplex.cli.selftest_tasks import SMALL_TASKS
from stainplex.core.machine import PRECISIONS
from stainplex.nets.batches import BatchSource, batches
from stainplex.nets.device import autocast, compute_dtype
from stainplex.nets.learner import Learner
from stainplex.nets.networks.histoplexer import histoplexer
from stainplex.nets.networks.resunet import resunet
from stainplex.nets.process_group import ProcessGroup

CPU = torch.device("cpu")
TASKS = [name for name in SMALL_TASKS if not name.endswith("paper")]  # `small` has the same code


@pytest.fixture
def set_bfloat16_cpu(monkeypatch):
    return lambda has: monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has}
    )


@pytest.fixture(params=PRECISIONS)
def precision(request, monkeypatch, set_bfloat16_cpu):
    """On any CPU, bfloat16 goes through torch's own kernels and float16 through the emulation."""
    set_bfloat16_cpu(True)
    monkeypatch.setenv("STAINPLEX_PRECISION", request.param)
    return request.param


@pytest.fixture
def layer_dtypes():
    """The dtypes that convolutions and linear layers have given."""
    seen = set()

    def note(module, inputs, output):
        if isinstance(module, nn.Conv2d | nn.Linear):
            seen.add(output.dtype)

    with nn.modules.module.register_module_forward_hook(note):
        yield seen


@pytest.mark.parametrize("name", TASKS)
def test_a_training_step_agrees_with_float32(name, precision, layer_dtypes, tmp_path):
    found = compare_training(SMALL_TASKS[name], tmp_path, steps=1)
    assert found.agrees, found
    assert layer_dtypes == {torch.float32, getattr(torch, precision)}


@pytest.mark.parametrize("name", ["stainplex", "tokens", "MIL, classes", "Raman diffusion, small"])
def test_validation_agrees_with_float32(name, precision, tmp_path):
    task = SMALL_TASKS[name](tmp_path)()
    task._progress = 1  # MIL's few bags may choose only late in a fit.
    expected = Learner(task, ProcessGroup(), dtype=torch.float32).validate()
    assert Learner(task, ProcessGroup()).validate() == pytest.approx(expected, abs=0.02)


def test_a_checkpoint_of_an_optimiser_that_was_not_fused_resumes(precision, tmp_path):
    make_task, alone = SMALL_TASKS["Raman autoencoder, small"](tmp_path), ProcessGroup()
    unfused = make_task()
    weights, rate = unfused.modules["network"].parameters(), unfused.size.adamw_rate
    unfused.optimisers["adamw"] = torch.optim.AdamW(weights, rate)
    earlier, resumed = Learner(unfused, alone), Learner(make_task(), alone)
    batch = next(batches(BatchSource(unfused, 0, alone), 0))
    earlier.step(batch, 0, 0.5)
    resumed.load_state_dict(deepcopy(earlier.state_dict()))
    for step in (1, 2):
        assert resumed.step(batch, step, 0.5) == pytest.approx(earlier.step(batch, step, 0.5), 0.01)


@pytest.mark.parametrize(
    "architecture", [resunet(3, 2), histoplexer(3)], ids=["resunet", "histoplexer"]
)
def test_staining_agrees_with_float32(architecture, precision, tmp_path):
    found = compare_staining(architecture, tmp_path, side_px=512)
    assert (found.agrees, found.precision) == (True, precision), found


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_patch_features_agree_with_float32(kind, precision, layer_dtypes, tmp_path):
    found = compare_features(kind, tmp_path, count=3)
    assert found.agrees, found
    assert getattr(torch, precision) in layer_dtypes


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("product", "shapes"),
    [
        (functional.conv2d, [(1, 4, 6, 6), (3, 4, 3, 3), (3,)]),
        (functional.conv_transpose2d, [(1, 4, 6, 6), (4, 3, 3, 3)]),
        (functional.linear, [(5, 16), (3, 16), (3,)]),
        (lambda left, right: left @ right, [(2, 5, 16), (16, 3)]),
        (functional.scaled_dot_product_attention, [(1, 2, 5, 8)] * 3),
    ],
)
def test_the_emulation_gives_what_torchs_own_kernels_do(product, shapes, dtype, set_bfloat16_cpu):
    def results(context):
        torch.manual_seed(0)
        inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        with context, torch.profiler.profile(record_shapes=True) as profile:
            output = product(*inputs)
        dtypes = {event.input_dtypes[0] for event in profile.events() if is_product(event.name)}
        return [output, *torch.autograd.grad(output.square().sum(), inputs)], dtypes

    def is_product(name):
        return any(word in name for word in ("::convolution", "mm", "flash_attention"))

    set_bfloat16_cpu(False)
    (found, dtypes), (expected, _) = map(
        results, (autocast(CPU, dtype), torch.autocast("cpu", dtype))
    )
    assert dtypes == {"float"}
    for ours, theirs in zip(found, expected, strict=True):
        tolerance = 4 * torch.finfo(dtype).eps * float(theirs.detach().abs().max())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("has_bfloat16", "is_thin", "expected"),
    [(True, False, torch.bfloat16), (True, True, torch.float32), (False, False, torch.float32)],
)
def test_a_cpu_takes_bfloat16_only_where_it_gains(
    has_bfloat16, is_thin, expected, set_bfloat16_cpu, monkeypatch
):
    monkeypatch.delenv("STAINPLEX_PRECISION", raising=False)
    set_bfloat16_cpu(has_bfloat16)
    assert compute_dtype(CPU, is_thin) == expected


@pytest.mark.parametrize(("has", "expected"), [(True, torch.bfloat16), (False, torch.float16)])
def test_a_gpu_takes_bfloat16_where_it_has_it(has, expected, monkeypatch):
    monkeypatch.delenv("STAINPLEX_PRECISION", raising=False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has)
    assert compute_dtype(torch.device("cuda"), is_thin=True) == expected
