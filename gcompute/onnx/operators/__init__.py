"""The translations. Importing them fills the registry."""

from gcompute.onnx.operators import elementwise, reductions, resizing, shapes, windows
from gcompute.onnx.operators.patterns import PATTERN_OPERATORS
from gcompute.onnx.registry import OPERATORS

__all__ = ["OPERATORS", "PATTERN_OPERATORS", "elementwise", "reductions", "resizing", "shapes", "windows"]
