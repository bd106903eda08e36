"""Region annotations from QuPath, HALO and ASAP, as geometry in µm."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import shapely

from stainplex.errors import StainplexError
from stainplex.formats.region_shapes import parse_shapes, parsing_shapes
from stainplex.formats.regions_settings import RegionSettings
from stainplex.formats.table_header import column_key, list_names, open_text
from stainplex.formats.unpack import BLOCK_BYTES
from stainplex.formats.xml_limits import check_xml
from stainplex.imaging.affine import apply, scale_and_shift

MAX_CHARACTERS = 500_000_000
MAX_VERTICES = 10_000_000
ROLES = tuple(RegionSettings.model_fields)


@dataclass(frozen=True)
class Regions:
    """A sample's annotations by their meaning. `frame` records how the file was placed."""

    tumour: shapely.Geometry = field(default_factory=shapely.Polygon)
    stroma: shapely.Geometry = field(default_factory=shapely.Polygon)
    centre: shapely.Geometry = field(default_factory=shapely.Polygon)
    exclude: shapely.Geometry = field(default_factory=shapely.Polygon)
    frame: str = ""

    def transformed(self, matrix: np.ndarray) -> Self:
        """The regions moved by an affine 3×3 matrix, which acts on columns (x, y, 1)."""
        move = partial(apply, matrix)
        moved = {role: shapely.transform(getattr(self, role), move) for role in ROLES}
        return replace(self, **{role: shapely.make_valid(area) for role, area in moved.items()})


def read_regions(
    path: str | Path,
    mpp: float,
    settings: RegionSettings | None = None,
    origin_um: tuple[float, float] = (0, 0),
    bounds_origin_px: tuple[int, int] = (0, 0),
) -> Regions:
    """Read annotations drawn on an image of `mpp`, in µm from `origin_um`, its box's corner."""
    tool, classes = read_classes(Path(path))
    areas = _by_role(classes, dict(settings or RegionSettings()))
    if classes and not areas:
        raise StainplexError(
            f"{path}: none of its classes ({list_names(list(classes))}) has a meaning; "
            f"list them in the config under `regions`, as {' or '.join(ROLES)}."
        )
    return _placed(areas, tool, mpp, origin_um, bounds_origin_px)


def read_excluded(
    path: str | Path,
    mpp: float,
    names: Sequence[str],
    origin_um: tuple[float, float] = (0, 0),
    bounds_origin_px: tuple[int, int] = (0, 0),
) -> Regions:
    """Only `exclude`, for a job that must not depend on what the other classes mean."""
    tool, classes = read_classes(Path(path))
    return _placed(_by_role(classes, {"exclude": names}), tool, mpp, origin_um, bounds_origin_px)


def read_classes(path: Path) -> tuple[str, dict[str, shapely.Geometry]]:
    """The tool that wrote the file, and the area of each of its classes, in its pixels."""
    text = _read_within_limits(path)
    check_xml(path, text.lstrip())
    parts = defaultdict(list)
    with parsing_shapes(path, "not QuPath GeoJSON, HALO XML or ASAP XML"):
        tool, shapes = parse_shapes(text)
        for name, area in shapes:
            parts[name.strip()].append(area)
    return tool, {name: shapely.disjoint_subset_union_all(areas) for name, areas in parts.items()}


def _read_within_limits(path: Path) -> str:
    characters = vertices = 0
    with open_text(path) as file:
        for block in iter(partial(file.read, BLOCK_BYTES), ""):
            characters += len(block)
            vertices += block.count("[") + block.count("<")
            if characters > MAX_CHARACTERS or vertices > MAX_VERTICES:
                raise StainplexError(
                    f"{path}: passes {MAX_VERTICES:,} vertices or {MAX_CHARACTERS // 10**6} MB; "
                    "export the annotations alone, simplified."
                )
    with open_text(path) as file:
        return file.read()


def _by_role(
    classes: dict[str, shapely.Geometry], listed: Mapping[str, Sequence[str]]
) -> dict[str, shapely.Geometry]:
    """A derived class of QuPath, such as `Tumor: Positive`, counts as its base unless listed."""
    roles = {column_key(name): role for role, names in listed.items() for name in names}
    parts = defaultdict(list)
    for name, area in classes.items():
        if role := roles.get(column_key(name)) or roles.get(column_key(name.split(":")[0])):
            parts[role].append(area)
    return {role: shapely.union_all(areas) for role, areas in parts.items()}


def _placed(
    areas: dict[str, shapely.Geometry],
    tool: str,
    mpp: float,
    origin_um: tuple[float, float],
    bounds_origin_px: tuple[int, int],
) -> Regions:
    # QuPath and HALO crop a slide to OpenSlide's bounds. ASAP shows all of it.
    x_px, y_px = (0, 0) if tool == "ASAP" else bounds_origin_px
    frame = f"{tool}, pixels of {mpp:g} µm from level-0 pixel ({x_px}, {y_px})"
    matrix = scale_and_shift(mpp, np.multiply((x_px, y_px), mpp) - origin_um)
    return Regions(**areas, frame=frame).transformed(matrix)
