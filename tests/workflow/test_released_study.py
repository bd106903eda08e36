"""A study with every stage, made by release 0.3.0 from this repository's history."""

import os
import runpy
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import psutil
import pytest
import tifffile

import stainplex
from stainplex.core.files import files_below, files_of, sha256
from stainplex.formats.ome_writer import write_image
from stainplex.jobs.records import read_records
from stainplex.jobs.step import Job
from stainplex.plan import qc
from stainplex.plan.study import load_study
from stainplex.plan.upgrade import upgraded
from stainplex.plan.wiring import SCRIPTS, Wiring, all_steps, parse_job_name
from stainplex.simulate import render
from stainplex.simulate.tissue import make_tissue
from stainplex.study.digests import array_digest
from tests.report.methods_check import checked_methods
from tests.workflow.conftest import TEST_STEPS
from tests.workflow.test_privacy import private_values_in

RELEASE = "b7685bd"
MODELS = [
    "results/models/default",
    "results/cell_types/measured/typer",
    "results/cell_types/default/typer",
    "results/tokens/default/model",
    "results/outcomes/survival/models",
    "results/raman/model",
]
KEPT = [*MODELS, "results/stained", "results/split", "split.lock.csv"]


@pytest.fixture
def release(need, tmp_path_factory):
    """The environment in which commands run the released code."""
    code = tmp_path_factory.mktemp("release")
    command = [need("git"), "-C", stainplex.snakefile().parent, "archive", RELEASE]
    packed = subprocess.run(command, capture_output=True)
    if packed.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"git lacks the commit {RELEASE}")
    subprocess.run(["tar", "-C", code, "-x"], input=packed.stdout, check=True)
    return os.environ | {"PYTHONPATH": str(code / "src"), "STAINPLEX_PRECISION": "float32"}


@pytest.fixture
def released(empty, release):
    today, empty.environment = empty.environment, release
    empty.run("stainplex", "init", "--demo")
    empty.replace("config.yaml", "steps: 400", "steps: 30")
    empty.replace("config.yaml", "steps: 300", "steps: 9")
    empty.snakemake()
    empty.environment = today
    return empty


def content_of(file):
    """A stained image's header takes the model's new verdicts, so only its pixels count."""
    return array_digest([tifffile.imread(file)]) if file.suffix == ".tif" else sha256(file)


def test_it_opens_passes_the_audit_and_keeps_its_models_slides_and_split(released):
    def hashes():
        files = (file for path in KEPT for file in files_of(released / path))
        labelled = ("card.json", ".qc.png")  # with the verdicts, which are given again
        return {file: content_of(file) for file in files if not file.name.endswith(labelled)}

    before = hashes()
    audit = released.run("stainplex", "audit")
    assert "fit_model/default was made by older code (stainplex 0.3.0)" in audit
    assert "trains and stains nothing" in released.run("stainplex", "status")
    assert private_values_in(released)
    released.snakemake("split")  # Any run takes them out, even one that makes nothing else.
    assert not private_values_in(released)
    # The worst case: no intermediate is left to compare, and the raw data has moved.
    shutil.rmtree(released / "work")
    (released / "raw").rename(released / "scans")
    sheet = released / "samples.csv"
    sheet.write_text(sheet.read_text().replace("raw/", "scans/"))
    output = released.snakemake()
    assert "replace" not in output
    assert hashes() == before
    # The staining model is judged again, and its earlier verdicts are archived with it.
    (archived,) = released.path.glob("archive/**/*.safetensors")
    assert sha256(archived) == before[released / MODELS[0] / "weights.safetensors"]
    assert "No problems found" in released.run("stainplex", "audit")
    assert released.would_run() == set()
    assert "undoing the arcsinh" not in checked_methods(released.path)  # 0.3.0 did not.


def test_a_model_that_it_was_training_resumes(empty, release):
    today, empty.environment = empty.environment, release
    empty.run("stainplex", "init", "--demo")
    empty.replace("config.yaml", "steps: 400", f"steps: {TEST_STEPS}")
    with empty.start("snakemake", "train", "--cores=2", "--max-threads=1", "--quiet") as run:
        while run.poll() is None and not any(files_below(empty / "work", "checkpoint.pt")):
            time.sleep(0.05)
        for child in psutil.Process(run.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        run.communicate()
    empty.environment = today
    empty.snakemake("work/fits/default")
    assert "resuming from step" in (empty / "logs/fit_model/default.log").read_text()


NUCLEI, MODEL, ARM = "fit_nuclei", "fit_model/default", "train_arm/it/he"
CLASSIFIER, VOCABULARY = "fit_cell_types/measured/tables", "learn_vocabulary/measured"
OTHER_FITS = {
    NUCLEI: "results/nuclei",
    MODEL: "work/fits/default",
    CLASSIFIER: "results/cell_types/measured/tables/typer",
    VOCABULARY: "work/tokens/measured/vocabulary",
    ARM: "results/outcomes/it/models/he",
}
OTHER_CONFIG = """\
split: {test: 0, validation: 0}
models: {default: {steps: 1, batch_size: 1, encoder: ./vit}}
cells: {segmenter: unet, steps: 1}
cell_types: {trees: 2}
tokens: {features: types}
outcomes: {it: {label: kind, folds: 2, epochs: 1, arms: [he]}}
"""
CELL_CHANGES = [
    ("pair", "sample", "renamed", set()),
    ("pair", "multiplex_box_um", "0 0 90 90", {NUCLEI, MODEL, VOCABULARY}),
    ("slide", "he_mpp", "1.1", {NUCLEI}),
    ("slide", "he_nuclei", "", {NUCLEI}),
    ("table", "cells_mpp", "2", {CLASSIFIER, VOCABULARY}),
    ("table", "multiplex", "imc.tif", {CLASSIFIER, VOCABULARY}),
    ("G0", "features", "2.h5", {ARM}),
]
FILE_CHANGES = {
    "nuclei.tif": {NUCLEI, VOCABULARY},
    "vit/model.safetensors": {MODEL},
    "cells.csv": {CLASSIFIER, VOCABULARY},
    "0.h5": {ARM},
}


def write_other_study():
    """One patient has two annotated images, whose files of nuclei have one name."""
    tissue = make_tissue((150, 150), 5, "inflamed")
    window = render.Window.whole(tissue, 1)
    write_image("he.tif", render.render_he(tissue, window), mpp=1)
    write_image("imc.tif", render.render_multiplex(tissue, window), mpp=1, channels=render.MARKERS)
    tifffile.imwrite("nuclei.tif", render.render_nuclei(tissue, window))
    cells = tissue.cells[["x_um", "y_um", "cell_type"]]
    cells.assign(CD3=np.arange(len(cells))).to_csv("cells.csv", index=False)
    pair = {"he": "he.tif", "multiplex": "imc.tif", "aligned": True}
    rows = [
        {"sample": "pair", "patient": "P", **pair, "multiplex_nuclei": "nuclei.tif"},
        {"sample": "slide", "patient": "P", "he": "he.tif", "he_nuclei": "nuclei.tif"},
        {"sample": "table", "patient": "P", "cells": "cells.csv"},
    ]
    for n in range(4):
        with h5py.File(f"{n}.h5", "w") as file:
            file["features"], file["coords"] = np.eye(4) + n, 64 * np.eye(4, 2).cumsum(0)
            file["features"].attrs["encoder"] = "uni"
        rows += [{"sample": f"G{n}", "patient": f"G{n}", "features": f"{n}.h5", "kind": n % 2}]
    pd.DataFrame(rows, dtype=str).to_csv("samples.csv", index=False)
    Path("config.yaml").write_text(OTHER_CONFIG)


def upgraded_fits():
    """Each job as it is planned today, and the identity that its old record is given."""
    study, steps = load_study(), all_steps()
    records = upgraded(study, {record.name: record for record in read_records()})
    old = {record.name: record.identity for record in records}
    return [(Wiring(study).plan(*parse_job_name(name, steps)), old[name]) for name in OTHER_FITS]


def trained_again():
    fits = ((job.name, job.origin.unprepared().identity(), old) for job, old in upgraded_fits())
    return {name for name, today, old in fits if today.changes_since(old)}


def test_fits_that_the_demo_lacks_are_kept_unless_they_change_with_the_upgrade(
    empty, release, encoders, monkeypatch, run_job
):
    monkeypatch.chdir(empty.path)
    empty.environment = release
    empty.run("stainplex", "init")
    shutil.copytree(encoders / "vit", "vit")
    write_other_study()
    empty.snakemake(*OTHER_FITS.values())

    # Today's fits first ask quality control, which that release did not have.
    run_job(qc.MeasureImage, {"statistics": "results/qc/images/pair.json"}, sample="pair")
    run_job(qc.TrainingReference, {"reference": "results/qc/reference/pairs.json"}, peers="pairs")
    for job, old in upgraded_fits():
        identify = runpy.run_path(str(SCRIPTS / f"{job.step.rule}.py"))["identify"]
        today = identify(job.step, Job({}, Path(), origin=job.origin))
        assert today.changes_since(old) == [], job.name
        if job.name == MODEL:  # as when it resumes from a checkpoint
            resumed = Job({}, Path(), identity=today.inherited_from(old))
            assert resumed.as_started(job.step.settings).crop_px is None

    sheet = Path("samples.csv").read_text()
    for *cell, fits in CELL_CHANGES:
        empty.set_cell(*cell)
        assert trained_again() == fits, cell
        Path("samples.csv").write_text(sheet)
    for name, fits in FILE_CHANGES.items():
        content = Path(name).read_bytes()
        Path(name).write_bytes(content + b"\n")
        assert trained_again() == fits, name
        Path(name).write_bytes(content)
