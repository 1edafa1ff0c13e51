"""The translations. Importing them fills the registry."""

from gcompute.onnx.operators import algebra, attention, control, detection, indexing, logic, reductions, resizing
from gcompute.onnx.operators.patterns import PATTERN_OPERATORS
from gcompute.onnx.registry import OPERATORS

__all__ = [
    "OPERATORS",
    "PATTERN_OPERATORS",
    "algebra",
    "attention",
    "control",
    "detection",
    "indexing",
    "logic",
    "reductions",
    "resizing",
]
