"""What a model's outputs say of one input, as data, as words and as a picture."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gcompute.apps.vision import drawing
from gcompute.apps.vision.framing import Framing
from gcompute.apps.vision.options import Labels, Postprocessing
from gcompute.apps.vision.signature import Arrays, Signature
from gcompute.core.dtypes import portable

SIDES = "left", "top", "right", "bottom"


class Outputs(NamedTuple):
    """One input's outputs, with all that it takes to read them."""

    arrays: Arrays
    signature: Signature
    options: Postprocessing  # with the preset's defaults
    framing: Framing
    as_pixels: Callable[[np.ndarray], np.ndarray | None] | None = None  # undoes the input's normalisation, if it can
    bgr: bool = False


class Score(NamedTuple):
    number: int  # of the class
    label: str
    score: float
    is_raw: bool  # rather than a probability or a share

    @staticmethod
    def of(number: int, score: float, labels: Labels, is_raw: bool = False) -> Score:
        """A class that the labels leave out, such as a segmenter's 255 for "unknown", goes by its number."""
        label = labels[number] if labels and 0 <= number < len(labels) else f"class {number}"
        return Score(number, label, score, is_raw)

    @property
    def text(self) -> str:
        return format(self.score, ".4g" if self.is_raw else ".1%")

    def record(self, key: str = "score") -> dict[str, Any]:
        return {"class": self.number, "label": self.label, key: _plain(self.score)}


def _plain(value: Any) -> Any:
    """A number, or nested lists of them, as JSON can hold them."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.9g}") if math.isfinite(value) else None
    return value


@dataclass
class Prediction:
    ranking: list[Score]  # what was found, the most prominent first
    read: Collection[str] = field(default=(), kw_only=True)  # the outputs that it comes from
    note: str = field(default="", kw_only=True)  # what was assumed in reading them

    def record(self) -> dict[str, Any]:
        """For JSON."""
        raise NotImplementedError

    def summary(self) -> str:
        return ", ".join(f"{found.label} {found.text}" for found in self.ranking) or "nothing"

    def lines(self) -> list[str]:
        return [f"{found.text:>6}  {found.label}" for found in self.ranking]


class Drawable(Prediction):
    def picture(self, source: Image.Image) -> Image.Image:
        """What to save."""
        raise NotImplementedError

    def overlay(self, source: Image.Image) -> Image.Image:
        """What to show."""
        return self.picture(source)


class Values(Prediction):
    def __init__(self, arrays: Arrays) -> None:
        super().__init__([], read=list(arrays))
        self.arrays = arrays

    def record(self) -> dict[str, Any]:
        """Without the axis of a batch of one."""
        arrays = {name: array[0] if array.shape[:1] == (1,) else array for name, array in self.arrays.items()}
        return {"values": {name: _plain(portable(array).tolist()) for name, array in arrays.items()}}

    def summary(self) -> str:
        return "; ".join(describe(name, array) for name, array in self.arrays.items())


def describe(name: str, array: np.ndarray) -> str:
    extremes = f", from {float(array.min()):.4g} to {float(array.max()):.4g}" if array.size else ""
    return f"{name}: {array.dtype.name} {array.shape}{extremes}"


@dataclass
class Classes(Prediction):
    others: Values

    def record(self) -> dict[str, Any]:
        others = self.others.record() if self.others.arrays else {}
        return {"classes": [found.record() for found in self.ranking]} | others


@dataclass
class Boxes(Drawable):
    """In the picture's pixels. Each array has a row for each box."""

    framing: Framing
    corners: np.ndarray  # SIDES
    outlines: np.ndarray | None = None  # of oriented boxes: four points, from the top left and clockwise
    keypoints: np.ndarray | None = None  # x, y and perhaps a score, of each
    mask: Callable[[int], drawing.Patch] | None = None  # a box's, made when asked for, as it may be large

    def record(self) -> dict[str, Any]:
        return {"boxes": [found.record() | self._geometry(i) for i, found in enumerate(self.ranking)]}

    def _geometry(self, i: int) -> dict[str, Any]:
        fields: dict[str, Any] = dict(zip(SIDES, self.corners[i].round(2).tolist(), strict=True))
        if self.outlines is not None:
            points = self.outlines[i] @ [1, 1j]
            centre, along, across = points.mean(), points[1] - points[0], points[2] - points[1]
            numbers = np.round([centre.real, centre.imag, abs(along), abs(across)], 2).tolist()
            fields |= dict(zip(("x", "y", "width", "height"), numbers, strict=True))
            fields["angle"] = round(float(np.angle(along)), 5)
        if self.keypoints is not None:
            points = _plain(self.keypoints[i].round(4).tolist())
            fields["keypoints"] = [dict(zip(("x", "y", "score"), point, strict=False)) for point in points]
        if self.mask:
            patch, (width, height) = self.mask(i), self.framing.source
            fields["area"] = int(patch.inside.sum())
            fields["mask"] = {"size": [height, width], "counts": patch.run_lengths(width, height)}
        return fields

    def lines(self) -> list[str]:
        places = ("  at {:.0f},{:.0f} to {:.0f},{:.0f}".format(*box) for box in self.corners)
        return [line + place for line, place in zip(super().lines(), places, strict=True)] or ["no boxes"]

    def picture(self, source: Image.Image) -> Image.Image:
        page = drawing.Page(source)
        outlines = self.corners[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] if self.outlines is None else self.outlines
        for i, found in reversed(list(enumerate(self.ranking))):
            if self.mask:
                page.tint(self.mask(i), found.number)
            page.outline(outlines[i], found.number, upright=self.outlines is None)
            if self.keypoints is not None:
                page.pose(self.keypoints[i], found.number)
        for found, outline in zip(self.ranking, outlines, strict=True):
            page.label(outline, found.label, found.score, found.number)
        return page.picture


@dataclass
class Mask(Drawable):
    framing: Framing
    classes: np.ndarray  # of each pixel, over the network's input

    def record(self) -> dict[str, Any]:
        return {"regions": [found.record("share") for found in self.ranking]}

    def picture(self, source: Image.Image) -> Image.Image:
        return self.framing.map_in_source(drawing.class_map(self.classes))

    def overlay(self, source: Image.Image) -> Image.Image:
        cover = self.framing.map_in_source(Image.fromarray((self.classes != 0) * np.uint8(255 * drawing.TINT)))
        return Image.composite(self.picture(source).convert("RGB"), source.convert("RGB"), cover)


@dataclass
class Picture(Drawable):
    made: Image.Image
    levels: dict[str, float]  # black and white, if it was stretched between its own extremes

    def record(self) -> dict[str, Any]:
        return {"width": self.made.width, "height": self.made.height} | self.levels

    def summary(self) -> str:
        return f"a picture of {self.made.width}x{self.made.height}"

    def picture(self, source: Image.Image) -> Image.Image:
        return self.made
