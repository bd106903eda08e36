"""The parts of pictures that are drawn as arrays, which are all uint8 (h, w, 3)."""

from collections.abc import Sequence

import numpy as np

from stainplex.plots.style import TEXT_PX, draw_text

LINE_PX = TEXT_PX + 8
GAP_PX = 4
SCALE_BAR_PX = 40
"""The height that `draw_scale_bar` covers."""

Key = tuple[str, np.ndarray | None]
"""A line of a legend, and the colour of its swatch if it has one."""


def paper(height: int, width: int) -> np.ndarray:
    return np.full((height, width, 3), 255, np.uint8)


def on_paper(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """A copy, extended below and to the right to at least this size. Grey is (h, w, 1)."""
    extended = paper(max(height, len(picture)), max(width, picture.shape[1]))
    extended[: len(picture), : picture.shape[1]] = picture
    return extended


def titled(picture: np.ndarray, title: str) -> np.ndarray:
    """With a line of text above it, and a gap all round."""
    panel = paper(LINE_PX + len(picture) + 2 * GAP_PX, picture.shape[1] + 2 * GAP_PX)
    panel[LINE_PX + GAP_PX : -GAP_PX, GAP_PX:-GAP_PX] = picture
    draw_text(panel, title, GAP_PX, LINE_PX - 2)
    return panel


def legend(keys: Sequence[Key], width: int) -> np.ndarray:
    picture = paper(LINE_PX * len(keys) + 2 * GAP_PX, width)
    for number, (text, colour) in enumerate(keys, 1):
        baseline = number * LINE_PX
        if colour is not None:
            picture[baseline - 12 : baseline, 8:20] = colour
        draw_text(picture, text, 8 if colour is None else 26, baseline)
    return picture
