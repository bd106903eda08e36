"""Tell whether files have changed, and write, move or link them safely."""

import fcntl
import hashlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

STATE = Path(".stainplex")
"""What a study remembers to save time. It lies outside `work/`, which users delete."""
HASH_CACHE = STATE / "hashes"
CACHED_FROM_BYTES = 4 << 20
HEX_DIGITS = 64
UNKNOWN = "not hashed yet"


def files_of(path: Path) -> list[Path]:
    """List the files that make up a file or folder. The list is empty if it cannot be found."""
    # Path's own tests raise for a folder that is closed to us, which would stop every sample.
    if os.path.isdir(path):  # noqa: PTH112
        return sorted(file for file in path.rglob("[!.]*") if file.is_file())
    if not os.path.isfile(path):  # noqa: PTH113
        return []
    # An MRXS file is only a thumbnail; the pixels are in the folder of the same name.
    return [path, *files_of(path.with_suffix(""))] if path.suffix.lower() == ".mrxs" else [path]


def files_below(folder: Path, ending: str = "") -> Iterator[Path]:
    """Yield the files at any depth whose names end so, in a folder that a run may be changing.

    `Path.glob` raises if a folder is deleted while it walks. A file may still go once it is listed.
    """
    for parent, _, names in os.walk(folder):
        yield from (Path(parent, name) for name in names if name.endswith(ending))


def stamp(file: Path) -> str:
    """Return a file's size and date. Unlike Snakemake's test, it shows a swap for an older file."""
    status = file.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def cached_sha256(file: Path) -> str:
    """Hash a file. A large one is read once per stamp, however many jobs ask and even if moved."""
    if file.stat().st_size < CACHED_FROM_BYTES:
        return sha256(file)
    HASH_CACHE.mkdir(parents=True, exist_ok=True)
    with cache_entry(file).open("a+") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        stream.seek(0)
        if len(known := stream.read()) != HEX_DIGITS:
            stream.truncate(0)
            stream.write(known := sha256(file))
    return known


def known_sha256(file: Path) -> str:
    """Hash a small file. For a large one, return the cached hash or else `UNKNOWN`."""
    if file.stat().st_size < CACHED_FROM_BYTES:
        return sha256(file)
    entry = cache_entry(file)
    return (entry.read_text() if entry.exists() else "") or UNKNOWN


def cache_entry(file: Path) -> Path:
    """Return the path at which a large file's hash is cached."""
    # Files that one archive unpacked may share their name, size and date, but not their inode.
    return HASH_CACHE / text_sha256(f"{file.name} {file.stat().st_ino} {stamp(file)}")


def content_hash(path: Path, hash_of: Callable[[Path], str] = cached_sha256) -> str:
    """Hash the contents of a file or folder, ignoring names. Return '' if it is absent."""
    return combine_hashes(map(hash_of, files_of(path)))


def combine_hashes(hashes: Iterable[str]) -> str:
    """Combine hashes into one, in any order. A single hash is returned unchanged."""
    listed = sorted(hashes)
    if UNKNOWN in listed:
        return UNKNOWN
    return text_sha256(" ".join(listed)) if listed[1:] else "".join(listed)


def text_sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces it only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        for file in files_of(partial):
            _flush(file)
        if partial.is_dir():
            remove(path)
        partial.replace(path)
    finally:
        remove(partial)


def move_into_place(finished: Path, path: Path) -> None:
    """Move a file or folder to `path` atomically, even from another file system."""
    with atomic(path) as partial:
        shutil.move(finished, partial)


def link(source: Path, path: Path) -> None:
    """Hard-link a file, or each file of a folder, to `path`. Copy where that is not possible."""
    for file in files_of(source):
        target = path / file.relative_to(source)
        if target.exists() and target.samefile(file):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        try:
            target.hardlink_to(file)
        except OSError:  # The two lie on different file systems, or this one has no links.
            shutil.copy2(file, target)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _flush(file: Path) -> None:
    # A network file system may report a full disk no sooner than this.
    with file.open("rb") as stream:
        os.fsync(stream.fileno())
