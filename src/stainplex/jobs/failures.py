"""Keep each failed job's one-line cause until the job succeeds."""

import fcntl
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from stainplex.core.files import files_below
from stainplex.errors import StainplexError

FAILURES = Path("logs/failures")
STARTED = Path("logs/started")
SLURM_LOGS = Path("logs/slurm")
KILLED = "was killed, most often for want of memory or time"
_SLURM_CAUSES = {
    "DUE TO TIME LIMIT": "ran out of time",
    "DUE TO PREEMPTION": "was preempted",
    "oom.kill|Exceeded job memory limit": "ran out of memory",
}


def cause_of(error: Exception, log: str) -> str:
    """Describe an exception in one line. For a bug, point to the log that has its traceback."""
    if isinstance(error, StainplexError | OSError):
        return str(error)
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line} (the details are in {log})"


@contextmanager
def presumed_killed(name: str, heading: str, log: str) -> Iterator[None]:
    """Note the job as killed until it ends normally, since a killed job cannot say so.

    The note is locked for as long as the job lives, which tells a running job from a dead one.
    """
    note, slurm_job = STARTED / f"{name}.txt", os.environ.get("SLURM_JOB_ID")
    forget_failure(name)
    _write(note, f"{heading}{KILLED}; see {log}" + (f" (job {slurm_job})" if slurm_job else ""))
    with ExitStack() as stack:
        with suppress(OSError):
            fcntl.flock(stack.enter_context(note.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            yield
        except KeyboardInterrupt:
            note.unlink(missing_ok=True)
            raise
        note.unlink(missing_ok=True)


def note_failure(name: str, message: str) -> None:
    _write(FAILURES / f"{name}.txt", message)


def forget_failure(name: str) -> None:
    (FAILURES / f"{name}.txt").unlink(missing_ok=True)


def forget_failures() -> None:
    for folder in (FAILURES, STARTED):
        shutil.rmtree(folder, ignore_errors=True)


def failures(samples: Collection[str] | None = None) -> list[str]:
    """List the failed jobs, one line each. Given the study's `samples`, skip those that left."""
    lines = []
    for path in sorted([*files_below(FAILURES, ".txt"), *files_below(STARTED, ".txt")]):
        message, last_wildcard = _read_unless_running(path), path.stem
        is_of_sample = f" sample {last_wildcard}: " in message
        if message and (samples is None or not is_of_sample or last_wildcard in samples):
            lines.append(_as_line(message))
    return lines


def failure_of(name: str) -> str:
    """Return the line of one failed job, or an empty text if it has left none."""
    notes = (_read_unless_running(folder / f"{name}.txt") for folder in (FAILURES, STARTED))
    return _as_line(next(filter(None, notes), ""))


def job_states() -> dict[str, str]:
    """Map the name of each job that is running or has failed to `running` or `failed`."""
    return {
        str(path.relative_to(folder)).removesuffix(".txt"): (
            "failed" if _read_unless_running(path) else "running"
        )
        for folder in (FAILURES, STARTED)
        for path in files_below(folder, ".txt")
    }


def _write(note: Path, message: str) -> None:
    # The cause may be a full disk.
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(message, encoding="utf-8")


def _read_unless_running(path: Path) -> str:
    with suppress(BlockingIOError, FileNotFoundError), path.open(encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return file.read()
    return ""


def _as_line(message: str) -> str:
    return " ".join(_with_slurms_cause(message).splitlines())


def _with_slurms_cause(message: str) -> str:
    """Replace "was killed" with the cause in SLURM's log, if that gives one."""
    rule = message.partition(" ")[0]
    if job := re.search(rf"{KILLED}.* \(job (\d+)\)$", message):
        logs = files_below(SLURM_LOGS / f"rule_{rule}")
        for log in (log for log in logs if log.name == f"{job[1]}.log"):
            for pattern, cause in _SLURM_CAUSES.items():
                if re.search(pattern, log.read_text(errors="replace")):
                    return message.replace(KILLED, cause)
    return message
