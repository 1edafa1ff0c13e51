"""Reading, saving and making pictures."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from gcompute.core.files import replacing


def read_picture(path: str | os.PathLike[str], levels: tuple[float, float] | None = None) -> Image.Image:
    """Upright 8-bit RGB. What is transparent becomes white. `levels` are black and white in a deeper picture."""
    with open(path, "rb") as file:
        return decode_picture(file, path, levels)


def decode_picture(file: BinaryIO, name: object, levels: tuple[float, float] | None) -> Image.Image:
    try:
        picture: Image.Image = Image.open(file)
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
    except Image.UnidentifiedImageError:
        raise ValueError(f"{name} is not a picture in a format that Pillow reads") from None
    except Exception as error:  # damaged files make Pillow's decoders raise many kinds
        raise ValueError(f"{name} cannot be read as a picture: {error}") from error
    return as_rgb(picture, name, levels)


def as_rgb(picture: Image.Image, name: object, levels: tuple[float, float] | None) -> Image.Image:
    if picture.mode[0] in "IF":  # Pillow would clip these to 255 rather than scale them
        picture = _in_bytes(picture, name, levels)
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


@cache
def picture_suffixes() -> frozenset[str]:
    """Of the formats that Pillow decodes itself."""
    outside = "BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"
    kinds = Image.registered_extensions()
    return frozenset(suffix for suffix, kind in kinds.items() if kind in Image.OPEN and kind not in outside)


def _in_bytes(picture: Image.Image, path: object, levels: tuple[float, float] | None) -> Image.Image:
    grey = np.asarray(picture, np.float64)
    if np.isnan(grey).any():
        raise ValueError(f"{path} has pixels that are not numbers")
    low, high = grey.min(), grey.max()
    if levels is None and picture.mode == "F" and low >= 0 and high <= 1:
        levels = 0, 1
    elif levels is None and picture.mode != "F" and low >= 0 and (2**14 <= high < 2**16 or high == 0):
        levels = 0, 2**16 - 1  # a lower maximum may be that of a 10-, 12- or 14-bit sensor
    if levels is None:
        raise ValueError(
            f"{path} has values from {low:g} to {high:g}; say which are black and white, as in --levels 0,{high:g}"
        )
    black, white = levels
    return Image.fromarray(((grey - black) * (255 / (white - black))).clip(0, 255).round().astype(np.uint8))


def save_picture(picture: Image.Image, path: str | os.PathLike[str]) -> None:
    kind = Image.registered_extensions().get(Path(path).suffix.lower())
    if kind not in Image.SAVE:
        raise ValueError(f"{path} must end in .png, .jpg or another picture format's extension")
    if picture.mode == "P" and kind not in ("BMP", "GIF", "PNG", "TIFF"):
        picture = picture.convert("RGB")
    with replacing(path) as file:
        picture.save(file, kind)


def generated_picture(time: float = 0, size: int = 256) -> Image.Image:
    """Shapes with edges in every direction, which move as time goes on."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j].astype(np.float32)
    pixels = np.stack([0.16 + 0.08 * x, 0.2 + 0.1 * y, 0.38 - 0.1 * y], -1)

    def paint(inside: np.ndarray, colour: Sequence[float]) -> None:
        cover = (inside * size / 2 + 0.5).clip(0, 1)[..., None]
        pixels[:] += cover * (np.array(colour, np.float32) - pixels)

    cos, sin = np.float32(np.cos(time)), np.float32(np.sin(time))
    paint(np.minimum(y - 0.55, np.sin(24 * x + np.float32(2 * time)) / 24), (0.85, 0.9, 0.95))
    paint(0.3 - np.hypot(x + 0.4 - 0.2 * sin, y + 0.45 - 0.15 * cos), (0.95, 0.3, 0.2))
    u, v = x - 0.42, y + 0.2
    paint(0.28 - np.maximum(abs(u * cos + v * sin), abs(v * cos - u * sin)), (0.98, 0.82, 0.2))
    paint(0.045 - abs(np.hypot(x + 0.25 + 0.25 * sin, y - 0.2) - 0.2), (0.25, 0.85, 0.55))
    return Image.fromarray((pixels * 255).round().astype(np.uint8))
