"""Dtype semantics: elementwise operations that wrap and round as the model's dtypes do, in the device's 32 bits.

An int64 tensor stays one int32 view for as long as its bounds show that it fits. After that it is emulated.
"""

import math
from itertools import product

import numpy as np

from gcompute.core import INT32, INT64, Expr, View, call
from gcompute.core import expressions as ex
from gcompute.core.dtypes import SMALL_FLOATS, SMALL_INTEGERS, held_in, is_integer, limits_of, name_of
from gcompute.core.geometry import ceil_div
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import int64
from gcompute.ir.lowering.int64 import Data, Int64, Operand

Bounds = tuple[int, int]


def _exceeds_int32(dtype: np.dtype) -> bool:
    return name_of(dtype) in ("int64", "uint64", "uint32")


def result_bounds(name: str, a: Bounds, b: Bounds) -> Bounds | None:
    """The bounds of an operation on integers within these bounds. None if they are not easy to tell."""
    exact = {"add": int.__add__, "sub": int.__sub__, "mul": int.__mul__, "min": min, "max": max}
    if name in exact:
        corners = [exact[name](x, y) for x, y in product(a, b)]  # type: ignore[operator]
        return min(corners), max(corners)
    if name == "div" and b[0] > 0:
        return ceil_div(a[0], b[0]) if a[0] < 0 else a[0] // b[1], max(a[1], 0) // b[0]
    if name == "div":
        return -max(map(abs, a)), max(map(abs, a))
    if name in ("mod", "fmod"):
        limit = max(*map(abs, b), 1) - 1
        return 0 if (b if name == "mod" else a)[0] >= 0 else -limit, limit
    return (int64.INT32_MIN, int64.INT32_MAX) if name in ("and", "or", "xor") else None


def _wrapped(graph: Graph, x: Expr | Int64, dtype: np.dtype) -> Data:
    """x wrapped around to the range of an integer dtype."""
    low, high = limits_of(dtype)
    if dtype.itemsize == 8:
        return x if isinstance(x, Int64) else graph.map(x)
    x = x.low if isinstance(x, Int64) else x
    if name_of(dtype) == "uint32":
        return Int64(graph.map(x), View.full(graph.map(x).shape, 0))
    if dtype == INT32:
        return graph.map(x)
    return graph.bounded(call("add", call("and", call("sub", x, low), high - low), low), low, high)


def binary(graph: Graph, name: str, a: Operand, b: Operand, dtype: np.dtype) -> Data:
    """A binary operation on two values of one dtype. Integers wrap around."""
    if not isinstance(a, Int64) and not isinstance(b, Int64):
        if not is_integer(dtype):
            return graph.map(call(name, a, b))
        bounds = result_bounds(name, graph.bounds(a), graph.bounds(b))  # type: ignore[arg-type]
        low, high = limits_of(dtype)
        if bounds and max(low, int64.INT32_MIN) <= bounds[0] and bounds[1] <= min(high, int64.INT32_MAX):
            return graph.bounded(call(name, a, b), *bounds)
        if not _exceeds_int32(dtype):
            return _wrapped(graph, call(name, a, b), dtype)
    return _wrapped(graph, int64.binary(graph, name, a, b, name_of(dtype) == "int64"), dtype)


def compare(graph: Graph, name: str, a: Operand, b: Operand, dtype: np.dtype) -> View:
    """`name` is equal, less or less_equal."""
    if isinstance(a, Int64) or isinstance(b, Int64):
        return graph.bounded(int64.compare(name, a, b, name_of(dtype) != "uint64"), 0, 1)
    return graph.bounded(call(name, a, b), 0, 1)


def in_signed_order(graph: Graph, x: Data, dtype: np.dtype) -> Data:
    """Numbers that are in x's order when they are read as signed."""
    if isinstance(x, Int64) and name_of(dtype) == "uint64":
        return Int64(x.low, graph.map(call("xor", x.high, int64.INT32_MIN)))
    return x


def where(graph: Graph, condition: Expr, a: Operand, b: Operand) -> Data:
    if isinstance(a, Int64) or isinstance(b, Int64):
        chosen = int64.where(graph, condition, a, b)
        return chosen.broadcast(np.broadcast_shapes(chosen.low.shape, chosen.high.shape))
    if isinstance(a, float) or isinstance(b, float) or not ex.is_integer(a):
        return graph.map(call("where", condition, a, b))
    both = graph.bounds(a) + graph.bounds(b)
    return graph.bounded(call("where", condition, a, b), min(both), max(both))


def power(graph: Graph, base: Data, exponent: View | int, dtype: np.dtype) -> Data:
    """Of integers, by repeated squaring."""
    if isinstance(exponent, int) and exponent == 2:
        return binary(graph, "mul", base, base, dtype)
    exponent = exponent if isinstance(exponent, View) else View.full((), exponent)
    # Outside 0 to 63, all that matters is whether the exponent is odd.
    parity = call("add", call("and", exponent, 1), 64)
    within = graph.map(call("where", call("less_unsigned", exponent, 64), exponent, parity))
    result: Operand = 1
    square = base
    for bit in range(7):
        result = where(graph, call("and", within, 1 << bit), binary(graph, "mul", square, result, dtype), result)
        square = binary(graph, "mul", square, square, dtype)
    unit = call("or", compare(graph, "equal", base, 1, dtype), compare(graph, "equal", base, -1, dtype))
    return where(graph, graph.map(call("or", call("less_equal", 0, exponent), unit)), result, 0)


def rounded(x: Expr, dtype: np.dtype, saturate: bool = True) -> Expr:
    """The nearest value of a float dtype."""
    name = name_of(dtype)
    if name not in SMALL_FLOATS:
        return call(f"round_{name}", x) if "16" in name else x
    import ml_dtypes  # slow to import

    info = ml_dtypes.finfo(dtype)
    overflow = float(info.max) if saturate or "float4" in name else math.inf if name == "float8_e5m2" else math.nan
    return call("round_small", x, float(info.eps), float(info.smallest_normal), float(info.max), overflow)


def cast(graph: Graph, x: Data, source: np.dtype, target: np.dtype, saturate: bool = True) -> Data:
    """As C would. `saturate` concerns 8-bit floats."""
    if source == target:
        return x
    if target.kind == "b":
        zero = compare(graph, "equal", x, 0 if is_integer(source) else 0.0, source)
        return graph.bounded(call("xor", zero, 1), 0, 1)
    if not is_integer(target):
        value = int64.to_float(x, name_of(source) != "uint64") if isinstance(x, Int64) else ex.as_float(x)
        return graph.map(rounded(value, target, saturate))
    if isinstance(x, Int64):
        return _wrapped(graph, x, target)
    if not is_integer(source) and name_of(target) in SMALL_INTEGERS:  # as in ONNX's reference, what does not fit is 0
        whole = call("to_int", x)
        fits = call("equal", whole, call("clip", whole, *limits_of(target)))
        return graph.bounded(call("where", fits, whole, 0), *limits_of(target))
    if not is_integer(source):
        return _wrapped(graph, int64.from_float(graph, x) if _exceeds_int32(target) else call("to_int", x), target)
    (low, high), (target_low, target_high) = graph.bounds(x), limits_of(target)
    if target_low <= low and high <= target_high:
        if x.dtype in (INT32, held_in(target)):
            return x
        # Widen it, so that later results are not stored in a byte too.
        return graph.bounded(graph.copy(x, View.new(x.shape, INT32, x.order)), low, high)
    return _wrapped(graph, int64.widened(graph, x) if target.itemsize == 8 and target != INT64 else x, target)
