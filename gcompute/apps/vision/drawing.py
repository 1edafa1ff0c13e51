"""Boxes, masks, poses and labels on a picture."""

import colorsys
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gcompute.core.tables import printable

TINT = 0.55  # a mask's share of the colour, over a picture
_MOST_COVERED = 0.1  # of the picture, by labels
# Chains of joints, among COCO's 17: the face, the arms, the legs and the two flanks.
_SKELETON = (3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12)


def colour_of(number: int) -> tuple[int, int, int]:
    """Of a class. Hues go round by the golden angle, so that neighbours differ."""
    red, green, blue = colorsys.hsv_to_rgb(0.618034 * number % 1, (0.8, 0.55, 0.95)[number % 3], 1 - 0.2 * (number % 2))
    return round(255 * red), round(255 * green), round(255 * blue)


def class_map(classes: np.ndarray) -> Image.Image:
    """Where a palette can hold the classes, each pixel's value is its class. Class 0 is black."""
    if classes.min() < 0 or classes.max() > 255:
        numbers, places = np.unique(classes, return_inverse=True)
        return Image.fromarray(np.array([colour_of(n) if n else (0, 0, 0) for n in numbers.tolist()], np.uint8)[places])
    picture = Image.fromarray(classes.astype(np.uint8))
    picture.putpalette([0, 0, 0, *(level for n in range(1, 256) for level in colour_of(n))])
    return picture


class Patch(NamedTuple):
    """One object's mask, within its box."""

    left: int
    top: int
    inside: np.ndarray

    def run_lengths(self, width: int, height: int) -> list[int]:
        """Over a picture of that size, as COCO has them: down each column in turn, from a run that is outside."""
        columns, rows = np.nonzero(np.diff(self.inside.T, axis=1, prepend=False, append=False))
        changes = (columns + self.left) * height + rows + self.top
        return np.diff(changes, prepend=0, append=width * height).tolist()


class Page:
    """A copy of a picture, to draw on with lines and letters that suit its size."""

    def __init__(self, source: Image.Image) -> None:
        self.picture = source.convert("RGB")
        side = (source.width * source.height) ** 0.5
        self._line, self._font = max(round(side / 400), 1), ImageFont.load_default(max(round(side / 55), 9))
        self._draw, self._labels = ImageDraw.Draw(self.picture), np.zeros((0, 4))

    def tint(self, mask: Patch, number: int) -> None:
        if mask.inside.size:
            self.picture.paste(colour_of(number), mask[:2], Image.fromarray(mask.inside * np.uint8(255 * TINT)))

    def outline(self, points: np.ndarray, number: int, upright: bool) -> None:
        if upright:
            near, far = points[0], np.maximum(points[0], points[2] - 1)
            self._draw.rectangle([*near, *far], outline=colour_of(number), width=self._line)
        else:
            self._draw.line(points[[0, 1, 2, 3, 0]].ravel().tolist(), colour_of(number), self._line, "curve")

    def pose(self, keypoints: np.ndarray, number: int) -> None:
        """Those whose score is over a half."""
        seen = {i: (x, y) for i, (x, y, *score) in enumerate(keypoints.tolist()) if min(score, default=1) > 0.5}
        if len(keypoints) == 17:
            for a, b in chain.from_iterable(map(pairwise, _SKELETON)):
                if a in seen and b in seen:
                    self._draw.line([seen[a], seen[b]], colour_of(number), self._line)
        for point in seen.values():
            self._draw.circle(point, 1.5 * self._line + 0.5, "white", colour_of(number))

    def label(self, outline: np.ndarray, name: str, score: float, number: int) -> None:
        """Above the box or just inside a tall one, with the score if there is room. It hides no earlier label."""
        (left, top), colour, name = outline[outline[:, 1].argmin()], colour_of(number), printable(name.split(",")[0])
        height, page = self._font.getbbox("Ag")[3] + self._line, self.picture
        if (self._labels[:, 2:] - self._labels[:, :2]).prod(1).sum() > _MOST_COVERED * page.width * page.height:
            return
        places = [(f"{name} {score:.0%}", top - height), (name, top - height)]
        if np.ptp(outline[:, 1]) > 3 * height:
            places.append((name, top))
        for text, y in places:
            width = self._font.getlength(text) + 2 * self._line
            near = np.maximum([min(left, page.width - width), y], 0)
            box = np.concatenate([near, np.add(near, (width, height))])
            if not ((self._labels[:, :2] < box[2:]) & (self._labels[:, 2:] > box[:2])).all(1).any():
                self._labels = np.vstack([self._labels, box])
                self._draw.rectangle(box.tolist(), colour)
                ink = "black" if np.dot(colour, (0.3, 0.6, 0.1)) > 120 else "white"
                self._draw.text((box[0] + self._line, box[1]), text, ink, self._font)
                return
