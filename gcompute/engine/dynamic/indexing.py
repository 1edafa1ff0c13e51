"""Rules for the operators that take or give indices."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gcompute.core import expressions as ex
from gcompute.core.expressions import op
from gcompute.core.geometry import with_item
from gcompute.core.views import View
from gcompute.engine.dynamic.rules import MOST_ROOM, Use, rule, with_lengths
from gcompute.engine.dynamic.sizes import combined, term
from gcompute.engine.values import Number, Size, Wait, bounds, cut, map_views
from gcompute.ir.lowering import int64


def _checked(use: Use, index: int64.Data, valid: ex.Expr | None, size: Number, room: int) -> View:
    """Indices into an axis of that true size, counted from its start; in the padding, 0."""
    counted = replace(use.node, valid=valid).indices(map_views(index, View.unbroadcast), term(size))
    inside = op("clip", counted if valid is None else op("where", valid, counted, 0), 0, room - 1)
    return use.node.graph.bounded(inside, 0, room - 1).broadcast(index.shape)


def _along(use: Use, axis: int) -> dict[int, Any]:
    """The second input as checked indices, if the operator's own check will not do."""
    if not any(use.lengths(1)) and not use.lengths()[axis]:
        return {}
    return {1: _checked(use, use.data(1), use.valid(1), use.extents()[axis], use.data().shape[axis])}


def _in_tuples(use: Use) -> tuple[dict[int, Any], int]:
    """The same for tuples of indices; and how long those are."""
    index, depth, valid = use.data(1), use.data(1).shape[-1], use.valid(1)
    if use.lengths(1)[-1] or use.node.get("batch_dims") or not depth:
        raise use.give_up()
    columns = [
        _checked(
            use, map_views(index, partial(View.slice, axis=-1, start=a, stop=a + 1)), valid, size, use.data().shape[a]
        )
        for a, size in enumerate(use.extents()[:depth])
    ]
    return {1: columns[0] if depth == 1 else use.node.graph.concat(columns, len(index.shape) - 1)}, depth


@rule("Gather")
def _gather(use: Use) -> list[Any]:
    axis, own = use.node.axis(0), use.lengths()
    use.require_room([*with_item(use.data().shape, axis, 1), *use.node.inputs[1].shape])
    return with_lengths(use.plain(_along(use, axis)), (*own[:axis], *use.lengths(1), *own[axis + 1 :]))


@rule("GatherND")
def _gather_nd(use: Use) -> list[Any]:
    changes, depth = _in_tuples(use)
    use.require_room([*use.data(1).shape[:-1], *use.data().shape[depth:]])
    return with_lengths(use.plain(changes), (*use.lengths(1)[:-1], *use.lengths()[depth:]))


def _assume_within(use: Use, axis: int) -> None:
    """On the other axes, the indices reach no further than the data."""
    for a, (own, index) in enumerate(zip(use.extents(), use.extents(1), strict=True)):
        if a != axis:
            if use.data(1).shape[a] > use.data().shape[a]:
                raise use.give_up()
            use.assume_equal(combined(use.node.graph, "min", own, index), index)


@rule("GatherElements")
def _gather_elements(use: Use) -> list[Any]:
    _assume_within(use, use.node.axis(0))
    return with_lengths(use.plain(_along(use, use.node.axis(0))), use.lengths(1))


@rule("ScatterElements", "Scatter")
def _scatter_elements(use: Use) -> list[Any]:
    _assume_within(use, use.node.axis(0))
    inputs, _ = use.aligned([1, 2])
    if inputs[1].shape != use.data(1).shape:
        raise use.give_up()
    return with_lengths(use.plain(inputs | _along(use, use.node.axis(0)), valid=use.valid(1)), use.lengths())


@rule("ScatterND")
def _scatter_nd(use: Use) -> list[Any]:
    changes, depth = _in_tuples(use)
    expected, room = (
        (*use.extents(1)[:-1], *use.extents()[depth:]),
        (*use.data(1).shape[:-1], *use.data().shape[depth:]),
    )
    if len(expected) != len(use.lengths(2)) or cut(use.data(2), room).shape != room:
        raise use.give_up()
    for pair in zip(expected, use.extents(2), strict=True):
        use.assume_equal(*pair)
    valid = use.valid(1)
    valid = valid and ex.map_views(valid, lambda view: view.at(-1, 0) if view.rank else view)
    return with_lengths(use.plain(changes | {2: cut(use.data(2), room)}, valid=valid), use.lengths())


@rule("NonZero")
def _non_zero(use: Use) -> list[Any]:
    return use.plain({0: use.filled(0, 0)})


@rule("Compress")
def _compress(use: Use) -> list[Any]:
    if use.node.get("axis") is None and len(use.lengths()) > 1:
        raise use.give_up()
    axis = use.node.axis(0)
    if any(with_item(use.lengths(), axis, None)) or use.data(1).shape[0] > use.data().shape[axis]:
        raise use.give_up()
    use.assume_equal(use.extents()[axis], use.extents(1)[0])
    return use.plain({1: use.filled(1, 0)})


@rule("TopK")
def _top_k(use: Use) -> list[Any]:
    """Padding is made the worst value. It comes last, so it loses ties too."""
    node, axis = use.node, use.node.axis(-1)
    count = np.ravel(np.array(use.numbers(1, "k"), object))[0]
    use.assume_equal(combined(node.graph, "min", combined(node.graph, "max", count, 0), use.extents()[axis]), count)
    room = min(bounds(count)[1], use.data().shape[axis])
    if not isinstance(count, Size) and room < count:
        raise use.give_up()
    filled = use.filled(0, -math.inf if node.get("largest", 1) else math.nan, [axis])
    return with_lengths(use.plain({0: filled, 1: np.array([room])}), with_item(use.lengths(), axis, count))


@rule("NonMaxSuppression")
def _non_max_suppression(use: Use) -> list[Any]:
    """A score of NaN is never chosen."""
    use.only(0, 1)
    if any((*use.lengths()[::2], *use.lengths(1)[:2])) or not (use.lengths()[1] and use.lengths(1)[2]):
        raise use.give_up()
    use.assume_equal(use.extents()[1], use.extents(1)[2])
    boxes, scores = use.data(), use.filled(1, math.nan)
    room = min(boxes.shape[1], scores.shape[2])
    return use.plain({0: cut(boxes, with_item(boxes.shape, 1, room)), 1: cut(scores, with_item(scores.shape, 2, room))})


@rule("RoiAlign")
def _roi_align(use: Use) -> list[Any]:
    use.only(1, 2)
    if use.lengths(1)[1] or use.data(1).shape[0] != use.data(2).shape[0]:
        raise use.give_up()
    use.assume_equal(use.extents(1)[0], use.extents(2)[0])
    regions = use.extents(1)[0]
    room = (
        use.data(1).shape[0] * use.data().shape[1] * use.node.get("output_height", 1) * use.node.get("output_width", 1)
    )
    if isinstance(regions, Size) and not regions.fitted and room > MOST_ROOM:
        raise Wait((regions,), roughly=True)
    return with_lengths(use.plain(valid=use.valid(2)), (regions, None, None, None))
