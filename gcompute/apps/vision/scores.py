"""Class names, and a classifier's scores."""

import os
from pathlib import Path

import numpy as np

from gcompute.apps.vision.options import Labels
from gcompute.apps.vision.results import Classes, Outputs, Score, Values
from gcompute.apps.vision.signature import Signature

SCORES = ("softmax", "sigmoid", "raw")
_ENDINGS = {
    **dict.fromkeys(("Softmax", "Sigmoid", "HardSigmoid"), "probabilities"),
    "LogSoftmax": "softmax",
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


def check_labels(labels: Labels, *class_counts: int) -> None:
    if labels is not None and len(labels) not in class_counts:
        raise ValueError(f"there are {len(labels)} labels, but the model has {class_counts[0]} classes")


def as_probabilities(scores: np.ndarray, kind: str | None) -> np.ndarray:
    """Along the last axis. Any other kind than these leaves the scores as they are."""
    with np.errstate(invalid="ignore"):
        if kind in ("softmax", "logits"):
            powers = np.exp(scores - scores.max(-1, keepdims=True))
            return powers / powers.sum(-1, keepdims=True)
        return np.exp(-np.logaddexp(0, -scores)) if kind == "sigmoid" else scores


def top_classes(scores: np.ndarray, kind: str, labels: Labels, count: int = 5) -> list[Score]:
    values = scores.astype(float).ravel()
    check_labels(labels, len(values))
    best, shown = np.argsort(-values, kind="stable")[:count].tolist(), as_probabilities(values, kind)
    return [Score.of(number, float(shown[number]), labels, kind in ("raw", "unknown")) for number in best]


def score_outputs(signature: Signature) -> list[str]:
    """Those that are shaped as one score for each class."""
    return [
        name
        for name, shape in signature.shapes.items()
        if shape and shape[:2][-1] != 1 and set(shape[2:]) <= {1} and not signature.is_integer(name)
    ]


def is_classifier(signature: Signature) -> bool:
    """Whether its first output of floats is a row of scores for each input, or a lone row."""
    name = next((name for name in signature.shapes if not signature.is_integer(name)), "")
    if name not in score_outputs(signature):
        return False
    if len(signature.shapes[name]) == 1:
        return name not in signature.batched and len(signature.shapes) == 1
    return name in signature.batched


def read_classes(outputs: Outputs) -> Classes:
    """Of several rows of scores, it ranks the one that the labels fit, or the first. The others stay as values."""
    arrays, options, names = outputs.arrays, outputs.options, score_outputs(outputs.signature)
    name = max(names, key=lambda name: arrays[name].size == len(options.labels or ()))
    scores = arrays[name].astype(float)
    if scores.ndim > 1 and len(scores) != 1:
        raise ValueError(f"{name} has {len(scores)} rows for one input, so is no classifier's; give --task values")
    is_softmax = scores.min() >= 0 and abs(scores.sum() - 1) < 0.01
    kind = options.scores or _ENDINGS.get(outputs.signature.ending(name), "probabilities" if is_softmax else "unknown")
    others = Values({other: arrays[other] for other in names if other != name})
    ranking = top_classes(scores, kind, options.labels, options.top)
    return Classes(ranking, others, read=names, note=_NOTES.get(kind, ""))
