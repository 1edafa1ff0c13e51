"""Thresholds a detector's candidates, applies non-maximum suppression, and maps the boxes to the picture."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from PIL import Image

from gcompute.apps.vision.drawing import Patch
from gcompute.apps.vision.results import Boxes, Outputs, Score

_MOST_KEPT = 1000  # by suppression, as in Ultralytics and YOLOv5


class Candidates(NamedTuple):
    """In the input's pixels, with a row for each."""

    corners: np.ndarray  # left, top, right and bottom, before any rotation about the centre
    scores: np.ndarray
    classes: np.ndarray
    overlapping: bool = False  # several may stand for one object, so they need suppression
    angles: np.ndarray | None = None
    keypoints: np.ndarray | None = None
    mask: Callable[[int], np.ndarray] | None = None  # a row's map of the input, positive on the object
    masks_span_boxes: bool = False  # rather than the input


def corners_of(centred: np.ndarray) -> np.ndarray:
    return np.concatenate([centred[:, :2] - centred[:, 2:4] / 2, centred[:, :2] + centred[:, 2:4] / 2], 1)


def kept_boxes(found: Candidates, outputs: Outputs, read: Collection[str], note: str = "") -> Boxes:
    options, framing = outputs.options, outputs.framing
    rows = np.flatnonzero((found.scores > options.threshold) & np.isfinite(found.corners).all(1))
    rows = rows[np.argsort(-found.scores[rows], kind="stable")]
    if (found.scores[rows] > 1.01).any() or (found.classes[rows] % 1).any():
        raise ValueError(f"the outputs' scores and classes are not where the preset {options.preset} has them")
    if options.labels and (last := found.classes[rows].max(initial=0)) >= len(options.labels):
        raise ValueError(f"there are {len(options.labels)} labels, but the model gives class {last:g}")
    if found.overlapping:
        rows = _non_max_suppression(found, rows, options.iou or 0)

    points, outlines, keypoints = found.corners[rows].reshape(-1, 2, 2).astype(float), None, None
    if found.angles is not None:
        outlines = framing.to_source(_rotated(points, found.angles[rows]))
        corners = np.concatenate([outlines.min(1), outlines.max(1)], 1)
    else:
        corners = framing.to_source(points).reshape(-1, 4)
    corners = corners.clip(0, framing.source * 2)
    if found.keypoints is not None:
        keypoints = found.keypoints[rows].astype(float)
        keypoints[..., :2] = framing.to_source(keypoints[..., :2]).clip(0, framing.source)

    def mask(i: int) -> Patch:
        assert found.mask
        plane = Image.fromarray(found.mask(int(rows[i])).astype(np.float32))
        near, far = points[i] if found.masks_span_boxes else np.array([(0, 0), framing.size])
        box = np.ceil(corners[i] - 0.5).astype(int).reshape(2, 2)  # the pixels whose centres are in it
        extent = (framing.to_input(box) - near) / np.maximum(far - near, 1e-6) * plane.size
        size = tuple(np.maximum(box[1] - box[0], 0).tolist())
        if all(size):
            plane = plane.transform(size, Image.Transform.EXTENT, extent.ravel().tolist(), Image.Resampling.BILINEAR)
        return Patch(int(box[0, 0]), int(box[0, 1]), np.asarray(plane)[: size[1], : size[0]] > 0)

    ranking = [Score.of(int(found.classes[row]), float(found.scores[row]), options.labels) for row in rows]
    return Boxes(ranking, framing, corners, outlines, keypoints, mask if found.mask else None, read=read, note=note)


def _rotated(boxes: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """The four points of each box, rotated clockwise about its centre."""
    centres, halves = boxes.mean(1) @ [1, 1j], (boxes[:, 1] - boxes[:, 0]) / 2
    spokes = (halves[:, None] * [(-1, -1), (1, -1), (1, 1), (-1, 1)]) @ [1, 1j]
    points = centres[:, None] + spokes * np.exp(1j * angles)[:, None]
    return np.stack([points.real, points.imag], -1)


def _non_max_suppression(found: Candidates, rows: np.ndarray, limit: float) -> np.ndarray:
    """Those of the rows, which come best first, that do not overlap a better one of their class by over the limit.

    Among oriented boxes even a suppressed one suppresses others, as in Ultralytics.
    """
    boxes, classes, is_oriented = found.corners[rows].astype(float), found.classes[rows], found.angles is not None
    overlap = _intersection_over_union(boxes) if found.angles is None else _gaussian_overlap(boxes, found.angles[rows])
    alive, count = np.ones(len(rows), bool), 0
    for i in range(len(rows)):
        if alive[i] or is_oriented:
            rivals = i + 1 + np.flatnonzero(alive[i + 1 :] & (classes[i + 1 :] == classes[i]))
            with np.errstate(all="ignore"):  # a box of no area overlaps nothing
                alive[rivals[overlap(i, rivals) > limit]] = False
        if (count := count + int(alive[i])) == _MOST_KEPT:
            break
    return rows[alive][:_MOST_KEPT]


def _intersection_over_union(boxes: np.ndarray) -> Callable[[int, np.ndarray], np.ndarray]:
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)

    def overlap(i: int, others: np.ndarray) -> np.ndarray:
        sides = np.minimum(boxes[others, 2:], boxes[i, 2:]) - np.maximum(boxes[others, :2], boxes[i, :2])
        shared = sides.clip(0).prod(1)
        return shared / (areas[others] + areas[i] - shared)

    return overlap


def _gaussian_overlap(boxes: np.ndarray, angles: np.ndarray) -> Callable[[int, np.ndarray], np.ndarray]:
    """ProbIoU: one less the Hellinger distance between Gaussians that have the boxes' means and covariances."""
    points = _rotated(boxes.reshape(-1, 2, 2), angles)
    means = points.mean(1)
    spokes = points - means[:, None]
    covariances = spokes.swapaxes(1, 2) @ spokes / 12 + 1e-9 * np.eye(2)
    spreads = np.sqrt(np.linalg.det(covariances))

    def overlap(i: int, others: np.ndarray) -> np.ndarray:
        mixed, apart = (covariances[others] + covariances[i]) / 2, (means[others] - means[i])[..., None]
        distances = (apart * np.linalg.solve(mixed, apart)).sum((1, 2)) / 8
        likeness = np.exp(-distances) * np.sqrt(spreads[others] * spreads[i] / np.linalg.det(mixed))
        return 1 - np.sqrt((1 - likeness).clip(0))

    return overlap
