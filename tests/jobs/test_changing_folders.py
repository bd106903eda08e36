"""A command may read a study while a run's jobs delete its files and folders."""

import os
import shutil
from pathlib import Path

import pytest

from stainplex.cli.clean import bytes_in
from stainplex.jobs.records import RECORDS, read_records

pytestmark = pytest.mark.usefixtures("in_study")


class Listing(list):
    """What `os.scandir` returns, read to its end."""

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def __next__(self):
        if not self:
            raise StopIteration
        return self.pop()


@pytest.fixture(autouse=True)
def deleted_once_listed(monkeypatch):
    """Whatever is named `gone` is deleted just after its folder has been listed."""
    scandir = os.scandir

    def list_and_delete(folder):
        listing = Listing(scandir(folder))
        for entry in (entry for entry in listing if entry.name.startswith("gone")):
            (shutil.rmtree if entry.is_dir() else os.unlink)(entry.path)
        return listing

    monkeypatch.setattr(os, "scandir", list_and_delete)


def write(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("four")


def test_a_folders_size_counts_the_files_that_stay():
    write("work/a/stays", "work/a/gone", "work/gone/file")
    assert bytes_in(Path("work")) == 4


def test_a_record_that_goes_is_neither_read_nor_called_damaged():
    write(RECORDS / "gone.json", RECORDS / "gone/S1.json")
    assert read_records(damaged=(damaged := [])) == damaged == []
