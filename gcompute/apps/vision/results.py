"""The kinds of finding, each as data, as words and as a picture."""

import colorsys
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gcompute.apps.vision.framing import Framing
from gcompute.apps.vision.scores import Prediction, label_of
from gcompute.core.dtypes import portable
from gcompute.core.tables import printable

SIDES = "left", "top", "right", "bottom"
Labels = Sequence[str] | None
_TINT = 0.55  # a mask's share of the colour, over a picture


def colour_of(number: int) -> tuple[int, int, int]:
    """Of a class. Hues go round by the golden angle, so that neighbours differ."""
    red, green, blue = colorsys.hsv_to_rgb(0.618034 * number % 1, (0.8, 0.55, 0.95)[number % 3], 1 - 0.2 * (number % 2))
    return round(255 * red), round(255 * green), round(255 * blue)


def _plain(value: Any) -> Any:
    """A number, or nested lists of them, as JSON can hold them."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.9g}") if math.isfinite(value) else None
    return value


class Findings(ABC):
    note = ""  # what was assumed in reading the outputs
    has_look = False  # whether it makes a picture

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """For JSON."""

    def ranking(self) -> list[Prediction]:
        """What was found, the most prominent first."""
        return []

    def summary(self) -> str:
        return ", ".join(f"{found.label} {found.text}" for found in self.ranking()) or "nothing"

    def picture(self, source: Image.Image) -> Image.Image | None:
        """What to save, if it has a look."""
        return None

    def overlay(self, source: Image.Image) -> Image.Image:
        """The picture, with anything that has a place in it marked there."""
        return source


@dataclass
class Classes(Findings):
    best: list[Prediction]
    note: str = ""

    def record(self) -> dict[str, Any]:
        return {"classes": [{"class": p.number, "label": p.label, "score": _plain(p.score)} for p in self.best]}

    def ranking(self) -> list[Prediction]:
        return self.best


@dataclass
class Boxes(Findings):
    """The best first."""

    corners: np.ndarray  # rows of SIDES, in the picture's pixels
    scores: np.ndarray
    classes: np.ndarray
    labels: Labels
    masks: np.ndarray | None  # one for each box, over the network's input
    framing: Framing
    note: str = ""
    has_look = True

    def ranking(self) -> list[Prediction]:
        found = zip(self.classes.tolist(), self.scores.tolist(), strict=True)
        return [Prediction(label_of(n, self.labels), f"{score:.1%}", score, n, score) for n, score in found]

    def record(self) -> dict[str, Any]:
        return {
            "boxes": [
                {"class": p.number, "label": p.label, "score": _plain(p.score), **dict(zip(SIDES, box, strict=True))}
                for p, box in zip(self.ranking(), self.corners.round(2).tolist(), strict=True)
            ]
        }

    def picture(self, source: Image.Image) -> Image.Image:
        return self.overlay(source)

    def overlay(self, source: Image.Image) -> Image.Image:
        page = source.convert("RGB")
        for number, mask in zip(self.classes.tolist(), () if self.masks is None else self.masks, strict=False):
            cover = Image.fromarray(mask * np.uint8(255 * _TINT))
            page.paste(colour_of(number), mask=self.framing.map_in_source(cover))
        draw, line = ImageDraw.Draw(page), max(round(max(page.size) / 320), 1)
        font = ImageFont.load_default(max(max(page.size) // 40, 10))
        for found, (left, top, right, bottom) in [*zip(self.ranking(), self.corners.tolist(), strict=True)][::-1]:
            colour, text = colour_of(found.number), f"{printable(found.label)} {found.score:.0%}"
            draw.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), outline=colour, width=line)
            width, height = font.getlength(text) + 2 * line, font.getbbox("Ag")[3] + line
            x, y = max(min(left, page.width - width), 0), top - height if top >= height else top
            draw.rectangle((x, y, x + width, y + height), colour)
            draw.text((x + line, y), text, "black" if np.dot(colour, (0.3, 0.6, 0.1)) > 120 else "white", font)
        return page


@dataclass
class Mask(Findings):
    classes: np.ndarray  # of each pixel, over the network's input
    labels: Labels
    framing: Framing
    has_look = True

    def ranking(self) -> list[Prediction]:
        numbers, counts = np.unique(self.classes, return_counts=True)
        shares = sorted(zip((counts / self.classes.size).tolist(), numbers.tolist(), strict=True), reverse=True)
        return [Prediction(label_of(n, self.labels), f"{share:.1%}", share, n, share) for share, n in shares]

    def record(self) -> dict[str, Any]:
        return {"regions": [{"class": p.number, "label": p.label, "share": _plain(p.score)} for p in self.ranking()]}

    def picture(self, source: Image.Image) -> Image.Image:
        """Where a palette can hold the classes, each pixel's value is its class. Class 0 is black."""
        numbers, places = np.unique(self.classes, return_inverse=True)
        if numbers[0] < 0 or numbers[-1] > 255:
            colours = np.array([colour_of(n) if n else (0, 0, 0) for n in numbers.tolist()], np.uint8)
            return self.framing.map_in_source(Image.fromarray(colours[places]))
        mask = self.framing.map_in_source(Image.fromarray(self.classes.astype(np.uint8)))
        mask.putpalette([0, 0, 0, *(level for n in range(1, 256) for level in colour_of(n))])
        return mask

    def overlay(self, source: Image.Image) -> Image.Image:
        cover = self.framing.map_in_source(Image.fromarray((self.classes != 0) * np.uint8(255 * _TINT)))
        return Image.composite(self.picture(source).convert("RGB"), source.convert("RGB"), cover)


@dataclass
class Picture(Findings):
    made: Image.Image
    note: str = ""
    has_look = True

    def record(self) -> dict[str, Any]:
        return {"width": self.made.width, "height": self.made.height}

    def summary(self) -> str:
        return f"a picture of {self.made.width}x{self.made.height}"

    def picture(self, source: Image.Image) -> Image.Image:
        return self.made

    def overlay(self, source: Image.Image) -> Image.Image:
        return self.made


@dataclass
class Values(Findings):
    outputs: dict[str, np.ndarray]

    def record(self) -> dict[str, Any]:
        """Without the axis of a batch of one."""
        arrays = {name: array[0] if array.shape[:1] == (1,) else array for name, array in self.outputs.items()}
        return {"values": {name: _plain(portable(array).tolist()) for name, array in arrays.items()}}

    def summary(self) -> str:
        return "; ".join(describe(name, array) for name, array in self.outputs.items())


def describe(name: str, array: np.ndarray) -> str:
    extremes = f", from {float(array.min()):.4g} to {float(array.max()):.4g}" if array.size else ""
    return f"{name}: {array.dtype.name} {array.shape}{extremes}"
