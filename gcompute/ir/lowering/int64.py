"""int64 emulation. Shaders lack 64-bit integers, so a tensor is two int32 views, unless it is known to fit one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gcompute.core import FLOAT32, INT32, INT64, Expr, Result, Shape, View, call
from gcompute.core.dtypes import convert, held_in, is_integer
from gcompute.ir.graph import Graph
from gcompute.ir.lowering.reduction import reduce
from gcompute.ir.ops import FixedKernel
from gcompute.ir.ops.base import identity

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


class Int64(NamedTuple):
    """The two halves of a tensor. Its methods are View's, applied to both."""

    low: View
    high: View

    @property
    def shape(self) -> Shape:
        return self.low.shape

    def slice(self, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Int64:
        return Int64(*(half.slice(axis, start, stop, step) for half in self))

    def at(self, axis: int, index: int) -> Int64:
        return Int64(*(half.at(axis, index) for half in self))

    def permute(self, axes: Sequence[int]) -> Int64:
        return Int64(*(half.permute(axes) for half in self))

    def broadcast(self, shape: Sequence[int]) -> Int64:
        return Int64(*(half.broadcast(shape) for half in self))

    def unbroadcast(self) -> Int64:
        return Int64(*(half.unbroadcast() for half in self))

    @staticmethod
    def from_pairs(pairs: View) -> Int64:
        """From int32s whose last axis holds the two halves, as a little-endian host has them."""
        return Int64(pairs.at(-1, 0), pairs.at(-1, 1))


Data = View | Int64  # a tensor on the device
Operand = View | Int64 | int | float  # at least one operand of an operation is a tensor
_Words = tuple[Expr, Expr]  # the low half and the high half


def fits_int32(values: np.ndarray) -> bool:
    if not is_integer(values.dtype) or values.dtype.itemsize < 4 or values.dtype == INT32 or not values.size:
        return True
    return int(values.min()) >= INT32_MIN and int(values.max()) <= INT32_MAX


def halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return values.astype(INT32), np.asarray(values.astype(INT64) >> 32, INT32)


def constant(values: np.ndarray) -> Data:
    """Bytes stay bytes; other numbers take 32 bits, or 64 if they must."""
    if not is_integer(values.dtype):
        return View.lazy(values.shape, FLOAT32, partial(convert, values, FLOAT32, "a constant"))
    if not fits_int32(values):
        return Int64(*map(View.constant, halves(values)))
    return View.lazy(values.shape, held_in(values.dtype), partial(np.asarray, values))


def words(x: Operand) -> _Words:
    if isinstance(x, Int64):
        return x
    return (x, call("clip", x, -1, 0)) if isinstance(x, View) else (x, -int(x < 0))


def _materialised(graph: Graph, x: _Words) -> Int64:
    return Int64(graph.map(x[0]), graph.map(x[1]))


def widened(graph: Graph, x: Data) -> Int64:
    return _materialised(graph, words(x))


def per_half(graph: Graph, move: Callable[..., Expr], *values: Data) -> Data:
    """`move(*values)`, for a function that only moves or picks elements."""
    if not any(isinstance(value, Int64) for value in values):
        return graph.map(move(*values))
    lows, highs = zip(*(widened(graph, value) for value in values), strict=True)
    return _materialised(graph, (move(*lows), move(*highs)))


def reshape(graph: Graph, x: Data, shape: Sequence[int]) -> Data:
    return per_half(graph, partial(graph.reshape, shape=shape), x)


def narrowed(graph: Graph, x: Data, message: str) -> View:
    """As int32. A value that does not fit fails a device assertion."""
    if isinstance(x, View):
        return x
    graph.assert_zero(call("xor", x.high, call("clip", x.low, -1, 0)), message)
    return x.low


def saturated(graph: Graph, x: Data) -> View:
    """The nearest int32."""
    if isinstance(x, View):
        return x
    fits = call("equal", x.high, call("clip", x.low, -1, 0))
    nearest = call("xor", call("shift_right", x.high, 31), INT32_MAX)
    return graph.map(call("where", fits, x.low, nearest))


def from_float(graph: Graph, x: View) -> Int64:
    return _materialised(graph, (call("int64_low", x), call("int64_high", x)))


def to_float(x: Int64, signed: bool = True) -> Expr:
    if signed:
        return call("int64_to_float", *x)
    low, high = _shifted_right(x, 1)  # half of it, with a last bit that says whether one was lost
    doubled = call("mul", call("int64_to_float", call("or", low, call("and", x.low, 1)), high), 2.0)
    return call("where", call("less", x.high, 0), doubled, call("int64_to_float", *x))


def compare(name: str, a: Operand, b: Operand, signed: bool = True) -> Expr:
    """`name` is equal, less or less_equal."""
    if name == "less_equal":
        return call("xor", compare("less", b, a, signed), 1)
    (a_low, a_high), (b_low, b_high) = words(a), words(b)
    same_high = call("equal", a_high, b_high)
    if name == "equal":
        return call("and", same_high, call("equal", a_low, b_low))
    by_high = call("less" if signed else "less_unsigned", a_high, b_high)
    return call("or", by_high, call("and", same_high, call("less_unsigned", a_low, b_low)))


def where(graph: Graph, condition: Expr, a: Operand, b: Operand) -> Int64:
    return Int64(*(graph.map(call("where", condition, *pair)) for pair in zip(words(a), words(b), strict=True)))


def _sum(a: _Words, b: _Words) -> _Words:
    low = call("add", a[0], b[0])
    return low, call("add", call("add", a[1], b[1]), call("less_unsigned", low, a[0]))


def _difference(a: _Words, b: _Words) -> _Words:
    return call("sub", a[0], b[0]), call("sub", call("sub", a[1], b[1]), call("less_unsigned", a[0], b[0]))


def _product(a: _Words, b: _Words) -> _Words:
    crossed = call("add", call("mul", a[0], b[1]), call("mul", a[1], b[0]))
    return call("mul", a[0], b[0]), call("add", call("mul_high", a[0], b[0]), crossed)


def _flipped(x: _Words, mask: Expr) -> _Words:
    return call("xor", x[0], mask), call("xor", x[1], mask)


def _negated_if(x: _Words, mask: Expr) -> _Words:
    return _difference(_flipped(x, mask), (mask, mask))


def _shifted(x: _Words, n: Expr, onward: str, back: str) -> _Words:
    """The first word's bits move into the second."""
    entering = call("or", call(onward, x[0], call("sub", n, 32)), call(back, x[0], call("sub", 32, n)))
    return call(onward, x[0], n), call("or", call(onward, x[1], n), entering)


def _shifted_right(x: _Words, n: Expr) -> _Words:
    return _shifted(x[::-1], n, "shift_unsigned", "shift_left")[::-1]


def _divided(graph: Graph, a: _Words, b: _Words, signed: bool) -> tuple[Int64, Int64]:
    """The quotient, toward zero, and the remainder."""
    a_sign, b_sign = (call("shift_right", x[1], 31) if signed else 0 for x in (a, b))
    magnitudes = (*_negated_if(a, a_sign), *_negated_if(b, b_sign))
    zeros = graph.map(call("and", call("xor", a[0], b[0]), 0))  # it has the shape that the two broadcast to
    pairs = graph.reshape(graph.stack([graph.map(call("or", word, zeros)) for word in magnitudes]), (zeros.size, 4))
    out = View.new(pairs.shape, INT32)
    kernel = FixedKernel(
        out=out, epilogue=Result.INT, template="divide64.comp", operands={"pairs": pairs}, flops_per_output=256
    )
    graph.add(kernel)
    found = [out.at(1, i).reshape(zeros.shape) for i in range(4)]
    quotient = _negated_if((found[0], found[1]), call("xor", a_sign, b_sign))
    return _materialised(graph, quotient), _materialised(graph, _negated_if((found[2], found[3]), a_sign))


def binary(graph: Graph, name: str, a: Operand, b: Operand, signed: bool = True) -> Int64:
    """A binary operation on integers, which wraps around at 64 bits."""
    x, y = words(a), words(b)
    if name in ("add", "sub", "mul"):
        return _materialised(graph, {"add": _sum, "sub": _difference, "mul": _product}[name](x, y))
    if name in ("and", "or", "xor"):
        return _materialised(graph, (call(name, x[0], y[0]), call(name, x[1], y[1])))
    if name in ("min", "max"):
        return where(graph, graph.map(compare("less", a, b, signed)), *((a, b) if name == "min" else (b, a)))
    if name.startswith("shift"):
        count = call("where", y[1], 64, y[0])
        if name == "shift_left":
            return _materialised(graph, _shifted(x, count, "shift_left", "shift_unsigned"))
        sign = call("shift_right", x[1], 31) if signed else 0
        return _materialised(graph, _flipped(_shifted_right(_flipped(x, sign), count), sign))
    quotient, rest = _divided(graph, x, y, signed)
    if name == "mod" and signed:  # it takes the divisor's sign
        opposed = call("and", call("less", call("xor", rest.high, y[1]), 0), call("xor", compare("equal", rest, 0), 1))
        return where(graph, graph.map(opposed), binary(graph, "add", rest, b), rest)
    return quotient if name == "div" else rest


def extreme_keys(graph: Graph, x: Int64, name: str, axes: Sequence[int]) -> View:
    """int32 keys that have their "min" or "max" over some axes at exactly the positions where x has its own."""
    best = reduce(graph, x.high, name, axes)
    signed_low = call("add", x.low, INT32_MIN)
    contending = call("if_equal", x.high, best, signed_low, identity(name, True))
    has_best_low = call("if_equal", signed_low, reduce(graph, contending, name, axes), 1, 0)
    at_best = call("if_equal", x.high, best, has_best_low, 0)
    return graph.map(at_best if name == "max" else call("neg", at_best))
