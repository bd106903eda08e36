"""Objects of a GeoJSON file or of HoVer-Net's JSON, in the file's own pixels."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from stainplex.errors import StainplexError
from stainplex.formats.outlines import BATCH_ROWS, Outlines
from stainplex.formats.region_shapes import object_type, parsing_shapes
from stainplex.formats.unpack import BLOCK_BYTES, open_bytes

MAX_BYTES = 4 << 30
MAX_OUTLINE_VERTICES = 10_000_000


@dataclass
class JsonObjects:
    """Gathered as WKB while the file is parsed, which as lists would take ten times the memory."""

    prefer_nuclei: bool
    is_hovernet: bool = False
    magnification: float | None = None
    detections: list[bytes] = field(default_factory=list)
    annotations: list[bytes] = field(default_factory=list)

    def batches(self) -> Iterator[Outlines]:
        """Annotations count only in a file with no detections, whose parents they would be."""
        encoded = self.detections or self.annotations
        for start in range(0, len(encoded), BATCH_ROWS):
            drawn = shapely.from_wkb(encoded[start : start + BATCH_ROWS])
            centres = shapely.get_coordinates(shapely.centroid(drawn))
            shapes = shapely.make_valid(drawn, method="structure", keep_collapsed=False)
            has_area = shapely.area(shapes) > 0
            centres[has_area] = shapely.get_coordinates(shapely.centroid(shapes[has_area]))
            shapes[~has_area] = None
            yield Outlines(centres, shapes)

    def take(self, node: dict[str, Any]) -> dict[str, Any] | None:
        if "contour" in node and "centroid" in node:
            self.is_hovernet = True
            self._add(self.detections, _hovernet_shape(node))
        elif node.get("type") == "Feature":
            self._take_feature(node)
        else:
            return node
        return None

    def _take_feature(self, feature: dict[str, Any]) -> None:
        kind = object_type(feature)
        geometry = (self.prefer_nuclei and feature.get("nucleusGeometry")) or feature["geometry"]
        if geometry and kind in ("annotation", "detection", "cell"):
            shape = shapely.geometry.shape(geometry)
            for one in shape.geoms if shape.geom_type == "MultiPoint" else [shape]:
                self._add(self.annotations if kind == "annotation" else self.detections, one)

    @staticmethod
    def _add(encoded: list[bytes], shape: shapely.Geometry) -> None:
        if not np.isfinite(shapely.get_coordinates(shape)).all():
            raise ValueError("a coordinate is not finite")
        if not shape.is_empty:
            encoded.append(shapely.to_wkb(shape, output_dimension=2))


def read_json_objects(path: Path, prefer_nuclei: bool) -> JsonObjects:
    """With `prefer_nuclei`, a cell of QuPath's is read as its nucleus."""
    if path.stat().st_size > MAX_BYTES:
        raise StainplexError(f"{path}: is over {MAX_BYTES >> 30} GB; give a label image instead")
    _refuse_endless_outline(path)
    objects = JsonObjects(prefer_nuclei)
    with parsing_shapes(path, "neither GeoJSON features nor HoVer-Net's JSON"):
        rest = json.loads(path.read_text("utf-8-sig"), object_hook=objects.take)
        if isinstance(rest, dict) and "nuc" in rest:
            objects.magnification = float(rest.get("mag") or 0) or None
        _check_nothing_is_left(rest)
    return objects


def _refuse_endless_outline(path: Path) -> None:
    """One outline is held as lists until its closing brace."""
    vertices = 0
    with open_bytes(path) as file:
        for block in iter(partial(file.read, BLOCK_BYTES), b""):
            _, brace, unclosed = block.rpartition(b"}")
            vertices = (0 if brace else vertices) + unclosed.count(b"[")
            if vertices > MAX_OUTLINE_VERTICES:
                raise StainplexError(
                    f"{path}: an outline passes {MAX_OUTLINE_VERTICES:,} vertices; simplify it"
                )


def _check_nothing_is_left(rest: Any) -> None:
    """Each object that was understood has left None in its place."""
    if isinstance(rest, dict):
        rest = rest.get("features", rest.get("nuc", rest))
    entries = rest.values() if isinstance(rest, dict) else rest or ()
    if any(entry is not None for entry in entries):
        raise ValueError("an entry is no feature and no nucleus")


def _hovernet_shape(nucleus: dict[str, Any]) -> shapely.Geometry:
    """Its coordinates are the indices of pixels, whose centres lie half a pixel further."""
    contour = np.array(nucleus["contour"], float) + 0.5
    if len(contour) < 3:
        return shapely.Point(np.array(nucleus["centroid"], float) + 0.5)
    return shapely.Polygon(contour)
