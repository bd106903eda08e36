"""Stream tiles into a pyramidal OME-TIFF, in memory that does not grow with the image.

tifffile wants each plane's tiles in order, and stores every one. Here tiles are written as they are
computed, all channels at once, and all blank tiles point to the same bytes. The TIFF's directories
come last. A prepared H&E is known by its bytes, so a change of their order would stain pairs again.
"""

import os
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from fractions import Fraction
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from isal import isal_zlib
from numpy.typing import DTypeLike

from stainplex.formats.images.ome_xml import PIXEL_TYPES, read_ome, write_ome
from stainplex.imaging.tiling import Box, map_ordered, tile_grid

TILE_PX = 512
HALF_PX = TILE_PX // 2
KEPT_BYTES = 128 << 20  # of halved tiles; more than this wait in a temporary file

DEFLATE, CENTIMETRE = 8, 3

DISPLAY_RANGE = "display_range"
"""The metadata's key for the black and the white of an image of integers. OME-XML has no field for
them, so they go into the TIFF's own tags for the lowest and the highest value too."""


def write_image(
    path: str | Path,
    array: np.ndarray,
    *,
    mpp: float,
    channels: Sequence[str] | None = None,
    metadata: Mapping[str, Any] | None = None,
    threads: int = 1,
) -> None:
    """Write an array as a pyramidal OME-TIFF, which QuPath and other viewers open.

    Args:
        path: The file to write.
        array: uint8, uint16 or float32 pixels, as (channels, height, width). An RGB image may also
            be (height, width, 3).
        mpp: The pixel size in µm.
        channels: The name of each channel. None means that the image is RGB.
        metadata: JSON values to store in the header. `is_counts: True` marks ion counts.
        threads: How many threads compress tiles.
    """
    if channels is None and array.shape[-1] == 3:
        array = np.moveaxis(array, -1, 0)
    write_ome_tiff(
        path,
        [(0, 0, array)],
        shape=(array.shape[1], array.shape[2]),
        dtype=array.dtype,
        mpp=mpp,
        channels=channels,
        metadata=metadata,
        threads=threads,
    )


def write_ome_tiff(
    path: str | Path,
    tiles: Iterable[tuple[int, int, np.ndarray]],
    *,
    shape: tuple[int, int],
    dtype: DTypeLike,
    mpp: float,
    channels: Sequence[str] | None,
    metadata: Mapping[str, Any] | None = None,
    threads: int = 1,
    fill: float = 0,
) -> None:
    """Write an image from `tiles`, each `(x, y, array (c, h, w))`, in any order.

    Corners are multiples of 512, and so are sides, except at the image's edge. Pixels that no tile
    covers are `fill`. The other arguments are those of `write_image`.
    """
    dtype, (height, width) = np.dtype(dtype), shape
    if dtype.name not in PIXEL_TYPES or min(shape) < 1 or (channels is not None and not channels):
        raise ValueError(f"cannot write {shape} pixels of {dtype} with the channels {channels}")
    header = write_ome((height, width), dtype.name, mpp, channels, metadata or {})
    layout = (1, TILE_PX, TILE_PX, 3) if channels is None else (len(channels), TILE_PX, TILE_PX)
    blank = np.full(layout, fill, dtype)
    folder = str(Path(path).parent)
    with Path(path).open("wb") as file, SpooledTemporaryFile(KEPT_BYTES, dir=folder) as spool:
        tiff = BigTiff(file)
        pyramid = TilePyramid(tiff, spool, (height, width), blank, threads)
        pyramid.write(_cut_into_tiles(tiles, (height, width), blank))
        _write_directories(tiff, pyramid, blank, mpp, header, (metadata or {}).get(DISPLAY_RANGE))


def rewrite_header(path: Path, channels: Sequence[str], metadata: Mapping[str, Any]) -> None:
    """Replace the channel names and metadata of a file from `write_ome_tiff`, in place."""
    import tifffile

    with tifffile.TiffFile(path, mode="r+") as tiff:
        page, (mpp, _) = tiff.pages.first, read_ome(tiff, tiff.series[0]).mpp or (0, 0)
        shape = page.imagelength, page.imagewidth
        header = write_ome(shape, str(page.dtype), mpp, channels, metadata)
        page.tags["ImageDescription"].overwrite(header)


class TagType(IntEnum):
    ASCII, SHORT, LONG, RATIONAL, LONG8, IFD8 = 2, 3, 4, 5, 16, 18


DTYPES = {TagType.SHORT: "<u2", TagType.LONG: "<u4", TagType.RATIONAL: "<u4"}
TAGS = {
    "NewSubfileType": (254, TagType.LONG),
    "ImageWidth": (256, TagType.LONG),
    "ImageLength": (257, TagType.LONG),
    "BitsPerSample": (258, TagType.SHORT),
    "Compression": (259, TagType.SHORT),
    "PhotometricInterpretation": (262, TagType.SHORT),
    "ImageDescription": (270, TagType.ASCII),
    "SamplesPerPixel": (277, TagType.SHORT),
    "MinSampleValue": (280, TagType.SHORT),
    "MaxSampleValue": (281, TagType.SHORT),
    "XResolution": (282, TagType.RATIONAL),
    "YResolution": (283, TagType.RATIONAL),
    "PlanarConfiguration": (284, TagType.SHORT),
    "ResolutionUnit": (296, TagType.SHORT),
    "Predictor": (317, TagType.SHORT),
    "TileWidth": (322, TagType.LONG),
    "TileLength": (323, TagType.LONG),
    "TileOffsets": (324, TagType.LONG8),
    "TileByteCounts": (325, TagType.LONG),
    "SubIFDs": (330, TagType.IFD8),
    "SampleFormat": (339, TagType.SHORT),
}


class BigTiff:
    """Appends data and directories to an empty BigTIFF file, which is invalid until `finish`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._end = file, 0
        self.append(struct.pack("<2sHHHQ", b"II", 43, 8, 0, 0))

    def append(self, data: bytes) -> int:
        """Store `data` and return its offset, which TIFF requires to be even."""
        offset = self._end
        self._end += self._file.write(data) + self._file.write(bytes(len(data) % 2))
        return offset

    def append_directory(self, tags: Mapping[str, Any], following: int = 0) -> int:
        """Store a directory of tags that links to the `following` one, and return its offset."""
        entries = [
            self._entry(*TAGS[name], tags[name]) for name in sorted(tags, key=TAGS.__getitem__)
        ]
        count, link = struct.pack("<Q", len(entries)), struct.pack("<Q", following)
        return self.append(b"".join([count, *entries, link]))

    def finish(self, first_directory: int) -> None:
        self._file.seek(8)
        self._file.write(struct.pack("<Q", first_directory))

    def _entry(self, code: int, kind: TagType, value: Any) -> bytes:
        if kind == TagType.ASCII:
            data, count = value + b"\0", len(value) + 1
        else:
            numbers = np.asarray(value, DTYPES.get(kind, "<u8"))
            data, count = numbers.tobytes(), 1 if kind == TagType.RATIONAL else numbers.size
        field = data if len(data) <= 8 else struct.pack("<Q", self.append(data))
        return struct.pack("<HHQ8s", code, kind, count, field)


class TileIndex(NamedTuple):
    level: int
    row: int
    column: int


class EncodedTile(NamedTuple):
    position: TileIndex
    planes: list[bytes | None]  # None where blank
    halved: np.ndarray | None


class TilePyramid:
    """Compresses and stores the tiles of an image, and of its halved levels.

    Tiles are (planes, 512, 512[, 3]). `blank` stands for every tile that is not given. Halved tiles
    wait in `spool` for the level above, as decompressing them again takes several times as long.
    """

    def __init__(
        self,
        tiff: BigTiff,
        spool: IO[bytes],
        shape: tuple[int, int],
        blank: np.ndarray,
        threads: int,
    ) -> None:
        self._tiff, self._spool, self._blank, self._threads = tiff, spool, blank, threads
        self.has_predictor = blank.dtype.kind == "u"
        self.shapes = [shape]
        while max(shape) > TILE_PX and min(shape) > 1:
            shape = shape[0] // 2, shape[1] // 2  # Viv rounds down
            self.shapes.append(shape)
        self._blank_bytes = blank[0].tobytes()
        data = self._compress(blank[0])
        self._blank_span = tiff.append(data), len(data)
        grids = [(-(-height // TILE_PX), -(-width // TILE_PX)) for height, width in self.shapes]
        self.spans = [np.full((*grid, len(blank), 2), self._blank_span) for grid in grids]
        """By level: the offset and byte count of each row, column and plane."""
        self._halves: dict[TileIndex, int] = {}
        """The offset in the spool of each halved tile that the level above has yet to take."""

    def write(self, tiles: Iterable[tuple[TileIndex, np.ndarray]]) -> None:
        """Store the tiles of level 0, then build each level from the one below."""
        for level in range(1, len(self.shapes) + 1):
            for encoded in map_ordered(lambda tile: self._encode(*tile), tiles, self._threads):
                self._store(*encoded)
            tiles = map(self._joined, self._occupied(level))

    def _encode(self, index: TileIndex, tile: np.ndarray) -> EncodedTile:
        planes = [None if p.tobytes() == self._blank_bytes else self._compress(p) for p in tile]
        return EncodedTile(index, planes, _halve(tile) if any(planes) else None)

    def _store(
        self, index: TileIndex, planes: Sequence[bytes | None], halved: np.ndarray | None
    ) -> None:
        spans = self.spans[index.level][index.row, index.column]
        for plane, data in enumerate(planes):
            if data:
                spans[plane] = self._tiff.append(data), len(data)
        if halved is not None:
            self._halves[index] = self._spool.seek(0, os.SEEK_END)
            self._spool.write(halved.data)

    def _occupied(self, level: int) -> list[TileIndex]:
        """List the tiles of a level that cover any tile below it that is not blank."""
        rows, columns = self.spans[level].shape[:2] if level < len(self.spans) else (0, 0)
        above = {TileIndex(i.level + 1, i.row // 2, i.column // 2) for i in self._halves}
        return sorted(i for i in above if i.level == level and i.row < rows and i.column < columns)

    def _joined(self, index: TileIndex) -> tuple[TileIndex, np.ndarray]:
        """Build a tile from the four below it."""
        tile = self._blank.copy()
        for down, across in np.ndindex(2, 2):
            below = TileIndex(index.level - 1, 2 * index.row + down, 2 * index.column + across)
            if below in self._halves:
                self._spool.seek(self._halves.pop(below))
                quarter = tile[:, down * HALF_PX :, across * HALF_PX :][:, :HALF_PX, :HALF_PX]
                pixels = np.frombuffer(self._spool.read(quarter.nbytes), tile.dtype)
                quarter[:] = pixels.reshape(quarter.shape)
        return index, tile

    def _compress(self, plane: np.ndarray) -> bytes:
        if self.has_predictor:
            steps = plane.copy()
            np.subtract(plane[:, 1:], plane[:, :-1], out=steps[:, 1:])
            plane = steps
        return isal_zlib.compress(plane.data, 1)


def _cut_into_tiles(
    tiles: Iterable[tuple[int, int, np.ndarray]], shape: tuple[int, int], blank: np.ndarray
) -> Iterator[tuple[TileIndex, np.ndarray]]:
    """Copy each array into full tiles, so that its owner may reuse it at once."""
    seen: set[Box] = set()
    for x, y, array in tiles:
        planes = np.moveaxis(array, 0, -1)[None] if blank.ndim == 4 else array
        box = Box(x, y, array.shape[2], array.shape[1])
        cores = [tile.core for tile in tile_grid(shape, TILE_PX, touching=box)]
        if not cores or cores[0].hull(cores[-1]) != box or seen.intersection(cores):
            raise ValueError(f"{box} is off the {TILE_PX} px grid of {shape}, or given twice")
        if len(planes) != len(blank) or planes.shape[3:] != blank.shape[3:]:
            raise ValueError(f"{box} has {len(array)} channels, unlike the image")
        seen.update(cores)
        for core in cores:
            is_full = core.width == core.height == TILE_PX
            tile = np.empty_like(blank) if is_full else blank.copy()
            np.copyto(tile[:, : core.height, : core.width], planes[:, *core.within(box)])
            yield TileIndex(0, core.y // TILE_PX, core.x // TILE_PX), tile


def _write_directories(
    tiff: BigTiff,
    pyramid: TilePyramid,
    blank: np.ndarray,
    mpp: float,
    header: bytes,
    display_range: Sequence[int] | None,
) -> None:
    following, pixel_tags = 0, _pixel_tags(blank, pyramid.has_predictor)
    if display_range:
        pixel_tags |= dict(zip(("MinSampleValue", "MaxSampleValue"), display_range, strict=True))
    for plane in reversed(range(len(blank))):  # each directory names the next
        full, *reduced = (
            pixel_tags | _level_tags(pyramid, level, plane, mpp)
            for level in range(len(pyramid.shapes))
        )
        if reduced:
            full["SubIFDs"] = [tiff.append_directory(tags) for tags in reduced]
        if plane == 0:
            full["ImageDescription"] = header
        following = tiff.append_directory(full, following)
    tiff.finish(following)


def _pixel_tags(blank: np.ndarray, has_predictor: bool) -> dict[str, Any]:
    samples = 3 if blank.ndim == 4 else 1
    return {
        "BitsPerSample": [8 * blank.itemsize] * samples,
        "SampleFormat": [3 if blank.dtype.kind == "f" else 1] * samples,
        "SamplesPerPixel": samples,
        "PhotometricInterpretation": 2 if samples == 3 else 1,
        "PlanarConfiguration": 1,
        "Compression": DEFLATE,
        "Predictor": 2 if has_predictor else 1,
        "TileWidth": TILE_PX,
        "TileLength": TILE_PX,
    }


def _level_tags(pyramid: TilePyramid, level: int, plane: int, mpp: float) -> dict[str, Any]:
    per_cm = 1e4 / (mpp * 2**level)
    resolution = Fraction(per_cm).limit_denominator(int(2**31 / max(per_cm, 1)))
    return {
        "NewSubfileType": int(level > 0),
        "ImageLength": pyramid.shapes[level][0],
        "ImageWidth": pyramid.shapes[level][1],
        "XResolution": resolution.as_integer_ratio(),
        "YResolution": resolution.as_integer_ratio(),
        "ResolutionUnit": CENTIMETRE,
        "TileOffsets": pyramid.spans[level][:, :, plane, 0],
        "TileByteCounts": pyramid.spans[level][:, :, plane, 1],
    }


def _halve(planes: Iterable[np.ndarray]) -> np.ndarray:
    size = HALF_PX, HALF_PX
    return np.stack([cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in planes])
