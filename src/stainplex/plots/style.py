"""The look that all pictures share: colours, text, scale bars, legends and Matplotlib's style.

A picture here is a uint8 array of (height, width, 3).
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")
# Five more, each as far from the rest under simulated colour blindness as those are.
MORE_COLOURS = ("#882255", "#BBBBBB", "#332288", "#225522", "#000000")
# For light added on black: this pair sums to white where two channels agree.
MAGENTA, GREEN = "#FF00FF", "#00FF00"
INK, GREY, PAPER = "#222222", "#888888", "#FFFFFF"
TEXT_PX = 14

LINE_PX = TEXT_PX + 8
GAP_PX = 4
SCALE_BAR_PX = 40
"""The height that `draw_scale_bar` covers."""

LegendEntry = tuple[str, np.ndarray | None]
"""A line of a legend, and the colour of its swatch if it has one."""

DPI, PRINT_DPI = 110, 300
MOST_VECTOR_POINTS = 1000
"""A scatter of more points is an image in an SVG, which keeps the file small and quick to edit."""


def rgb(colour: str) -> tuple[int, ...]:
    """Convert `#RRGGBB` to red, green and blue from 0 to 255."""
    return tuple(bytes.fromhex(colour.removeprefix("#")))


def palette(count: int) -> np.ndarray:
    """Return uint8 (count, 3) colours: twelve distinct ones, two paler sets, and then repeats."""
    strong = np.array([rgb(colour) for colour in COLOURS + MORE_COLOURS])
    rounds = [strong + (255 - strong) * paleness for paleness in (0, 0.55, 0.3)]
    return np.resize(np.concatenate(rounds), (count, 3)).astype(np.uint8)


def stretch(channel: np.ndarray, percentile: float = 99.5) -> np.ndarray:
    """Scale a channel so that its `percentile` is 1, and clip it to [0, 1]. NaN becomes 0."""
    channel = np.nan_to_num(channel.astype(np.float32))
    top = np.percentile(channel, percentile) or channel.max() or 1
    return np.clip(channel / top, 0, 1)


def composite(channels: Sequence[np.ndarray], colours: Sequence[str] = COLOURS) -> np.ndarray:
    """Blend channels of (h, w) in [0, 1] into one picture, each in its colour on black."""
    palette = np.array([rgb(colour) for colour in colours[: len(channels)]], np.float32)
    return np.clip(np.stack(channels, axis=-1) @ palette, 0, 255).round().astype(np.uint8)


def draw_text(picture: np.ndarray, text: str, x: int, y: int, colour: str = INK) -> None:
    """Write on a picture in place. `y` is the baseline."""
    top = max(y - 2 * TEXT_PX, 0)
    if (line := picture[top : y + TEXT_PX]).size:
        image = Image.fromarray(line)
        ImageDraw.Draw(image).text((x, y - top), text, colour, _font(), anchor="ls")
        line[:] = image


def draw_scale_bar(picture: np.ndarray, mpp: float) -> None:
    """Draw a bar of a round length in the bottom left corner of a picture, in place."""
    height, width = picture.shape[:2]
    longest_um = width * mpp / 4
    decade = 10 ** math.floor(math.log10(longest_um))
    length_um = max(step * decade for step in (1, 2, 5) if step * decade <= longest_um)
    length_px = round(length_um / mpp)
    picture[max(height - 34, 0) : height - 4, 4 : 12 + max(length_px, 56)] = rgb(PAPER)
    picture[height - 12 : height - 8, 8 : 8 + length_px] = rgb(INK)
    label = f"{length_um / 1000:g} mm" if length_um >= 1000 else f"{length_um:g} µm"
    draw_text(picture, label, 8, height - 17)


def blank_picture(height: int, width: int) -> np.ndarray:
    return np.full((height, width, 3), 255, np.uint8)


def pad_picture(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return a copy, padded with white below and to the right to at least this size.

    A grey picture is given as (h, w, 1).
    """
    extended = blank_picture(max(height, len(picture)), max(width, picture.shape[1]))
    extended[: len(picture), : picture.shape[1]] = picture
    return extended


def add_title(picture: np.ndarray, title: str) -> np.ndarray:
    """Return a copy with a line of text above it and a margin all round."""
    panel = blank_picture(LINE_PX + len(picture) + 2 * GAP_PX, picture.shape[1] + 2 * GAP_PX)
    panel[LINE_PX + GAP_PX : -GAP_PX, GAP_PX:-GAP_PX] = picture
    draw_text(panel, title, GAP_PX, LINE_PX - 2)
    return panel


def legend(keys: Sequence[LegendEntry], width: int) -> np.ndarray:
    """Draw a legend with one line for each entry."""
    picture = blank_picture(LINE_PX * len(keys) + 2 * GAP_PX, width)
    for number, (text, colour) in enumerate(keys, 1):
        baseline = number * LINE_PX
        if colour is not None:
            picture[baseline - 12 : baseline, 8:20] = colour
        draw_text(picture, text, 8 if colour is None else 26, baseline)
    return picture


def write_png(path: Path, picture: np.ndarray) -> None:
    """Save a picture. A full disk raises an error, which it would not with `cv2.imwrite`."""
    path.write_bytes(cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].data)


@contextmanager
def figure_at(path: Path, width_inches: float, height_inches: float) -> Iterator["Figure"]:
    """Yield a Matplotlib figure, then save it as the PNG at `path` and as an SVG beside that.

    A rule declares both files with `figures`. A `$` in the figure's text is literal.
    """
    from matplotlib import rc_context  # Jobs that draw only arrays must not import Matplotlib.
    from matplotlib.figure import Figure

    with rc_context(
        {
            "text.parse_math": False,
            "axes.titlesize": "medium",
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
            "svg.fonttype": "none",  # Text stays text, which a drawing program can edit.
            "svg.hashsalt": "stainplex",  # The same figure then has the same bytes.
        }
    ):
        yield (figure := Figure((width_inches, height_inches), DPI, layout="constrained"))
        figure.savefig(path)
        _save_svg(figure, path.with_suffix(".svg"))


def _save_svg(figure: "Figure", path: Path) -> None:
    """Save a figure that has been drawn once, with its dense clouds of points as images."""
    figure.set_layout_engine("none")
    for axes in figure.axes:
        for points in axes.collections:
            if len(np.asarray(points.get_offsets())) > MOST_VECTOR_POINTS:
                points.set_rasterized(True)
    figure.savefig(path, dpi=PRINT_DPI, metadata={"Date": None})


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Load Matplotlib's font, which has the Greek of marker names, without importing Matplotlib."""
    package = Path(str(getattr(find_spec("matplotlib"), "origin", ""))).parent
    return ImageFont.truetype(package / "mpl-data/fonts/ttf/DejaVuSans.ttf", TEXT_PX)
