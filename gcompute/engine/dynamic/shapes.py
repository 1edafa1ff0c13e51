"""Rules for the operators that move elements."""

import math
from functools import partial
from typing import Any

import numpy as np

from gcompute.core.dtypes import INT32
from gcompute.core.expressions import op
from gcompute.core.geometry import axis_indices, with_item
from gcompute.core.views import View
from gcompute.engine.dynamic import sizes
from gcompute.engine.dynamic.rules import Use, rule, with_lengths
from gcompute.engine.dynamic.sizes import combined
from gcompute.engine.operators import shapes
from gcompute.engine.values import Number, Size, Sizes, bounds, cut
from gcompute.ir.lowering import indexing, int64


def _room(numbers: list[Number]) -> np.ndarray:
    return np.array([max(bounds(n)[1], 0) for n in numbers], np.int64)


def _assume_not_negative(use: Use, numbers: list[Number]) -> None:
    for n in numbers:
        use.assume_equal(combined(use.node.graph, "min", n, 0), 0)


@rule("Transpose")
def _transpose(use: Use) -> list[Any]:
    return with_lengths(use.plain(), [use.lengths()[axis] for axis in shapes.permutation(use.node)])


@rule("Squeeze")
def _squeeze(use: Use) -> list[Any]:
    lengths, given = use.lengths(), use.node.get("axes", index=1)
    axes = axis_indices(given, len(lengths)) if given not in (None, []) else range(len(lengths))
    if any(lengths[axis] for axis in axes):
        raise use.give_up()
    return with_lengths(use.plain(), [size for axis, size in enumerate(lengths) if axis not in axes])


@rule("Unsqueeze")
def _unsqueeze(use: Use) -> list[Any]:
    (result,), lengths = use.plain(), iter(use.lengths())
    axes = axis_indices(use.node.get("axes", index=1), len(result.shape))
    return with_lengths([result], [None if axis in axes else next(lengths) for axis in range(len(result.shape))])


@rule("Split")
def _split(use: Use) -> list[Any]:
    if use.lengths()[use.node.axis(0)]:
        raise use.give_up()
    return with_lengths(use.plain(), use.lengths())


@rule("Flatten")
def _flatten(use: Use) -> list[Any]:
    axis, extents = use.node.get("axis", 1), use.extents()
    return _reshaped(use, [sizes.total(use.node.graph, "mul", [1, *part]) for part in (extents[:axis], extents[axis:])])


@rule("Reshape")
def _reshape(use: Use) -> list[Any]:
    wanted, extents = use.numbers(1, "shape"), use.extents()
    if not use.node.get("allowzero"):
        wanted = [extents[axis] if n == 0 and axis < len(extents) else n for axis, n in enumerate(wanted)]
        for n, length in zip(wanted, use.lengths(), strict=False):
            if isinstance(n, Size) and not length and -1 in wanted:  # as a 0, it too would stand for the input's
                use.assume_equal(combined(use.node.graph, "min", n, 1), 1)
    return _reshaped(use, wanted)


def _reshaped(use: Use, wanted: list[Number]) -> list[Any]:
    """One axis varies, before and after, and what comes before it has the same size. So each row keeps its start."""
    graph, data = use.node.graph, use.data()
    varying = [(axis, size) for axis, size in enumerate(use.lengths()) if size]
    new = [axis for axis, n in enumerate(wanted) if isinstance(n, Size)] or [a for a, n in enumerate(wanted) if n == -1]
    if len(varying) != 1 or len(new) > 1 or 0 in data.shape:
        raise use.give_up()
    ((axis, length),) = varying
    outer, inner = math.prod(data.shape[:axis]), math.prod(data.shape[axis + 1 :])
    shape = [n if isinstance(n, int) and a not in new else 1 for a, n in enumerate(wanted)]
    if -1 in shape:  # beside a size, which is taken to be the input's, or what that is a multiple of
        shape[shape.index(-1)] = outer * inner * sizes.ratio(length, wanted[new[0]]) // max(-math.prod(shape), 1)
    row = combined(graph, "mul", length, inner)
    if not new:
        count, rest = divmod(math.prod(shape), outer * inner)
        if rest or count > data.shape[axis]:
            raise use.give_up()
        use.assume_equal(length, count)
        return [
            int64.by_halves(graph, partial(graph.reshape, shape=shape), cut(data, with_item(data.shape, axis, count)))
        ]

    (place,) = new
    step = math.prod(shape[place + 1 :])
    if math.prod(shape[:place]) != outer or step < 1 or (data.shape[axis] * inner) % step:
        raise use.give_up()
    size = combined(graph, "mul", length, inner // step) if not inner % step else combined(graph, "div", row, step)
    if inner % step:
        use.assume_equal(combined(graph, "mul", size, step), row)
    if isinstance(wanted[place], Size):
        use.assume_equal(size, wanted[place])
    shape[place] = data.shape[axis] * inner // step
    result = int64.by_halves(graph, partial(graph.reshape, shape=shape), data)
    return with_lengths([result], with_item((None,) * len(shape), place, size))


@rule("Slice")
def _slice(use: Use) -> list[Any]:
    node, graph, extents = use.node, use.node.graph, use.extents()
    use.only(0, 2)
    starts, ends = node.get("starts", index=1), use.numbers(2, "ends")
    axes = axis_indices(node.get("axes", range(len(starts)), 3), len(extents), "axes")
    for axis, start, end, step in zip(axes, starts, ends, node.get("steps", [1] * len(starts), 4), strict=True):
        if isinstance(extents[axis], Size) or isinstance(end, Size):
            if min(start, step - 1, bounds(end)[0]) < 0:
                raise use.give_up()
            span = combined(graph, "max", combined(graph, "sub", combined(graph, "min", extents[axis], end), start), 0)
            extents[axis] = combined(graph, "div", combined(graph, "add", span, step - 1), step)
    furthest = np.array([bounds(end)[1] for end in ends], np.int64)
    return with_lengths(use.plain({2: furthest} if isinstance(node.given(2), Sizes) else {}), extents)


@rule("ConstantOfShape")
def _constant_of_shape(use: Use) -> list[Any]:
    shape = use.numbers(0)
    use.require_room(_room(shape).tolist())
    _assume_not_negative(use, shape)
    return with_lengths(use.plain({0: _room(shape)}), shape)


@rule("Expand")
def _expand(use: Use) -> list[Any]:
    own, wanted, data = use.extents(), use.numbers(1), use.data()
    rank = max(len(own), len(wanted))
    own, wanted = ([1] * (rank - len(numbers)) + list(numbers) for numbers in (own, wanted))
    room = [1] * (rank - len(data.shape)) + list(data.shape)
    for axis, n in enumerate(wanted):
        if own[axis] == 1:
            _assume_not_negative(use, [n])
            own[axis], room[axis] = n, bounds(n)[1]
        elif n != 1:
            use.assume_equal(own[axis], n)
    use.require_room(room)
    return with_lengths(use.plain({1: np.array(room, np.int64)}), own)


@rule("Range")
def _range(use: Use) -> list[Any]:
    start, stop, step = (np.ravel(np.array(use.numbers(i), object))[0] for i in range(3))
    use.only(1)
    if step < 1:
        raise use.give_up()
    graph = use.node.graph
    count = combined(graph, "div", combined(graph, "add", combined(graph, "max", stop, start), step - 1 - start), step)
    use.require_room([bounds(count)[1]])
    return with_lengths(use.plain({1: np.array(bounds(stop)[1])}), [count])


@rule("Pad")
def _pad(use: Use) -> list[Any]:
    node, extents, pads = use.node, use.extents(), use.numbers(1, "pads")
    use.only(0, 1)
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    if node.get("mode", "constant") != "constant" or node.given(3) is not None:
        raise use.give_up()
    if any(isinstance(n, Size) or n < 0 for n in before):
        raise use.give_up()
    _assume_not_negative(use, after)
    filled = use.filled(0, np.ravel(node.get("value", 0, 2))[0].item())
    results = use.plain({0: filled, 1: _room(pads)})
    return with_lengths(
        results, [sizes.total(node.graph, "add", each) for each in zip(before, extents, after, strict=True)]
    )


@rule("Concat")
def _concat(use: Use) -> list[Any]:
    graph, axis, parts = use.node.graph, use.node.axis(0), range(len(use.node.inputs))
    inputs, lengths = use.aligned(parts, spared=axis)
    extents, (joined,) = [use.extents(i)[axis] for i in parts], use.plain(inputs)
    if not any(isinstance(n, Size) for n in extents[:-1]):
        return with_lengths([joined], with_item(lengths, axis, sizes.total(graph, "add", extents)))
    # The gaps between the parts are closed.
    rooms = [inputs[i].shape[axis] for i in parts]
    part = View.constant(np.repeat(np.arange(len(rooms), dtype=INT32), rooms))
    place = View.constant(np.concatenate([np.arange(room, dtype=INT32) for room in rooms]))
    counts = Sizes(np.array(extents, object)).on_device(graph)
    numbers, count = indexing.chosen(graph, graph.map(op("less", place, indexing.take(graph, counts, [part]))))
    closed = int64.by_halves(graph, lambda half: indexing.take(graph, half, [numbers], axis), joined)
    return with_lengths([closed], with_item(lengths, axis, Size.of(graph, count)))
