"""Class names, and what a model's scores mean."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gcompute.apps.vision import signature as clues
from gcompute.onnx.model import Model

SCORES = ("softmax", "sigmoid", "raw")
_ENDINGS = {
    **dict.fromkeys(("Softmax", "Sigmoid", "HardSigmoid"), "probabilities"),
    **dict.fromkeys(("LogSoftmax",), "softmax"),
    **dict.fromkeys(("Add", "BatchNormalization", "Conv", "Gemm", "MatMul"), "logits"),
}
_NOTES = {
    "logits": "The model ends in logits, shown through a softmax; if classes can overlap, give --scores sigmoid.",
    "unknown": "These are the raw scores; for probabilities, give --scores softmax or --scores sigmoid.",
}


def read_labels(path: str | os.PathLike[str]) -> list[str]:
    """One class name a line."""
    try:
        text = Path(path).read_text("utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8 ({error})") from error
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8 (it holds NUL characters)")
    if not text.strip():
        raise ValueError(f"{path} is empty; it should have one class name a line")
    return [line.strip() for line in text.rstrip().split("\n")]


def check_labels(labels: Sequence[str] | None, classes: int) -> None:
    if labels is not None and len(labels) != classes:
        raise ValueError(f"there are {len(labels)} labels, but the model has {classes} classes")


def label_of(number: int, labels: Sequence[str] | None) -> str:
    """A class that the labels leave out, such as a segmenter's 255 for "unknown", goes by its number."""
    return labels[number] if labels and 0 <= number < len(labels) else f"class {number}"


def as_probabilities(scores: np.ndarray, kind: str) -> np.ndarray:
    """Along the last axis. Any other kind than these leaves the scores as they are."""
    with np.errstate(invalid="ignore"):
        if kind in ("softmax", "logits"):
            powers = np.exp(scores - scores.max(-1, keepdims=True))
            return powers / powers.sum(-1, keepdims=True)
        return np.exp(-np.logaddexp(0, -scores)) if kind == "sigmoid" else scores.copy()


def is_scores(shape: Sequence[int]) -> bool:
    """Whether an output looks like one score for each class."""
    return len(shape) > 0 and shape[min(len(shape) - 1, 1)] > 1 and all(n == 1 for n in shape[2:])


class Prediction(NamedTuple):
    label: str
    text: str  # the score as it is shown
    probability: float  # 0 if the score is not one
    number: int  # of the class
    score: float


class Reading(NamedTuple):
    """How scores are shown."""

    kind: str  # one of SCORES, "probabilities", "logits" or "unknown"

    @staticmethod
    def of(model: Model, output: str, scores: np.ndarray) -> Reading:
        """By the operator that ends the model."""
        if (ending := clues.ending(model, output)) in _ENDINGS:
            return Reading(_ENDINGS[ending])
        values = scores.astype(float)
        spelled_out_softmax = values.min() >= 0 and abs(values.sum() - 1) < 0.01
        return Reading("probabilities" if spelled_out_softmax else "unknown")

    @property
    def note(self) -> str:
        """What was assumed, if anything."""
        return _NOTES.get(self.kind, "")

    def top_classes(self, scores: np.ndarray, labels: Sequence[str] | None, count: int = 5) -> list[Prediction]:
        values = scores.astype(float).ravel()
        check_labels(labels, len(values))
        best = np.argsort(-values, kind="stable")[:count].tolist()
        shown = as_probabilities(values, self.kind)[best].tolist()
        is_raw = self.kind in ("raw", "unknown")
        return [
            Prediction(label_of(n, labels), format(score, ".4g" if is_raw else ".1%"), 0 if is_raw else score, n, score)
            for n, score in zip(best, shown, strict=True)
        ]
