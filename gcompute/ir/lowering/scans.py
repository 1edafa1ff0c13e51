"""Prefix scans along an axis, and the integer reductions that fall back on them."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gcompute.core import INT32, Slide, View, call
from gcompute.core import expressions as ex
from gcompute.core.dtypes import is_integer, limits_of
from gcompute.core.geometry import inverse, with_item
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import int64, reduction, semantics
from gcompute.ir.lowering.int64 import Data, Int64
from gcompute.ir.ops import Window
from gcompute.ir.ops.base import identity

_RADIX = 16


def inclusive_scan(graph: Graph, x: View, axis: int, combine: str = "add") -> View:
    """Each element combined with all those before it. Every pass is a window that reaches 16 times as far."""
    order = [a for a in x.order if a != axis]
    lanes = order[-1:] if order and x.shape[order[-1]] > 1 else []
    order = [*(a for a in order if a not in lanes), axis, *lanes]
    source = x.permute(order)
    source, reach = graph.packed(source if lanes else source.spread(0, x.rank + 1)), 1
    while reach < x.shape[axis]:
        out, slide = View.new(source.shape, ex.computed_in(x)), Slide(_RADIX, 1, reach, (_RADIX - 1) * reach)
        rules = (*[None] * (source.rank - 2), slide, None)
        graph.add(Window(out=out, epilogue=ex.result_of(x), x=source, index_maps=rules, combine=combine))
        source, reach = out, reach * _RADIX
    return source.reshape([x.shape[a] for a in order]).permute(inverse(order))


def shifted(graph: Graph, x: Data, axis: int, by: int, fill: float) -> Data:
    """Moved along an axis, with `fill` coming in."""
    n = x.shape[axis]
    start = View.full(with_item(x.shape, axis, min(by, n)), fill)
    return int64.per_half(graph, lambda a, b: graph.concat([a, b.slice(axis, 0, max(n - by, 0))], axis), start, x)


def scan_by_doubling(graph: Graph, x: Data, axis: int, step: Callable[[Data, Data, int], Data]) -> Data:
    """A Hillis-Steele scan: `step(x, earlier, by)` combines each element with the one `by` before it."""
    by = 1
    while by < x.shape[axis]:
        earlier = shifted(graph, x, axis, by, 0 if isinstance(x, Int64) or ex.is_integer(x) else 0.0)
        x = semantics.where(graph, call("less", View.coordinate(x.shape, axis), by), x, step(x, earlier, by))
        by *= 2
    return x


def _bounds_of_total(graph: Graph, x: View, combine: str, count: int, dtype: np.dtype) -> tuple[int, int] | None:
    """None if 32 bits may not be enough."""
    low, high = graph.bounds(x)
    if combine == "add":
        low, high = min(low * count, 0), max(high * count, 0)
    elif combine == "mul":
        high = max(-low, high, 1) ** min(count, 64)
        low = -high
    if low >= int64.INT32_MIN and high <= int64.INT32_MAX:
        return low, high
    return (int64.INT32_MIN, int64.INT32_MAX) if dtype.itemsize <= 4 else None


def cumulative(graph: Graph, x: Data, axis: int, combine: str, dtype: np.dtype, exclusive: bool = False) -> Data:
    if exclusive:
        x = shifted(graph, x, axis, 1, identity(combine, is_integer(dtype)))
    if isinstance(x, View) and not is_integer(dtype):
        return inclusive_scan(graph, x, axis, combine)
    if isinstance(x, View) and (bounds := _bounds_of_total(graph, x, combine, x.shape[axis], dtype)):
        total = inclusive_scan(graph, x, axis, combine)
        total = total if total.storage is x.storage else graph.bounded(total, *bounds)
        return semantics.cast(graph, total, INT32, dtype)
    return scan_by_doubling(graph, x, axis, lambda a, b, _: semantics.binary(graph, combine, a, b, dtype))


def reduce_integers(graph: Graph, x: Data, axes: Sequence[int], name: str, dtype: np.dtype) -> Data:
    """The "sum", "prod", "max" or "min" over some axes, which are kept."""
    combine, count = reduction.COMBINE[name], math.prod(x.shape[a] for a in axes)
    if not count:
        low, high = limits_of(dtype)
        value = np.array({"add": 0, "mul": 1, "max": low, "min": high}[combine], dtype)
        return int64.constant(np.broadcast_to(value, [1 if a in axes else n for a, n in enumerate(x.shape)]))
    if isinstance(x, View) and (bounds := _bounds_of_total(graph, x, combine, count, dtype)):
        return semantics.cast(graph, graph.bounded(reduction.reduce(graph, x, name, axes), *bounds), INT32, dtype)
    for axis in axes:
        totals = scan_by_doubling(graph, x, axis, lambda a, b, _: semantics.binary(graph, combine, a, b, dtype))
        x = totals.slice(axis, -1, None)
    return x
