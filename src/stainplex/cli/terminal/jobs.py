"""What the study's files tell about a run's jobs: their stages, their usual times, their logs."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from stainplex.cli.status import STAGES, stage_of
from stainplex.core.files import files_below
from stainplex.jobs.records import RECORDS, find_record, record_path
from stainplex.plan.staining import StainSlide
from stainplex.plan.wiring import all_steps

TIMED_RECORDS = 20
TAIL_BYTES = 400
# A line of tqdm, such as `staining:  25% 5/20 [00:10<00:30, 1 tile/s]`.
_BAR = re.compile(r"(?P<doing>[^:|]+):? +(?P<percent>\d+)%.*<(?P<left>\d+(:\d+)+)")


class Activity(NamedTuple):
    """What a running job is doing, and the seconds that it expects this to take still."""

    doing: str
    left_s: int


def stages_of(rules: Iterable[str]) -> dict[str, str]:
    """Return the stage of each rule that does work, in the order of `stainplex status`."""
    steps, order = all_steps() | {"stain_batch": StainSlide}, list(STAGES.values())
    stages = {rule: stage_of(steps[rule]) for rule in rules if rule in steps}
    places = {stage: place for place, stage in enumerate(dict.fromkeys([*order, *stages.values()]))}
    return dict(sorted(stages.items(), key=lambda entry: places[entry[1]]))


def earlier_seconds(rules: Iterable[str]) -> dict[str, float]:
    """Return how long a job took on average, for each of these rules that has run before."""
    times = {rule: _seconds_taken(rule) for rule in rules}
    return {rule: fmean(seconds) for rule, seconds in times.items() if seconds}


def log_of(job: str) -> Path:
    return Path(f"logs/{job}.log")


def activity_of(job: str) -> Activity | None:
    """Read a job's progress from the last line of its log, if that is a progress bar."""
    with suppress(OSError), log_of(job).open("rb") as log:
        log.seek(max(log.seek(0, 2) - TAIL_BYTES, 0))
        lines = log.read().decode(errors="replace").strip().splitlines()
        if lines and (bar := _BAR.match(lines[-1])):
            parts = reversed(bar["left"].split(":"))
            left_s = sum(int(part) * 60**power for power, part in enumerate(parts))
            return Activity(f"{bar['doing'].strip()} {bar['percent']} %", left_s)
    return None


def notes_of(job: str) -> list[str]:
    """Return the lines that a job has written to its log for the user."""
    with suppress(OSError):
        return re.findall(r"^\S+ \S+ Note: (.+)$", log_of(job).read_text(errors="replace"), re.M)
    return []


def _seconds_taken(rule: str) -> list[float]:
    paths = [record_path(rule), *islice(files_below(RECORDS / rule, ".json"), TIMED_RECORDS)]
    return [
        (datetime.fromisoformat(job.finished) - datetime.fromisoformat(job.started)).total_seconds()
        for job in filter(None, map(find_record, paths))
    ]
