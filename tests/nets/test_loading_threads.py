"""What every task's `load` must keep to, since several threads call it at once."""

import ast

import pytest
from torch.utils._python_dispatch import TorchDispatchMode

from stainplex.cli.selftest_tasks import SMALL_TASKS

each_task = pytest.mark.parametrize("name", [n for n in SMALL_TASKS if not n.endswith("paper")])


class ComputedSizes(TorchDispatchMode):
    """Notes how many values each of torch's operations computes. A view computes none."""

    def __init__(self):
        super().__init__()
        self.sizes = [0]

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if not operation.is_view:
            self.sizes.append(result.numel())
        return result


@each_task
def test_loading_a_batch_parses_no_python(name, tmp_path, monkeypatch):
    """Python 3.11.7 fails by chance if two threads do, and `np.load` does for a file's header."""
    task, parsed, parse = SMALL_TASKS[name](tmp_path)(), [], ast.parse
    monkeypatch.setattr(ast, "parse", lambda *a, **k: parsed.append(a[0]) or parse(*a, **k))
    task.load(task.batch(0, 0))
    assert parsed == []


@each_task
def test_loading_a_batch_leaves_its_arithmetic_to_numpy(name, tmp_path):
    """On a large tensor, torch starts a team of threads for each loader, and the steps slow."""
    task = SMALL_TASKS[name](tmp_path)()
    with ComputedSizes() as computed:
        task.load(task.batch(0, 0))
    assert max(computed.sizes) < 1000
