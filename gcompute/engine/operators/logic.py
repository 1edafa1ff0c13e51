"""Comparisons, truth values, bits and casts."""

import math
from functools import partial

import numpy as np

from gcompute.core import INT32, Expr, UnsupportedError, View, call
from gcompute.core.dtypes import is_integer, name_of
from gcompute.engine.operators.elementwise import pointwise, variadic
from gcompute.engine.registry import EVERYTHING, INTEGERS, Context
from gcompute.ir.lowering import int64, semantics
from gcompute.ir.lowering.int64 import Data

_EXACT_IN_FLOAT32 = 1 << 24


def _compare(name: str, ctx: Context, swapped: bool = False) -> View:
    a, b = reversed(ctx.operands()) if swapped else ctx.operands()
    return semantics.compare(ctx.graph, name, a, b, ctx.dtype())


pointwise("Equal", types=EVERYTHING)(partial(_compare, "equal"))
pointwise("Less", types=EVERYTHING)(partial(_compare, "less"))
pointwise("LessOrEqual", types=EVERYTHING)(partial(_compare, "less_equal"))
pointwise("Greater", types=EVERYTHING)(partial(_compare, "less", swapped=True))
pointwise("GreaterOrEqual", types=EVERYTHING)(partial(_compare, "less_equal", swapped=True))


def _logical(ctx: Context) -> View:
    return ctx.graph.bounded(call(ctx.node.op_type.lower(), *ctx.operands()), 0, 1)


for _name in ("And", "Or", "Xor"):
    pointwise(_name, types=("bool",))(_logical)
    pointwise(f"Bitwise{_name}", types=INTEGERS)(partial(variadic, _name.lower()))
pointwise("Not", types=("bool",))(lambda ctx: ctx.graph.bounded(call("xor", ctx.view(), 1), 0, 1))
pointwise("BitwiseNot", types=INTEGERS)(lambda ctx: semantics.binary(ctx.graph, "sub", -1, ctx.value(), ctx.dtype()))
pointwise("BitShift", types=INTEGERS, direction=("LEFT", "RIGHT"))(
    lambda ctx: variadic(f"shift_{ctx.attr('direction').lower()}", ctx)
)
pointwise("IsNaN", types=EVERYTHING)(lambda ctx: ctx.graph.bounded(call("is_nan", ctx.view()), 0, 1))


@pointwise("IsInf", "detect_negative detect_positive", types=EVERYTHING)
def _is_inf(ctx: Context) -> View:
    low = call("and", call("equal", ctx.view(), -math.inf), 1 if ctx.attr("detect_negative", 1) else 0)
    high = call("and", call("equal", ctx.view(), math.inf), 1 if ctx.attr("detect_positive", 1) else 0)
    return ctx.graph.bounded(call("or", low, high), 0, 1)


pointwise("Where", types=EVERYTHING)(lambda ctx: semantics.where(ctx.graph, *ctx.operands()))


def _cast(ctx: Context, target: np.dtype) -> Data:
    graph, x, source = ctx.graph, ctx.value(), ctx.dtype()
    if name_of(target) == "float64" and is_integer(source):
        message = f"{ctx.node} was given an integer that float32, in which the device holds float64, would round"
        x = int64.narrowed(graph, x, message)
        if max(map(abs, graph.bounds(x))) > _EXACT_IN_FLOAT32:
            graph.assert_zero(call("xor", call("to_int", call("to_float", x)), x), message)
    return semantics.cast(graph, x, source, target, bool(ctx.attr("saturate", 1)))


# `round_mode` only concerns float8e8m0, which is not supported.
pointwise("Cast", "to saturate round_mode", types=EVERYTHING)(lambda ctx: _cast(ctx, ctx.attr("to")))
pointwise("CastLike", "saturate round_mode", types=EVERYTHING)(lambda ctx: _cast(ctx, ctx.dtype(1)))


@pointwise("BitCast", "to", types=("float32", "bool", *INTEGERS), note="Between integers and float32")
def _bit_cast(ctx: Context) -> Expr | Data:
    graph, x, source, target = ctx.graph, ctx.value(), ctx.dtype(), ctx.attr("to")
    if not is_integer(target) and name_of(target) != "float32":
        raise UnsupportedError(f"bits cannot be read as {name_of(target)}")
    bits = x if is_integer(source) else graph.map(call("to_bits", ctx.view()))
    bits = semantics.cast(graph, bits, source if is_integer(source) else INT32, target if is_integer(target) else INT32)
    return bits if is_integer(target) else call("from_bits", bits)  # type: ignore[arg-type]
