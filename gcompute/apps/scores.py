"""Class names, and what a model's scores mean."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gcompute.onnx.model import Model

SCORES = ("softmax", "sigmoid", "raw")
_PASSING = ("Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_POOLING = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean")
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


def is_scores(shape: Sequence[int]) -> bool:
    """Whether an output looks like one score for each class."""
    return len(shape) > 0 and shape[min(len(shape) - 1, 1)] > 1 and all(n == 1 for n in shape[2:])


class Prediction(NamedTuple):
    label: str
    text: str  # the score as it is shown
    probability: float  # 0 if the score is not one


class Reading(NamedTuple):
    """How scores are shown."""

    kind: str  # one of SCORES, "probabilities", "logits" or "unknown"

    @staticmethod
    def of(model: Model, output: str, scores: np.ndarray) -> Reading:
        """By the operator that ends the model."""
        producers, pooled = model.network.producers, False
        layer = producers.get(output)
        while layer and (layer.op in (*_PASSING, *_POOLING) or (pooled and layer.op == "Relu")):  # as SqueezeNet ends
            pooled |= layer.op in _POOLING
            layer = producers.get(layer.inputs[0])
        if layer and layer.op in _ENDINGS:
            return Reading(_ENDINGS[layer.op])
        values = scores.astype(float)
        spelled_out_softmax = values.min() >= 0 and abs(values.sum() - 1) < 0.01
        return Reading("probabilities" if spelled_out_softmax else "unknown")

    @property
    def note(self) -> str:
        """What was assumed, if anything."""
        return _NOTES.get(self.kind, "")

    def top_classes(self, scores: np.ndarray, labels: Sequence[str] | None, count: int = 5) -> list[Prediction]:
        values = scores.astype(float).ravel()
        if labels is not None and len(labels) != len(values):
            raise ValueError(f"there are {len(labels)} labels, but the model has {len(values)} classes")
        best = np.argsort(-values, kind="stable")[:count]
        with np.errstate(invalid="ignore"):
            if self.kind in ("softmax", "logits"):
                values = np.exp(values - np.logaddexp.reduce(values))
            elif self.kind == "sigmoid":
                values = np.exp(-np.logaddexp(0, -values))
        names = [labels[i] if labels else f"class {i}" for i in best]
        if self.kind in ("raw", "unknown"):
            return [Prediction(name, f"{values[i]:.4g}", 0) for name, i in zip(names, best, strict=True)]
        return [Prediction(name, f"{values[i]:.1%}", values[i]) for name, i in zip(names, best, strict=True)]
