"""What Snakemake plans for studies whose images hold nothing, and so cannot be run."""

import shutil

import pytest

MOST_JOBS_A_SLIDE = 5
GUARD = """
import sys

def refuse_images(event, arguments):
    assert event != "open" or ".svs" not in str(arguments[0]), "an image was opened"

sys.addaudithook(refuse_images)
"""
EVERYTHING = """
models: {default: {}, second: {recipe: histoplexer}}
model: second
stain: {macenko: true}
cell_types: {gates: {CD8 T cell: [CD3+, CD8a+]}}
tokens: {sources: [measured, default, second]}
patches: {}
outcomes: {survival: {time: months, event: died, folds: 2}}
"""


@pytest.fixture
def folder(empty):
    """Eight pairs and eight slides."""
    empty.run("stainplex", "init", ".")
    (empty / "Snakefile").write_text(GUARD + (empty / "Snakefile").read_text())
    (empty / "a.svs").touch()
    rows = [f"field{n},P{n},a.svs,a.svs,a.svs\nslide{n},P{n},a.svs,,\n" for n in range(8)]
    (empty / "samples.csv").write_text("sample,patient,he,multiplex,he_nuclei\n" + "".join(rows))
    follow_up = "".join(f"P{n},{n + 1},1\n" for n in range(8))
    (empty / "patients.csv").write_text(f"patient,months,died\n{follow_up}")
    return empty


@pytest.mark.parametrize("segmenter", ["watershed", "unet", "cellprofiler"])
def test_a_slide_has_few_jobs_and_is_not_opened_to_plan_them(folder, segmenter):
    (folder / "config.yaml").write_text(f"{EVERYTHING}cells: {{segmenter: {segmenter}}}")
    own = [name.partition("/")[0] for name in folder.would_run() if name.endswith("/slide0")]
    assert set(own) >= {"he_nuclei", "stain_slide", "virtual_cells"}
    assert len(own) <= MOST_JOBS_A_SLIDE


def test_a_model_waits_for_the_one_that_it_is_made_from(folder):
    folder.append(
        "config.yaml",
        "models: {a: {}, b: {from: ./results/models/a/}, c: {finetune: results/models/b}}",
    )
    planned = {name for name in folder.would_run("results/models/c") if "_model/" in name}
    assert planned == {"fit_model/a", "fit_model/c", *(f"publish_model/{name}" for name in "abc")}


def test_changed_settings_are_noticed_without_snakemakes_own_folder(folder):
    folder.snakemake("split")
    shutil.rmtree(folder / ".snakemake")
    assert folder.would_run("split") == set()
    folder.append("config.yaml", "seed: 1")
    assert folder.would_run("split") == {"split_table"}


def test_a_target_with_nothing_to_make_says_why(folder):
    output = folder.snakemake("raman")
    assert "`raman` has nothing to make, as config.yaml has no `raman` section." in output
    assert "100%" not in output


def test_status_counts_the_jobs_that_have_never_run(folder):
    assert "trains fit_model/default." in folder.run("stainplex", "status")


def test_a_run_ends_without_waiting_for_the_schedulers_timers_even_with_no_hooks(folder):
    options = "--cores=1", "--no-hooks", "--max-jobs-per-timespan=9/1h"
    with folder.start("snakemake", "split", *options) as run:
        try:
            output, _ = run.communicate(timeout=300)
        finally:
            run.kill()
    assert run.returncode == 0, output
