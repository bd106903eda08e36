"""`stainplex status` and `failures`: how far the study has come, and what is left to do."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from stainplex.cli.clean import as_size, bytes_in
from stainplex.cli.dag import due_jobs, planned
from stainplex.errors import Problems
from stainplex.jobs.archive import STUDY, Stored
from stainplex.jobs.failures import failures, job_states
from stainplex.jobs.identity import some_names
from stainplex.jobs.records import Record, read_records
from stainplex.jobs.step import Step
from stainplex.plan.config import Config
from stainplex.plan.corrections import misread_notes
from stainplex.plan.forecast import model_forecasts, notes_on_age, published_folder, slide_forecasts
from stainplex.plan.origins import Fit
from stainplex.plan.staining import StainSlide
from stainplex.plan.study import CONFIG, load_study
from stainplex.plan.upgrade import upgraded
from stainplex.plan.wiring import Wiring
from stainplex.study.config_file import read_settings
from stainplex.study.samples import read_samples

STATES = ("done", "running", "failed", "to do")
STAGES = {
    "split": "split",
    "encoders": "encoders",
    "qc": "qc",
    "pairs": "pairs",
    "training": "train",
    "evaluation": "evaluate",
    "staining": "stain",
    **dict.fromkeys(("nuclei", "cells", "morphology"), "cells"),
    **dict.fromkeys(("untyped_cells", "cell_types", "calibration"), "cells"),
    "immune": "immune",
    "tokens": "tokens",
    **{name: name for name in ("spatial", "comparisons", "cohort", "spatialdata")},
    "patches": "features",
    **dict.fromkeys(("mil", "outcomes"), "outcomes"),
    "raman": "raman",
    "report": "report",
}
"""The target that each module of the plan serves, in the order of a run."""


def study_status() -> list[str]:
    """Describe the study in the working directory, without running a job."""
    study, is_due = load_study(), due_jobs()
    wiring = planned(study, is_due)
    records = {record.name: record for record in read_records()}
    records |= {record.name: record for record in upgraded(study, records)}
    present = [record for name, record in records.items() if name in is_due]
    again = [*model_forecasts(wiring, records), *slide_forecasts(wiring, records)]
    return [
        *_table(wiring, is_due),
        *_section(
            "The next run",
            [*_first_times(wiring, records), *again] or ["trains and stains nothing."],
        ),
        *_section(
            "Models",
            [*_models(wiring, records), *notes_on_age(present), *misread_notes(study, present)],
        ),
        *_section("Used", [_hours(present), _disk()]),
    ]


def _table(wiring: Wiring, is_due: dict[str, bool]) -> Iterator[str]:
    """Yield the lines of the table of jobs by stage and state."""
    stages: dict[str, Counter[str]] = defaultdict(Counter)
    states = job_states()
    for job in wiring.jobs.values():
        state = states.get(job.name, "to do") if is_due[job.name] else "done"
        stages[stage_of(type(job.step))][state] += 1
    yield f"{'Jobs':<10}" + "".join(f"{state:>9}" for state in STATES)
    for stage in filter(stages.__contains__, dict.fromkeys([*STAGES.values(), *stages])):
        yield f"{stage:<10}" + "".join(f"{stages[stage][state]:>9}" for state in STATES)


def stage_of(kind: type[Step]) -> str:
    """Return the stage that a step belongs to."""
    module = kind.__module__.rpartition(".")[2]
    return STAGES.get(module, module)


def _section(title: str, lines: list[str]) -> list[str]:
    return ["", title, *(f"  {line}" for line in lines)] if lines else []


def _first_times(wiring: Wiring, records: dict[str, Record]) -> Iterator[str]:
    """Yield a sentence each for the models and the slides that have no result yet."""
    fits, slides = [], []
    for job in wiring.jobs.values():
        record = records.get(job.name)
        if isinstance(job.step, Fit) and not (record and published_folder(job).exists()):
            fits += [] if record and Stored(STUDY, record).exists() else [job.name]
        elif isinstance(job.step, StainSlide) and not (record and Stored(STUDY, record).exists()):
            slides.append(job.wildcards["sample"])
    unless = (
        ", unless it finds the same result under another name or in archive/." if records else "."
    )
    if fits:
        yield f"trains {', '.join(fits)}{unless}"
    if slides:
        yield f"stains {some_names(slides)}{unless}"


def _models(wiring: Wiring, records: dict[str, Record]) -> Iterator[str]:
    """Yield a line on when and how each model was made."""
    for job in wiring.jobs.values():
        if not (isinstance(job.step, Fit) and (record := records.get(job.name))):
            continue
        line = f"{published_folder(job)}: made on {record.finished[:10]} by {record.release}"
        line += ", and frozen" if job.is_frozen else ", and kept since" if record.kept else ""
        if job.origin and job.origin.may_grow and record.identity:
            learnt, offered = len(record.identity.samples), len(job.origin.samples)
            line += f". It learnt from {learnt} of {offered} samples" if learnt < offered else ""
        yield f"{line}."


def _hours(records: list[Record]) -> str:
    """Add up the CPU and GPU hours of these jobs, as a sentence."""
    cpu = gpu = 0.0
    for record in records:
        started, finished = map(datetime.fromisoformat, (record.started, record.finished))
        hours, used = (finished - started).total_seconds() / 3600, record.environment
        cpu += hours * used["threads"]
        gpus = used["processes"] / used.get("side_by_side", 1)
        gpu += 0 if used["device"].startswith("cpu") else hours * gpus
    return (
        f"{cpu:.2f} CPU hours and {gpu:.2f} GPU hours, by the jobs that made the present results."
    )


def _disk() -> str:
    folders = (
        f"{name}/ {as_size(bytes_in(Path(name)))}" for name in ("results", "work", "archive")
    )
    return f"On disk: {', '.join(folders)}."


def study_failures() -> list[str]:
    """List the failed jobs, leaving out samples that have left the sheet since."""
    problems = Problems()
    with problems.gathering():
        samples, _ = read_samples(read_settings(Config, CONFIG, problems).samples, problems)
    return failures(None if problems else samples)
