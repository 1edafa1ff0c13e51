"""The translations. Importing them fills the registry."""

from gcompute.engine.operators import algebra, attention, control, detection, indexing, logic, reductions, resizing
from gcompute.engine.operators.patterns import PATTERN_OPERATORS
from gcompute.engine.registry import OPERATORS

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
