"""Shape arithmetic in which some numbers are known only to the device. The rest stay known to the host."""

from collections.abc import Iterable
from functools import partial
from functools import reduce as fold_left
from typing import Any

import numpy as np

from gcompute.core.dtypes import INT32, INT64
from gcompute.core.expressions import call
from gcompute.core.views import View
from gcompute.engine import folding
from gcompute.engine.host_operators import in_numpy
from gcompute.engine.registry import Context
from gcompute.engine.values import Dim, Padded, Size, Sizes, bounds, sizes_or_array
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import semantics
from gcompute.ir.lowering.int64 import INT32_MAX, INT32_MIN

# The operators that only move elements, and which of their inputs they move.
_MOVING = {
    **dict.fromkeys(("Gather", "Slice", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Split", "Expand"), slice(1)),
    **{"Concat": slice(None), "Where": slice(1, None)},
}
_BINARY = ("Add", "Sub", "Mul", "Div", "Min", "Max")
_TOTALS = {"ReduceProd": "mul", "ReduceSum": "add", "ReduceMin": "min", "ReduceMax": "max"}


def term(n: Dim) -> View | int:
    return n.view if isinstance(n, Size) else n


def combined(graph: Graph, name: str, a: Dim, b: Dim) -> Dim:
    """A size stays the same object where it can, as that is how two axes are known to be equally long."""
    if name == "div" and not isinstance(a, Size) and not isinstance(b, Size):
        return int(a / b) if b else 0
    if b == {"add": 0, "sub": 0, "mul": 1, "div": 1}.get(name):
        return a
    if a == {"add": 0, "mul": 1}.get(name):
        return b
    for lower, upper in ((a, b), (b, a)) if name in ("min", "max") else ():
        if lower == upper or bounds(lower)[1] <= bounds(upper)[0]:
            return lower if name == "min" else upper
    least, most = semantics.result_bounds(name, bounds(a), bounds(b)) or (0, 0)
    if least == most:
        return least
    if not all(INT32_MIN <= limit <= INT32_MAX for limit in (least, most, *bounds(a), *bounds(b))):
        raise OverflowError("a size could outgrow 32 bits")
    bucketed = all(n.bucketed for n in (a, b) if isinstance(n, Size))
    return Size(
        graph.bounded(call(name, term(a), term(b)), least, most),
        least,
        most,
        bucketed,
        _multiple(a, b) if name == "mul" else None,
    )


def _multiple(a: Dim, b: Dim) -> tuple[View, int] | None:
    size, factor = (a, b) if isinstance(a, Size) else (b, a)
    if not isinstance(size, Size) or isinstance(factor, Size):
        return None
    base, times = size.multiple or (size.view, 1)
    return base, times * factor


def ratio(a: Size, b: Dim) -> int:
    """How many times b goes into a, if that is known; else 1."""
    (base, times), (other, each) = (n.multiple or (n.view, 1) if isinstance(n, Size) else (None, 1) for n in (a, b))
    return max(times // each, 1) if base == other else 1


def total(graph: Graph, name: str, numbers: Iterable[Dim]) -> Dim:
    return fold_left(partial(combined, graph, name), numbers)


def _items(value: Any) -> np.ndarray:
    return value.items if isinstance(value, Sizes) else value.astype(object)


def _measured(ctx: Context, x: Padded) -> Sizes | np.ndarray:
    numbers = [size or n for n, size in zip(x.shape, x.lengths, strict=True)]
    if ctx.node.op_type == "Size":
        return sizes_or_array(np.array(total(ctx.graph, "mul", numbers), object))
    return sizes_or_array(np.array(numbers[ctx.get("start") : ctx.get("end")], object))


def _moved(ctx: Context) -> list[Any] | None:
    """The operator is done on the elements' numbers."""
    moved, inputs = range(len(ctx.inputs))[_MOVING[ctx.node.op_type]], list(ctx.inputs)
    items: list[Dim] = []
    for i in moved:
        own = _items(inputs[i])
        inputs[i] = np.arange(len(items), len(items) + own.size).reshape(own.shape)
        items += list(own.flat)
    if any(isinstance(value, Sizes) for value in inputs):
        return None
    pool, moved_numbers = np.array(items, object), in_numpy(ctx.node, inputs) or []
    return [sizes_or_array(pool[np.ravel(numbers)].reshape(np.shape(numbers))) for numbers in moved_numbers]


def _equal(a: Dim, b: Dim) -> bool | None:
    apart = bounds(a)[1] < bounds(b)[0] or bounds(b)[1] < bounds(a)[0]
    return True if a == b else False if apart else None


def evaluated(ctx: Context) -> list[Any] | None:
    """None if the operator is not shape arithmetic, or its results are not sizes."""
    name, graph = ctx.node.op_type, ctx.graph
    if name in folding.MEASURING:
        return [_measured(ctx, ctx.inputs[0])]
    if not all(value is None or isinstance(value, Sizes | np.ndarray) for value in ctx.inputs):
        return None
    if name in _MOVING:
        return _moved(ctx) if ctx.dtype(name == "Where") in (INT32, INT64) else None
    if name == "Cast" and ctx.get("to") in (INT32, INT64):
        return ctx.inputs
    if name == "Div" and any(bounds(n)[0] <= 0 <= bounds(n)[1] for n in _items(ctx.inputs[1]).flat):
        return None  # the operator itself checks for a zero
    if name in _BINARY:
        each = np.frompyfunc(partial(combined, graph, name.lower()), 2, 1)
        return [sizes_or_array(np.asarray(fold_left(each, map(_items, ctx.inputs)), object))]
    if name in _TOTALS and len(ctx.inputs[0].shape) == 1 and not ctx.get("noop_with_empty_axes"):
        result = np.array(total(graph, _TOTALS[name], _items(ctx.inputs[0])), object)
        return [sizes_or_array(result.reshape((1,) * ctx.get("keepdims", 1)))]
    if name == "Equal":
        answers = np.asarray(np.frompyfunc(_equal, 2, 1)(*map(_items, ctx.inputs)), object)
        return None if None in answers.ravel().tolist() else [answers.astype(bool)]
    return None
