"""Run one workflow script as a job: log it, record it and put its outputs in place.

A script defines `main(step, job)`. That of a reused step also defines `identify(step, job)`, and
may define `reuse(step, job, earlier)` to bring the earlier outputs up to date.
"""

import logging
import os
import runpy
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO, get_type_hints

from stainplex.core.files import cached_sha256, files_of, move_into_place, remove
from stainplex.core.machine import claim_gpus, limit_threads, skip_last_collection
from stainplex.core.progress import heartbeat, is_stderr_claimed
from stainplex.core.salt import save_salts, study_salt
from stainplex.errors import StainplexError
from stainplex.jobs.archive import AHEAD, STUDY, Stored, archive, earlier_results, made_ahead
from stainplex.jobs.failures import cause_of, note_failure, presumed_killed
from stainplex.jobs.identity import Identity, Origin, digest
from stainplex.jobs.privacy import CARD, make_card_shareable, shareable_record
from stainplex.jobs.records import (
    SPARE_RECORDS,
    Record,
    code_hash,
    environment,
    find_record,
    job_name,
    now,
    record_path,
    write_record,
)
from stainplex.jobs.reuse import kept_record, link_outputs, reusable, with_declared
from stainplex.jobs.step import Job, Step, adapter
from stainplex.jobs.workspace import scratch_for, workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Order:
    """What the plan tells a job, as JSON on its standard input."""

    rule: str
    script: Path
    wildcards: dict[str, str]
    patient: str | None
    seed: int
    params: dict[str, Any]
    plan_hash: str
    inputs: list[Path]
    outputs: dict[str, str]
    threads: int = 1
    gpus: int = 0
    origin: Origin | None = None
    is_frozen: bool = False
    side_by_side: int = 0
    """If a batch runs it ahead of the job itself: how many orders the batch runs at once."""

    @property
    def name(self) -> str:
        return job_name(self.rule, self.wildcards)


def main() -> int:
    """Run the order on standard input. The one argument is the path of the log."""
    skip_last_collection()
    (log_path,) = sys.argv[1:]
    order = adapter(Order).validate_json(sys.stdin.read())
    console = _log_to(log_path)
    about = ", ".join(f"{key} {value}" for key, value in order.wildcards.items())
    heading = f"{order.rule} failed{about and f' for {about}'}: "
    name = order.name
    with presumed_killed(name, heading, log_path), heartbeat(name, Path(log_path), console):
        try:
            with workspace(name) as staging:
                run = _Run(order, staging, console)
                (run.work_ahead if order.side_by_side else run.finish)()
        except Exception as error:
            message = heading + cause_of(error, log_path)
            print(message, file=console)
            note_failure(name, message)
            log.error(message, exc_info=not isinstance(error, StainplexError | OSError))
            return 1
    return 0


def warm_up(script: dict[str, Any]) -> None:
    """Fill the caches that each job of this script would fill, before the jobs are forked."""
    for kind in Order, _step_class(script):
        adapter(kind)
    environment(threads=1, processes=1)


def _step_class(script: dict[str, Any]) -> type[Step]:
    return get_type_hints(script["main"])["step"]


class _Run:
    """One job, from hashing its inputs to its outputs in their place."""

    def __init__(self, order: Order, staging: Path, console: TextIO) -> None:
        self.order, self.staging, self.console, self.started = order, staging, console, now()
        threads = limit_threads(order.threads)
        claim_gpus(order.gpus)
        self.script = runpy.run_path(str(order.script))
        self.step: Step = _step_class(self.script).from_json(order.params)
        output = {key: staging / path for key, path in order.outputs.items()}
        for path in output.values():
            path.parent.mkdir(parents=True, exist_ok=True)
        self.job = Job(output, staging, threads, max(1, order.gpus), order.origin)
        self.old_model = next(earlier_results(order.name), None) if self.step.model_folder else None

    def finish(self) -> None:
        """Reuse or compute the result, and put it in place with its record."""
        if self.old_model:  # It stays in use until its successor is complete.
            self.old_model.put_back()
        record = self._frozen() or self._identified(self._new_record())
        if not record.kept:
            record = self._reused(record) or self._made(record)
        self._put_in_place(self._shareable(record))
        self._drop_made_ahead()
        log.info("%s %s", "kept the result of" if record.kept else "finished", record.name)

    def work_ahead(self) -> None:
        """Compute the result and leave it in `AHEAD`, unless the job could reuse one."""
        record = self._identified(self._new_record())
        if not any(reusable(record)):
            self._drop_made_ahead()
            record = self._shareable(self._made(record))
            record.environment["side_by_side"] = self.order.side_by_side
            Stored(self.staging, record).link_into(AHEAD)

    def _drop_made_ahead(self) -> None:
        if stored := made_ahead(self.order.name):
            stored.remove()

    def _new_record(self) -> Record:
        order, step = self.order, self.step
        files = (file for path in order.inputs for file in files_of(path))
        return Record(
            rule=order.rule,
            wildcards=order.wildcards,
            patient=order.patient,
            inputs={str(file): cached_sha256(file) for file in files},
            outputs={},
            params=order.params,
            code_hash="",
            seed=order.params.get("seed", order.seed),
            started=self.started,
            finished="",
            environment={},
            plan_hash=order.plan_hash,
            version=step.version,
            learns_from=step.learns_from,
            declared=order.outputs,
        )

    def _identified(self, record: Record) -> Record:
        """Add the identity to the record, if the step is one that is reused."""
        if not self.step.is_reused:
            return record
        return replace(record, identity=self.script["identify"](self.step, self.job))

    def _frozen(self) -> Record | None:
        """Reuse a frozen model whatever has changed. Return its record, or None for another job."""
        old = self.old_model
        if not (self.order.is_frozen and old):
            return None
        old = Stored(old.root, with_declared(old.record, self.order.outputs))
        link_outputs(self.step, self.job, old.declared)
        record = self._new_record()
        with suppress(StainplexError):
            record = self._identified(record)
        if record.identity and old in reusable(record):
            return replace(kept_record(record, old.record), kept=now())
        return replace(old.record, plan_hash=record.plan_hash, kept=now(), is_frozen=True)

    def _reused(self, record: Record) -> Record | None:
        """Reuse an earlier result with the same identity. Return its record, or None."""
        reuse = self.script.get("reuse", link_outputs)
        for stored in reusable(record) if record.identity else ():
            if reuse(
                self.step, replace(self.job, identity=stored.record.identity), stored.declared
            ):
                kept = None if stored.root == AHEAD else now()
                return replace(kept_record(record, stored.record), kept=kept)
        return None

    def _made(self, record: Record) -> Record:
        """Run the script's `main`, and return the completed record."""
        # Only a fit has an origin. Judging a model again leaves its weights as they are.
        old = self.order.origin and self.old_model and self.old_model.record.identity
        if old and record.identity and (changes := record.identity.changes_since(old)):
            note = f"{record.name} replaces its model: {'; '.join(changes)}"
            print(note, file=self.console)
            log.warning("Note: %s", note)
        whole = Identity({"job": digest(record.plan_hash, record.inputs)})
        scratch, identity = scratch_for(record.name, record.identity or whole)
        self.script["main"](self.step, replace(self.job, scratch=scratch, identity=identity))
        return replace(
            record,
            identity=record.identity and identity,
            code_hash=code_hash(self.order.script),
            finished=now(),
            environment=environment(self.job.threads, self.job.processes),
        )

    def _shareable(self, record: Record) -> Record:
        """Take the patients' data out of the job's cards and its record, and hash the outputs."""
        cards = [card for path in self.job.output.values() for card in path.glob(CARD)]
        if cards or self.step.private:
            save_salts()
        for card in cards:
            make_card_shareable(card, study_salt())
        record = replace(record, outputs=self._output_hashes())
        return shareable_record(record, self.step.private, study_salt())

    def _output_hashes(self) -> dict[str, str]:
        output = self.job.output
        if missing := [key for key, path in output.items() if not path.exists()]:
            raise RuntimeError(f"the script did not write its output {missing[0]!r}")
        files = (file for path in output.values() for file in files_of(path))
        return {str(file.relative_to(self.staging)): cached_sha256(file) for file in files}

    def _put_in_place(self, record: Record) -> None:
        """Archive a replaced model, write the record, and move the outputs to their paths."""
        if self.old_model and self.old_model.record.making != record.making:
            log.info("the model that it replaces is in %s", archive([self.old_model]))
        if old := find_record(record_path(record.name)):
            _remove_undeclared(Stored(STUDY, old), record)
        # The record goes first, so that no result is ever without one.
        write_record(record)
        if self.step.model_folder:
            write_record(record, SPARE_RECORDS / f"{record.name}.json")
        for path in self.job.output.values():
            move_into_place(path, path.relative_to(self.staging))


def _remove_undeclared(old: Stored, record: Record) -> None:
    """Delete the outputs that the job wrote under earlier settings and no longer writes."""
    for file in old.files:
        if not any(map(file.is_relative_to, record.declared.values())):
            remove(file)


def _log_to(path: str) -> TextIO:
    """Sends all output to the log, but progress bars to a terminal. Returns the old stderr.

    Where the run shows its own progress there, it reads the log, and the job prints nothing.
    """
    kept = os.open(os.devnull, os.O_WRONLY) if is_stderr_claimed() else os.dup(sys.stderr.fileno())
    console = os.fdopen(kept, "w", buffering=1)
    with Path(path).open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    logging.basicConfig(stream=sys.stdout, format="%(asctime)s %(message)s")
    logging.getLogger("stainplex").setLevel(logging.INFO)
    logging.captureWarnings(True)
    if console.isatty():
        sys.stderr = console
    return console
