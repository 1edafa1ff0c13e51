"""Pictures as a network wants them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from gcompute.apps.vision import signature as clues
from gcompute.apps.vision.framing import Framing, Size
from gcompute.apps.vision.presets import planes_of, task_of
from gcompute.core.views import check_size
from gcompute.onnx.model import Model

Arrays = dict[str, np.ndarray]
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Preprocessing:
    """Pixels are scaled to 0..1, then `(pixel - mean) / std`. An integer input gets them as they are."""

    mean: Sequence[float] | None = None  # None: what the model shows; else ImageNet's for colour, and none for grey
    std: Sequence[float] | None = None
    size: tuple[int, int] | None = None  # (height, width), where the model takes any
    crop: float | None = None  # how much of the centre to keep; 0 stretches it all; None is what the model shows
    bgr: bool = False
    layout: str | None = None  # of the model's input; None: what the model shows
    levels: tuple[float, float] | None = None  # the values of black and white in a picture of floats or deep integers

    def framing(self, source: Size, height: int | str, width: int | str, bars: bool = False) -> Framing:
        """For an input of that size; a name stands for a free one."""
        free = self.size or ((224, 224) if self.crop else source[::-1])
        height, width = (n if isinstance(n, int) else m for n, m in zip((height, width), free, strict=True))
        if self.size and self.size != (height, width):
            raise ValueError(f"the model's input is fixed at {height}x{width}; got the size {self.size}")
        check_size((height, width, 3))
        if self.crop:
            return Framing.cropped(source, (width, height), self.crop)
        return (Framing.boxed if bars else Framing.stretched)(source, (width, height))

    def frame(self, picture: Image.Image, height: int | str, width: int | str) -> Image.Image:
        return self.framing(picture.size, height, width).apply(picture)

    def statistics(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's mean and deviation."""
        order = -1 if self.bgr else 1
        mean = self.mean or (IMAGENET_MEAN[::order] if channels == 3 else [0])
        std = self.std or (IMAGENET_STD[::order] if channels == 3 else [1])
        if not {len(mean), len(std)} <= {1, channels} or not all(std):
            raise ValueError(f"mean and std must each be 1 or {channels} numbers, and no std 0; got {mean} and {std}")
        return np.resize(np.array(mean, np.float32), channels), np.resize(np.array(std, np.float32), channels)

    def normalised(self, pixels: np.ndarray) -> np.ndarray:
        """From (H, W, C) bytes."""
        mean, std = self.statistics(pixels.shape[2])
        planes = pixels.transpose(2, 0, 1).astype(np.float32, order="C")  # NumPy is slow along an axis of three
        planes /= 255
        planes -= mean[:, None, None]
        planes /= std[:, None, None]
        return planes.transpose(1, 2, 0)


class Fed(NamedTuple):
    inputs: Arrays
    seen: Image.Image
    framing: Framing


class Feeder:
    """Makes a model's inputs from pictures. Options that cannot suit the model are refused before the first."""

    def __init__(self, model: Model, wanted: Preprocessing, task: str | None = None) -> None:
        """`task` is what the model does; left out, what its declared outputs show."""
        self._name, spec = clues.picture_input(model)
        self._masks = {name: other for name, other in model.inputs.items() if name != self._name}
        self.takes_bytes = spec.dtype.kind in "iu"
        self.layout = wanted.layout or clues.layout(model)
        self._sizes = _sizes(model, self.layout)
        self.channels = int(self._sizes["c"])
        self._batch = self._sizes["n"] if isinstance(self._sizes["n"], int) else 1
        self._can_share = "n" in self.layout and clues.batched_outputs(model) == set(model.outputs)

        task = task or task_of(model, clues.declared_forms(model))
        self.settings = wanted
        self._settle_framing(model, task)
        self.assumption = self._settle_scale(model, task)
        self.mean, self.std = self.settings.statistics(self.channels)

    def _settle_framing(self, model: Model, task: str) -> None:
        wanted, notes = self.settings, clues.ultralytics(model)
        self._bars = wanted.crop is None and task == "detect" and bool(notes) and not clues.is_rt_detr(notes)
        classifies = model.is_classifier and task in ("classify", "values")
        crop = 0.875 * classifies if wanted.crop is None else wanted.crop
        is_free = not all(isinstance(self._sizes[axis], int) for axis in "hw")
        size = wanted.size or (clues.trained_size(model) if is_free else None)
        self.settings = replace(wanted, crop=crop, size=size)
        self.follows_picture = is_free and not size and not crop  # whether the input's size is the picture's own
        self._framing((1, 1))  # which refuses a size that does not suit

    def _settle_scale(self, model: Model, task: str) -> str:
        """Returns what has to be assumed, as neither the options nor the model settle it."""
        if self.takes_bytes or self.settings.mean or self.settings.std:
            return ""
        if white := clues.pixel_range(model):
            self.settings = replace(self.settings, mean=[0], std=[1 / white])
            return ""
        advice = "if the model was trained otherwise, give --mean and --std."
        made = planes_of(model, clues.declared_forms(model), None) if task == "picture" else None
        if self.channels == 1 or (made and made.channels == 3):
            self.settings = replace(self.settings, mean=[0], std=[1])
            return f"Pixels are from 0 to 1; {advice}"
        return f"Pixels are normalised with ImageNet's mean and deviation; {advice}"

    def _framing(self, source: Size) -> Framing:
        return self.settings.framing(source, self._sizes["h"], self._sizes["w"], self._bars)

    def __call__(self, picture: Image.Image) -> Fed:
        framing = self._framing(picture.size)
        seen = framing.apply(picture)
        pixels = np.atleast_3d(np.asarray(seen.convert("L") if self.channels == 1 else seen))
        pixels = pixels[..., ::-1] if self.settings.bgr else pixels
        pixels = pixels if self.takes_bytes else self.settings.normalised(pixels)
        batch = self._batch
        inputs = {self._name: np.einsum(f"nhwc->{self.layout}", np.broadcast_to(pixels, (batch, *pixels.shape)))}
        for name, spec in self._masks.items():
            sizes = zip(spec.shape or (), (batch, *pixels.shape[:2]), strict=True)
            inputs[name] = np.ones([n if isinstance(n, int) else m for n, m in sizes], spec.dtype)
        return Fed(inputs, seen, framing)

    def room(self, wanted: int | None) -> int:
        """How many pictures may share a run: a fixed batch's size, or as many as are wanted."""
        if self._can_share and not isinstance(self._sizes["n"], int):
            return wanted or 1
        room = self._batch if self._can_share else 1
        if wanted not in (None, room):
            raise ValueError(f"the model takes {room} picture{'s' * (room > 1)} a run; got --batch {wanted}")
        return room

    def joined(self, several: Sequence[Arrays], wanted: int | None) -> Arrays:
        """The last is repeated to fill the room, so that every run has one shape."""
        if (room := self.room(wanted)) == 1:
            return several[0]
        filled = [*several, *[several[-1]] * (room - len(several))]
        return {name: np.concatenate([inputs[name][:1] for inputs in filled]) for name in several[0]}

    def part(self, outputs: Mapping[str, np.ndarray], index: int = 0, wanted: int | None = None) -> Arrays:
        """One picture's outputs."""
        rows = (max(self.room(wanted), self._batch),)
        return {name: array[index : index + 1] if array.shape[:1] == rows else array for name, array in outputs.items()}


def _sizes(model: Model, layout: str) -> dict[str, int | str]:
    """The size of each of n, c, h and w."""
    name, spec = clues.picture_input(model)
    shape = spec.shape or ("?",) * len(layout)
    if len(shape) != len(layout):
        raise ValueError(f"input {name!r} has shape {shape}, which is not {layout}")
    sizes: dict[str, int | str] = {"n": 1, "c": 1, **dict(zip(layout, shape, strict=True))}
    if not isinstance(sizes["c"], int):
        sizes["c"] = clues.first_filters(model) or 3
    if sizes["c"] not in clues.CHANNELS:
        raise ValueError(f"input {name!r} has shape {shape}, which does not take a picture")
    return sizes
