"""The translations. Importing them fills the registry."""

from gcompute.onnx.operators import elementwise, reductions, shapes, windows
from gcompute.onnx.registry import OPERATORS

__all__ = ["OPERATORS", "elementwise", "reductions", "shapes", "windows"]
