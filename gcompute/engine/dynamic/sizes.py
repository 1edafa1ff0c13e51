"""Shape arithmetic on dynamic sizes. Whatever does not depend on one stays known to the host."""

from functools import partial
from functools import reduce as fold_left
from typing import Any

import numpy as np

from gcompute.core import INT32, INT64, View, call
from gcompute.engine import folding
from gcompute.engine.host_operators import in_numpy
from gcompute.engine.registry import Context
from gcompute.engine.values import Dim, Size, Sizes, bounds, dims_of, sizes_or_array
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import semantics
from gcompute.ir.lowering.int64 import INT32_MAX, INT32_MIN

# The operators that only move elements, and which of their inputs they move.
_MOVING = {
    **dict.fromkeys(("Gather", "Slice", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Split", "Expand"), slice(1)),
    **{"Concat": slice(None), "Where": slice(1, None)},
}
_BINARY = ("Add", "Sub", "Mul", "Div", "Min", "Max")
_REDUCTIONS = {"ReduceProd": "mul", "ReduceSum": "add", "ReduceMin": "min", "ReduceMax": "max"}


def as_operand(n: Dim) -> View | int:
    return n.view if isinstance(n, Size) else n


def arithmetic(graph: Graph, name: str, *dims: Dim) -> Dim:
    """The "add", "sub", "mul", "div", "min" or "max" of some sizes, from left to right."""
    return fold_left(partial(_binary, graph, name), dims)


def _binary(graph: Graph, name: str, a: Dim, b: Dim) -> Dim:
    """It returns one of its operands where it can, as that is how two axes are known to be equally long."""
    if name == "div" and not isinstance(a, Size) and not isinstance(b, Size):
        return int(a / b) if b else 0
    if b == {"add": 0, "sub": 0, "mul": 1, "div": 1}.get(name):
        return a
    if a == {"add": 0, "mul": 1}.get(name):
        return b
    if name in ("min", "max"):
        for lower, upper in ((a, b), (b, a)):
            if lower == upper or bounds(lower)[1] <= bounds(upper)[0]:
                return lower if name == "min" else upper
    low, high = semantics.result_bounds(name, bounds(a), bounds(b)) or (0, 0)
    if low == high:
        return low
    if not all(INT32_MIN <= limit <= INT32_MAX for limit in (low, high, *bounds(a), *bounds(b))):
        raise OverflowError("a size could outgrow 32 bits")
    view = graph.bounded(call(name, as_operand(a), as_operand(b)), low, high)
    bucketed = all(n.bucketed for n in (a, b) if isinstance(n, Size))
    return Size(view, low, high, bucketed, _as_multiple(a, b) if name == "mul" else None)


def _as_multiple(a: Dim, b: Dim) -> tuple[View, int] | None:
    """The `Size.multiple` of a * b."""
    size, factor = (a, b) if isinstance(a, Size) else (b, a)
    if not isinstance(size, Size) or isinstance(factor, Size):
        return None
    base, times = size.multiple or (size.view, 1)
    return base, times * factor


def ratio(a: Dim, b: Dim) -> int:
    """a // b, if both are known to be multiples of the same dynamic size; otherwise 1."""
    first, second = _as_multiple(a, 1), _as_multiple(b, 1)
    return max(first[1] // second[1], 1) if first and second and first[0] == second[0] else 1


def _items(value: Sizes | np.ndarray) -> np.ndarray:
    return value.items if isinstance(value, Sizes) else value.astype(object)


def _shape_or_size(ctx: Context) -> Sizes | np.ndarray:
    dims = dims_of(ctx.inputs[0])
    if ctx.node.op_type == "Size":
        return sizes_or_array(np.array(arithmetic(ctx.graph, "mul", *dims), object))
    return sizes_or_array(np.array(dims[ctx.attr("start") : ctx.attr("end")], object))


def _moved(ctx: Context) -> list[Any] | None:
    """Number the elements, run the operator on those numbers in NumPy, and look the results up."""
    inputs = list(ctx.inputs)
    items: list[Dim] = []
    for i in range(len(inputs))[_MOVING[ctx.node.op_type]]:
        own = _items(inputs[i])
        inputs[i] = np.arange(len(items), len(items) + own.size).reshape(own.shape)
        items += list(own.flat)
    if any(isinstance(value, Sizes) for value in inputs):
        return None
    pool, results = np.array(items, object), in_numpy(ctx.node, inputs) or []
    return [sizes_or_array(pool[np.ravel(numbers)].reshape(np.shape(numbers))) for numbers in results]


def _equal(a: Dim, b: Dim) -> bool | None:
    """None if only the device can tell."""
    if a == b:
        return True
    return False if bounds(a)[1] < bounds(b)[0] or bounds(b)[1] < bounds(a)[0] else None


def evaluate(ctx: Context) -> list[Any] | None:
    """A node's outputs. None if it is not shape arithmetic, or its results are not sizes."""
    name, graph = ctx.node.op_type, ctx.graph
    if name in folding.MEASURING:
        return [_shape_or_size(ctx)]
    if not all(value is None or isinstance(value, Sizes | np.ndarray) for value in ctx.inputs):
        return None
    if name in _MOVING:
        return _moved(ctx) if ctx.dtype(1 if name == "Where" else 0) in (INT32, INT64) else None
    if name == "Cast" and ctx.attr("to") in (INT32, INT64):
        return ctx.inputs
    if name == "Div" and any(bounds(n)[0] <= 0 <= bounds(n)[1] for n in _items(ctx.inputs[1]).flat):
        return None  # the operator itself checks for a zero
    if name in _BINARY:
        each = np.frompyfunc(partial(_binary, graph, name.lower()), 2, 1)
        return [sizes_or_array(np.asarray(fold_left(each, map(_items, ctx.inputs)), object))]
    if name in _REDUCTIONS and len(ctx.inputs[0].shape) == 1 and not ctx.attr("noop_with_empty_axes"):
        result = np.array(arithmetic(graph, _REDUCTIONS[name], *_items(ctx.inputs[0])), object)
        return [sizes_or_array(result.reshape((1,) if ctx.attr("keepdims", 1) else ()))]
    if name == "Equal":
        answers = np.asarray(np.frompyfunc(_equal, 2, 1)(*map(_items, ctx.inputs)), object)
        return None if None in answers.ravel().tolist() else [answers.astype(bool)]
    return None
