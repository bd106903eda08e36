"""`stainplex clean`: what a study can do without, and how much room that takes."""

from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stainplex.core.files import files_below, files_of
from stainplex.errors import StainplexError
from stainplex.jobs.archive import (
    AHEAD,
    ARCHIVE,
    STUDY,
    archived,
    delete,
    is_among,
    is_running,
    stored_in,
)
from stainplex.jobs.records import record_path
from stainplex.jobs.workspace import WAITING_IMAGES
from stainplex.plan.study import load_study
from stainplex.plan.training import FitModel, PublishModel
from stainplex.plan.wiring import all_steps

WORK = Path("work")


class Item(NamedTuple):
    """One line of the listing: files that go together."""

    about: str
    files: list[Path]

    @property
    def size(self) -> int:
        return sum(map(bytes_in, self.files))


def clean_study(models: Sequence[Path], is_confirmed: bool) -> list[str]:
    """List what can go, with these archived `models`, and delete it if that is confirmed.

    Only files that a job wrote are listed, and none that the sheets or the config name.
    """
    named = load_study().named_paths
    if is_confirmed and is_running():
        raise StainplexError("a run of this study is going on; clean it when that has ended")
    old_models, others = _archived(named)
    chosen = dict.fromkeys(_archived_model(path, old_models) for path in models)
    items = (_intermediates(named), others, *map(old_models.pop, chosen))
    going = [item for item in items if item.size]
    lines = ["Deleted:" if is_confirmed else "Can go:"] if going else ["Nothing can go."]
    lines += [f"  {as_size(item.size):>9}  {item.about}" for item in going]
    if old_models:
        lines.append("Archived models stay, unless they are named with --model:")
        lines += [f"  {as_size(item.size):>9}  {item.about}" for item in old_models.values()]
    if is_confirmed:
        for file in (file for item in going for file in item.files):
            delete(file)
    elif going:
        lines.append("Nothing was deleted. To delete what can go, add --yes.")
    return lines


def bytes_in(path: Path) -> int:
    size = 0
    for file in [path] if path.is_file() else files_below(path):
        with suppress(FileNotFoundError):  # Running jobs move and delete their unfinished files.
            size += file.lstat().st_size
    return size


def as_size(size: float) -> str:
    """Write a number of bytes in kB, MB, GB or TB."""
    for unit in ("kB", "MB", "GB"):
        if (size := size / 1000) < 1000:
            return f"{size:.1f} {unit}"
    return f"{size / 1000:.1f} TB"


def _intermediates(named: Set[Path]) -> Item:
    """Gather what jobs wrote to `work/`, except the fits that are not yet published."""
    present = stored_in(STUDY)
    published = (
        stored.record
        for stored in present
        if stored.record.rule == PublishModel.rule and stored.exists()
    )
    copied = {known for record in published for known in record.inputs.values()}
    files = files_of(WAITING_IMAGES) + files_of(AHEAD)
    for result in present:
        if result.record.rule != FitModel.rule or copied.issuperset(result.record.outputs.values()):
            files += [file for file in result.files if file.is_relative_to(WORK)]
    about = "work/, whose files are made again where a run needs them"
    return Item(about, [file for file in files if not is_among(file, named)])


def _archived(named: Set[Path]) -> tuple[dict[Path, Item], Item]:
    """Return the archived models by folder, and all other archived results as one item."""
    steps = all_steps()
    models: dict[Path, Item] = {}
    others = Item(f"{ARCHIVE}/, except for its models", [])
    for result in (stored for stored in archived() if not stored.is_named(named)):
        item = others
        if (kind := steps.get(result.record.rule)) and kind.model_folder:
            folder = result.root / result.record.folder
            item = models.setdefault(folder, Item(str(folder), []))
        item.files.extend([*result.files, result.root / record_path(result.record.name)])
    return models, others


def _archived_model(path: Path, models: dict[Path, Item]) -> Path:
    """Find the archived model at this path, or raise."""
    for folder in models:
        if folder.resolve() == path.resolve():
            return folder
    raise StainplexError(
        f"{path} is not an archived model, or the config names it; `stainplex clean` lists those "
        "that can go"
    )
