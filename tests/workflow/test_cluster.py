"""`snakemake --profile slurm`, on a real SLURM where one is up."""

import json
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import stainplex
from stainplex.core.files import files_below, sha256
from stainplex.formats.ome_writer import write_image
from stainplex.jobs.archive import AHEAD
from stainplex.jobs.failures import failures
from stainplex.jobs.records import find_record, record_path
from stainplex.plan.resources import gpus_of
from stainplex.plan.study import load_study

STAINED = "results/stained/default/P7_slide.ome.tif"
FIT = "work/fits/default"
WEIGHTS = "results/models/default/weights.safetensors"
SITE = "profiles/slurm/site.yaml"
PROFILE = "profiles/slurm/config.yaml"
PATIENCE_SECONDS = 300


def resources_of(study, *rules, profile="slurm"):
    plan = study.run("snakemake", "--profile", profile, "--dry-run", "--forceall")
    found = (re.search(rf"rule {rule}:\n(?:    .*\n)*?    resources: (.*)", plan) for rule in rules)
    return [dict(item.split("=", 1) for item in match[1].split(", ")) for match in found]


def test_one_file_holds_the_sites_account_partitions_and_gpus(study):
    site = "account: path\ncpu_partition: short\ngpu_partition: fast\ngpu_type: a100\ngpus: 4"
    (study / SITE).write_text(site)
    train, stain, pair = resources_of(study, "fit_model", "stain_slide", "pair")
    assert [job["slurm_partition"] for job in (train, stain, pair)] == ["fast", "fast", "short"]
    assert [job.get("gpu") for job in (train, stain, pair)] == ["4", "1", None]
    assert (train["gpu_model"], pair["slurm_account"]) == ("a100", "path")
    assert train["nodes"] == "1"


@pytest.mark.parametrize("gpu_type", ["", "a100-80gb"])
def test_on_a_workstation_a_job_gets_the_one_gpu(study, gpu_type):
    (study / SITE).write_text(f"gpu_type: {gpu_type}\ngpus: 2")
    [train] = resources_of(study, "fit_model", profile="profiles/local")
    assert gpus_of(train) == "1"


def test_a_site_without_gpus_asks_for_none(study):
    (study / SITE).write_text("gpu_type: a100-80gb\ngpus: 0")
    for job in resources_of(study, "fit_model", "stain_slide"):
        assert not {"gpu", "gpus", "gpu_model", "slurm_extra", "slurm_partition"} & set(job)


def test_a_batch_stains_new_slides_ahead_of_their_jobs_and_a_bad_one_fails_alone(study, need):
    need("sbatch")  # or a GPU: without either, no slides share a job
    (study / SITE).write_text("slides_per_job: 2")
    write_image(study / "raw/white.ome.tif", np.full((3, 512, 512), 255, np.uint8), mpp=0.5)
    for number in range(8 - len(load_study().slides)):
        study.add_slide(f"copy{number}", "P7", "raw/P7_slide.he.ome.tif")
    assert "stain_batch" in study.snakemake("stain", "-p")
    study.add_slide("white", "P1", "raw/white.ome.tif")
    study.add_slide("new", "P1", "raw/P1_field.he.ome.tif")
    jobs = {"stain_batch/default/4", "stain_slide/default/white", "stain_slide/default/new"}
    assert study.would_run("stain") == jobs
    output = study.snakemake("stain", "-p", status=1)
    resources = dict(re.findall(r"sample=(\w+)\n(?:    .*\n)*?    resources: (.*)", output))
    assert {name: "gpu=1" in own for name, own in resources.items()} == {"white": 1, "new": 0}
    [failure] = failures()
    assert "sample white" in failure
    record = find_record(record_path("stain_slide/default/new"))
    assert record.environment["side_by_side"]
    assert not record.kept
    assert all(sha256(study / path) == known for path, known in record.outputs.items())
    assert not AHEAD.exists()


def test_the_profile_is_found_in_the_checkout(empty):
    empty.path = stainplex.snakefile().parent
    assert "split_table" in empty.run("snakemake", "--profile", "slurm", "--dry-run", "--forceall")


@pytest.fixture
def cluster(need):
    if subprocess.run([need("sinfo")], capture_output=True).returncode:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("SLURM is installed, but no cluster answers")


def test_odd_names_reach_a_cluster_job_or_are_refused_before_any_is_submitted(study, cluster):
    (study / SITE).write_text("gpus: 0")
    name = "né [1] & (3)=;#"
    study.append("samples.csv", f"{name},P1,raw/P1_field.he.ome.tif,,,,,")
    study.run("snakemake", "stain", "--profile", "slurm")
    assert (study / f"results/stained/default/{name}.ome.tif").exists()
    study.append("samples.csv", '"a,b",P1,raw/P1_field.he.ome.tif,,,,,')
    output = study.run("snakemake", "stain", "--profile", "slurm", "-p", status=1)
    assert "'a,b' holds a comma" in output
    assert "SLURM jobid" not in output


def test_the_cells_of_small_fields_skip_the_queue(study, cluster):
    cells = "results/cells/measured/P1_field.h5ad"
    (study / cells).unlink()
    output = study.run("snakemake", cells, "--profile", "slurm", "-p")
    assert (study / cells).exists()
    assert "SLURM jobid" not in output


def test_a_profile_that_forbids_requeueing_is_named_before_any_job_is_submitted(study, cluster):
    study.replace(PROFILE, "slurm-requeue: true", "slurm-no-requeue: true")
    line = (study / PROFILE).read_text().splitlines().index("slurm-no-requeue: true") + 1
    fix = rf"{PROFILE}, line {line}: .* change `slurm-no-requeue: true` to `slurm-requeue: true`"
    assert re.search(fix, study.run("stainplex", "check"))
    output = study.run("snakemake", STAINED, "--force", "--profile", "slurm", "-p", status=1)
    assert re.search(fix, output)
    assert "SLURM jobid" not in output


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def next_job(run):
    """The SLURM ID of the next job that the run submits."""
    return next(found[1] for line in run.stdout if (found := re.search(r"SLURM jobid (\d+)", line)))


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def state_of(job):
    return slurm("squeue", "--noheader", "--states=all", "--format=%T", f"--job={job}")


def has_started(study, job):
    with suppress(FileNotFoundError):
        return f"(job {job})" in (study / "logs/started/fit_model/default.txt").read_text()


def preempt(job):
    """The node has too little memory for this job beside the test's, whatever else is running."""
    wait_until(lambda: state_of(job) == "RUNNING")
    slurm("sbatch", "--partition=urgent", "--mem=30G", "-o/dev/null", "--wrap=true")


@contextmanager
def submitting(study, *arguments):
    """A run on the cluster, which a failed test does not leave waiting. It prints its jobs' IDs."""
    with study.start("snakemake", "--profile", "slurm", "-p", *arguments) as run:
        try:
            yield run
        finally:
            run.kill()


def test_two_gpus_of_a_type_with_a_hyphen_are_on_one_node_and_must_be_usable(study, cluster):
    """The test cluster's GPUs are fake, so the job gets them and cannot use them."""
    (study / SITE).write_text("gpu_type: a100-80gb\ngpus: 2")
    with submitting(study, FIT, "--force", "--retries=0", "--set-threads=fit_model=2") as run:
        job = next_job(run)
        wait_until(lambda: state_of(job) == "FAILED")  # Snakemake would notice it much later.
    request = slurm("scontrol", "show", "job", job)
    assert re.search(r"TresPerNode=gres.gpu:a100-80gb:2\b", request)
    assert re.search(r"NumNodes=1\b", request)
    [failure] = failures()
    assert re.match(r"fit_model failed for model default: .* The torch build cu126", failure)


def test_a_cancelled_and_preempted_training_job_resumes_to_the_same_weights(
    study, records, cluster
):
    unbroken = {path: sha256(study / path) for path in (WEIGHTS, STAINED)}
    for folder in ("work/fits", "results/models", "results/stained"):
        shutil.rmtree(study / folder)
    (study / SITE).write_text("cpu_partition: requeue\ngpus: 0")
    threads = f"--set-threads=fit_model={records['fit_model/default'].environment['threads']}"
    with submitting(study, FIT, threads, "--set-resources=fit_model:mem_mb=40000") as run:
        cancelled = next_job(run)
        wait_until(lambda: any(files_below(study / "work/unfinished", "checkpoint.pt")))
        slurm("scancel", cancelled)
        retry = next_job(run)
        wait_until(lambda: has_started(study, retry))
        preempt(retry)
        wait_until(lambda: state_of(retry) == "PENDING")
        slurm("scontrol", "update", f"job={retry}", "partition=cancel")
        preempt(retry)
        output, _ = run.communicate(timeout=PATIENCE_SECONDS)
    assert run.returncode == 0, output
    assert f"SLURM job {retry} was preempted" in output
    assert "Restarts=2" in slurm("scontrol", "show", "job", retry)
    assert "resuming from step" in (study / "logs/fit_model/default.log").read_text()
    record = json.loads((study / "results/provenance/fit_model/default.json").read_text())
    assert record["environment"]["slurm_job_id"] == retry
    assert failures() == []
    study.snakemake(STAINED)  # Here, as the cluster would add a wait to each job.
    assert {path: sha256(study / path) for path in unbroken} == unbroken
