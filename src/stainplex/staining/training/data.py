"""Turns registered pairs into the scaling and the preprocessed fields that training reads.

The fields lie in one file of square blocks, so that a training set need not fit in memory. A crop
is then a few long reads, however wide its field is.
"""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stainplex.core.files import atomic
from stainplex.core.markers import match_markers
from stainplex.core.pair import Pair
from stainplex.core.panels import panel_union
from stainplex.core.progress import progress
from stainplex.formats.multiplex import Multiplex
from stainplex.formats.prepared import (
    TILE_PX,
    are_counts,
    group_pairs,
    multiplex_tiles,
    open_measured,
    sound_markers,
)
from stainplex.formats.slide import Slide, open_slide
from stainplex.imaging.scaling import Preprocessor, Scaling, fit_preprocessor, fit_scaling
from stainplex.imaging.tiling import Box, Tile, map_ordered, tile_grid
from stainplex.settings import PreprocessSettings
from stainplex.staining.model import load_model
from stainplex.staining.pixel_sizes import PixelSizes, check_upsampling
from stainplex.staining.settings import ModelSettings

BLOCK_PX = 64
GLASS_LEVEL = 225
GLASS_WEIGHT = 0.05
"""Glass must be learnt too, but a whole slide's would crowd out its tissue."""


class FieldTile(NamedTuple):
    """Part of a field. Its box is in pixels of the markers, and starts at a block's corner."""

    box: Box
    he: np.ndarray
    """uint8 (h × downscale, w × downscale, 3)"""
    markers: np.ndarray
    """(markers, h, w) from 0 to 1, and NaN where there is no truth"""


class TrainingField(NamedTuple):
    """One pair, to be written: its markers' (height, width), and its pixels tile by tile."""

    shape: tuple[int, int]
    tiles: Iterable[FieldTile]


def prepare_data(
    pairs: Sequence[Pair],
    settings: ModelSettings,
    preprocess: PreprocessSettings,
    folder: Path,
    threads: int,
    nuclear: Sequence[str] | None = None,
) -> Scaling:
    """Write the fields to `folder`/train and /validation, and return the markers' scaling.

    A folder that a killed run has already finished is used as it is.
    """
    if not folder.exists():
        for left_by_a_kill in folder.parent.glob(".*.partial"):
            shutil.rmtree(left_by_a_kill)
        splits = {"validation": [], **group_pairs(pairs, lambda pair: pair.split)}
        markers, sizes = model_markers(pairs, settings, nuclear), settings.pixel_sizes()
        tiles = multiplex_tiles(splits["train"], markers, sizes.output_mpp, threads)
        scaling = fit_scaling(tiles, markers, are_counts(pairs), preprocess)
        reader = _PairReader(scaling, sizes, threads)
        with atomic(folder) as partial:
            for split in ("train", "validation"):
                fields = reader.fields(splits[split])
                write_fields(partial / split, fields, len(markers), sizes.downscale)
            (partial / "scaling.json").write_text(scaling.model_dump_json(), encoding="utf-8")
    return Scaling.model_validate_json((folder / "scaling.json").read_bytes())


def pixel_sizes_for(settings: ModelSettings, pairs: Sequence[Pair]) -> PixelSizes:
    """The pixel sizes of the model that `fit_model` would make."""
    if settings.finetune:
        return settings.inherited_pixel_sizes(load_model(settings.finetune).card.pixel_sizes)
    return settings.pixel_sizes(pixel_sizes_of(pair) for pair in pairs if pair.split == "train")


def pixel_sizes_of(pair: Pair) -> PixelSizes:
    with open_slide(pair.he) as slide, open_measured(pair) as image:
        return PixelSizes(slide.mpp, image.mpp)


def model_markers(
    pairs: Sequence[Pair], settings: ModelSettings, nuclear: Sequence[str] | None = None
) -> list[str]:
    """The markers to train: those that are set, or else all that any training pair has.

    A nuclear marker follows them if they have none and all pairs share one, since nuclei are found
    on its prediction. `nuclear` names such markers where their names are not the usual ones.
    A marker that failed quality control in every training pair that has it is left out.
    """
    training = [pair for pair in pairs if pair.split == "train"]
    markers, added = _wanted_markers(training, settings), set()
    for pair in (pair for pair in pairs if markers and pair.split != "test"):
        with open_measured(pair) as image:
            own = list(filter(image.has, markers))
            added.add(tuple(image.with_nuclear(own, nuclear)[len(own) :]))
    markers += list(*added) if len(added) == 1 else []
    sound = {marker for pair in training for marker in sound_markers(pair, markers)}
    return [marker for marker in markers if marker in sound or not training]


def _wanted_markers(training: Sequence[Pair], settings: ModelSettings) -> list[str]:
    panels = []
    for pair in training:
        with open_measured(pair) as image:
            panels.append(image.markers)
    if not settings.markers:
        return panel_union(panels)
    if panels:
        match_markers(settings.markers, panel_union(panels))
    return list(settings.markers)


def write_fields(
    folder: Path, fields: Iterable[TrainingField], marker_count: int, downscale: int
) -> None:
    """Write fields end to end, each row by row of blocks, with an index of the usable blocks."""
    folder.mkdir(parents=True, exist_ok=True)
    blank, shapes, usable, start = _blank_block(marker_count, downscale), [], [np.empty((0, 4))], 0
    with (folder / "blocks").open("wb") as file:
        for number, (shape, tiles) in enumerate(fields):
            grid = _block_grid(shape)
            for tile in tiles:
                for (column, row, *_), block in _cut_into_blocks(tile, blank, downscale):
                    file.seek((start + row * grid.width + column) * blank.nbytes)
                    file.write(block.tobytes())
                usable.append(_usable_blocks(number, tile, downscale))
            shapes.append(shape)
            start += grid.width * grid.height
    np.savez(
        folder / "index.npz",
        shapes=shapes,
        blocks=np.concatenate(usable),
        marker_count=marker_count,
        downscale=downscale,
    )


class Fields:
    """Reads what `write_fields` wrote, from any number of threads or processes."""

    def __init__(self, folder: Path) -> None:
        with np.load(folder / "index.npz") as index:
            self.shapes, blocks = index["shapes"], index["blocks"]
            self.marker_count, self.downscale = int(index["marker_count"]), int(index["downscale"])
        self.blocks, self.weights = blocks[:, :3].astype(np.int32), blocks[:, 3]
        """The field, x and y of each block with measured pixels, and its weight in sampling."""
        self._path, self._blank = folder / "blocks", _blank_block(self.marker_count, self.downscale)
        self._grids = [_block_grid(shape) for shape in self.shapes]
        self._starts = np.cumsum([0, *(grid.width * grid.height for grid in self._grids)])

    def read(self, field: int, x: int, y: int, size_px: int) -> tuple[np.ndarray, np.ndarray]:
        """Read a square of H&E and of markers, channels last: white and NaN past a field's end."""
        crop = Box(x, y, size_px, size_px)
        around, scale = crop.aligned(BLOCK_PX), self.downscale
        blocks = self._read_blocks(field, crop.reduced(BLOCK_PX))
        return (
            _join_blocks(blocks["he"])[crop.enlarged(scale).within(around.enlarged(scale))],
            _join_blocks(blocks["markers"])[crop.within(around)],
        )

    def _read_blocks(self, field: int, wanted: Box) -> np.ndarray:
        grid = self._grids[field]
        stored = wanted.intersection(grid)
        blocks = np.empty((wanted.height, wanted.width), self._blank.dtype)
        blocks[stored.height :] = blocks[:, stored.width :] = self._blank
        with self._path.open("rb") as file:
            for row, run in enumerate(blocks[stored.within(wanted)], stored.y):
                file.seek((self._starts[field] + row * grid.width + stored.x) * blocks.itemsize)
                file.readinto(run.view(np.uint8).data)
        return blocks


@dataclass(frozen=True)
class _PairReader:
    """Reads pairs as fields, at the model's pixel sizes and with their markers preprocessed."""

    scaling: Scaling
    sizes: PixelSizes
    threads: int

    def fields(self, pairs: Sequence[Pair]) -> Iterator[TrainingField]:
        """Yield a field for each pair. Its files stay open until the next is asked for."""
        markers, mpp = self.scaling.markers, self.sizes.output_mpp
        patients = group_pairs(pairs, lambda pair: pair.patient).values()
        for patient_pairs in progress(patients, "preparing fields", unit="patient"):
            preprocess = fit_preprocessor(
                multiplex_tiles(patient_pairs, markers, mpp, self.threads),
                self.scaling,
                self.threads,
            )
            for pair in patient_pairs:
                with open_slide(pair.he) as slide, open_measured(pair) as image:
                    check_upsampling(pair.sample, slide.mpp, self.sizes.input_mpp)
                    yield self._field(slide, image.select_padded(markers), preprocess)

    def _field(self, slide: Slide, image: Multiplex, preprocess: Preprocessor) -> TrainingField:
        def read(tile: Tile) -> FieldTile:
            markers = preprocess(image.read(*tile.window, self.sizes.output_mpp))
            he = slide.read(*tile.core.enlarged(self.sizes.downscale), self.sizes.input_mpp)
            return FieldTile(tile.core, he, markers[:, *tile.crop])

        shape = image.shape(self.sizes.output_mpp)
        return TrainingField(
            shape, map_ordered(read, tile_grid(shape, TILE_PX, halo_px=1), self.threads)
        )


def _block_grid(shape: tuple[int, int]) -> Box:
    return Box.of_shape(shape).reduced(BLOCK_PX)


def _blank_block(marker_count: int, downscale: int) -> np.ndarray:
    """One block as a numpy record: white H&E, and markers that are NaN."""
    he = "he", np.uint8, (BLOCK_PX * downscale, BLOCK_PX * downscale, 3)
    markers = "markers", np.float16, (BLOCK_PX, BLOCK_PX, marker_count)
    return np.array((255, np.nan), [he, markers])


def _cut_into_blocks(
    tile: FieldTile, blank: np.ndarray, downscale: int
) -> Iterator[tuple[Box, np.ndarray]]:
    """Yield each block of a tile, with its place in the field's grid."""
    markers = np.moveaxis(tile.markers, 0, -1)
    for box, _ in tile_grid(markers.shape, BLOCK_PX):
        block, he = blank.copy(), tile.he[box.enlarged(downscale).slices]
        block["he"][: he.shape[0], : he.shape[1]] = he
        block["markers"][: box.height, : box.width] = markers[box.slices]
        yield Box(tile.box.x + box.x, tile.box.y + box.y, 1, 1).reduced(BLOCK_PX), block


def _join_blocks(blocks: np.ndarray) -> np.ndarray:
    """Join blocks (rows, columns, side, side, channels) into one image."""
    rows, columns, side_px, _, channels = blocks.shape
    return blocks.swapaxes(1, 2).reshape(rows * side_px, columns * side_px, channels)


def _usable_blocks(field: int, tile: FieldTile, downscale: int) -> np.ndarray:
    """A row (field, x, y, sampling weight) for each block of a tile that has measured pixels."""
    is_tissue = tile.he[::downscale, ::downscale, 1] < GLASS_LEVEL
    worth = np.isfinite(tile.markers).any(axis=0) * np.where(is_tissue, 1, GLASS_WEIGHT)
    boxes = (tile.core for tile in tile_grid(worth.shape, BLOCK_PX))
    blocks = np.array(
        [(field, tile.box.x + b.x, tile.box.y + b.y, worth[b.slices].sum()) for b in boxes]
    )
    return blocks[blocks[:, 3] > 0]
