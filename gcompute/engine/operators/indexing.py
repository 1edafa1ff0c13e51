"""Operators that take or give indices."""

import math
from functools import partial

import numpy as np

from gcompute.core import INT64, Expr, Shape, View, call, dtypes
from gcompute.core import expressions as ex
from gcompute.core.checks import integer
from gcompute.core.geometry import axis_index, c_steps, inverse, with_item
from gcompute.engine.operators.shapes import checked_indices
from gcompute.engine.registry import EVERYTHING, NUMBERS, Context, operator
from gcompute.engine.values import Size, Value, padded_along
from gcompute.ir.index_maps import Table
from gcompute.ir.lowering import indexing, int64, selection, semantics, sorting
from gcompute.ir.lowering.int64 import Data

indexed = partial(operator, types=EVERYTHING)
_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")


def _input_and_axis(ctx: Context) -> tuple[Data, int]:
    """Without an "axis" attribute, the input is flattened."""
    x = ctx.value()
    return (int64.reshape(ctx.graph, x, [math.prod(x.shape)]), 0) if ctx.attr("axis") is None else (x, ctx.axis(0))


def _gather_by_constant(ctx: Context, x: View, axis: int, index: np.ndarray) -> View:
    """Evenly spaced indices give a view, and need no op."""
    flat = checked_indices(index, x.shape[axis]).ravel() % max(x.shape[axis], 1)
    steps = np.diff(flat).tolist() or [1]
    if flat.size and steps[0] > 0 and min(steps) == max(steps):
        picked = x.slice(axis, int(flat[0]), int(flat[-1]) + 1, steps[0])
    else:
        picked = ctx.graph.gather(x, {axis: Table(flat[:, None])})
        if ex.is_integer(x):
            ctx.graph.bounded(picked, *ctx.graph.bounds(x))
    return picked.resplit(axis, *index.shape)


@indexed("Gather", "axis")
def _gather(ctx: Context) -> Data:
    x, axis, index = ctx.value(), ctx.axis(0), ctx.inputs[1]
    if isinstance(index, np.ndarray) and not isinstance(ctx.inputs[0], np.ndarray):
        return int64.per_half(ctx.graph, partial(_gather_by_constant, ctx, axis=axis, index=index), x)
    return indexing.take(ctx.graph, x, [ctx.indices(ctx.value(1), x.shape[axis])], axis)


def _element_indices(ctx: Context, axis: int, index: Data) -> Expr:
    x, given = ctx.inputs[0], ctx.inputs[1].shape
    if len(given) != len(x.shape) or any(m > n for m, n in zip(with_item(given, axis, 0), x.shape, strict=True)):
        raise ValueError(f"indices of shape {given} do not fit shape {x.shape}")
    return ctx.indices(index, x.shape[axis])


@indexed("GatherElements", "axis")
def _gather_elements(ctx: Context) -> Data:
    axis, given = ctx.axis(0), ctx.value(1)
    index = _element_indices(ctx, axis, given.unbroadcast())
    return indexing.take_along(ctx.graph, ctx.value(), index, axis, given.shape)


def _index_tuples(ctx: Context, sizes: Shape) -> list[Expr]:
    index = ctx.value(1)
    if not index.shape or index.shape[-1] > len(sizes):
        raise ValueError(f"indices of shape {index.shape} do not fit shape {ctx.inputs[0].shape}")
    return [ctx.indices(index.at(-1, axis), sizes[axis]) for axis in range(index.shape[-1])]


@indexed("GatherND", "batch_dims")
def _gather_nd(ctx: Context) -> Data:
    x, batch = ctx.value(), integer("batch_dims", ctx.attr("batch_dims", 0), 0)
    if x.shape[:batch] != ctx.inputs[1].shape[:batch] or not ctx.inputs[1].shape[-1]:
        raise ValueError(f"indices of shape {ctx.inputs[1].shape} do not fit shape {x.shape}")
    return indexing.take(ctx.graph, x, _index_tuples(ctx, x.shape[batch:]), batch, batch)


def _scatter(ctx: Context, data: Data, targets: Expr, updates: Data) -> Data:
    graph, combine, dtype = ctx.graph, ctx.attr("reduction", "none"), ctx.dtype()
    if combine != "mean":
        return sorting.scatter(graph, data, targets, updates, None if combine == "none" else combine, dtype)
    one = 1 if dtypes.is_integer(dtype) else 1.0
    counts = sorting.scatter(graph, View.full(data.shape, one), targets, View.full(updates.shape, one), "add", dtype)
    sums = sorting.scatter(graph, data, targets, updates, "add", dtype)
    if dtypes.is_integer(dtype):  # they round down
        sums = semantics.binary(graph, "sub", sums, semantics.binary(graph, "mod", sums, counts, dtype), dtype)
    return semantics.binary(graph, "div", sums, counts, dtype)


def _where_valid(ctx: Context, targets: Expr) -> Expr:
    return targets if ctx.valid is None else call("where", ctx.valid, targets, indexing.NOWHERE)


def _scatter_elements(ctx: Context) -> Data:
    """Exporters often broadcast the indices along whole axes. Those axes are then scattered together, as slices."""
    x, axis, given = ctx.value(), ctx.axis(0), ctx.value(1)
    if given.shape != ctx.inputs[2].shape:
        raise ValueError(f"indices of shape {given.shape} do not fit updates of shape {ctx.inputs[2].shape}")
    index = ctx.graph.map(_where_valid(ctx, _element_indices(ctx, axis, given.unbroadcast())))
    sliced = [a for a, n in enumerate(x.shape) if a != axis and index.shape[a] == 1 and given.shape[a] == n]
    addressed = [a for a in range(index.rank) if a not in sliced]
    index = index.reshape([index.shape[a] for a in addressed])
    steps, position = c_steps([x.shape[a] for a in addressed]), addressed.index(axis)
    others = View.counter(tuple(given.shape[a] for a in addressed), with_item(steps, position, 0))
    targets = call("where", call("less", index, 0), index, call("add", call("mul", index, steps[position]), others))
    order = addressed + sliced
    return _scatter(ctx, x.permute(order), targets, ctx.value(2).permute(order)).permute(inverse(order))


indexed("ScatterElements", "axis", reduction=_REDUCTIONS)(_scatter_elements)
indexed("Scatter", "axis")(_scatter_elements)


def _replaces_all(ctx: Context, shape: Shape) -> bool:
    """Whether a ScatterND's constant indices name every slice, in order. So does `y[0] = x` for a batch of one."""
    indices = ctx.input(1)
    if not isinstance(indices, np.ndarray) or ctx.valid is not None or ctx.attr("reduction", "none") != "none":
        return False
    fits = indices.size == math.prod(shape) * len(shape) > 0
    return fits and np.array_equal(indices.reshape(-1, len(shape)).T, np.indices(shape).reshape(len(shape), -1))


@indexed("ScatterND", reduction=_REDUCTIONS)
def _scatter_nd(ctx: Context) -> Data:
    x, updates, (*leading, depth) = ctx.value(), ctx.value(2), ctx.inputs[1].shape
    if updates.shape != (*leading, *x.shape[depth:]):
        raise ValueError(f"updates of shape {updates.shape} do not fit indices {ctx.inputs[1].shape} into {x.shape}")
    if _replaces_all(ctx, x.shape[:depth]):
        return int64.reshape(ctx.graph, updates, x.shape)
    targets: Expr = View.full(tuple(leading), 0)
    if depth:
        targets = indexing.flat_offsets(_index_tuples(ctx, x.shape), c_steps(x.shape[:depth]))
    return _scatter(ctx, x, _where_valid(ctx, targets), updates)


@indexed("TensorScatter", "axis", mode=("linear", "circular"))
def _tensor_scatter(ctx: Context) -> Data:
    graph, past, update, axis = ctx.graph, ctx.value(), ctx.value(1), ctx.axis(-2)
    n, count = past.shape[axis], update.shape[axis]
    start: View | int = ctx.view(2).spread(0, len(past.shape)) if ctx.has_input(2) else 0
    position: Expr = call("sub", View.coordinate(past.shape, axis).unbroadcast(), start)
    if ctx.attr("mode") == "circular":
        position = call("mod", position, n)
    elif isinstance(start, View):
        outside = call("xor", call("less_unsigned", start, n - count + 1), 1)
        graph.assert_zero(outside, f"{ctx.node} would write outside its cache")
    index = graph.map(position)
    new = indexing.take_along(graph, update, index, axis, past.shape)
    return semantics.where(graph, call("less_unsigned", index, count), new, past)


@indexed("ReverseSequence", batch_axis=(0, 1), time_axis=(0, 1))
def _reverse_sequence(ctx: Context) -> Data:
    x, time, lengths = ctx.value(), ctx.attr("time_axis", 0), ctx.view(1)
    too_long = call("less_unsigned", x.shape[time], lengths)
    ctx.graph.assert_zero(too_long, f"{ctx.node} was given a length outside its axis")
    lengths = lengths.spread(ctx.attr("batch_axis", 1), len(x.shape))
    return indexing.reverse_sequence(ctx.graph, x, time, lengths)


@indexed("OneHot", "axis", static=(1,))
def _one_hot(ctx: Context) -> Data:
    graph, depth = ctx.graph, integer("depth", int(ctx.scalar(1)), 1)
    index = int64.saturated(graph, semantics.cast(graph, ctx.value(), ctx.dtype(), INT64))
    axis = axis_index(ctx.attr("axis", -1), index.rank + 1)
    index = index.reshape((*index.shape[:axis], 1, *index.shape[axis:]))
    counted = call("where", call("less", index, 0), call("add", index, depth), index) if ctx.opset >= 11 else index
    hot = graph.map(call("equal", counted, View.counter((depth,)).spread(axis, index.rank)))
    off_and_on = ctx.value(2)
    return semantics.where(graph, hot, off_and_on.at(0, 1), off_and_on.at(0, 0))


@operator("TopK", "axis largest sorted k", static=(1,), types=NUMBERS, outputs=2)
def _top_k(ctx: Context) -> list[Data]:
    graph, x, axis, count = ctx.graph, ctx.value(), ctx.axis(-1), ctx.scalar(1, ctx.attr("k"))
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, but the axis has {x.shape[axis]} elements")
    largest = bool(ctx.attr("largest", 1))
    if isinstance(x, View) and x.size and 0 < count <= selection.MAX_SMALL_K:
        return list(selection.top_few(graph, x, axis, count, largest))
    order = sorting.argsort(graph, semantics.in_signed_order(graph, x, ctx.dtype()), axis, count, largest)
    return [indexing.take_along(graph, x, order, axis), order]


def _as_mask(ctx: Context, index: int) -> View:
    mask = semantics.cast(ctx.graph, ctx.value(index), ctx.dtype(index), np.dtype(bool))
    assert isinstance(mask, View)
    return mask


@indexed("NonZero")
def _non_zero(ctx: Context) -> Value:
    mask = _as_mask(ctx, 0)
    found, count = indexing.nonzero(ctx.graph, mask)
    return padded_along(indexing.unravel(ctx.graph, found, mask.shape or (1,)), 1, Size.of(ctx.graph, count))


@indexed("Compress", "axis")
def _compress(ctx: Context) -> Value:
    x, axis = _input_and_axis(ctx)
    found, count = indexing.nonzero(ctx.graph, _as_mask(ctx, 1).slice(0, 0, x.shape[axis]))
    return padded_along(indexing.take(ctx.graph, x, [found], axis), axis, Size.of(ctx.graph, count))


@operator("Unique", "axis sorted", types=EVERYTHING, outputs=4)
def _unique(ctx: Context) -> list[Value]:
    graph, (x, axis) = ctx.graph, _input_and_axis(ctx)
    shape = x.shape[axis], math.prod(with_item(x.shape, axis, 1))
    keys = semantics.in_signed_order(graph, x, ctx.dtype())
    rows = int64.per_half(graph, lambda half: graph.reshape(half.move(axis, 0), shape), keys)
    (firsts, which, counts), count = sorting.unique(graph, rows, ctx.dtype(), bool(ctx.attr("sorted", 1)))
    size = Size.of(graph, count)
    values = padded_along(indexing.take(graph, x, [firsts], axis), axis, size)
    return [values, padded_along(firsts, 0, size), which, padded_along(counts, 0, size)]


@indexed("MaxUnpool", "kernel_shape pads strides", static=(2,))
def _max_unpool(ctx: Context) -> Data:
    x, window = ctx.view(), ctx.attr("kernel_shape")
    strides, pads = ctx.attr("strides", [1] * len(window)), ctx.attr("pads", [0] * 2 * len(window))
    size = [
        (n - 1) * s + k - sum(pads[a :: len(window)])
        for a, (n, s, k) in enumerate(zip(x.shape[2:], strides, window, strict=True))
    ]
    shape = tuple(ctx.static(2) or (*x.shape[:2], *size))
    targets = ctx.indices(ctx.value(1), math.prod(shape))
    flat = sorting.scatter(ctx.graph, View.full((math.prod(shape),), 0.0), targets, x, None, ctx.dtype())
    return int64.reshape(ctx.graph, flat, shape)
