"""The shapes of QuPath, HALO and ASAP annotation files, in the file's own pixels."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import shapely
from defusedxml import ElementTree
from shapely import affinity

from stainplex.errors import StainplexError

Shape = tuple[str, shapely.Geometry]
UNCLASSIFIED = "Unclassified"
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)


@contextmanager
def parsing_shapes(path: Path, verdict: str) -> Iterator[None]:
    """Whatever a malformed file raises becomes one error, which says that it is `verdict`."""
    try:
        yield
    except (*_MALFORMED, ParseError, shapely.errors.ShapelyError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).strip()
        raise StainplexError(f"{path}: is {verdict} ({cause}); export it again") from None


def object_type(feature: dict[str, Any]) -> str:
    """Of a GeoJSON feature, as either generation of QuPath states it."""
    properties = feature.get("properties") or {}
    return properties.get("objectType") or properties.get("object_type") or "annotation"


def parse_shapes(text: str) -> tuple[str, Iterator[Shape]]:
    """The tool that wrote `text`, and each of its areas with its class."""
    if not text.lstrip().startswith("<"):
        return "QuPath", _qupath_shapes(json.loads(text))
    root = ElementTree.fromstring(text.lstrip())
    if root.tag == "ASAP_Annotations":
        return "ASAP", _asap_shapes(root)
    if root.tag == "Annotations" and root.find(".//Vertex") is None:  # ImageScope has `Vertex`
        return "HALO", _halo_shapes(root)
    raise ValueError("its XML is another tool's")


def valid_area(geometry: shapely.Geometry) -> shapely.Geometry:
    """Mend a shape that crosses itself, keeping both halves of a bow tie."""
    if not np.isfinite(shapely.get_coordinates(geometry)).all():
        raise ValueError("a coordinate is not finite")
    return shapely.make_valid(geometry, method="structure", keep_collapsed=False)


def _qupath_shapes(document: Any) -> Iterator[Shape]:
    features = document if isinstance(document, list) else document.get("features", [document])
    for feature in features:
        properties, geometry = feature.get("properties") or {}, feature["geometry"]
        if geometry and object_type(feature) == "annotation":
            for part in shapely.get_parts(shapely.geometry.shape(geometry)):
                if shapely.get_dimensions(part) == 2:
                    yield _qupath_class(properties), valid_area(part)


def _qupath_class(properties: dict[str, Any]) -> str:
    given = properties.get("classification") or {}
    name = (
        given if isinstance(given, str) else ": ".join(given.get("names", [])) or given.get("name")
    )
    return str(name or properties.get("name") or UNCLASSIFIED)


def _halo_shapes(root: Element) -> Iterator[Shape]:
    for layer in root.iter("Annotation"):
        areas: list[shapely.Geometry] = []
        holes: list[shapely.Geometry] = []
        for region in layer.iter("Region"):
            if (area := _halo_area(region)) is not None:
                negative = region.get("NegativeROA", "0").lower() in ("1", "true")
                (holes if negative else areas).append(area)
        for area in _cut_holes(areas, holes):
            yield layer.get("Name") or UNCLASSIFIED, area


def _halo_area(region: Element) -> shapely.Geometry | None:
    points, kind = _points(list(region.iter("V"))), region.get("Type", "Polygon")
    if kind in ("Rectangle", "Ellipse") and len(points) == 2:
        if kind == "Rectangle":
            return valid_area(shapely.box(*points.ravel()))
        circle = shapely.Point(points.mean(0)).buffer(0.5, quad_segs=64)
        return valid_area(affinity.scale(circle, *np.ptp(points, axis=0)))
    return None if kind in ("Ruler", "Pin") else _polygon(points)


def _cut_holes(
    areas: list[shapely.Geometry], holes: list[shapely.Geometry]
) -> Iterator[shapely.Geometry]:
    """HALO does not say whose a hole is. An area that lies inside a hole is an island."""
    tree = shapely.STRtree(holes)
    for area in areas:
        touching = [holes[index] for index in tree.query(area, "intersects")]
        yield area - shapely.union_all([hole for hole in touching if not hole.covers(area)])


def _asap_shapes(root: Element) -> Iterator[Shape]:
    for annotation in root.iter("Annotation"):
        if annotation.get("Type") in ("Polygon", "Spline", "Rectangle"):
            vertices = sorted(annotation.iter("Coordinate"), key=lambda v: int(v.get("Order", 0)))
            if (area := _polygon(_points(vertices))) is not None:
                group = annotation.get("PartOfGroup", "None")
                yield annotation.get("Name", UNCLASSIFIED) if group == "None" else group, area


def _points(vertices: list[Element]) -> np.ndarray:
    """ASAP writes decimal commas on a computer that uses them."""
    texts = [vertex.attrib[axis].replace(",", ".") for vertex in vertices for axis in "XY"]
    return np.array(texts, np.float64).reshape(-1, 2)


def _polygon(points: np.ndarray) -> shapely.Geometry | None:
    return valid_area(shapely.Polygon(points)) if len(points) >= 3 else None
