"""Nuclei or cells that another tool found, placed on our image."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import shapely

from stainplex.errors import StainplexError
from stainplex.formats.label_image import label_image_size, read_label_image
from stainplex.formats.object_json import read_json_objects
from stainplex.formats.outlines import Outlines
from stainplex.formats.raster import Raster
from stainplex.formats.source import decoding, file_kind
from stainplex.imaging.affine import scale_and_shift
from stainplex.imaging.tiling import Box

LARGEST_UM = 250
MAX_SHARE_OUTSIDE = 0.05
MPP_AT_1X = 10
CROPPING_TOOLS = ("QuPath", "HALO")  # they count from the corner of a slide's bounds


def read_objects(path: Path, image: Raster, nuclei: bool = True) -> Iterator[Outlines]:
    """Those centred on `image`, in its µm. The file describes the whole image, not a box of it."""
    if _is_label_image(path):
        return _placed(path, image, _from_label_image(path, image))
    if path.suffix.lower() in (".json", ".geojson"):
        return _placed(path, image, _from_json(path, image, nuclei))
    return _placed(path, image, _from_table(path, image))


def viewer_matrix(image: Raster) -> np.ndarray:
    """From the image's µm to pixels as QuPath counts them: from the corner of a slide's bounds."""
    bounds_px = getattr(image, "bounds_origin_px", (0, 0))
    return scale_and_shift(1 / image.mpp, np.array(image.origin_um) / image.mpp - bounds_px)


def corners_um(image: Raster) -> np.ndarray:
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * image.size_um


def check_objects(path: Path, image: Raster) -> None:
    """As far as a header tells: a label image must have the size of `image`."""
    if _is_label_image(path):
        _labelled_part(path, image)


def check_on_image(path: Path, image: Raster, centres_um: np.ndarray) -> np.ndarray:
    """Which centres lie on `image`. Many beyond the whole image mean another image or unit."""
    _refuse_strays(path, image, _count_strays(centres_um, image), len(centres_um))
    return on_image(centres_um, image)


def on_image(centres_um: np.ndarray, image: Raster) -> np.ndarray:
    return np.logical_and(*((centres_um >= 0) & (centres_um < image.size_um)).T)


def _is_label_image(path: Path) -> bool:
    with decoding(path):
        return file_kind(path) in ("tiff", "picture")


def _labelled_part(path: Path, image: Raster) -> Box:
    """The part of a label image that shows `image`."""
    size_px, box_px = label_image_size(path), image.shape(image.mpp)[::-1]
    if size_px == box_px:
        return Box(0, 0, *box_px)
    if size_px != image.image_size_px:
        raise StainplexError(
            f"{path}: is {size_px[0]} × {size_px[1]} pixels and {image.path} is "
            f"{image.image_size_px[0]} × {image.image_size_px[1]}; save the labels at that size"
        )
    x, y = (round(um / image.mpp) for um in image.origin_um)
    return Box(x, y, *box_px)


def _from_label_image(path: Path, image: Raster) -> Iterator[Outlines]:
    part = _labelled_part(path, image)
    matrix = scale_and_shift(image.mpp, -image.mpp * np.array(part[:2]))
    return (batch.moved(matrix) for batch in read_label_image(path, part, LARGEST_UM / image.mpp))


def _from_json(path: Path, image: Raster, nuclei: bool) -> Iterator[Outlines]:
    objects = read_json_objects(path, nuclei)
    matrix = np.linalg.inv(viewer_matrix(image))
    if objects.is_hovernet:
        # It resamples a slide to `mag` by the scanner's nominal power, so by a power of two.
        ratio = MPP_AT_1X / objects.magnification / image.mpp if objects.magnification else 1
        matrix = scale_and_shift(
            image.mpp * 2 ** round(math.log2(abs(ratio))), -np.array(image.origin_um)
        )
    return (batch.moved(matrix) for batch in objects.batches())


def _from_table(path: Path, image: Raster) -> Iterator[Outlines]:
    from stainplex.formats.cell_tables.read import open_cell_table  # few studies need it

    table = open_cell_table(path, mpp=image.mpp, markers=[])
    centres_um = table.read().obsm["spatial"]
    if table.dialect in CROPPING_TOOLS:
        yield Outlines.of_centres(centres_um / image.mpp).moved(np.linalg.inv(viewer_matrix(image)))
    else:
        yield Outlines.of_centres(centres_um - image.origin_um)


def _placed(path: Path, image: Raster, batches: Iterable[Outlines]) -> Iterator[Outlines]:
    strays = total = 0
    for batch in batches:
        strays, total = strays + _count_strays(batch.centres_um, image), total + len(batch.shapes)
        kept = batch.where(on_image(batch.centres_um, image))
        sides_um = np.diff(shapely.bounds(kept.shapes).reshape(-1, 2, 2), axis=1)
        if np.any(sides_um > LARGEST_UM):
            raise StainplexError(
                f"{path}: has an object {np.nanmax(sides_um):.0f} µm across, and the limit is "
                f"{LARGEST_UM}; give each nucleus or cell a label or an outline of its own"
            )
        yield kept
    _refuse_strays(path, image, strays, total)


def _count_strays(centres_um: np.ndarray, image: Raster) -> int:
    whole_px = (centres_um + image.origin_um) / image.mpp
    return int(((whole_px < 0) | (whole_px > image.image_size_px)).any(axis=1).sum())


def _refuse_strays(path: Path, image: Raster, strays: int, total: int) -> None:
    if strays > MAX_SHARE_OUTSIDE * total:
        raise StainplexError(
            f"{path}: {strays:,} of its {total:,} objects lie outside {image.path}; check that "
            "it belongs to this image, and its units"
        )
