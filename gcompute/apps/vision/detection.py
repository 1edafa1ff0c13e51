"""Reads the outputs of the usual detectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gcompute.apps.vision import signature as clues
from gcompute.apps.vision.framing import Framing, Size
from gcompute.apps.vision.presets import Head
from gcompute.apps.vision.results import Boxes, Labels
from gcompute.apps.vision.scores import as_probabilities, check_labels
from gcompute.onnx.model import Model

_MOST_OVERLAP, _MOST_BOXES = 0.7, 300  # where a model leaves suppression to its user; these are Ultralytics's


class _Candidates(NamedTuple):
    corners: np.ndarray  # in the input's pixels
    scores: np.ndarray
    classes: np.ndarray
    overlapping: bool = False  # several may stand for one object
    rest: np.ndarray | None = None  # each one's further numbers, such as its mask's coefficients
    note: str = ""


@dataclass
class BoxReader:
    model: Model
    labels: Labels
    scores: str | None
    threshold: float

    def __post_init__(self) -> None:
        self._centred_rows = clues.is_rt_detr(clues.ultralytics(self.model))
        self._class_count = len(clues.class_names(self.model) or ())

    def __call__(self, head: Head, outputs: Mapping[str, np.ndarray], framing: Framing) -> Boxes | None:
        """None if the values show that they are not boxes after all."""
        arrays = [outputs[name].astype(np.float32, copy=False) for name in head.names]
        arrays = [array[0] for array in arrays] if arrays[0].ndim == 3 else arrays
        maps = next((array.astype(np.float32, copy=False) for array in outputs.values() if array.ndim == 4), None)
        found = self._candidates(head.kind, arrays, framing.size, 0 if maps is None else maps.shape[1])
        if found is None:
            return None
        kept = np.flatnonzero((found.scores >= self.threshold) & (found.scores > 0))  # rows of zeros are padding
        kept = kept[np.isfinite(found.corners[kept]).all(1)]
        kept = kept[np.argsort(-found.scores[kept], kind="stable")]
        if found.overlapping:
            kept = kept[_unsuppressed(found.corners[kept], found.classes[kept])]
        corners = framing.boxes_in_source(found.corners[kept])
        masks = None if maps is None else _masks(found, kept, maps, framing.size)
        classes = found.classes[kept].astype(int)
        return Boxes(corners, found.scores[kept], classes, self.labels, masks, framing, found.note)

    def _candidates(self, kind: str, arrays: list[np.ndarray], size: Size, coefficients: int) -> _Candidates | None:
        table = arrays[0].T if kind == "columns" else arrays[0]
        boxes, fractions = table[:, :4], np.tile(size, 2)
        if kind == "lists":  # torchvision's: corners, scores and classes
            return _Candidates(*arrays)  # type: ignore[arg-type]
        if kind == "queries":
            return self._queries(boxes, arrays[1], fractions)
        if kind == "rows":  # Ultralytics's after suppression: a box, its score and its class
            corners = _corners(boxes * fractions) if self._centred_rows else boxes
            return (
                None if (table[:, 5] % 1).any() else _Candidates(corners, table[:, 4], table[:, 5], rest=table[:, 6:])
            )
        # A centred box and a score for each class; YOLOv5's anchors have one for being an object before those.
        first = 5 if kind == "anchors" else 4
        last = first + self._class_count if self._class_count else table.shape[1] - coefficients
        scores, classes = self._best(table[:, first:last])
        if kind == "unsorted":  # RT-DETR's
            return _Candidates(_corners(boxes * fractions), scores, classes)
        scores = scores * table[:, 4] if kind == "anchors" else scores
        return _Candidates(_corners(boxes), scores, classes, True, table[:, last:])

    def _queries(self, boxes: np.ndarray, table: np.ndarray, fractions: np.ndarray) -> _Candidates:
        """DETR's centred fractions with logits, or a dense detector's corners with probabilities."""
        if boxes.size and boxes.max() > 2:
            return _Candidates(boxes, *self._best(as_probabilities(table, self.scores or "raw")), overlapping=True)
        # Under a softmax the last class is "nothing", which wins most queries. Under sigmoids it is like any other.
        nothing_wins = (table.argmax(1) == table.shape[1] - 1) & (table[:, -1] > 0)
        kind = self.scores or ("softmax" if nothing_wins.mean() > 0.1 else "sigmoid")
        if not self.scores and table.min() >= 0 and table.max() <= 1:
            kind = "raw"
        scores = as_probabilities(table, kind)
        has_nothing = kind != "sigmoid" and np.allclose(scores.sum(1), 1, atol=0.01)
        if self.labels and len(self.labels) == scores.shape[1] and has_nothing:
            scores[:, -1] = 0
        elif has_nothing:
            scores = scores[:, :-1]
        note = "" if self.scores or kind == "raw" else f"The logits are read through a {kind}; --scores changes that."
        return _Candidates(_corners(boxes * fractions), *self._best(scores), note=note)

    def _best(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's greatest score, and its class where that is high enough to matter."""
        check_labels(self.labels, scores.shape[1])
        best, classes = scores.max(1), np.zeros(len(scores), int)
        likely = best >= self.threshold
        classes[likely] = scores[likely].argmax(1)
        return best, classes


def _corners(centred: np.ndarray) -> np.ndarray:
    return np.concatenate([centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2], 1)


def _unsuppressed(corners: np.ndarray, classes: np.ndarray) -> list[int]:
    """The boxes, which come best first, that do not mostly overlap a better one of their class."""
    areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    kept: list[int] = []
    waiting = np.arange(len(corners))
    while waiting.size and len(kept) < _MOST_BOXES:
        best, rest = waiting[0], waiting[1:]
        kept.append(int(best))
        sides = np.minimum(corners[rest, 2:], corners[best, 2:]) - np.maximum(corners[rest, :2], corners[best, :2])
        shared = sides.clip(0).prod(1)
        apart = shared <= _MOST_OVERLAP * (areas[rest] + areas[best] - shared)
        waiting = rest[apart | (classes[rest] != classes[best])]
    return kept


def _masks(found: _Candidates, kept: np.ndarray, maps: np.ndarray, size: Size) -> np.ndarray | None:
    if found.rest is None:  # Mask R-CNN's: one for each box
        return maps[kept, 0] > 0.5 if maps.shape[:2] == (len(found.scores), 1) else None
    if found.rest.shape[1] != maps.shape[1]:
        return None
    height, width = maps.shape[2:]  # YOLO's: a mix of prototypes, within the box
    left, top, right, bottom = (found.corners[kept] / np.tile(size, 2)).T[..., None, None]
    x, y = (np.arange(width) + 0.5) / width, (np.arange(height)[:, None] + 0.5) / height
    return (np.tensordot(found.rest[kept], maps[0], 1) > 0) & (left <= x) & (x < right) & (top <= y) & (y < bottom)
