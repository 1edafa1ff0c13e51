"""Comparisons, truth values, bits and casts."""

import math
from functools import partial

import numpy as np

from gcompute.core.dtypes import INT32, is_integer, name_of
from gcompute.core.errors import UnsupportedError
from gcompute.core.expressions import Expr, call
from gcompute.core.views import View
from gcompute.engine.operators.elementwise import pointwise, variadic
from gcompute.engine.registry import EVERYTHING, INTEGERS, Context
from gcompute.ir.lowering import int64, semantics
from gcompute.ir.lowering.int64 import Data

_EXACT_IN_FLOAT32 = 1 << 24


def _compare(name: str, order: int, ctx: Context) -> View:
    a, b = ctx.terms()[::order]
    return semantics.compare(ctx.graph, name, a, b, ctx.dtype())


pointwise("Equal", types=EVERYTHING)(partial(_compare, "equal", 1))
for _name, _order in (("Less", 1), ("Greater", -1)):
    pointwise(_name, types=EVERYTHING)(partial(_compare, "less", _order))
    pointwise(f"{_name}OrEqual", types=EVERYTHING)(partial(_compare, "less_equal", _order))

for _name in ("And", "Or", "Xor"):
    pointwise(_name, types=("bool",))(lambda ctx: ctx.graph.bounded(call(ctx.node.op_type.lower(), *ctx.terms()), 0, 1))
    pointwise(f"Bitwise{_name}", types=INTEGERS)(partial(variadic, _name.lower()))
pointwise("Not", types=("bool",))(lambda ctx: ctx.graph.bounded(call("xor", ctx.view(), 1), 0, 1))
pointwise("BitwiseNot", types=INTEGERS)(lambda ctx: semantics.binary(ctx.graph, "sub", -1, ctx.value(), ctx.dtype()))
pointwise("BitShift", types=INTEGERS, direction=("LEFT", "RIGHT"))(
    lambda ctx: variadic(f"shift_{ctx.get('direction').lower()}", ctx)
)
pointwise("IsNaN", types=EVERYTHING)(lambda ctx: ctx.graph.bounded(call("is_nan", ctx.view()), 0, 1))


@pointwise("IsInf", "detect_negative detect_positive", types=EVERYTHING)
def _is_inf(ctx: Context) -> View:
    low, high = (
        call("and", call("equal", ctx.view(), sign * math.inf), int(bool(ctx.get(name, 1))))
        for sign, name in ((-1, "detect_negative"), (1, "detect_positive"))
    )
    return ctx.graph.bounded(call("or", low, high), 0, 1)


pointwise("Where", types=EVERYTHING)(lambda ctx: semantics.where(ctx.graph, *ctx.terms()))


def _cast(ctx: Context, target: np.dtype) -> Data:
    graph, x, source = ctx.graph, ctx.value(), ctx.dtype()
    if name_of(target) == "float64" and is_integer(source):
        message = f"{ctx.node} was given an integer that float32, in which the device holds float64, would round"
        x = int64.narrowed(graph, x, message)
        if max(map(abs, graph.bounds(x))) > _EXACT_IN_FLOAT32:
            graph.assert_zero(call("xor", call("to_int", call("to_float", x)), x), message)
    return semantics.cast(graph, x, source, target, bool(ctx.get("saturate", 1)))


# `round_mode` only concerns float8e8m0, which is not supported.
pointwise("Cast", "to saturate round_mode", types=EVERYTHING)(lambda ctx: _cast(ctx, ctx.get("to")))
pointwise("CastLike", "saturate round_mode", types=EVERYTHING)(lambda ctx: _cast(ctx, ctx.dtype(1)))


@pointwise("BitCast", "to", types=("float32", "bool", *INTEGERS), note="Between integers and float32")
def _bit_cast(ctx: Context) -> Expr | Data:
    graph, x, source, target = ctx.graph, ctx.value(), ctx.dtype(), ctx.get("to")
    if not is_integer(target) and name_of(target) != "float32":
        raise UnsupportedError(f"bits cannot be read as {name_of(target)}")
    bits = x if is_integer(source) else graph.map(call("to_bits", ctx.view()))
    bits = semantics.cast(graph, bits, source if is_integer(source) else INT32, target if is_integer(target) else INT32)
    return bits if is_integer(target) else call("from_bits", bits)  # type: ignore[arg-type]
