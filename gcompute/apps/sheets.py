"""Labelled sheets of feature maps, drawn on the host. No display is needed."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from gcompute.core.tables import printable

_BACKGROUND, _INK, _INVALID = "#16181d", "#d8dbe2", (255, 0, 255)
_CELL, _GAP, _CAPTION, _TITLE = 128, 8, 14, 30
_GREY = np.repeat(np.arange(256, dtype=np.uint8)[:, None], 3, 1)


def _extremes(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (finite.min(), finite.max()) if finite.size else (0, 0)


def sheet(title: str, maps: np.ndarray, colours: np.ndarray = _GREY) -> Image.Image:
    """(C, H, W) maps in a grid, each stretched over `colours` and captioned with its number and range."""
    count, height, width = maps.shape
    cell = _CELL, 12 if height * width == 1 else max(min(round(_CELL * height / width), 4 * _CELL), 8)
    pitch = cell[0] + _GAP, cell[1] + _CAPTION + _GAP
    columns = max(math.ceil(math.sqrt(count)), min(count, 8), 3)
    page = Image.new("RGB", (columns * pitch[0] + _GAP, _TITLE + math.ceil(count / columns) * pitch[1]), _BACKGROUND)
    draw, small = ImageDraw.Draw(page), ImageFont.load_default(11)
    draw.text((_GAP, 7), printable(f"{title}   {count} x {height} x {width}"), _INK, ImageFont.load_default(14))
    maps = maps.astype(np.float64)
    shared = _extremes(maps) if height * width == 1 else None  # one pixel has no range of its own
    for channel, values in enumerate(maps):
        finite = np.isfinite(values)
        low, high = shared or _extremes(values)
        levels = (np.where(finite, values - low, 0) * (255 / (high - low) if high > low else 0)).round().astype(int)
        pixels = Image.fromarray(np.where(finite[..., None], colours[levels], _INVALID).astype(np.uint8))
        left, top = _GAP + channel % columns * pitch[0], _TITLE + channel // columns * pitch[1]
        resampling = Image.Resampling.NEAREST if width <= _CELL else Image.Resampling.BOX
        page.paste(pixels.resize(cell, resampling), (left, top))
        extent = f"{values.item():.4g}" if values.size == 1 else f"{low:.3g} to {high:.3g}"
        draw.text((left, top + cell[1] + 1), f"{channel}:  {extent}", _INK, small)
    return page


def stacked(pages: list[Image.Image]) -> Image.Image:
    width = max(page.width for page in pages)
    padded = [ImageOps.expand(page, (0, 0, width - page.width, 0), _BACKGROUND) for page in pages]
    return Image.fromarray(np.concatenate([np.asarray(page) for page in padded]))
