"""Which part of a picture a network sees, and the way back from its pixels to the picture's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from PIL import Image

Size = tuple[int, int]  # width and height
Place = tuple[float, float]  # x and y, from 0 to 1
_BARS = 114, 114, 114  # the grey that YOLO is trained with


@dataclass(frozen=True)
class Framing:
    source: Size
    size: Size  # of the network's input
    region: tuple[float, float, float, float]  # its left, top, right and bottom in the source, or beyond its edges

    @staticmethod
    def stretched(source: Size, size: Size) -> Framing:
        return Framing(source, size, (0, 0, *source))

    @staticmethod
    def cropped(source: Size, size: Size, share: float) -> Framing:
        """The most that fits, undistorted, within that share of the centre."""
        step = share * min(source[0] / size[0], source[1] / size[1])
        left, top = (max(whole - step * n, 0) / 2 for whole, n in zip(source, size, strict=True))
        return Framing(source, size, (left, top, source[0] - left, source[1] - top))

    @staticmethod
    def boxed(source: Size, size: Size) -> Framing:
        """The whole picture, undistorted, between bars of whole pixels."""
        scale = min(size[0] / source[0], size[1] / source[1])
        inner = np.maximum(np.round(scale * np.array(source)), 1)
        before, step = (np.array(size) - inner) // 2, np.array(source) / inner
        (left, top), (right, bottom) = (-before * step).tolist(), ((np.array(size) - before) * step).tolist()
        return Framing(source, size, (left, top, right, bottom))

    def for_source(self, source: Size) -> Framing:
        """The same part of the picture at another size."""
        left, top, right, bottom = (np.array(self.region) * np.tile(np.divide(source, self.source), 2)).tolist()
        return Framing(source, self.size, (left, top, right, bottom))

    def _source_within(self, size: Size) -> np.ndarray:
        """The source's left, top, right and bottom, in the pixels of a map of that size which covers the input."""
        near, far = np.reshape(self.region, (2, 2))
        return np.concatenate([-near, self.source - near]) * np.tile(size / (far - near), 2)

    def apply(self, picture: Image.Image) -> Image.Image:
        left, top, right, bottom = self._source_within(self.size).round().astype(int).tolist()
        if left <= 0 and top <= 0 and right >= self.size[0] and bottom >= self.size[1]:
            box = np.clip(self.region, 0, self.source * 2).tolist()
            return picture.resize(self.size, Image.Resampling.BICUBIC, box)
        framed = Image.new("RGB", self.size, _BARS)
        framed.paste(picture.resize((right - left, bottom - top), Image.Resampling.BICUBIC), (left, top))
        return framed

    def boxes_in_source(self, boxes: np.ndarray) -> np.ndarray:
        """From rows of left, top, right and bottom in the input's pixels."""
        near, far = np.reshape(self.region, (2, 2))
        return (boxes * np.tile((far - near) / self.size, 2) + np.tile(near, 2)).clip(0, self.source * 2)

    def place_in_source(self, place: Place) -> Place:
        x, y = (self.boxes_in_source(np.tile(np.multiply(place, self.size), 2))[:2] / self.source).tolist()
        return x, y

    def place_in_input(self, place: Place) -> Place:
        """The nearest, if the network did not see it."""
        near, far = self._source_within((1, 1)).reshape(2, 2)
        x, y = (near + (far - near) * place).clip(0, 1).tolist()
        return x, y

    def map_in_source(self, picture: Image.Image) -> Image.Image:
        """A map that covers the input, laid over the source. What the network did not see is 0."""
        extent = self._source_within(picture.size).tolist()
        return picture.transform(self.source, Image.Transform.EXTENT, extent, Image.Resampling.NEAREST)
