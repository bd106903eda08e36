"""Small pictures of tissue that still explain themselves when copied out of a page."""

from pathlib import Path

import numpy as np
from PIL import Image

from stainplex.plots import style
from stainplex.plots.panels import LINE_PX

GENERATED = "Generated from H&E by stainplex; not measured"
TILE_PX = 320


def save_jpeg(path: Path, pixels: np.ndarray, comment: str = "") -> None:
    Image.fromarray(pixels).save(path, quality=80, comment=comment)


def save_tile(path: Path, pixels: np.ndarray, mpp: float, label: str) -> None:
    """uint8, grey or RGB, as a square with its label and a scale bar."""
    zoom = TILE_PX / max(pixels.shape[:2])
    image = Image.fromarray(pixels).convert("RGB")
    size = max(round(image.width * zoom), 1), max(round(image.height * zoom), 1)
    square = Image.new("RGB", (TILE_PX, LINE_PX + TILE_PX), style.INK)
    square.paste(image.resize(size, Image.Resampling.BICUBIC), (0, LINE_PX))
    tile = np.array(square)
    style.draw_text(tile, label, 6, LINE_PX - 6, style.PAPER)
    style.draw_scale_bar(tile, mpp / zoom)
    Image.fromarray(tile).save(path, quality=90)
