"""The user's overrides of a preset. None keeps the preset's value."""

from collections.abc import Sequence
from dataclasses import dataclass

Labels = Sequence[str] | None
Levels = tuple[float, float] | None  # the values of black and white


@dataclass(frozen=True)
class Preprocessing:
    """Pixels are scaled to 0..1, then `(pixel - mean) / std`. An integer input gets them as they are."""

    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    size: tuple[int, int] | None = None  # (height, width), where the model takes any
    crop: float | None = None  # how much of the centre to keep; 0 stretches it all
    bgr: bool = False
    layout: str | None = None  # of the model's input
    levels: Levels = None  # in a picture of floats or deep integers


@dataclass(frozen=True)
class Postprocessing:
    preset: str | None = None
    task: str | None = None
    labels: Labels = None
    scores: str | None = None
    top: int = 5
    threshold: float | None = None  # the score that a box must exceed
    iou: float | None = None  # the overlap with a better box that suppresses one
    levels: Levels = None  # in an output that is a picture
