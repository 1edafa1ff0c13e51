"""Pictures as a network wants them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageOps

from gcompute.core.views import check_size
from gcompute.ir.layer_graph import Layer
from gcompute.onnx.inputs import Input
from gcompute.onnx.model import Model

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LAYOUTS = ("nchw", "nhwc", "chw", "hwc", "nhw", "hw")
_CHANNELS = 1, 3
_TURNING = ("Cast", "Identity", "Transpose")


@dataclass(frozen=True)
class Preprocessing:
    """Pixels are scaled to 0..1, then `(pixel - mean) / std`. An integer input gets them as they are."""

    mean: Sequence[float] | None = None  # None: what the model shows; else ImageNet's for colour, and none for grey
    std: Sequence[float] | None = None
    size: tuple[int, int] | None = None  # (height, width), where the model takes any
    crop: float | None = None  # how much of the centre to keep; 0 stretches it all; None is 0.875 for a classifier
    bgr: bool = False
    layout: str | None = None  # of the model's input; None: what the model shows
    levels: tuple[float, float] | None = None  # the values of black and white in a picture of floats or deep integers

    def frame(self, picture: Image.Image, height: int | str, width: int | str) -> Image.Image:
        """The picture at the input's size; a name stands for a free size."""
        free = self.size or ((224, 224) if self.crop else picture.size[::-1])
        height, width = (n if isinstance(n, int) else m for n, m in zip((height, width), free, strict=True))
        if self.size and self.size != (height, width):
            raise ValueError(f"the model's input is fixed at {height}x{width}; got the size {self.size}")
        check_size((height, width, 3))
        if self.crop:
            return ImageOps.fit(picture, (width, height), Image.Resampling.BICUBIC, (1 - self.crop) / 2)
        return picture.resize((width, height), Image.Resampling.BICUBIC)

    def for_model(self, picture: Image.Image, model: Model) -> tuple[np.ndarray, Image.Image]:
        """The array for a model's one input, and the part of the picture that it shows."""
        layout, sizes = self._axes(model)
        crop = 0.875 * model.is_classifier if self.crop is None else self.crop
        framed = replace(self, crop=crop).frame(picture, sizes["h"], sizes["w"])
        pixels = np.atleast_3d(np.asarray(framed.convert("L") if sizes["c"] == 1 else framed))
        pixels = pixels[..., ::-1] if self.bgr else pixels
        if _only_input(model)[1].dtype.kind not in "iu":
            pixels = self._as_the_model_shows(model).normalised(pixels)
        batch = sizes["n"] if isinstance(sizes["n"], int) else 1
        return np.einsum(f"nhwc->{layout}", np.broadcast_to(pixels, (batch, *pixels.shape))), framed

    def assumption(self, model: Model) -> str:
        """What neither the options nor the model settle, if anything."""
        if _only_input(model)[1].dtype.kind in "iu" or self.mean or self.std or _pixel_range(model):
            return ""
        given = "from 0 to 1" if self._axes(model)[1]["c"] == 1 else "normalised with ImageNet's mean and deviation"
        return f"Pixels are {given}; if the model was trained otherwise, give --mean and --std."

    def _as_the_model_shows(self, model: Model) -> Preprocessing:
        white = None if self.mean or self.std else _pixel_range(model)
        return replace(self, mean=[0], std=[1 / white]) if white else self

    def _axes(self, model: Model) -> tuple[str, dict[str, int | str]]:
        """The input's layout, and the size of each of n, c, h and w."""
        name, spec = _only_input(model)
        layout = self.layout or _layout(model)
        shape = spec.shape or ("?",) * len(layout)
        if len(shape) != len(layout):
            raise ValueError(f"input {name!r} has shape {shape}, which is not {layout}")
        sizes: dict[str, int | str] = {"n": 1, "c": 1, **dict(zip(layout, shape, strict=True))}
        if not isinstance(sizes["c"], int):
            sizes["c"] = _first_filters(model) or 3
        if sizes["c"] not in _CHANNELS:
            raise ValueError(f"input {name!r} has shape {shape}, which does not take a picture")
        return layout, sizes

    def normalised(self, pixels: np.ndarray) -> np.ndarray:
        """From (H, W, C) bytes."""
        channels, order = pixels.shape[2], -1 if self.bgr else 1
        mean = self.mean or (IMAGENET_MEAN[::order] if channels == 3 else [0])
        std = self.std or (IMAGENET_STD[::order] if channels == 3 else [1])
        if not {len(mean), len(std)} <= {1, channels} or not all(std):
            raise ValueError(f"mean and std must each be 1 or {channels} numbers, and no std 0; got {mean} and {std}")
        return (pixels / np.float32(255) - np.array(mean, np.float32)) / np.array(std, np.float32)


def _only_input(model: Model) -> tuple[str, Input]:
    if len(model.inputs) != 1:
        raise ValueError(f"a picture needs a model with one input; this one has {list(model.inputs)}")
    return next(iter(model.inputs.items()))


def _first_reader(model: Model, past: Sequence[str] = ()) -> Layer | None:
    """The one layer that reads the input's values, looking past some operators."""
    name = _only_input(model)[0]
    while True:
        readers = [layer for layer in model.network.layers if name in layer.inputs and layer.op != "Shape"]
        if len(readers) != 1 or readers[0].op not in past:
            return readers[0] if len(readers) == 1 else None
        name = readers[0].outputs[0]


def _first_filters(model: Model) -> int | None:
    """How many channels the model convolves its input as, if that is the first thing that it does."""
    conv = _first_reader(model, ("Cast", "Identity", "Pad"))
    weights = model.network.weights.get(conv.inputs[1]) if conv and conv.op == "Conv" else None
    if conv is None or weights is None or weights.ndim != 4:
        return None
    return weights.shape[1] * conv.attributes.get("group", 1)


def _layout(model: Model) -> str:
    name, spec = _only_input(model)
    shape = spec.shape or ()
    choices: tuple[str, ...] = LAYOUTS
    if _first_filters(model):
        return "nchw"
    if len(shape) == 4:
        choices = tuple(layout for layout, n in (("nchw", shape[1]), ("nhwc", shape[3])) if n in _CHANNELS)
        choices = choices or (("nchw", "nhwc") if isinstance(shape[1], str) or isinstance(shape[3], str) else ())
    elif len(shape) == 3:
        choices = tuple(layout for layout, n in (("chw", shape[0]), ("hwc", shape[2])) if n in _CHANNELS)
        choices = choices or (("nhw",) if isinstance(shape[1], int) else ("chw", "hwc", "nhw"))
    elif spec.shape is not None:
        choices = ()
    if not choices:
        raise ValueError(
            f"input {name!r} has shape {spec.shape}, which does not take a picture unless --layout says how"
        )
    if len(choices) > 1:
        raise ValueError(f"input {name!r} has shape {spec.shape}; say which it is with --layout {' or '.join(choices)}")
    return choices[0]


def _pixel_range(model: Model) -> int | None:
    """The value of white, 1 or 255, if the model starts by normalising its pixels itself or its maker is known."""
    if any(
        entry.key == "author" and entry.value == "Ultralytics" for entry in model.network.loaded.model.metadata_props
    ):
        return 1
    first, weights = _first_reader(model, _TURNING), model.network.weights
    constants = [weights[name] for name in first.inputs if name in weights] if first else []
    if first is None or len(constants) != 1 or constants[0].size not in _CHANNELS:
        return None
    numbers = constants[0].astype(float)
    if first.op in ("Mul", "Div"):
        steps = numbers if first.op == "Mul" else 1 / np.maximum(numbers, 1e-30)
        return 255 if ((steps >= 1 / 256) & (steps <= 1 / 127)).all() else None
    if first.op in ("Sub", "Add"):
        means = numbers if first.op == "Sub" else -numbers
        return next((white for white in (1, 255) if ((means > 0.35 * white) & (means < 0.55 * white)).all()), None)
    return None
