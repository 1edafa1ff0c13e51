"""Comparisons, truth values, bits and casts."""

import math
from functools import partial

import numpy as np
from onnx import helper

from gcompute.core.dtypes import INT32, is_integer, name_of
from gcompute.core.errors import UnsupportedError
from gcompute.core.expressions import Expr, op
from gcompute.core.views import View
from gcompute.engine.operators.elementwise import combine, pointwise
from gcompute.engine.registry import EVERYTHING, INTEGERS, Node
from gcompute.ir.lowering import int64, semantics
from gcompute.ir.lowering.int64 import Data

_EXACT_IN_FLOAT32 = 1 << 24


def _compare(name: str, order: int, node: Node) -> View:
    a, b = node.terms()[::order]
    return semantics.compared(node.graph, name, a, b, node.dtype())


pointwise("Equal", types=EVERYTHING)(partial(_compare, "equal", 1))
for _name, _order in (("Less", 1), ("Greater", -1)):
    pointwise(_name, types=EVERYTHING)(partial(_compare, "less", _order))
    pointwise(f"{_name}OrEqual", types=EVERYTHING)(partial(_compare, "less_equal", _order))

for _name in ("And", "Or", "Xor"):
    pointwise(_name, types=("bool",))(lambda node: node.graph.bounded(op(node.layer.op.lower(), *node.terms()), 0, 1))
    pointwise(f"Bitwise{_name}", types=INTEGERS)(partial(combine, _name.lower()))
pointwise("Not", types=("bool",))(lambda node: node.graph.bounded(op("xor", node.view(), 1), 0, 1))
pointwise("BitwiseNot", types=INTEGERS)(
    lambda node: semantics.combined(node.graph, "sub", -1, node.value(), node.dtype())
)
pointwise("BitShift", types=INTEGERS, direction=("LEFT", "RIGHT"))(
    lambda node: combine(f"shift_{node.get('direction').lower()}", node)
)
pointwise("IsNaN", types=EVERYTHING)(lambda node: node.graph.bounded(op("is_nan", node.view()), 0, 1))


@pointwise("IsInf", "detect_negative detect_positive", types=EVERYTHING)
def _is_inf(node: Node) -> View:
    low, high = (
        op("and", op("equal", node.view(), sign * math.inf), int(bool(node.get(name, 1))))
        for sign, name in ((-1, "detect_negative"), (1, "detect_positive"))
    )
    return node.graph.bounded(op("or", low, high), 0, 1)


pointwise("Where", types=EVERYTHING)(lambda node: semantics.where(node.graph, *node.terms()))


def _cast(node: Node, target: np.dtype) -> Data:
    graph, x, source = node.graph, node.value(), node.dtype()
    if name_of(target) == "float64" and is_integer(source):
        fault = f"{node.layer} was given an integer that float32, in which the device holds float64, would round"
        x = int64.narrowed(graph, x, fault)
        if max(map(abs, graph.bounds(x))) > _EXACT_IN_FLOAT32:
            graph.forbid(op("xor", op("to_int", op("to_float", x)), x), fault)
    return semantics.cast(graph, x, source, target, bool(node.get("saturate", 1)))


# `round_mode` only concerns float8e8m0, which is not supported.
pointwise("Cast", "to saturate round_mode", types=EVERYTHING)(
    lambda node: _cast(node, helper.tensor_dtype_to_np_dtype(node.get("to")))
)
pointwise("CastLike", "saturate round_mode", types=EVERYTHING)(lambda node: _cast(node, node.dtype(1)))


@pointwise("BitCast", "to", types=("float32", "bool", *INTEGERS), note="Between integers and float32")
def _bit_cast(node: Node) -> Expr | Data:
    graph, x, source, target = node.graph, node.value(), node.dtype(), helper.tensor_dtype_to_np_dtype(node.get("to"))
    if not is_integer(target) and name_of(target) != "float32":
        raise UnsupportedError(f"bits cannot be read as {name_of(target)}")
    bits = x if is_integer(source) else graph.map(op("to_bits", node.view()))
    bits = semantics.cast(graph, bits, source if is_integer(source) else INT32, target if is_integer(target) else INT32)
    return bits if is_integer(target) else op("from_bits", bits)  # type: ignore[arg-type]
