"""What every task's `load` must keep to, since several threads call it at once."""

import ast

import pytest

from stainplex.cli.selftest_tasks import SMALL_TASKS


@pytest.mark.parametrize("name", [name for name in SMALL_TASKS if not name.endswith("paper")])
def test_loading_a_batch_parses_no_python(name, tmp_path, monkeypatch):
    """Python 3.11.7 fails by chance if two threads do, and `np.load` does for a file's header."""
    task, parsed, parse = SMALL_TASKS[name](tmp_path)(), [], ast.parse
    monkeypatch.setattr(ast, "parse", lambda *a, **k: parsed.append(a[0]) or parse(*a, **k))
    task.load(task.batch(0, 0))
    assert parsed == []
