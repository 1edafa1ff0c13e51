"""64-bit integers, which shaders lack, as two views of 32 bits. One that is known to fit int32 is a plain view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gcompute.core.dtypes import INT32, INT64
from gcompute.core.expressions import Expr, op
from gcompute.core.geometry import Shape
from gcompute.core.views import View
from gcompute.ir.graph import Graph
from gcompute.ir.layers.reduction import forbid, reduce
from gcompute.ir.problems.base import identity

_LOWEST = -(2**31)


class Wide(NamedTuple):
    low: View
    high: View

    @property
    def shape(self) -> Shape:
        return self.low.shape

    @staticmethod
    def from_pairs(pairs: View) -> Wide:
        """From int32s whose last axis holds the two halves, as a little-endian host has them."""
        return Wide(*(pairs.slice(-1, i, i + 1).resplit(-1) for i in range(2)))


def fits_int32(values: np.ndarray) -> bool:
    if values.dtype != INT64 or not values.size:
        return True
    return int(values.min()) >= _LOWEST and int(values.max()) < -_LOWEST


def halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return values.astype(INT32), np.asarray(values.astype(INT64) >> 32, INT32)


def widened(graph: Graph, x: View | Wide) -> Wide:
    return x if isinstance(x, Wide) else Wide(x, graph.map(op("clip", x, -1, 0)))


def narrowed(graph: Graph, x: View | Wide, message: str) -> View:
    """As int32. A value that does not fit is a fault of the run."""
    if isinstance(x, View):
        return x
    forbid(graph, op("if_equal", x.high, op("clip", x.low, -1, 0), 0, 1), message)
    return x.low


def from_float(graph: Graph, x: View) -> Wide:
    return Wide(graph.map(op("int64_low", x)), graph.map(op("int64_high", x)))


def to_float(x: Wide) -> Expr:
    return op("int64_to_float", *x)


def extreme(graph: Graph, name: str, a: View | Wide, b: View | Wide) -> Wide:
    """The elementwise "min" or "max"."""
    a, b = widened(graph, a), widened(graph, b)
    lows = op("compare", op("add", a.low, _LOWEST), op("add", b.low, _LOWEST))  # they count from 0, not the middle
    sign = graph.map(op("compare", op("add", op("mul", op("compare", a.high, b.high), 2), lows), 0))
    smaller, other = (a, b) if name == "min" else (b, a)
    return Wide(*(graph.map(op("if_equal", sign, -1, *pair)) for pair in zip(smaller, other, strict=True)))


def ranked(graph: Graph, x: Wide, name: str, axes: Sequence[int]) -> View:
    """int32s whose "min" or "max" over some axes is just where x's is."""
    best = reduce(graph, x.high, name, axes)
    signed_low = op("add", x.low, _LOWEST)
    contending = op("if_equal", x.high, best, signed_low, identity(name, True))
    at_best = op("if_equal", x.high, best, op("if_equal", signed_low, reduce(graph, contending, name, axes), 1, 0), 0)
    return graph.map(at_best if name == "max" else op("neg", at_best))
