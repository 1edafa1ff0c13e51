"""ONNX's operators, each a function that adds ops to a graph. Importing a module registers those that it has."""

from gcompute.engine.operators import (
    algebra,
    attention,
    blocked_weights,
    control,
    detection,
    elementwise,
    indexing,
    logic,
    quantisation,
    reductions,
    resizing,
    shapes,
    windows,
)
from gcompute.engine.operators.patterns import PATTERN_OPERATORS
from gcompute.engine.registry import OPERATORS
