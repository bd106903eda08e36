"""Results that are out of their place: archived for good, or held while a run is going.

Snakemake deletes a job's outputs before the job starts. So a run first gives every expensive
result a second name in a hidden folder, where the job finds it if nothing has changed. A held
folder and each folder of `archive/` are laid out like the study: `results/…` and `work/…`.
"""

import fcntl
import json
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from stainplex.core.files import cached_sha256, link
from stainplex.jobs.records import (
    RECORDS,
    Record,
    find_record,
    read_records,
    record_path,
    write_record,
)
from stainplex.jobs.workspace import UNFINISHED

STUDY = Path()
ARCHIVE = Path("archive")
HELD = Path("results/.held")
"""Inside `results/`, since a link cannot cross from one file system to another."""
AHEAD = UNFINISHED / "ahead"
"""The results that a batch has made, until their own jobs put them in place."""


class Stored(NamedTuple):
    """A job's record and outputs, in the study itself or in a folder that is laid out like it."""

    root: Path
    record: Record

    @property
    def declared(self) -> dict[str, Path]:
        """The path of each output, by the name that the rule gives it."""
        return {key: self.root / path for key, path in self.record.declared.items()}

    @property
    def files(self) -> list[Path]:
        return [self.root / path for path in self.record.outputs]

    def exists(self) -> bool:
        return all(file.is_file() for file in self.files)

    def changed_files(self) -> list[Path]:
        """List the essential outputs that are there and do not have their recorded hash."""
        return [f for f, known in self._essential() if f.is_file() and cached_sha256(f) != known]

    def is_intact(self) -> bool:
        """Whether every essential output is there and has its recorded hash."""
        return all(file.is_file() for file, _ in self._essential()) and not self.changed_files()

    def is_named(self, paths: Set[Path]) -> bool:
        """Whether one of these resolved paths is an output, or a folder that holds one."""
        return any(is_among(file, paths) for file in self.files)

    def link_outputs(self, root: Path) -> None:
        """Hard-link the outputs into another folder that is laid out like the study."""
        for path in self.record.outputs:
            link(self.root / path, root / path)

    def link_into(self, root: Path) -> None:
        """Like `link_outputs`, and write the record there too."""
        self.link_outputs(root)
        write_record(self.record, root / record_path(self.record.name))

    def put_back(self) -> None:
        """Link a model back into the study, and mark its job as stale so that it still runs."""
        self.link_outputs(STUDY)
        if in_place := find_record(record_path(self.record.name)):
            write_record(replace(in_place, plan_hash=None))

    def remove(self) -> None:
        """Deletes its files, and the folders that this leaves empty."""
        for file in [*self.files, self.root / record_path(self.record.name)]:
            delete(file)

    def _essential(self) -> list[tuple[Path, str]]:
        """List the outputs with their hashes. A model can do without its tables and pictures."""
        spared = (".csv", ".png", ".svg") if self.record.learns_from != "nobody" else ()
        outputs = zip(self.files, self.record.outputs.values(), strict=True)
        return [(file, known) for file, known in outputs if file.suffix not in spared]


def is_among(file: Path, paths: Set[Path]) -> bool:
    """Whether a file is one of these resolved paths, or lies in one of them."""
    file = file.resolve()
    return file in paths or not paths.isdisjoint(file.parents)


def delete(file: Path) -> None:
    """Delete a file, and the folders that this leaves empty."""
    file.unlink(missing_ok=True)
    _prune(file.parent)


def stored_in(root: Path) -> list[Stored]:
    """List the results in the study, or in a held or archived folder."""
    return [Stored(root, record) for record in read_records(root / RECORDS)]


def archived() -> list[Stored]:
    """List every result in the archive."""
    return [result for root in sorted(ARCHIVE.glob("[!.]*")) for result in stored_in(root)]


def archive(results: Iterable[Stored]) -> Path:
    """Link the results into a new folder of the archive, and return that folder."""
    root = new_archive_folder()
    for result in results:
        result.link_into(root)
    return root


def new_archive_folder() -> Path:
    """Name a folder of the archive after the present time. It is not made yet."""
    return ARCHIVE / datetime.now().strftime("%Y-%m-%d_%H%M%S.%f")[:-3]


def earlier_results(name: str) -> Iterator[Stored]:
    """Yield what the job of this name had made before the run began."""
    for root in HELD.glob("*"):
        if record := find_record(root / record_path(name)):
            yield Stored(root, record)


def made_ahead(name: str) -> Stored | None:
    """Find what a batch has made for the job of this name."""
    record = find_record(AHEAD / record_path(name))
    return Stored(AHEAD, record) if record else None


def results_alike(rule: str, key: str) -> Iterator[Stored]:
    """Yield a rule's held and archived results whose identity has this key, under any name."""
    for index in HELD.glob(f"*/{rule}.json"):
        for root, name in json.loads(index.read_bytes()).get(key, ()):
            if record := find_record(root / record_path(name)):
                yield Stored(Path(root), record)


class Hold:
    """One run's held results. Its lock tells other runs that it is still going."""

    def __init__(self, root: Path) -> None:
        self.root, self._lock = root, (root / "lock").open("a")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise

    @classmethod
    def of(cls, results: Iterable[Stored]) -> "Hold":
        """Link these results into a new held folder, and index them with the archive's."""
        HELD.mkdir(parents=True, exist_ok=True)
        hold, held = cls(HELD / Path(tempfile.mkdtemp(prefix="", dir=HELD)).name), []
        for result in (stored for stored in results if any(file.exists() for file in stored.files)):
            result.link_outputs(hold.root)
            path = hold.root / record_path(result.record.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(result.record.as_json())
            held.append(Stored(hold.root, result.record))
        hold._write_index([*held, *archived()])
        return hold

    @classmethod
    def abandoned(cls) -> Iterator["Hold"]:
        """Yield the holds that killed runs have left behind."""
        for root in HELD.glob("*"):
            with suppress(BlockingIOError):
                yield cls(root)

    def release(self, model_rules: set[str]) -> None:
        """Delete the held folder. A failed job's model is put back, and other results archived."""
        lost = [stored for stored in stored_in(self.root) if _was_deleted(stored)]
        for result in lost:
            if result.record.rule in model_rules:
                result.put_back()
        archive(stored for stored in lost if stored.record.rule not in model_rules)
        shutil.rmtree(self.root, ignore_errors=True)
        _prune(HELD)
        self._lock.close()

    def _write_index(self, results: Iterable[Stored]) -> None:
        rules: dict[str, dict[str, list[tuple[str, str]]]] = defaultdict(lambda: defaultdict(list))
        for root, record in results:
            if record.identity:
                rules[record.rule][record.identity.key].append((str(root), record.name))
        for rule, index in rules.items():
            (self.root / f"{rule}.json").write_text(json.dumps(index))


def is_running() -> bool:
    """Whether a run of the study is going on."""
    for lock in HELD.glob("*/lock"):
        with suppress(FileNotFoundError), lock.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
    return False


def drop_returned(records: Iterable[Record], named: Set[Path]) -> None:
    """Delete from the archive the results that are back in the study, unless they are `named`."""
    back = [record for record in records if Stored(STUDY, record).exists()]
    makings = {record.making for record in back}
    contents = {record.name: record.outputs for record in back}
    for result in archived():
        is_back = (
            result.record.making in makings
            or contents.get(result.record.name) == result.record.outputs
        )
        if is_back and not result.is_named(named):
            result.remove()


def _was_deleted(held: Stored) -> bool:
    """Whether Snakemake deleted a held result for a job that then did not finish."""
    record = find_record(record_path(held.record.name))
    is_current = record and record.outputs == held.record.outputs
    return bool(is_current) and not Stored(STUDY, held.record).exists()


def _prune(folder: Path) -> None:
    """Removes a folder that holds nothing of ours, and then its parents likewise."""
    with suppress(OSError):
        for directory in (folder, *folder.parents):
            if not any(file.name != ".snakemake_timestamp" for file in directory.iterdir()):
                (directory / ".snakemake_timestamp").unlink(missing_ok=True)
            directory.rmdir()
