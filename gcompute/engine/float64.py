"""The device holds float64 in float32. This finds the nodes whose results that would change."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from gcompute.core.dtypes import FLOATS
from gcompute.engine.folding import MEASURING
from gcompute.engine.operators import OPERATORS
from gcompute.ir.nodes import Node

REFUSAL = "the device holds float64 in float32, which could change its result; dtype='float32' allows that"
_CASTS = "Cast", "CastLike"
# These only select, compare, count or round: if float32 holds their inputs exactly, it holds their results exactly.
_EXACT = {
    *("Abs", "Neg", "Sign", "Relu", "Floor", "Ceil", "Round", "Min", "Max", "Clip", "Where", "Mod", "Dropout"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf", "NonZero", "Compress", "Unique"),
    *("ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "MaxPool", "GlobalMaxPool", "Hardmax", "TopK", "Trilu", "OneHot"),
    *("Gather", "GatherElements", "GatherND", "ConcatFromSequence", "SplitToSequence", "EyeLike", *_CASTS, *MEASURING),
}
# Computing one of these in float64 and casting it to float32 gives the same result as computing it in float32.
_ROUNDED_ONCE = "Add", "Sub", "Mul", "Div", "Sqrt", "Reciprocal"


def fits_float32(array: np.ndarray) -> bool:
    if array.dtype != np.float64:
        return True
    with np.errstate(over="ignore"):
        return np.array_equal(array.astype(np.float32), array, equal_nan=True)


def _is_exact(node: Node) -> bool:
    operator = OPERATORS.get(node.op_type)
    if node.op_type == "Mod":
        return bool(node.attributes.get("fmod"))
    if node.op_type.startswith("Scatter"):
        return node.attributes.get("reduction", "none") in ("none", "min", "max")
    return node.op_type in _EXACT or bool(operator and (operator.moves or operator.structural))


class Float64Uses:
    """Classifies the nodes that read or write float64. `edges` names the model's inputs and outputs."""

    def __init__(self, nodes: Sequence[Node], dtype_of: Callable[[str], str], edges: Collection[str]) -> None:
        readers: Mapping[str, list[Node]] = defaultdict(list)
        for node in nodes:
            for name in (*node.inputs, *(name for body in node.bodies.values() for name in body.outputs)):
                readers[name].append(node)

        def narrows(node: Node) -> bool:
            return node.op_type in MEASURING or (node.op_type in _CASTS and dtype_of(node.outputs[0]) in FLOATS)

        self.touching = {
            node for node in nodes if any(dtype_of(name) == "float64" for name in (*node.inputs, *node.outputs))
        }
        self.inexact: set[Node] = set()  # float32 could change their results, so the device refuses them
        self.rounded: set[str] = set()  # values that are only right once they are cast to a narrower float
        for node in self.touching:
            fed = any(name in edges and dtype_of(name) == "float64" for name in node.inputs)
            if narrows(node) or (_is_exact(node) and not fed):
                continue
            result = node.outputs[0]
            if node.op_type in _ROUNDED_ONCE and not fed and result not in edges and all(map(narrows, readers[result])):
                self.rounded.add(result)
            else:
                self.inexact.add(node)
