"""One finished small study for all tests, and ways to run it as users do."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stainplex
from stainplex.core.files import sha256
from stainplex.jobs.records import RECORDS, read_records
from stainplex.provenance.lineage import Lineage

CHECKOUT = stainplex.snakefile().parent
BIN = Path(sys.executable).parent
TEST_STEPS = 100  # enough to be cancelled between the first checkpoint and the end


class StudyFolder:
    def __init__(self, path):
        self.path = path
        self.environment = dict(os.environ)

    def __truediv__(self, name):
        return self.path / name

    def start(self, program, *arguments):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = [BIN / program, *arguments]
        return subprocess.Popen(command, cwd=self.path, env=self.environment, **output)

    def run(self, program, *arguments, status=0):
        process = self.start(program, *arguments)
        output, _ = process.communicate()
        assert process.returncode == status, output
        return output

    def snakemake(self, *arguments, status=0):
        # Threads that share their cores with other tests would wait for each other.
        return self.run("snakemake", "--cores=2", "--max-threads=1", *arguments, status=status)

    def would_run(self, *arguments):
        """Job names, which are also their logs' names."""
        plan = self.snakemake("--dry-run", *arguments)
        return set(re.findall(r"^    log: logs/(.+)\.log$", plan, re.MULTILINE))

    def replace(self, name, old, new):
        text = (self / name).read_text()
        assert old in text
        (self / name).write_text(text.replace(old, new, 1))

    def append(self, name, line):
        with (self / name).open("a") as file:
            print(line, file=file)

    def set_cell(self, sample, column, value):
        rows = [line.split(",") for line in (self / "samples.csv").read_text().splitlines()]
        if column not in rows[0]:
            rows = [[*rows[0], column], *([*row, ""] for row in rows[1:])]
        next(row for row in rows if row[0] == sample)[rows[0].index(column)] = value
        (self / "samples.csv").write_text("".join(",".join(row) + "\n" for row in rows))

    def add_slide(self, name, patient, file):
        columns = (self / "samples.csv").read_text().partition("\n")[0].count(",")
        self.append("samples.csv", f"{name},{patient},{file}" + "," * (columns - 2))

    def install(self, *edits):
        """Runs the study with a copy of the code. Each edit is a file, a text and its successor."""
        copy = StudyFolder(self.path.parent / "installed")
        for name in ("src", "rules", "workflow_scripts", "envs"):
            shutil.copytree(CHECKOUT / name, copy / name, copy_function=shutil.copyfile)
        shutil.copyfile(CHECKOUT / "Snakefile", copy / "Snakefile")
        for edit in edits:
            copy.replace(*edit)
        self.environment["PYTHONPATH"] = str(copy / "src")

    def makings(self, *rules):
        """When the result of each of these rules' jobs was computed, and its weights' hash."""
        records = read_records(self / RECORDS)
        return {
            record.name: (record.finished, weights and sha256(self / weights))
            for record in records
            if record.rule in rules
            for weights in [next((p for p in record.outputs if "safetensors" in p), None)]
            if not weights or (self / weights).exists()
        }


def _keep_nine_patients(study):
    """Every test that runs the study waits for each of its samples."""
    for sheet in (study / "samples.csv", study / "patients.csv"):
        lines = sheet.read_text().splitlines(keepends=True)
        sheet.write_text("".join(line for line in lines if not re.match(r"P\d\d", line)))
    for file in study.path.glob("raw/P[0-9][0-9]*"):
        file.unlink()
    study.replace("config.yaml", "validation: 0.3", "validation: 0.16")


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A smaller demo, run once for all of pytest's workers. Never change it."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    study = StudyFolder(base / "finished")
    with (base / "finished.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not study.path.exists():
            StudyFolder(base).run("stainplex", "init", "finished", "--demo")
            _keep_nine_patients(study)
            study.replace("config.yaml", "steps: 400", f"steps: {TEST_STEPS}")
            study.replace("config.yaml", "steps: 2200", "steps: 60")
            study.snakemake()
    assert not (study / "logs/failures").exists()
    return study


@pytest.fixture
def study(finished, tmp_path, monkeypatch):
    """A moved and renamed copy of the finished study, which is also the working directory."""
    copy = shutil.copytree(finished.path, tmp_path / "étude 2", symlinks=True)
    monkeypatch.chdir(copy)
    yield StudyFolder(copy)
    shutil.rmtree(copy, ignore_errors=True)


@pytest.fixture
def empty(tmp_path):
    return StudyFolder(tmp_path)


@pytest.fixture
def records(study):
    return {record.name: record for record in read_records()}


@pytest.fixture
def lineage(records):
    return Lineage(records.values())
