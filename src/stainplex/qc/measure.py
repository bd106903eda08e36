"""Measure each channel of a multiplex image: its signal, its noise and its saturation."""

from collections.abc import Collection

import numpy as np

from stainplex.core.progress import progress
from stainplex.formats.multiplex import Multiplex
from stainplex.formats.stores.quality import ChannelStatistics, ImageStatistics
from stainplex.imaging.levels import bright_level, is_detector_limit
from stainplex.imaging.tiling import Box, map_ordered, tile_grid

SPOT_UM = 4
MIN_SPOT_PX = 4
MIN_SPOT_PAIRS = 16
SPOTS_ACROSS_A_TILE = 64
MAX_PIXELS = 8_000_000
PATCH_PX = 16
BACKGROUND_PERCENTILE = 25
MAX_SNR = 1000.0  # that of an image with no noise at all


def measure_image(
    image: Multiplex, nuclear: Collection[str] = (), threads: int = 1
) -> ImageStatistics:
    """Measure every channel at full resolution. A large image is measured on random tiles."""
    spot_px = spot_side_px(image.mpp)
    boxes = _sampled_tiles(image.shape(image.mpp), spot_px * SPOTS_ACROSS_A_TILE)

    def measure(marker: str) -> ChannelStatistics:
        channel = image.select([marker])
        tiles = np.concatenate([channel.read(*box, image.mpp) for box in boxes])
        facts: dict[str, object] = {"is_nuclear": marker in nuclear}
        if image.is_ihc:  # Optical density has no gain, so a darker slide is a more positive one.
            facts["gain"] = 0.0
        return measure_channel(tiles, spot_px).model_copy(update=facts)

    measured = map_ordered(measure, image.markers, threads)
    channels = progress(measured, "measuring", len(image.markers), "channel")
    return ImageStatistics(
        channels=dict(zip(image.markers, channels, strict=True)),
        area_um2=float(np.prod(image.size_um)),
    )


def spot_side_px(mpp: float) -> int:
    """The side of a spot, which is even so that it has as many black squares as white ones."""
    return max(MIN_SPOT_PX, 2 * round(SPOT_UM / mpp / 2))


def measure_channel(tiles: np.ndarray, spot_px: int) -> ChannelStatistics:
    """Measure one channel, given as (tiles, h, w) with NaN where there is no pixel."""
    known = np.isfinite(tiles)
    if not known.any():
        return ChannelStatistics(snr=0)
    tiles = np.where(known, tiles, np.float32("nan"))
    lowest, highest = float(np.nanmin(tiles)), float(np.nanmax(tiles))
    if lowest == highest:
        return ChannelStatistics(lowest=lowest, highest=highest, snr=0)
    plateau = np.count_nonzero((tiles[..., 1:] == highest) & (tiles[..., :-1] == highest))
    # Two values alone are a mask, unless the higher is a detector's limit.
    is_clipped = is_detector_limit(highest) or ((tiles > lowest) & (tiles < highest)).any()
    return ChannelStatistics(
        lowest=lowest,
        highest=highest,
        is_whole=not (tiles > np.floor(tiles)).any(),
        coverage=_coverage(tiles),
        saturated=is_clipped * plateau / np.count_nonzero(known),
        saturated_of_bright=is_clipped
        * plateau
        / np.count_nonzero(tiles >= (lowest + highest) / 2),
        **_signal_and_noise(tiles - np.float32(lowest), spot_px),
    )


def _sampled_tiles(shape: tuple[int, int], side_px: int) -> list[Box]:
    """Choose tiles of one size that cover the image, or else about `MAX_PIXELS` of it."""
    boxes = [tile.core for tile in tile_grid(shape, side_px)]
    height, width = (min(side, side_px) for side in shape)
    drawn = np.random.default_rng(0).permutation(len(boxes))[: max(1, MAX_PIXELS // side_px**2)]
    return [boxes[index]._replace(width=width, height=height) for index in sorted(drawn)]


def _squares(tiles: np.ndarray, side_px: int) -> np.ndarray:
    """Cut tiles into whole squares, as (tiles, rows, side, columns, side)."""
    count, rows, columns = len(tiles), tiles.shape[1] // side_px, tiles.shape[2] // side_px
    whole = tiles[:, : rows * side_px, : columns * side_px]
    return whole.reshape(count, rows, side_px, columns, side_px)


def _coverage(tiles: np.ndarray) -> float:
    ranges = np.ptp(_squares(tiles, min(PATCH_PX, *tiles.shape[1:])), axis=(2, 4))
    known = ranges[np.isfinite(ranges)]
    return float(np.mean(known > 0)) if len(known) else 0.0


def _signal_and_noise(tiles: np.ndarray, spot_px: int) -> dict[str, float]:
    """Estimate `snr`, `level` and `gain` from the means of small square spots.

    The black and the white pixels of a chessboard see the same tissue, so they differ by noise.
    Signal is the contrast between nearby spots, in which uneven lighting plays no part.
    """
    squares = _squares(tiles, spot_px)
    chessboard = 1 - 2 * (np.indices((spot_px, spot_px)).sum(axis=0) % 2)
    means = squares.mean(axis=(2, 4), dtype=float)
    errors = np.einsum("trycx,yx->trc", squares, chessboard / spot_px**2)
    contrasts = means[..., 2:] - means[..., :-2]
    if np.count_nonzero(np.isfinite(contrasts)) < MIN_SPOT_PAIRS or not np.nanmax(means):
        return {}
    noise = np.nanmean(errors**2)
    signal = max(np.nanmean(contrasts**2) / 2 - noise, 0)
    known = means[np.isfinite(means)]
    return {
        "snr": min(np.sqrt(signal / noise), MAX_SNR) if noise else MAX_SNR * bool(signal),
        "level": bright_level(known - np.percentile(known, BACKGROUND_PERCENTILE)),
        "gain": noise * spot_px**2 / known.mean(),
    }
