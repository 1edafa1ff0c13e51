"""Operators that take or give indices."""

import math
from functools import partial
from typing import Any

import numpy as np

from gcompute.core import dtypes
from gcompute.core import expressions as ex
from gcompute.core.checks import integer
from gcompute.core.dtypes import INT64
from gcompute.core.expressions import Expr, op
from gcompute.core.geometry import Shape, axis_index, c_steps, inverse, with_item
from gcompute.core.views import View
from gcompute.engine.operators.shapes import checked_indices
from gcompute.engine.registry import EVERYTHING, NUMBERS, Node, operator
from gcompute.engine.values import Size, map_views, ragged
from gcompute.ir.index_maps import Table
from gcompute.ir.lowering import indexing, int64, semantics, sorting
from gcompute.ir.lowering.int64 import Data

indexed = partial(operator, types=EVERYTHING)
_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")


def _taken(node: Node, x: Data, indices: list[Expr], axis: int = 0, batch: int = 0) -> Data:
    return int64.by_halves(node.graph, lambda half: indexing.take(node.graph, half, indices, axis, batch), x)


def _flat(node: Node, x: Data) -> Data:
    return int64.by_halves(node.graph, lambda half: node.graph.reshape(half, (half.size,)), x)


def _by_table(node: Node, x: View, axis: int, index: np.ndarray) -> View:
    """Evenly spaced indices are a view."""
    flat = checked_indices(index, x.shape[axis]).ravel() % max(x.shape[axis], 1)
    steps = np.diff(flat).tolist() or [1]
    if flat.size and steps[0] > 0 and min(steps) == max(steps):
        picked = x.slice(axis, int(flat[0]), int(flat[-1]) + 1, steps[0])
    else:
        picked = node.graph.gather(x, {axis: Table(flat[:, None])})
        if ex.is_integer(x):
            node.graph.bounded(picked, *node.graph.bounds(x))
    return picked.resplit(axis, *index.shape)


@indexed("Gather", "axis")
def _gather(node: Node) -> Data:
    x, axis, index = node.value(), node.axis(0), node.inputs[1]
    if isinstance(index, np.ndarray) and not isinstance(node.inputs[0], np.ndarray):
        return int64.by_halves(node.graph, partial(_by_table, node, axis=axis, index=index), x)
    return _taken(node, x, [node.indices(node.value(1), x.shape[axis])], axis)


def _element_indices(node: Node, axis: int, index: Data) -> Expr:
    x, given = node.inputs[0], node.inputs[1].shape
    if len(given) != len(x.shape) or any(m > n for m, n in zip(with_item(given, axis, 0), x.shape, strict=True)):
        raise ValueError(f"indices of shape {given} do not fit shape {x.shape}")
    return node.indices(index, x.shape[axis])


@indexed("GatherElements", "axis")
def _gather_elements(node: Node) -> Data:
    axis, given = node.axis(0), node.value(1)
    index = _element_indices(node, axis, map_views(given, View.unbroadcast))
    return int64.by_halves(
        node.graph, lambda half: indexing.take_along(node.graph, half, index, axis, given.shape), node.value()
    )


def _tuples(node: Node, sizes: Shape) -> list[Expr]:
    index = node.value(1)
    if not index.shape or index.shape[-1] > len(sizes):
        raise ValueError(f"indices of shape {index.shape} do not fit shape {node.inputs[0].shape}")
    columns = (map_views(index, partial(View.at, axis=-1, index=a)) for a in range(index.shape[-1]))
    return [node.indices(column, n) for column, n in zip(columns, sizes, strict=False)]


@indexed("GatherND", "batch_dims")
def _gather_nd(node: Node) -> Data:
    x, batch = node.value(), integer("batch_dims", node.get("batch_dims", 0), 0)
    if x.shape[:batch] != node.inputs[1].shape[:batch] or not node.inputs[1].shape[-1]:
        raise ValueError(f"indices of shape {node.inputs[1].shape} do not fit shape {x.shape}")
    return _taken(node, x, _tuples(node, x.shape[batch:]), batch, batch)


def _scattered(node: Node, data: Data, targets: Expr, updates: Data) -> Data:
    graph, combine, dtype = node.graph, node.get("reduction", "none"), node.dtype()
    if combine != "mean":
        return sorting.scattered(graph, data, targets, updates, None if combine == "none" else combine, dtype)
    one = 1 if dtypes.is_integer(dtype) else 1.0
    counts = sorting.scattered(graph, View.full(data.shape, one), targets, View.full(updates.shape, one), "add", dtype)
    sums = sorting.scattered(graph, data, targets, updates, "add", dtype)
    if dtypes.is_integer(dtype):  # they round down
        sums = semantics.combined(graph, "sub", sums, semantics.combined(graph, "mod", sums, counts, dtype), dtype)
    return semantics.combined(graph, "div", sums, counts, dtype)


def _where_valid(node: Node, targets: Expr) -> Expr:
    return targets if node.valid is None else op("where", node.valid, targets, indexing.NOWHERE)


def _scatter_elements(node: Node) -> Data:
    """Axes along which the indices only repeat, as exporters make them, go together as one slice."""
    graph, x, axis, given = node.graph, node.value(), node.axis(0), node.value(1)
    if given.shape != node.inputs[2].shape:
        raise ValueError(f"indices of shape {given.shape} do not fit updates of shape {node.inputs[2].shape}")
    index = graph.map(_where_valid(node, _element_indices(node, axis, map_views(given, View.unbroadcast))))
    whole = [a for a, n in enumerate(x.shape) if a != axis and index.shape[a] == 1 and given.shape[a] == n]
    places = [a for a in range(index.rank) if a not in whole]
    shape, steps = tuple(given.shape[a] for a in places), c_steps([x.shape[a] for a in places])
    index = index.reshape([index.shape[a] for a in places])
    others = View.counter(shape, with_item(steps, places.index(axis), 0))
    targets = op("where", op("less", index, 0), index, op("add", op("mul", index, steps[places.index(axis)]), others))
    data, updates = (map_views(value, partial(View.permute, axes=places + whole)) for value in (x, node.value(2)))
    return map_views(_scattered(node, data, targets, updates), partial(View.permute, axes=inverse(places + whole)))


indexed("ScatterElements", "axis", reduction=_REDUCTIONS)(_scatter_elements)
indexed("Scatter", "axis")(_scatter_elements)


@indexed("ScatterND", reduction=_REDUCTIONS)
def _scatter_nd(node: Node) -> Data:
    x, updates, (*leading, depth) = node.value(), node.value(2), node.inputs[1].shape
    if updates.shape != (*leading, *x.shape[depth:]):
        raise ValueError(f"updates of shape {updates.shape} do not fit indices {node.inputs[1].shape} into {x.shape}")
    targets = (
        indexing.offsets_of(_tuples(node, x.shape), c_steps(x.shape[:depth])) if depth else View.full(tuple(leading), 0)
    )
    return _scattered(node, x, _where_valid(node, targets), updates)


@indexed("TensorScatter", "axis", mode=("linear", "circular"))
def _tensor_scatter(node: Node) -> Data:
    graph, past, update, axis = node.graph, node.value(), node.value(1), node.axis(-2)
    n, count = past.shape[axis], update.shape[axis]
    start: View | int = 0 if node.given(2) is None else node.view(2).spread(0, len(past.shape))
    place: Expr = op("sub", View.coordinate(past.shape, axis).unbroadcast(), start)
    if node.get("mode") == "circular":
        place = op("mod", place, n)
    elif isinstance(start, View):
        graph.forbid(
            op("xor", op("less_unsigned", start, n - count + 1), 1), f"{node.layer} would write outside its cache"
        )
    index = graph.map(place)
    new = int64.by_halves(graph, lambda half: indexing.take_along(graph, half, index, axis, past.shape), update)
    return semantics.where(graph, op("less_unsigned", index, count), new, past)


@indexed("ReverseSequence", batch_axis=(0, 1), time_axis=(0, 1))
def _reverse_sequence(node: Node) -> Data:
    x, time, lengths = node.value(), node.get("time_axis", 0), node.view(1)
    node.graph.forbid(op("less_unsigned", x.shape[time], lengths), f"{node.layer} was given a length outside its axis")
    lengths = lengths.spread(node.get("batch_axis", 1), len(x.shape))
    return int64.by_halves(node.graph, lambda half: indexing.reversed_within(node.graph, half, time, lengths), x)


@indexed("OneHot", "axis", static=(1,))
def _one_hot(node: Node) -> Data:
    graph, depth = node.graph, integer("depth", int(node.number("", None, 1)), 1)
    index = int64.saturated(graph, semantics.cast(graph, node.value(), node.dtype(), INT64))
    axis = axis_index(node.get("axis", -1), index.rank + 1)
    index = index.reshape((*index.shape[:axis], 1, *index.shape[axis:]))
    counted = op("where", op("less", index, 0), op("add", index, depth), index) if node.opset >= 11 else index
    off, on = (map_views(node.value(2), partial(View.at, axis=0, index=i)) for i in range(2))
    return semantics.where(
        graph, graph.map(op("equal", counted, View.counter((depth,)).spread(axis, index.rank))), on, off
    )


@operator("TopK", "axis largest sorted k", static=(1,), types=NUMBERS, outputs=2)
def _top_k(node: Node) -> list[Data]:
    graph, x, axis, count = node.graph, node.value(), node.axis(-1), node.number("k", None, 1)
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, but the axis has {x.shape[axis]} elements")
    keys = semantics.in_signed_order(graph, x, node.dtype())
    order = sorting.order_of(graph, keys, axis, count, bool(node.get("largest", 1)))
    return [int64.by_halves(graph, lambda half: indexing.take_along(graph, half, order, axis), x), order]


def _is_set(node: Node, index: int) -> View:
    mask = semantics.cast(node.graph, node.value(index), node.dtype(index), np.dtype(bool))
    assert isinstance(mask, View)
    return mask


@indexed("NonZero")
def _non_zero(node: Node) -> Any:
    mask = _is_set(node, 0)
    numbers, count = indexing.chosen(node.graph, mask)
    return ragged(indexing.unravelled(node.graph, numbers, mask.shape or (1,)), (None, Size.of(node.graph, count)))


@indexed("Compress", "axis")
def _compress(node: Node) -> Any:
    x, axis = (_flat(node, node.value()), 0) if node.get("axis") is None else (node.value(), node.axis(0))
    numbers, count = indexing.chosen(node.graph, _is_set(node, 1).slice(0, 0, x.shape[axis]))
    return ragged(_taken(node, x, [numbers], axis), with_item((None,) * len(x.shape), axis, Size.of(node.graph, count)))


@operator("Unique", "axis sorted", types=EVERYTHING, outputs=4)
def _unique(node: Node) -> list[Any]:
    graph = node.graph
    x, axis = (_flat(node, node.value()), 0) if node.get("axis") is None else (node.value(), node.axis(0))
    shape = x.shape[axis], math.prod(with_item(x.shape, axis, 1))
    rows = int64.by_halves(
        graph, lambda half: graph.reshape(half.move(axis, 0), shape), semantics.in_signed_order(graph, x, node.dtype())
    )
    (firsts, which, counts), count = sorting.distinct(graph, rows, node.dtype(), bool(node.get("sorted", 1)))
    size = Size.of(graph, count)
    values = ragged(_taken(node, x, [firsts], axis), with_item((None,) * len(x.shape), axis, size))
    return [values, ragged(firsts, (size,)), which, ragged(counts, (size,))]


@indexed("MaxUnpool", "kernel_shape pads strides", static=(2,))
def _max_unpool(node: Node) -> Data:
    x, window = node.view(), node.get("kernel_shape")
    strides, pads = node.get("strides", [1] * len(window)), node.get("pads", [0] * 2 * len(window))
    size = [
        (n - 1) * s + k - sum(pads[a :: len(window)])
        for a, (n, s, k) in enumerate(zip(x.shape[2:], strides, window, strict=True))
    ]
    shape = tuple(node.get("", None, 2) or (*x.shape[:2], *size))
    targets = node.indices(node.value(1), math.prod(shape))
    flat: Any = sorting.scattered(node.graph, View.full((math.prod(shape),), 0.0), targets, x, None, node.dtype())
    return flat.reshape(shape)
