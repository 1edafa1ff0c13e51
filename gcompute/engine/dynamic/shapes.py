"""Rules for the operators that move elements."""

import math
from functools import partial
from typing import Any

import numpy as np

from gcompute.core.dtypes import INT32
from gcompute.core.expressions import call
from gcompute.core.geometry import axis_indices, with_item
from gcompute.core.views import View
from gcompute.engine.dynamic import sizes
from gcompute.engine.dynamic.rules import DynamicContext, rule, with_lengths
from gcompute.engine.dynamic.sizes import combined
from gcompute.engine.operators import shapes
from gcompute.engine.values import Dim, Size, Sizes, bounds, cut
from gcompute.ir.lowering import indexing, int64


def _capacity(numbers: list[Dim]) -> np.ndarray:
    return np.array([max(bounds(n)[1], 0) for n in numbers], np.int64)


def _assume_not_negative(dyn: DynamicContext, numbers: list[Dim]) -> None:
    for n in numbers:
        dyn.assume_equal(combined(dyn.ctx.graph, "min", n, 0), 0)


@rule("Transpose")
def _transpose(dyn: DynamicContext) -> list[Any]:
    return with_lengths(dyn.plain(), [dyn.lengths()[axis] for axis in shapes.permutation(dyn.ctx)])


@rule("Squeeze")
def _squeeze(dyn: DynamicContext) -> list[Any]:
    lengths, given = dyn.lengths(), dyn.ctx.get("axes", index=1)
    axes = axis_indices(given, len(lengths)) if given not in (None, []) else range(len(lengths))
    if any(lengths[axis] for axis in axes):
        raise dyn.give_up()
    return with_lengths(dyn.plain(), [size for axis, size in enumerate(lengths) if axis not in axes])


@rule("Unsqueeze")
def _unsqueeze(dyn: DynamicContext) -> list[Any]:
    (result,), lengths = dyn.plain(), iter(dyn.lengths())
    axes = axis_indices(dyn.ctx.get("axes", index=1), len(result.shape))
    return with_lengths([result], [None if axis in axes else next(lengths) for axis in range(len(result.shape))])


@rule("Split")
def _split(dyn: DynamicContext) -> list[Any]:
    if dyn.lengths()[dyn.ctx.axis(0)]:
        raise dyn.give_up()
    return with_lengths(dyn.plain(), dyn.lengths())


@rule("Flatten")
def _flatten(dyn: DynamicContext) -> list[Any]:
    axis, extents = dyn.ctx.get("axis", 1), dyn.extents()
    return _reshaped(dyn, [sizes.total(dyn.ctx.graph, "mul", [1, *part]) for part in (extents[:axis], extents[axis:])])


@rule("Reshape")
def _reshape(dyn: DynamicContext) -> list[Any]:
    wanted, extents = dyn.numbers(1, "shape"), dyn.extents()
    if not dyn.ctx.get("allowzero"):
        wanted = [extents[axis] if n == 0 and axis < len(extents) else n for axis, n in enumerate(wanted)]
        for n, length in zip(wanted, dyn.lengths(), strict=False):
            if isinstance(n, Size) and not length and -1 in wanted:  # as a 0, it too would stand for the input's
                dyn.assume_equal(combined(dyn.ctx.graph, "min", n, 1), 1)
    return _reshaped(dyn, wanted)


def _reshaped(dyn: DynamicContext, wanted: list[Dim]) -> list[Any]:
    """One axis varies, before and after, and what comes before it has the same size. So each row keeps its start."""
    graph, data = dyn.ctx.graph, dyn.data()
    varying = [(axis, size) for axis, size in enumerate(dyn.lengths()) if size]
    new = [axis for axis, n in enumerate(wanted) if isinstance(n, Size)] or [a for a, n in enumerate(wanted) if n == -1]
    if len(varying) != 1 or len(new) > 1 or 0 in data.shape:
        raise dyn.give_up()
    ((axis, length),) = varying
    outer, inner = math.prod(data.shape[:axis]), math.prod(data.shape[axis + 1 :])
    shape = [n if isinstance(n, int) and a not in new else 1 for a, n in enumerate(wanted)]
    if -1 in shape:  # beside a size, which is taken to be the input's, or what that is a multiple of
        shape[shape.index(-1)] = outer * inner * sizes.ratio(length, wanted[new[0]]) // max(-math.prod(shape), 1)
    row = combined(graph, "mul", length, inner)
    if not new:
        count, rest = divmod(math.prod(shape), outer * inner)
        if rest or count > data.shape[axis]:
            raise dyn.give_up()
        dyn.assume_equal(length, count)
        return [
            int64.per_half(graph, partial(graph.reshape, shape=shape), cut(data, with_item(data.shape, axis, count)))
        ]

    (place,) = new
    step = math.prod(shape[place + 1 :])
    if math.prod(shape[:place]) != outer or step < 1 or (data.shape[axis] * inner) % step:
        raise dyn.give_up()
    size = combined(graph, "mul", length, inner // step) if not inner % step else combined(graph, "div", row, step)
    if inner % step:
        dyn.assume_equal(combined(graph, "mul", size, step), row)
    if isinstance(wanted[place], Size):
        dyn.assume_equal(size, wanted[place])
    shape[place] = data.shape[axis] * inner // step
    result = int64.per_half(graph, partial(graph.reshape, shape=shape), data)
    return with_lengths([result], with_item((None,) * len(shape), place, size))


@rule("Slice")
def _slice(dyn: DynamicContext) -> list[Any]:
    ctx, graph, extents = dyn.ctx, dyn.ctx.graph, dyn.extents()
    dyn.only(0, 2)
    starts, ends = ctx.get("starts", index=1), dyn.numbers(2, "ends")
    axes = axis_indices(ctx.get("axes", range(len(starts)), 3), len(extents), "axes")
    for axis, start, end, step in zip(axes, starts, ends, ctx.get("steps", [1] * len(starts), 4), strict=True):
        if isinstance(extents[axis], Size) or isinstance(end, Size):
            if min(start, step - 1, bounds(end)[0]) < 0:
                raise dyn.give_up()
            span = combined(graph, "max", combined(graph, "sub", combined(graph, "min", extents[axis], end), start), 0)
            extents[axis] = combined(graph, "div", combined(graph, "add", span, step - 1), step)
    furthest = np.array([bounds(end)[1] for end in ends], np.int64)
    return with_lengths(dyn.plain({2: furthest} if isinstance(ctx.input(2), Sizes) else {}), extents)


@rule("ConstantOfShape")
def _constant_of_shape(dyn: DynamicContext) -> list[Any]:
    shape = dyn.numbers(0)
    dyn.require_capacity(_capacity(shape).tolist())
    _assume_not_negative(dyn, shape)
    return with_lengths(dyn.plain({0: _capacity(shape)}), shape)


@rule("Expand")
def _expand(dyn: DynamicContext) -> list[Any]:
    own, wanted, data = dyn.extents(), dyn.numbers(1), dyn.data()
    rank = max(len(own), len(wanted))
    own, wanted = ([1] * (rank - len(numbers)) + list(numbers) for numbers in (own, wanted))
    capacity = [1] * (rank - len(data.shape)) + list(data.shape)
    for axis, n in enumerate(wanted):
        if own[axis] == 1:
            _assume_not_negative(dyn, [n])
            own[axis], capacity[axis] = n, bounds(n)[1]
        elif n != 1:
            dyn.assume_equal(own[axis], n)
    dyn.require_capacity(capacity)
    return with_lengths(dyn.plain({1: np.array(capacity, np.int64)}), own)


@rule("Range")
def _range(dyn: DynamicContext) -> list[Any]:
    start, stop, step = (np.ravel(np.array(dyn.numbers(i), object))[0] for i in range(3))
    dyn.only(1)
    if step < 1:
        raise dyn.give_up()
    graph = dyn.ctx.graph
    count = combined(graph, "div", combined(graph, "add", combined(graph, "max", stop, start), step - 1 - start), step)
    dyn.require_capacity([bounds(count)[1]])
    return with_lengths(dyn.plain({1: np.array(bounds(stop)[1])}), [count])


@rule("Pad")
def _pad(dyn: DynamicContext) -> list[Any]:
    ctx, extents, pads = dyn.ctx, dyn.extents(), dyn.numbers(1, "pads")
    dyn.only(0, 1)
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    if ctx.get("mode", "constant") != "constant" or ctx.input(3) is not None:
        raise dyn.give_up()
    if any(isinstance(n, Size) or n < 0 for n in before):
        raise dyn.give_up()
    _assume_not_negative(dyn, after)
    filled = dyn.filled(0, np.ravel(ctx.get("value", 0, 2))[0].item())
    results = dyn.plain({0: filled, 1: _capacity(pads)})
    return with_lengths(
        results, [sizes.total(ctx.graph, "add", each) for each in zip(before, extents, after, strict=True)]
    )


@rule("Concat")
def _concat(dyn: DynamicContext) -> list[Any]:
    graph, axis, parts = dyn.ctx.graph, dyn.ctx.axis(0), range(len(dyn.ctx.inputs))
    inputs, lengths = dyn.aligned(parts, spared=axis)
    extents, (joined,) = [dyn.extents(i)[axis] for i in parts], dyn.plain(inputs)
    if not any(isinstance(n, Size) for n in extents[:-1]):
        return with_lengths([joined], with_item(lengths, axis, sizes.total(graph, "add", extents)))
    # The gaps between the parts are closed.
    capacities = [inputs[i].shape[axis] for i in parts]
    part = View.constant(np.repeat(np.arange(len(capacities), dtype=INT32), capacities))
    place = View.constant(np.concatenate([np.arange(capacity, dtype=INT32) for capacity in capacities]))
    counts = Sizes(np.array(extents, object)).on_device(graph)
    numbers, count = indexing.nonzero(graph, graph.map(call("less", place, indexing.take(graph, counts, [part]))))
    closed = int64.per_half(graph, lambda half: indexing.take(graph, half, [numbers], axis), joined)
    return with_lengths([closed], with_item(lengths, axis, Size.of(graph, count)))
