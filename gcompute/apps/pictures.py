"""Pictures as a network wants them, and class names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from gcompute.core.files import replacing
from gcompute.onnx.model import Model

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def read_picture(path: str | os.PathLike[str]) -> Image.Image:
    """Upright 8-bit RGB. What is transparent becomes white."""
    with open(path, "rb") as file:
        try:
            picture = ImageOps.exif_transpose(Image.open(file))
            if picture.mode[0] in "IF":  # Pillow would clip these to 255 rather than scale them
                grey = np.asarray(picture, np.float32)
                white = 65535 if picture.mode[0] == "I" else 1 if grey.max() <= 1 else 255
                picture = Image.fromarray((grey * (255 / white)).clip(0, 255).round().astype(np.uint8))
            return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")).convert(
                "RGB"
            )
        except Image.UnidentifiedImageError:
            raise ValueError(f"{path} is not a picture in a format that Pillow reads") from None
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise ValueError(f"{path} cannot be read as a picture: {error}") from error


def save_picture(picture: Image.Image, path: str | os.PathLike[str]) -> None:
    kind = Image.registered_extensions().get(Path(path).suffix.lower())
    if kind not in Image.SAVE:
        raise ValueError(f"{path} must end in .png, .jpg or another picture format's extension")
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


@dataclass(frozen=True)
class Preprocessing:
    """Pixels are scaled to 0..1, then `(pixel - mean) / std`. An integer input gets them as they are."""

    mean: Sequence[float] | None = None  # None: ImageNet's for colour, and none for grey
    std: Sequence[float] | None = None
    size: tuple[int, int] | None = None  # (height, width), where the model takes any
    crop: float | None = None  # how much of the centre to keep; 0 stretches it all; None is 0.875 for a classifier
    bgr: bool = False

    def frame(self, picture: Image.Image, height: int | str, width: int | str) -> Image.Image:
        """The picture at the input's size; a name stands for a free size."""
        free = self.size or ((224, 224) if self.crop else picture.size[::-1])
        height, width = (n if isinstance(n, int) else m for n, m in zip((height, width), free, strict=True))
        if self.size and self.size != (height, width):
            raise ValueError(f"the model's input is fixed at {height}x{width}; got the size {self.size}")
        if self.crop:
            return ImageOps.fit(picture, (width, height), Image.Resampling.BICUBIC, (1 - self.crop) / 2)
        return picture.resize((width, height), Image.Resampling.BICUBIC)

    def for_model(self, picture: Image.Image, model: Model) -> tuple[np.ndarray, Image.Image]:
        """The array for a model's one input, and the part of the picture that it shows."""
        if len(model.inputs) != 1:
            raise ValueError(f"a picture needs a model with one input; this one has {list(model.inputs)}")
        ((name, spec),) = model.inputs.items()
        shape = spec.shape or ("?", 3, "?", "?")
        sizes = (*shape[:-3], shape[-1], *shape[-3:-1]) if spec.channels_last else shape
        if len(sizes) not in (3, 4) or (isinstance(sizes[-3], int) and sizes[-3] not in (1, 3)):
            raise ValueError(f"input {name!r} has shape {shape}, which does not take a picture")
        *batch, channels, height, width = sizes
        crop = 0.875 * model.is_classifier if self.crop is None else self.crop
        framed = replace(self, crop=crop).frame(picture, height, width)
        pixels = np.atleast_3d(np.asarray(framed.convert("L") if channels == 1 else framed))[
            ..., :: -1 if self.bgr else 1
        ]
        pixels = pixels if spec.dtype.kind in "iu" else self.normalised(pixels)
        pixels = pixels if spec.channels_last else pixels.transpose(2, 0, 1)
        return np.broadcast_to(pixels, (*(n if isinstance(n, int) else 1 for n in batch), *pixels.shape)), framed

    def normalised(self, pixels: np.ndarray) -> np.ndarray:
        """From (H, W, C) bytes."""
        channels, order = pixels.shape[2], -1 if self.bgr else 1
        mean = self.mean or (IMAGENET_MEAN[::order] if channels == 3 else [0])
        std = self.std or (IMAGENET_STD[::order] if channels == 3 else [1])
        if not {len(mean), len(std)} <= {1, channels} or not all(std):
            raise ValueError(f"mean and std must each be 1 or {channels} numbers, and no std 0; got {mean} and {std}")
        return (pixels / np.float32(255) - np.array(mean, np.float32)) / np.array(std, np.float32)


def read_labels(path: str | os.PathLike[str]) -> list[str]:
    """One class name a line."""
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8 ({error})") from error
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8 (it holds NUL characters)")
    if not text.strip():
        raise ValueError(f"{path} is empty; it should have one class name a line")
    return [line.strip() for line in text.rstrip().split("\n")]


def is_scores(shape: Sequence[int]) -> bool:
    """Whether an output looks like one score for each class."""
    return len(shape) > 0 and shape[min(len(shape) - 1, 1)] > 1 and all(n == 1 for n in shape[2:])


def top_classes(scores: np.ndarray, labels: Sequence[str] | None, count: int = 5) -> list[tuple[str, float]]:
    """The likeliest classes and their probabilities. Scores that are not yet probabilities go through a softmax."""
    values = scores.astype(float).ravel()
    if labels is not None and len(labels) != len(values):
        raise ValueError(f"there are {len(labels)} labels, but the model has {len(values)} classes")
    if not (values.min() >= 0 and abs(values.sum() - 1) < 0.01):
        with np.errstate(invalid="ignore"):
            values = np.exp(values - values.max())
            values /= values.sum()
    return [
        (labels[i] if labels else f"class {i}", float(values[i])) for i in np.argsort(-values, kind="stable")[:count]
    ]
