"""Turns pictures into a model's inputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from gcompute.apps.vision.framing import Framing
from gcompute.apps.vision.options import Preprocessing
from gcompute.apps.vision.presets import Preset
from gcompute.apps.vision.signature import TARGET_SIZES, Arrays, Signature


class Prepared(NamedTuple):
    inputs: Arrays
    seen: Image.Image
    framing: Framing


class Preprocessor:
    """Options that cannot suit the model are refused before the first picture."""

    def __init__(self, signature: Signature, preset: Preset, options: Preprocessing, assumed: bool) -> None:
        """If the preset is only `assumed`, and the model normalises its own pixels, it gets them as it expects."""
        self._signature, self._preset, self._bgr = signature, preset, options.bgr
        self._layout, sizes = signature.input_axes(options.layout)
        self.channels, self._batch, self._fixed = sizes["c"], sizes["n"], (sizes["w"], sizes["h"])
        self._takes_bytes = signature.picture_input[1].dtype.kind in "iu"
        self.mean, self.std, self.assumption = self._statistics(options, assumed)

        resizing, imgsz = preset.resizing, signature.metadata.get("imgsz")
        if options.crop is not None:
            resizing = replace(resizing, crop=options.crop, letterbox=False)
        if size := options.size or (imgsz if isinstance(imgsz, list) and len(imgsz) == 2 else None):
            resizing = replace(resizing, size=(size[1], size[0]))
        elif resizing.crop and not isinstance(resizing.size, tuple):
            resizing = replace(resizing, size=(224, 224))
        self._resizing = resizing
        self.follows_picture = not all(self._fixed) and not isinstance(resizing.size, tuple)  # in size
        width, height = resizing.framing((1, 1), self._fixed).size
        if options.size and tuple(options.size) != (height, width):
            raise ValueError(f"the model's input is fixed at {height}x{width}; got the size {options.size}")

    def _statistics(self, options: Preprocessing, assumed: bool) -> tuple[np.ndarray, np.ndarray, str]:
        """Each channel's mean and deviation, and what had to be assumed for them."""
        order, assumption = -1 if options.bgr else 1, ""
        mean, std = self._preset.mean[::order], self._preset.std[::order]
        white = self._signature.own_white() if assumed else None
        if white or (assumed and self.channels == 1):
            mean, std = (0,), (1 / (white or 1),)
        if (options.mean is None) != (options.std is None):
            usual = "--mean {} --std {}".format(*(",".join(f"{n:g}" for n in row) for row in (mean, std)))
            raise ValueError(f"--mean and --std must be given together; with neither, this model gets {usual}")
        if self._takes_bytes:
            mean, std = (0,), (1 / 255,)
        elif options.mean is not None and options.std is not None:
            mean, std = tuple(options.mean), tuple(options.std)
        elif assumed:
            scale = "normalised with ImageNet's mean and deviation" if any(mean) else f"from 0 to {white or 1}"
            assumption = f"Pixels are {scale}; if the model was trained otherwise, give --mean and --std."
        if not {len(mean), len(std)} <= {1, self.channels} or not all(std):
            raise ValueError(f"mean and std must each be 1 or {self.channels} numbers, and no std 0; got {mean}, {std}")
        shape = self.channels, 1, 1
        return np.resize(np.array(mean, np.float32), shape), np.resize(np.array(std, np.float32), shape), assumption

    def __call__(self, picture: Image.Image) -> Prepared:
        framing = self._resizing.framing(picture.size, self._fixed)
        seen = self._resizing.apply(picture, framing)
        planes = np.atleast_3d(np.asarray(seen.convert("L") if self.channels == 1 else seen)).transpose(2, 0, 1)
        planes = planes[::-1] if self._bgr else planes
        if not self._takes_bytes:
            planes = planes.astype(np.float32, order="C")  # NumPy is slow along an axis of three
            planes /= max(planes.max(), 1) if self._preset.brightest_is_white else 255
            planes -= self.mean
            planes /= self.std
        batch, inputs = self._batch or 1, {}
        for name, spec in self._signature.network.inputs.items():
            if name == self._signature.picture_input[0]:
                inputs[name] = np.einsum(f"nchw->{self._layout}", np.broadcast_to(planes, (batch, *planes.shape)))
            elif name == TARGET_SIZES:
                inputs[name] = np.array([framing.size] * batch, spec.dtype)
            else:
                sizes = zip(spec.shape or (), (batch, *planes.shape[1:]), strict=True)
                inputs[name] = np.ones([n if isinstance(n, int) else m for n, m in sizes], spec.dtype)
        return Prepared(inputs, seen, framing)

    def batch_size(self, wanted: int | None) -> int:
        """How many pictures share a run: a fixed batch's size, or as many as are wanted."""
        can_share = "n" in self._layout and self._signature.batched == set(self._signature.shapes)
        size = (self._batch or wanted or 1) if can_share else 1
        if wanted not in (None, size):
            pictures = "1 picture" if size == 1 else f"{size} pictures"
            raise ValueError(f"the model takes {pictures} a run; got --batch {wanted}")
        return size

    def joined(self, several: Sequence[Arrays], wanted: int | None) -> Arrays:
        """The last is repeated to fill the batch, so that every run has one shape."""
        if (size := self.batch_size(wanted)) == 1:
            return several[0]
        filled = [*several, *[several[-1]] * (size - len(several))]
        return {name: np.concatenate([inputs[name][:1] for inputs in filled]) for name in several[0]}

    def part(self, outputs: Arrays, index: int = 0, wanted: int | None = None) -> Arrays:
        """One picture's outputs."""
        rows = max(self.batch_size(wanted), self._batch)
        shared = [name for name in self._signature.batched if len(outputs[name]) == rows]
        return outputs | {name: outputs[name][index : index + 1] for name in shared}
