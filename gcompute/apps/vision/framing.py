"""Which part of a picture a network sees, and the way back from its pixels to the picture's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from gcompute.core.views import check_size

Size = tuple[int, int]  # width and height
Place = tuple[float, float]  # x and y, from 0 to 1
_BARS = 114, 114, 114  # a letterbox's padding: the grey that YOLO is trained with


@dataclass(frozen=True)
class Framing:
    """The source is resized to `scaled`, and laid on the network's input with its corner at `offset`."""

    source: Size
    size: Size  # of the input
    scaled: Size
    offset: tuple[int, int] = (0, 0)

    def to_source(self, points: np.ndarray | Sequence[Place]) -> np.ndarray:
        """From the input's pixels. The last axis is x and y."""
        return np.subtract(points, self.offset) * np.divide(self.source, self.scaled)

    def to_input(self, points: np.ndarray | Sequence[Place]) -> np.ndarray:
        return np.multiply(points, np.divide(self.scaled, self.source)) + self.offset

    def place_in_source(self, place: Place) -> Place:
        return tuple((self.to_source(np.multiply(place, self.size)) / self.source).clip(0, 1).tolist())

    def place_in_input(self, place: Place) -> Place:
        """A place that was cropped away gives the nearest one."""
        return tuple((self.to_input(np.multiply(place, self.source)) / self.size).clip(0, 1).tolist())

    def map_in_source(self, plane: Image.Image, filter: Image.Resampling = Image.Resampling.NEAREST) -> Image.Image:
        """A map that covers the input, laid over the source. What the network did not see is 0."""
        extent = self.to_input([(0, 0), self.source]) / self.size * plane.size
        return plane.transform(self.source, Image.Transform.EXTENT, extent.ravel().tolist(), filter)


@dataclass(frozen=True)
class Resizing:
    """How a family of models fits a picture to its input. With neither `crop` nor `letterbox`, it is stretched."""

    size: Size | Callable[[Size], Size] | None = None  # where the model takes any; None is the picture's own
    crop: float = 0  # the share of the centre to keep
    letterbox: bool = False  # the whole picture, undistorted and padded
    filter: Image.Resampling = Image.Resampling.BICUBIC
    antialias: bool = True  # as Pillow does; OpenCV does not

    def framing(self, source: Size, fixed: Size) -> Framing:
        """`fixed` is the input's size, with 0 where it is free."""
        free = self.size(source) if callable(self.size) else self.size or source
        size = fixed[0] or max(free[0], 1), fixed[1] or max(free[1], 1)
        check_size((*size, 3))
        if self.crop:
            scale = np.max(np.floor(np.divide(size, self.crop)) / source)
            scaled = np.floor(np.multiply(source, scale) + 1e-6)
            offset = np.round((size - scaled) / 2)
        elif self.letterbox:
            scaled = np.maximum(np.round(np.multiply(source, np.divide(size, source).min())), 1)
            offset = (size - scaled) // 2
        else:
            return Framing(source, size, size)
        return Framing(source, size, (int(scaled[0]), int(scaled[1])), (int(offset[0]), int(offset[1])))

    def apply(self, picture: Image.Image, framing: Framing) -> Image.Image:
        size = framing.size if self.crop else framing.scaled
        seen = framing.to_source([(0, 0), framing.size]).clip(0, framing.source).ravel().tolist()
        if self.antialias or np.greater_equal(framing.scaled, framing.source).all():  # enlarging needs none
            resized = picture.resize(size, self.filter, seen)
        else:
            resized = picture.transform(size, Image.Transform.EXTENT, seen, self.filter)
        if size == framing.size:
            return resized
        boxed = Image.new("RGB", framing.size, _BARS)
        boxed.paste(resized, framing.offset)
        return boxed
