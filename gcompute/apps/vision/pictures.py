"""Reading pictures as a viewer shows them, and saving and making them."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageSequence, PngImagePlugin

from gcompute.apps.vision.options import Levels
from gcompute.core.errors import USER_ERRORS, require
from gcompute.core.files import MARK, replacing

File = str | os.PathLike[str] | IO[bytes]
_PAGED = ".apng", ".avif", ".gif", ".png", ".tif", ".tiff", ".webp"
_DEEP = ";16B", ";16L", ";16N", "65535"  # in the arguments of Pillow's decoder, for colour that it cuts to 8 bits


@contextmanager
def _opened(file: File, name: object) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as picture:
            yield picture
    except Image.UnidentifiedImageError:
        raise ValueError(f"{name} is not a picture in a format that Pillow reads") from None
    except Exception as error:  # damaged files make Pillow's decoders raise many kinds
        if isinstance(error, USER_ERRORS) and str(name) in str(error):
            raise
        raise ValueError(f"{name} cannot be read as a picture: {error}") from error


def read_picture(file: File, levels: Levels = None, name: object = None) -> Image.Image:
    """Upright 8-bit sRGB. What is transparent becomes white. `levels` are black and white in a deeper picture."""
    with _opened(file, name or file) as picture:
        return _shown(picture, file, name or file, levels)


def _pages(picture: Image.Image) -> Iterator[Any]:
    """Without a TIFF's thumbnails and overviews."""
    pages: Iterator[Any] = ImageSequence.Iterator(picture)
    return (page for page in pages if not (page.format == "TIFF" and page.tell() and page.tag_v2.get(254, 0) & 1))


def page_count(path: str | Path) -> int:
    """Of an animation or a TIFF. What cannot be opened has one, and what is damaged further on has at least two."""
    count = 1
    if Path(path).suffix.lower() in _PAGED and os.path.isfile(path):
        with suppress(*USER_ERRORS), _opened(path, path) as picture:
            count = 2
            count = sum(1 for _ in _pages(picture)) if picture.format == "TIFF" else getattr(picture, "n_frames", 1)
    return count


def read_pages(path: Path, levels: Levels) -> Iterator[tuple[float, Image.Image]]:
    """Each with its time in seconds, at 25 a second unless the file says."""
    time = 0.0
    with _opened(path, path) as picture:
        for page in _pages(picture):
            yield time, _shown(page, path, path, levels).copy()
            time += (page.info.get("duration") or 40) / 1000


def _shown(picture: Any, file: File, name: object, levels: Levels) -> Image.Image:
    is_deep = picture.mode in ("RGB", "RGBA") and _has_16_bits(picture, file)
    orientation = picture.getexif().get(ExifTags.Base.Orientation)  # which loading a TIFF applies
    picture.load()
    is_misread = picture.format == "JPEG2000"  # Pillow's white overflows to black
    if is_deep and (levels or is_misread or max(high for _, high in picture.getextrema()[:3]) < 2**6):
        values, info = _deep_values(file, picture), picture.info
        picture = Image.fromarray(_in_bytes(values[..., :3], name, levels))
        if values.shape[2] == 4:
            picture.putalpha(Image.fromarray((values[..., 3] >> 8).astype(np.uint8)))
        picture.info["icc_profile"] = info.get("icc_profile")
        picture.getexif()[ExifTags.Base.Orientation] = orientation
    if picture.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        picture = ImageOps.exif_transpose(picture)
    return as_rgb(picture, name, levels)


def _bytes_of(file: File) -> bytes:
    return file.getvalue() if isinstance(file, io.BytesIO) else Path(str(file)).read_bytes()


def _has_16_bits(picture: Any, file: File) -> bool:
    if picture.format == "JPEG2000":  # the depth, less one, is in the header of its stream
        return _bytes_of(file).partition(b"\xff\x4f\xff\x51")[2][38:39] == b"\x0f"
    return any(word in str(tile.args) for tile in picture.tile for word in _DEEP)


def _deep_values(file: File, page: Image.Image) -> np.ndarray:
    """All 16 bits of red, green, blue and any alpha."""
    av, is_tiff = require("av", "video"), page.format == "TIFF"
    with av.open(io.BytesIO(_bytes_of(file)), format="ppm_pipe" if page.format == "PPM" else None) as container:
        container.streams.video[0].codec_context.options = {"page": str(page.tell() + 1)} if is_tiff else {}
        frame = next(islice(container.decode(video=0), 0 if is_tiff else page.tell(), None))
        return frame.to_ndarray(format="rgba64le" if page.mode == "RGBA" else "rgb48le")


def as_rgb(picture: Image.Image, name: object, levels: Levels) -> Image.Image:
    profile = picture.info.get("icc_profile")
    if picture.mode[0] in "IF":  # Pillow would clip these to 255 rather than scale them
        picture = Image.fromarray(_in_bytes(np.asarray(picture), name, levels))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    if picture.mode != "RGB" and not (profile and picture.mode == "CMYK"):
        picture = picture.convert("RGB")
    if profile and (transform := _to_srgb(profile, picture.mode)):
        return transform.apply(picture)
    return picture if picture.mode == "RGB" else picture.convert("RGB")


@lru_cache(8)
def _to_srgb(profile: bytes, mode: str) -> Any:
    """None if there is nothing to do. Viewers ignore a profile that is damaged, or is not for these colours."""
    with suppress(ImageCms.PyCMSError, OSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" not in ImageCms.getProfileDescription(source):
            return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


@cache
def picture_suffixes() -> frozenset[str]:
    """Of the formats that Pillow decodes itself."""
    outside = "BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"
    kinds = Image.registered_extensions()
    return frozenset(suffix for suffix, kind in kinds.items() if kind in Image.OPEN and kind not in outside)


def _in_bytes(values: np.ndarray, name: object, levels: Levels) -> np.ndarray:
    if np.isnan(values).any():
        raise ValueError(f"{name} has pixels that are not numbers")
    low, high, is_float = values.min(), values.max(), values.dtype.kind == "f"
    if levels is None and is_float and low >= 0 and high <= 1:
        levels = 0, 1
    elif levels is None and not is_float and low >= 0 and (2**14 <= high < 2**16 or high == 0):
        levels = 0, 2**16 - 1  # a lower maximum may be that of a 10-, 12- or 14-bit sensor
    if levels is None:
        raise ValueError(
            f"{name} has values from {low:g} to {high:g}; say which are black and white, as in --levels 0,{high:g}"
        )
    return ((values - np.float64(levels[0])) * (255 / (levels[1] - levels[0]))).clip(0, 255).round().astype(np.uint8)


def write_picture(picture: Image.Image, file: IO[bytes], suffix: str, **options: Any) -> None:
    kind, about = Image.registered_extensions().get(suffix.lower()), PngImagePlugin.PngInfo()
    if kind not in Image.SAVE:
        raise ValueError(f"a picture's name must end in .png, .jpg or another format's extension; got {suffix!r}")
    if picture.mode == "P" and kind not in ("BMP", "GIF", "PNG", "TIFF"):
        picture = picture.convert("RGB")
    about.add_text("Software", MARK)
    picture.save(file, kind, pnginfo=about, **options)


def save_picture(picture: Image.Image, path: str | os.PathLike[str]) -> None:
    with replacing(path) as file:
        write_picture(picture, file, Path(path).suffix)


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
