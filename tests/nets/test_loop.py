import csv
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count, permutations
from pathlib import Path

import pytest
import torch

from stainplex.core.machine import PRECISIONS
from stainplex.errors import StainplexError
from stainplex.nets.batches import BatchSource, load_for_gpu
from stainplex.nets.budget import Budget
from stainplex.nets.loop import load_checkpoint, train
from stainplex.nets.process_group import ProcessGroup, run_in_processes


@pytest.fixture
def toys(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    # Rounding to bfloat16 would hide the small differences that these tests look for.
    monkeypatch.setenv("STAINPLEX_PRECISION", "float32")
    return importlib.import_module("toy_tasks")


def test_a_gan_learns_its_target(toys, tmp_path):
    trained = train(toys.Gan, Budget(steps=400), 0, tmp_path)
    generator = toys.mlp(1, 1)
    generator.load_state_dict(trained.weights["generator"])
    assert generator(toys.normal(1, 0, 1000, 1)).mean().item() == pytest.approx(3, abs=0.4)
    rows = list(csv.DictReader((tmp_path / "losses.csv").read_text().splitlines()))
    assert list(rows[0]) == ["step", "critic", "penalty", "generator"]
    assert (len(rows), rows[-1]["step"]) == (200, "400")


def test_bags_of_unequal_size_train_until_patience_ends(toys, tmp_path, monkeypatch):
    monkeypatch.setattr(toys.Bags, "patience", 2)
    trained = train(toys.Bags, Budget(steps=400), 0, tmp_path)
    history, task = trained.history, toys.Bags()
    assert history.step == history.best_step + 2 * 20 < 400
    task.modules["scorer"].load_state_dict(trained.weights["scorer"])
    assert task.validate(task.modules) == history.best_score > 0.95


def test_the_best_weights_are_kept_not_the_last(toys, tmp_path):
    seen = []

    class PeaksEarly(toys.Bags):
        validations = 4

        def validate(self, modules):
            assert not modules["scorer"].training
            seen.append(
                {key: value.clone() for key, value in modules["scorer"].state_dict().items()}
            )
            return -abs(len(seen) - 2)

    trained = train(PeaksEarly, Budget(steps=8), 0, tmp_path)
    assert (len(seen), trained.history.best_step) == (4, 4)
    torch.testing.assert_close(trained.weights["scorer"], seen[1], rtol=0, atol=0)


def test_pieces_and_processes_leave_the_result_unchanged(toys, tmp_path):
    def weights(name, accumulation, processes):
        task = partial(toys.Gan, batch_size=7, accumulation=accumulation)
        return train(task, Budget(steps=20), 0, tmp_path / name, processes=processes).weights

    plain = weights("plain", 1, 1)
    torch.testing.assert_close(weights("pieces", 3, 1), plain, rtol=0, atol=1e-4)
    torch.testing.assert_close(weights("processes", 2, 2), plain, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("how", "processes"), [(signal.SIGKILL, 1), (signal.SIGTERM, 1), (signal.SIGTERM, 2)]
)
def test_a_stopped_run_ends_as_an_unbroken_one(toys, tmp_path, how, processes):
    # Each of several processes draws its own dropout, so only one alone can match exactly.
    task, budget = partial(toys.Gan, dropout=0.3 * (processes == 1)), Budget(steps=50)
    doomed = partial(train, partial(task, signal=how), budget, 0, tmp_path, processes=processes)
    if how == signal.SIGKILL:
        child = multiprocessing.get_context("spawn").Process(
            target=doomed, kwargs={"checkpoint_seconds": 0}
        )
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
    else:
        with pytest.raises(StainplexError, match="stopped at step 31"):
            doomed()
    assert load_checkpoint(tmp_path).history.step in (30, 31)
    resumed, unbroken = (train(task, budget, 0, path) for path in (tmp_path, tmp_path / "whole"))
    tolerance = 0 if processes == 1 else 1e-3
    torch.testing.assert_close(resumed.weights, unbroken.weights, rtol=0, atol=tolerance)
    torch.testing.assert_close(resumed.history.rows, unbroken.history.rows, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("first", "second"), list(permutations(PRECISIONS, 2)))
def test_a_run_resumes_in_another_precision(toys, tmp_path, monkeypatch, first, second):
    monkeypatch.setenv("STAINPLEX_PRECISION", first)
    with pytest.raises(StainplexError, match="stopped at step 7"):
        train(partial(toys.Gan, signal=signal.SIGTERM), Budget(steps=10), 0, tmp_path)
    monkeypatch.setenv("STAINPLEX_PRECISION", second)
    resumed = train(toys.Gan, Budget(steps=10), 0, tmp_path)
    unbroken = train(toys.Gan, Budget(steps=10), 0, tmp_path / "whole")
    torch.testing.assert_close(resumed.weights, unbroken.weights, rtol=0, atol=0.05)
    assert [each.precision for each in resumed.record.hardware] == [first, second]


def test_minutes_add_up_across_resumes(toys, tmp_path, monkeypatch):
    ticks = iter(range(10_000))
    monkeypatch.setattr("stainplex.nets.loop.monotonic", lambda: 6 * next(ticks))
    with pytest.raises(StainplexError, match="stopped at step 7"):
        train(partial(toys.Gan, signal=signal.SIGTERM), Budget(minutes=1), 0, tmp_path)
    history = train(toys.Gan, Budget(minutes=1), 0, tmp_path).history
    assert (history.step, history.seconds) == (10, 60)


@pytest.mark.parametrize("fault", ["loss", "gradient"])
def test_nan_stops_training_and_keeps_the_last_good_checkpoint(toys, tmp_path, fault):
    class Diverges(toys.Bags):
        def loss(self, bags, progress):
            loss = super().loss(bags, progress)
            if progress < 0.5:
                return loss
            return loss * torch.nan if fault == "loss" else (loss * 0).sqrt()

    with pytest.raises(StainplexError, match="diverged"):
        train(Diverges, Budget(steps=10), 0, tmp_path, checkpoint_seconds=0)
    checkpoint = load_checkpoint(tmp_path)
    assert checkpoint.history.step == 5
    assert all(tensor.isfinite().all() for tensor in checkpoint.learner["live"].values())


def test_a_failed_write_keeps_the_previous_checkpoint(toys, tmp_path, monkeypatch):
    def write_half(_, path):
        path.write_bytes(b"PK")
        raise RuntimeError("file write failed")

    train(toys.Bags, Budget(steps=2), 0, tmp_path)
    monkeypatch.setattr(torch, "save", write_half)
    with pytest.raises(StainplexError, match="make room"):
        train(toys.Bags, Budget(steps=4), 0, tmp_path)
    assert load_checkpoint(tmp_path).history.step == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint.pt", "losses.csv"]


def test_the_loop_says_how_long_it_waited_for_data(toys, tmp_path, monkeypatch, caplog):
    for clock, tick in (("monotonic", 4), ("perf_counter", 1)):
        monkeypatch.setattr(f"stainplex.nets.loop.{clock}", count(0, tick).__next__)
    with caplog.at_level("INFO"):
        train(toys.Gan, Budget(steps=5), 0, tmp_path)
    assert "5 steps took 20 s, of which 25.0 % was spent waiting" in caplog.text


def test_loading_processes_give_the_same_batches_even_after_sigterm(toys):
    class Signalled(toys.Bags):
        def load(self, examples):
            if torch.utils.data.get_worker_info():
                os.kill(os.getpid(), signal.SIGTERM)
            return examples

    steps, numbers = BatchSource(toys.Bags(), 0, ProcessGroup(1, 2)), range(3, 9)
    loaded = list(load_for_gpu(replace(steps, task=Signalled()), numbers, workers=2))
    torch.testing.assert_close(loaded, [steps[step] for step in numbers], rtol=0, atol=0)
    assert not multiprocessing.active_children()


def test_loading_threads_give_the_same_batches(toys):
    class Copying(toys.Bags):
        load_only_copies = True

    steps, numbers = BatchSource(Copying(), 0, ProcessGroup(1, 2)), range(3, 9)
    loaded = list(load_for_gpu(steps, numbers, workers=2))
    torch.testing.assert_close(loaded, [steps[step] for step in numbers], rtol=0, atol=0)


def test_a_loading_process_reports_a_mistake_in_one_line(toys):
    class Dwindling(toys.Bags):
        def batch(self, seed, step):
            return super().batch(seed, step, count=2 - step)

    with pytest.raises(StainplexError, match=r"^a batch of 1 cannot be shared by 2 processes.*$"):
        list(load_for_gpu(BatchSource(Dwindling(), 0, ProcessGroup(0, 2)), range(2), workers=1))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("in_threads", [True, False])
def test_loaders_run_ahead_by_a_bounded_number_of_bytes(toys, monkeypatch, in_threads):
    piece_bytes, most_pieces, loads = 4000, 6, multiprocessing.Value("i")

    class Counting(toys.Bags):
        accumulation, load_only_copies = 8, in_threads

        def load(self, examples):
            with loads.get_lock():
                loads.value += 1
            return torch.zeros(piece_bytes, dtype=torch.uint8)

    monkeypatch.setattr("stainplex.nets.batches.MOST_BYTES_AHEAD", most_pieces * piece_bytes)
    with closing(
        load_for_gpu(BatchSource(Counting(), 0, ProcessGroup()), count(), workers=16)
    ) as loaded:
        taken = 1 + len(next(loaded))  # One more piece was loaded to learn its size.
        deadline = time.monotonic() + 30
        while loads.value < taken + most_pieces and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.2)
        assert loads.value == taken + most_pieces


def test_a_batch_too_small_to_fill_its_pieces_is_loaded_whole(toys):
    steps = BatchSource(toys.Gan(batch_size=2, accumulation=3), 0, ProcessGroup())
    loaded = list(load_for_gpu(steps, range(2), workers=2))
    assert [[piece.share for piece in pieces] for pieces in loaded] == [[0.5, 0.5]] * 2


@pytest.mark.parametrize(
    ("fault", "said"),
    [("mistake", "^no such marker$"), ("bug", "rank 1 failed with KeyError"), ("kill", "SIGKILL")],
)
def test_a_failed_rank_ends_the_job_without_waiting_for_the_others(toys, tmp_path, fault, said):
    with pytest.raises(Exception, match=said):
        run_in_processes(partial(toys.fail_while_awaited, fault, tmp_path / "cleaned"), 2)
    assert not (tmp_path / "cleaned").exists()


def test_a_kill_is_named_even_if_the_others_end_before_it_is_noticed(toys, tmp_path, monkeypatch):
    def spawn_and_doze(*arguments, spawn=torch.multiprocessing.spawn, **options):
        ranks = spawn(*arguments, **options)
        for process in ranks.processes:
            process.join()
        return ranks

    monkeypatch.setattr(torch.multiprocessing, "spawn", spawn_and_doze)
    with pytest.raises(RuntimeError, match="SIGKILL"):
        run_in_processes(partial(toys.fail_while_awaited, "kill", tmp_path / "cleaned"), 2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("processes", [1, 2])
def test_gpus_train_as_a_cpu_does(toys, tmp_path, monkeypatch, processes):
    if torch.cuda.device_count() < processes:
        pytest.skip(f"needs {processes} CUDA GPUs")
    on_gpus = train(toys.Gan, Budget(steps=20), 0, tmp_path / "gpu", processes=processes)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    on_cpu = train(toys.Gan, Budget(steps=20), 0, tmp_path / "cpu")
    torch.testing.assert_close(on_gpus.weights, on_cpu.weights, rtol=0, atol=0.01)


def test_training_imports_no_workflow_or_slide_library():
    program = (
        "import sys; sys.modules.update(snakemake=None, anndata=None, openslide=None);"
        "import stainplex.nets.loop, stainplex.staining.training.regression"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
