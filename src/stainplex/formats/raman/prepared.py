"""A prepared Raman sample: a folder with its preprocessed spectra, its H&E tiles or both.

Arrays are memory-mapped anew for each read, so that neither memory nor the number of open files
grows with the cohort.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from stainplex.imaging.tiling import Box

FORMAT_VERSION = 1
GRID, SPECTRA, TILES = (f"{name}.v{FORMAT_VERSION}" for name in ("grid", "spectra", "tiles"))


@dataclass(frozen=True)
class Grid:
    """Where a map's spectra lie. The first one's cell has its corner at (0, 0)."""

    nearest: np.ndarray
    """(rows, columns): the number of each cell's spectrum, or in a gap that of the nearest."""
    measured: np.ndarray
    step_um: np.ndarray
    """The spacing of the rows, and of the columns."""

    def shape(self, mpp: float) -> tuple[int, int]:
        """Return the map's height and width in pixels of `mpp` µm."""
        height, width = (math.ceil(um / mpp - 1e-3) for um in self.step_um * self.nearest.shape)
        return height, width

    def cells(self, box: Box, mpp: float) -> tuple[np.ndarray, ...]:
        """Return an index of the grid cell under each pixel of a box, mirrored beyond the edges."""
        rows, columns = (
            mirrored(np.floor((np.arange(span.start, span.stop) + 0.5) * mpp / step), count)
            for span, step, count in zip(box.slices, self.step_um, self.nearest.shape, strict=True)
        )
        return np.ix_(rows, columns)


class PreparedMap:
    """A Raman map's preprocessed spectra, from the `folder` that `prepare_map` wrote."""

    def __init__(self, folder: Path) -> None:
        with np.load(folder / f"{GRID}.npz") as arrays:
            self.grid = Grid(**arrays)
        self._map_spectra = _mapper(folder / f"{SPECTRA}.npy")

    @cached_property
    def places(self) -> np.ndarray:
        """The row and column of each spectrum."""
        return np.argwhere(self.grid.measured).astype(np.int32)

    def spectra(self) -> np.ndarray:
        """Return all the spectra as memory-mapped float16 (spectra, channels)."""
        return self._map_spectra()

    def read(self, box: Box, mpp: float) -> np.ndarray:
        """Return the spectrum at each pixel of a box at `mpp`, as float16 (h, w, channels)."""
        return self.spectra()[self.grid.nearest[self.grid.cells(box, mpp)]]


def write_map(folder: Path, grid: Grid, blocks: Iterable[np.ndarray], channels: int) -> None:
    """Write a map's grid and spectra. `blocks` hold the spectra in order, a few at a time."""
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / f"{GRID}.npz", **vars(grid))
    header = {"descr": "<f2", "fortran_order": False, "shape": (int(grid.measured.sum()), channels)}
    with (folder / f"{SPECTRA}.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(block.astype("<f2").tobytes() for block in blocks)


def write_tiles(folder: Path, tiles: np.ndarray) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / f"{TILES}.npy", tiles)


def read_tiles(folder: Path) -> np.ndarray:
    """Return the H&E tiles as memory-mapped uint8 (tiles, height, width, 3)."""
    return tiles_reader(folder)()


def tiles_reader(folder: Path) -> Callable[[], np.ndarray]:
    """Return a function that does what `read_tiles` does, and that threads may call at once."""
    return _mapper(folder / f"{TILES}.npy")


def mirrored(indices: np.ndarray, count: int) -> np.ndarray:
    """Reflect the indices that lie outside `range(count)` back into it."""
    folded = indices.astype(int) % (2 * count)
    return np.minimum(folded, 2 * count - 1 - folded)


def _mapper(path: Path) -> Callable[[], np.ndarray]:
    """Read an array's header once, and return a function that maps the array.

    `np.load` parses the header as Python, which in two threads at once can fail in Python 3.11.7
    (CPython's issue 106905).
    """
    array = np.load(path, mmap_mode="r")
    order = "F" if np.isfortran(array) else "C"
    return partial(np.memmap, path, array.dtype, "r", array.offset, array.shape, order)
