"""Dynamic-shape rules for the operators that move elements."""

import math
from typing import Any

import numpy as np

from gcompute.core import INT32, View, call
from gcompute.core.geometry import axis_indices, with_item
from gcompute.engine.dynamic import sizes
from gcompute.engine.dynamic.rules import DynamicContext, rule, with_lengths
from gcompute.engine.operators import shapes
from gcompute.engine.values import Dim, Padded, Size, Sizes, bounds, padded_along
from gcompute.ir.lowering import indexing, int64
from gcompute.ir.lowering.int64 import Data


def _capacity(dims: list[Dim]) -> np.ndarray:
    return np.array([max(bounds(n)[1], 0) for n in dims], np.int64)


@rule("Transpose")
def _transpose(dyn: DynamicContext) -> list[Any]:
    return with_lengths(dyn.run(), [dyn.lengths()[axis] for axis in shapes.permutation(dyn.ctx)])


@rule("Squeeze")
def _squeeze(dyn: DynamicContext) -> list[Any]:
    lengths, given = dyn.lengths(), dyn.ctx.attr("axes", index=1)
    axes = axis_indices(given, len(lengths)) if given not in (None, []) else range(len(lengths))
    dyn.break_if(any(lengths[axis] for axis in axes))
    return with_lengths(dyn.run(), [size for axis, size in enumerate(lengths) if axis not in axes])


@rule("Unsqueeze")
def _unsqueeze(dyn: DynamicContext) -> list[Any]:
    (result,), lengths = dyn.run(), iter(dyn.lengths())
    axes = axis_indices(dyn.ctx.attr("axes", index=1), len(result.shape))
    return with_lengths([result], [None if axis in axes else next(lengths) for axis in range(len(result.shape))])


@rule("Split")
def _split(dyn: DynamicContext) -> list[Any]:
    dyn.break_if(dyn.lengths()[dyn.ctx.axis(0)])
    return with_lengths(dyn.run(), dyn.lengths())


@rule("Flatten")
def _flatten(dyn: DynamicContext) -> list[Any]:
    axis, dims = dyn.ctx.attr("axis", 1), dyn.dims()
    return [_reshaped(dyn, [dyn.arithmetic("mul", 1, *part) for part in (dims[:axis], dims[axis:])])]


@rule("Reshape")
def _reshape(dyn: DynamicContext) -> list[Any]:
    wanted, dims = dyn.static(1), dyn.dims()
    if not dyn.ctx.attr("allowzero"):
        wanted = [dims[axis] if n == 0 and axis < len(dims) else n for axis, n in enumerate(wanted)]
        for n, length in zip(wanted, dyn.lengths(), strict=False):
            if isinstance(n, Size) and not length and -1 in wanted:  # if it were 0, it too would copy the input's
                dyn.assume_at_least(n, 1)
    return [_reshaped(dyn, wanted)]


def _reshaped(dyn: DynamicContext, wanted: list[Dim]) -> Padded | Data:
    """Handles an input with one dynamic axis, and a result with at most one."""
    old_axes = [axis for axis, size in enumerate(dyn.lengths()) if size]
    new_axes = [axis for axis, n in enumerate(wanted) if isinstance(n, Size)]
    new_axes = new_axes or [axis for axis, n in enumerate(wanted) if n == -1]
    dyn.break_if(len(old_axes) != 1 or len(new_axes) > 1 or 0 in dyn.data().shape)
    if new_axes:
        return _to_dynamic_shape(dyn, old_axes[0], wanted, new_axes[0])
    return _to_static_shape(dyn, old_axes[0], [bounds(n)[1] for n in wanted])


def _to_static_shape(dyn: DynamicContext, axis: int, shape: list[int]) -> Data:
    """The shape implies a length for the dynamic axis. Guard on that, and drop the padding."""
    data = dyn.data()
    length, rest = divmod(math.prod(shape), math.prod(with_item(data.shape, axis, 1)))
    dyn.break_if(rest or length > data.shape[axis])
    dyn.assume_equal(dyn.dims()[axis], length)
    return int64.reshape(dyn.ctx.graph, data.slice(axis, 0, length), shape)


def _to_dynamic_shape(dyn: DynamicContext, axis: int, wanted: list[Dim], new_axis: int) -> Padded | Data:
    """From (outer, length, inner) to (outer, new_length, new_inner), where only the middle axes are dynamic.

    As `outer` is the same, each row's padding stays at its end, so it is enough to reshape the padded tensor.
    """
    data, length = dyn.data(), dyn.dims()[axis]
    outer, capacity, inner = math.prod(data.shape[:axis]), data.shape[axis], math.prod(data.shape[axis + 1 :])
    shape = [1 if a == new_axis else bounds(n)[1] for a, n in enumerate(wanted)]
    if -1 in shape:  # infer it as if the wanted size were `length`, or a known fraction of that. A guard checks below
        others = max(-math.prod(shape), 1)
        shape[shape.index(-1)] = outer * inner * sizes.ratio(length, wanted[new_axis]) // others
    new_inner = math.prod(shape[new_axis + 1 :])
    dyn.break_if(math.prod(shape[:new_axis]) != outer or new_inner < 1 or capacity * inner % new_inner)

    if inner % new_inner == 0:
        new_length = dyn.arithmetic("mul", length, inner // new_inner)
    else:
        row = dyn.arithmetic("mul", length, inner)
        new_length = dyn.arithmetic("div", row, new_inner)
        dyn.assume_equal(dyn.arithmetic("mul", new_length, new_inner), row)
    if isinstance(wanted[new_axis], Size):
        dyn.assume_equal(new_length, wanted[new_axis])
    shape[new_axis] = capacity * inner // new_inner
    return padded_along(int64.reshape(dyn.ctx.graph, data, shape), new_axis, new_length)


@rule("Slice")
def _slice(dyn: DynamicContext) -> list[Any]:
    ctx, dims = dyn.ctx, dyn.dims()
    dyn.allow_dynamic(0, 2)
    starts, ends = ctx.attr("starts", index=1), dyn.static(2, ctx.attr("ends"))
    axes = axis_indices(ctx.attr("axes", range(len(starts)), index=3), len(dims), "axes")
    for axis, start, end, step in zip(axes, starts, ends, ctx.static(4, [1] * len(starts)), strict=True):
        if isinstance(dims[axis], Size) or isinstance(end, Size):
            dyn.break_if(start < 0 or step < 1 or bounds(end)[0] < 0)
            span = dyn.arithmetic("max", dyn.arithmetic("sub", dyn.arithmetic("min", dims[axis], end), start), 0)
            dims[axis] = dyn.arithmetic("div", dyn.arithmetic("add", span, step - 1), step)
    furthest = np.array([bounds(end)[1] for end in ends], np.int64)
    return with_lengths(dyn.run({2: furthest} if isinstance(ctx.input(2), Sizes) else {}), dims)


@rule("ConstantOfShape")
def _constant_of_shape(dyn: DynamicContext) -> list[Any]:
    shape = dyn.static(0)
    dyn.check_capacity(_capacity(shape).tolist())
    for n in shape:
        dyn.assume_at_least(n, 0)
    return with_lengths(dyn.run({0: _capacity(shape)}), shape)


@rule("Expand")
def _expand(dyn: DynamicContext) -> list[Any]:
    dims, wanted, capacity = dyn.dims(), dyn.static(1), list(dyn.data().shape)
    rank = max(len(dims), len(wanted))
    for shape in (dims, wanted, capacity):
        shape[:0] = [1] * (rank - len(shape))
    for axis, n in enumerate(wanted):
        if dims[axis] == 1:
            dyn.assume_at_least(n, 0)
            dims[axis], capacity[axis] = n, bounds(n)[1]
        elif n != 1:
            dyn.assume_equal(dims[axis], n)
    dyn.check_capacity(capacity)
    return with_lengths(dyn.run({1: np.array(capacity, np.int64)}), dims)


@rule("Range")
def _range(dyn: DynamicContext) -> list[Any]:
    start, stop, step = map(dyn.scalar, range(3))
    dyn.allow_dynamic(1)
    dyn.break_if(step < 1)
    count = dyn.arithmetic("div", dyn.arithmetic("add", dyn.arithmetic("max", stop, start), step - 1 - start), step)
    dyn.check_capacity([bounds(count)[1]])
    return with_lengths(dyn.run({1: np.array(bounds(stop)[1])}), [count])


@rule("Pad")
def _pad(dyn: DynamicContext) -> list[Any]:
    ctx, pads = dyn.ctx, dyn.static(1, dyn.ctx.attr("pads"))
    dyn.allow_dynamic(0, 1)
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    dyn.break_if(ctx.attr("mode", "constant") != "constant" or ctx.has_input(3))
    dyn.break_if(any(isinstance(n, Size) or n < 0 for n in before))
    for n in after:
        dyn.assume_at_least(n, 0)
    results = dyn.run({0: dyn.filled(0, dyn.scalar(2, ctx.attr("value", 0))), 1: _capacity(pads)})
    return with_lengths(results, [dyn.arithmetic("add", *each) for each in zip(before, dyn.dims(), after, strict=True)])


@rule("Concat")
def _concat(dyn: DynamicContext) -> list[Any]:
    graph, axis, parts = dyn.ctx.graph, dyn.ctx.axis(0), range(len(dyn.ctx.inputs))
    inputs, lengths = dyn.aligned(parts, except_axis=axis)
    dims = [dyn.dims(i)[axis] for i in parts]
    (joined,) = dyn.run(inputs)
    if not any(isinstance(n, Size) for n in dims[:-1]):
        return with_lengths([joined], with_item(lengths, axis, dyn.arithmetic("add", *dims)))
    # There is padding between the parts, so gather the elements that lie within their own part's length.
    capacities = [inputs[i].shape[axis] for i in parts]
    if len(capacities) == 2:
        position, length = View.counter((sum(capacities),)), sizes.as_operand(dims[0])
        in_second = call("min", call("sub", call("add", position, capacities[0]), length), sum(capacities) - 1)
        found = indexing.take(graph, joined, [call("where", call("less", position, length), position, in_second)], axis)
        return with_lengths([found], with_item(lengths, axis, dyn.arithmetic("add", *dims)))
    part = View.constant(np.repeat(np.arange(len(capacities), dtype=INT32), capacities))
    position = View.constant(np.concatenate([np.arange(capacity, dtype=INT32) for capacity in capacities]))
    counts = Sizes(np.array(dims, object)).on_device(graph)
    kept, count = indexing.nonzero(graph, graph.map(call("less", position, indexing.take(graph, counts, [part]))))
    return with_lengths([indexing.take(graph, joined, [kept], axis)], with_item(lengths, axis, Size.of(graph, count)))
