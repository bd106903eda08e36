"""The record that a finished job leaves of what it read, ran and wrote."""

import json
import os
import platform
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from stainplex.core.files import STATE, atomic, combine_hashes, files_below, sha256
from stainplex.errors import StainplexError, refuse_newer
from stainplex.jobs.identity import Identity, TrainingSample
from stainplex.jobs.step import LearnsFrom

RECORDS = Path("results/provenance")
SPARE_RECORDS = STATE / "records"
"""A copy of each model's record, since without one the model would be trained again."""
FORMAT_VERSION = 2


class DamagedRecordError(StainplexError):
    pass


@dataclass(frozen=True)
class Record:
    """What one finished job read and wrote. A reused result keeps its first times and code."""

    rule: str
    wildcards: dict[str, str]
    patient: str | None
    inputs: dict[str, str]
    """SHA-256 by path, of raw files and of other jobs' outputs."""
    outputs: dict[str, str]
    params: dict[str, Any]
    code_hash: str
    seed: int
    started: str
    finished: str
    environment: dict[str, Any]
    format_version: int = FORMAT_VERSION
    plan_hash: str | None = None
    """Of the params, the version and the raw files' stamps together: all that reruns the job."""
    version: int = 1
    """Of the step's result."""
    learns_from: LearnsFrom = "nobody"
    declared: dict[str, str] = field(default_factory=dict)
    """The files and folders that the rule names as its outputs."""
    identity: Identity | None = None
    kept: str | None = None
    """When a later job last found the result unchanged."""
    is_frozen: bool = False
    """Whether a model was kept although its inputs have changed. They are then history."""

    @property
    def name(self) -> str:
        return job_name(self.rule, self.wildcards)

    @property
    def making(self) -> tuple[str, str, str]:
        """A token for the computation behind the result. It stays the same when that is reused."""
        return self.rule, self.started, self.finished

    @property
    def current_inputs(self) -> dict[str, str]:
        """The inputs that the audit expects to be unchanged. A frozen model has none."""
        return {} if self.is_frozen else self.inputs

    @property
    def folder(self) -> str:
        """The folder that holds all the outputs, for a job that makes a model."""
        return os.path.commonpath(list(self.outputs))

    @property
    def release(self) -> str:
        """The version of stainplex that computed the result."""
        return self.environment.get("packages", {}).get("stainplex", "unknown")

    def as_json(self) -> str:
        return json.dumps(self, default=vars, indent=1)


def job_name(rule: str, wildcards: dict[str, str]) -> str:
    """Join a rule and its wildcards into a name that is also a path: `stain/default/S1`."""
    return "/".join([rule, *wildcards.values()])


def record_path(name: str) -> Path:
    return RECORDS / f"{name}.json"


def write_record(record: Record, path: Path | None = None) -> None:
    with atomic(path or record_path(record.name)) as partial:
        partial.write_text(record.as_json())


def read_records(folder: Path = RECORDS, damaged: list[str] | None = None) -> list[Record]:
    """Read every sound record, oldest first. Add a line to `damaged` for each of the others."""
    records = []
    for path in files_below(folder, ".json"):
        try:
            records.append(read_record(path))
        except FileNotFoundError:  # A run has archived it since it was listed.
            continue
        except DamagedRecordError as error:
            if damaged is not None:
                damaged.append(str(error))
    return sorted(records, key=lambda record: record.kept or record.finished)


def making_of(job: str) -> tuple[str, ...]:
    """Return a job's `Record.making`, by which later results know what they rest on."""
    return read_record(record_path(job)).making


def find_record(path: Path) -> Record | None:
    """Read a record, or return None if it is missing or damaged."""
    with suppress(FileNotFoundError, DamagedRecordError):
        return read_record(path)
    return None


def read_record(path: Path) -> Record:
    try:
        fields = json.loads(path.read_bytes())
        refuse_newer(path, fields["format_version"], FORMAT_VERSION)
        if "typer" in fields["wildcards"]:  # Its name in format 1.
            fields["wildcards"] = {"classifier": fields["wildcards"]["typer"]}
        if identity := fields.get("identity"):
            fields["identity"] = read_identity(identity)
        return Record(**{"learns_from": _learns_from_by_name(fields["rule"])} | fields)
    except (ValueError, TypeError, KeyError):
        raise DamagedRecordError(
            f"{path} is damaged, and is no job's record; run snakemake to write it again"
        ) from None


def read_identity(fields: dict[str, Any]) -> Identity:
    samples = [TrainingSample(**sample) for sample in fields["samples"]]
    return replace(Identity(**fields), samples=samples)


def _learns_from_by_name(rule: str) -> LearnsFrom:
    """Tell whose data a rule may learn from. In a record of format 1, only its name says so."""
    if rule.startswith("fit_") or rule == "publish_model":
        return "training patients"
    if rule.startswith("learn_"):
        return "the main cohort"
    return "its own folds" if rule == "train_arm" else "nobody"


def code_hash(script: Path) -> str:
    """Hash a script and the stainplex modules that are loaded. It is recorded, and no trigger."""
    ours = (module for name, module in sys.modules.items() if name.startswith("stainplex."))
    files = [script, *(Path(module.__file__) for module in ours if module.__file__)]
    return combine_hashes(map(sha256, files))


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def environment(threads: int, processes: int) -> dict[str, Any]:
    """Describe this machine and the versions of the packages that are loaded."""
    packages = {name for name in sys.modules if "." not in name} - sys.stdlib_module_names
    versions = {name: _version(name) for name in sorted(packages)}
    return {
        "host": platform.node(),
        "device": _device(processes),
        "threads": threads,
        "processes": processes,
        "slurm_job_id": os.environ.get("SLURM_JOB_ID"),
        "python": platform.python_version(),
        "packages": {name: str(version) for name, version in versions.items() if version},
    }


@cache
def _version(package: str) -> object:
    """Some packages, such as anndata, keep theirs only in their metadata."""
    try:
        return vars(sys.modules[package]).get("__version__") or metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _device(processes: int) -> str:
    torch = sys.modules.get("torch")
    # With several processes it is the children that use the GPUs.
    if torch and (torch.cuda.is_initialized() or (processes > 1 and torch.cuda.is_available())):
        return torch.cuda.get_device_name()
    return f"cpu ({platform.machine()})"
