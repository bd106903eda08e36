"""Put the files that were found into rows, together where their names agree."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from stainplex.cli.draft.found import Found
from stainplex.study.names import as_seen, safe_name

_SUFFIXES = re.compile(r"(\.ome)?\.[a-z0-9]+(\.[gx]z)?$", re.I)
_KIND_OF_FILE = re.compile(
    r"(?<![^\W_])(h[&_n]?e|imc|m?if|mihc|codex|mibi|multiplex|regions|annotations|features)"
    r"(?![^\W_])"
)
Row = list[Found]


def match_rows(found: Sequence[Found]) -> tuple[list[Row], list[Found]]:
    """The rows, and the annotations or features that belong to no single image."""
    rows: list[Row] = []
    unmatched: list[Found] = []
    for group in _namesakes(found):
        he, multiplex = ([f for f in group if f.column == kind] for kind in ("he", "multiplex"))
        is_pair = len(he) == 1 and len({one.path for one in multiplex}) == 1
        images = [[one, *he] for one in multiplex] if is_pair else [[f] for f in he + multiplex]
        for column, owners in (("regions", he or multiplex), ("features", he)):
            extras = [one for one in group if one.column == column]
            if len(extras) == len(owners) == 1:
                images = [row + extras * (owners[0] in row) for row in images]
            else:
                unmatched += extras
        rows += images + [[one] for one in group if one.column in ("cells", "raman")]
    return rows, unmatched


def name_rows(rows: Sequence[Row]) -> list[str]:
    """After the file and its part; where that is not enough, after its folder too, or a number."""
    names = [safe_name("_".join(filter(None, [stem(row[0].path), row[0].part]))) for row in rows]
    counts = Counter(map(as_seen, names))
    names = [
        safe_name(f"{row[0].path.parent.name}_{name}") if counts[as_seen(name)] > 1 else name
        for row, name in zip(rows, names, strict=True)
    ]
    taken: set[str] = set()
    for index, name in enumerate(names):
        number = 1
        while as_seen(names[index]) in taken:
            names[index] = f"{name}_{(number := number + 1)}"
        taken.add(as_seen(names[index]))
    return names


def stem(path: Path) -> str:
    return path.name if path.is_dir() else _SUFFIXES.sub("", path.name)


def _namesakes(found: Sequence[Found]) -> Iterator[list[Found]]:
    """`P1_HE.svs` and `P1.mcd`. Where a name recurs among the slides, each folder stands alone."""
    groups = defaultdict(list)
    for one in found:
        words = re.findall(r"[^\W_]+", _KIND_OF_FILE.sub("", as_seen(stem(one.path))))
        groups[tuple(words) or one.path.parent].append(one)
    for group in groups.values():
        recurs = sum(one.column == "he" for one in group) > 1
        folders = defaultdict(list)
        for one in group:
            folders[one.path.parent if recurs else None].append(one)
        yield from folders.values()
