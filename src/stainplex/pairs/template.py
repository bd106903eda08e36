"""The smaller image of a pair, made ready to be looked for in the other."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stainplex.imaging.tiling import tile_grid
from stainplex.pairs.extent import Extent
from stainplex.pairs.information import Comparison, Patch, information, refine
from stainplex.pairs.search import search
from stainplex.pairs.signals import BAND_HALO_PX, Plane, Signal, octave_bands

FINEST_SIDE_PX = 192
COARSEST_SIDE_PX = 17
SMALLEST_SIDE_PX = 16
REGION_PX = 2048
CANDIDATES = 16


class Candidate(NamedTuple):
    information: float
    pose: np.ndarray


class Template:
    """Up to four octaves of an image's tissue. Every size is a share of the tissue's own."""

    def __init__(self, signal: Signal, finest_mpp: float) -> None:
        def read(extent: Extent) -> Plane:
            return signal.plane(extent, max(extent.side / FINEST_SIDE_PX, finest_mpp))

        plane = read(signal.extent)
        if (content := _content(plane)).side < 0.8 * signal.extent.side:
            plane = read(content)
        self.plane, self.extent, self.mpp = plane, plane.extent, plane.mpp
        octaves = 1 + int(np.log2(max(self.extent.side / self.mpp / COARSEST_SIDE_PX, 1)))
        self.searched = min(1, octaves - 1)  # the coarsest octave only steadies a pose
        self.patches = [Patch(band, self.extent) for band in octave_bands(plane, octaves)]

    @property
    def is_blank(self) -> bool:
        too_thin = min(self.plane.shape) < SMALLEST_SIDE_PX
        return too_thin or self.patches[-1].pixels < SMALLEST_SIDE_PX**2

    def regions(self, extent: Extent) -> Iterator[Extent]:
        """Parts of `extent` that fit in memory, one of which holds the template wherever it is."""
        halo_px = int(1.1 * self.extent.radius / self.mpp) + BAND_HALO_PX
        shape = tuple(np.ceil(extent.size[::-1] / self.mpp).astype(int))
        for _, box in tile_grid(shape, max(REGION_PX - 2 * halo_px, 2 * halo_px), halo_px):
            corners = np.array([[box.x, box.y], [box.right, box.bottom]]) * self.mpp + extent.low
            yield Extent(*corners)

    def against(self, scene: Signal, region: Extent) -> list[Comparison]:
        bands = octave_bands(scene.plane(region, self.mpp), len(self.patches))
        return [Comparison(*pair) for pair in zip(self.patches, bands, strict=True)]

    def candidates(
        self, comparisons: Sequence[Comparison], octave: int, shapes: Sequence[np.ndarray]
    ) -> list[Candidate]:
        """The best poses in one octave, each refined alike, so that chance gets a fair trial."""
        patch, scene = comparisons[octave]
        if not scene.values.any():
            return []
        poses = search(patch.band, scene, shapes, CANDIDATES)
        for last in range(octave, len(comparisons)):
            steps = 8 if last == octave else 4
            poses = [refine(pose, comparisons[: last + 1], self.extent, steps) for pose in poses]
        return [Candidate(information(pose, comparisons), pose) for pose in poses]


def _content(plane: Plane) -> Extent:
    """The plane less its empty margins."""
    known = plane.values[np.isfinite(plane.values)]
    low, high = np.percentile(known, [2, 99.5]) if known.size else (0, 0)
    rows, columns = np.nonzero(plane.values > low + 0.25 * (high - low))
    if len(rows) < SMALLEST_SIDE_PX**2:
        return plane.extent
    corners = np.percentile([columns, rows], [0.2, 99.8], axis=1) * plane.mpp + plane.origin_um
    return Extent(*corners).grown(BAND_HALO_PX * plane.mpp).within(plane.extent)
