"""Rules for the operators that take or give indices."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gcompute.core import expressions as ex
from gcompute.core.expressions import call
from gcompute.core.geometry import with_item
from gcompute.core.views import View
from gcompute.engine.dynamic.rules import MAX_CAPACITY, DynamicContext, rule, with_lengths
from gcompute.engine.dynamic.sizes import combined, term
from gcompute.engine.values import Dim, GraphBreak, Size, bounds, cut, map_views
from gcompute.ir.lowering import int64


def _checked(dyn: DynamicContext, index: int64.Data, valid: ex.Expr | None, size: Dim, capacity: int) -> View:
    """Indices into an axis of that true size, counted from its start; in the padding, 0."""
    counted = replace(dyn.ctx, valid=valid).indices(map_views(index, View.unbroadcast), term(size))
    inside = call("clip", counted if valid is None else call("where", valid, counted, 0), 0, capacity - 1)
    return dyn.ctx.graph.bounded(inside, 0, capacity - 1).broadcast(index.shape)


def _along(dyn: DynamicContext, axis: int) -> dict[int, Any]:
    """The second input as checked indices, if the operator's own check will not do."""
    if not any(dyn.lengths(1)) and not dyn.lengths()[axis]:
        return {}
    return {1: _checked(dyn, dyn.data(1), dyn.valid(1), dyn.extents()[axis], dyn.data().shape[axis])}


def _in_tuples(dyn: DynamicContext) -> tuple[dict[int, Any], int]:
    """The same for tuples of indices; and how long those are."""
    index, depth, valid = dyn.data(1), dyn.data(1).shape[-1], dyn.valid(1)
    if dyn.lengths(1)[-1] or dyn.ctx.get("batch_dims") or not depth:
        raise dyn.give_up()
    columns = [
        _checked(
            dyn, map_views(index, partial(View.slice, axis=-1, start=a, stop=a + 1)), valid, size, dyn.data().shape[a]
        )
        for a, size in enumerate(dyn.extents()[:depth])
    ]
    return {1: columns[0] if depth == 1 else dyn.ctx.graph.concat(columns, len(index.shape) - 1)}, depth


@rule("Gather")
def _gather(dyn: DynamicContext) -> list[Any]:
    axis, own = dyn.ctx.axis(0), dyn.lengths()
    dyn.require_capacity([*with_item(dyn.data().shape, axis, 1), *dyn.ctx.inputs[1].shape])
    return with_lengths(dyn.plain(_along(dyn, axis)), (*own[:axis], *dyn.lengths(1), *own[axis + 1 :]))


@rule("GatherND")
def _gather_nd(dyn: DynamicContext) -> list[Any]:
    changes, depth = _in_tuples(dyn)
    dyn.require_capacity([*dyn.data(1).shape[:-1], *dyn.data().shape[depth:]])
    return with_lengths(dyn.plain(changes), (*dyn.lengths(1)[:-1], *dyn.lengths()[depth:]))


def _assume_within(dyn: DynamicContext, axis: int) -> None:
    """On the other axes, the indices reach no further than the data."""
    for a, (own, index) in enumerate(zip(dyn.extents(), dyn.extents(1), strict=True)):
        if a != axis:
            if dyn.data(1).shape[a] > dyn.data().shape[a]:
                raise dyn.give_up()
            dyn.assume_equal(combined(dyn.ctx.graph, "min", own, index), index)


@rule("GatherElements")
def _gather_elements(dyn: DynamicContext) -> list[Any]:
    _assume_within(dyn, dyn.ctx.axis(0))
    return with_lengths(dyn.plain(_along(dyn, dyn.ctx.axis(0))), dyn.lengths(1))


@rule("ScatterElements", "Scatter")
def _scatter_elements(dyn: DynamicContext) -> list[Any]:
    _assume_within(dyn, dyn.ctx.axis(0))
    inputs, _ = dyn.aligned([1, 2])
    if inputs[1].shape != dyn.data(1).shape:
        raise dyn.give_up()
    return with_lengths(dyn.plain(inputs | _along(dyn, dyn.ctx.axis(0)), valid=dyn.valid(1)), dyn.lengths())


@rule("ScatterND")
def _scatter_nd(dyn: DynamicContext) -> list[Any]:
    changes, depth = _in_tuples(dyn)
    expected, capacity = (
        (*dyn.extents(1)[:-1], *dyn.extents()[depth:]),
        (*dyn.data(1).shape[:-1], *dyn.data().shape[depth:]),
    )
    if len(expected) != len(dyn.lengths(2)) or cut(dyn.data(2), capacity).shape != capacity:
        raise dyn.give_up()
    for pair in zip(expected, dyn.extents(2), strict=True):
        dyn.assume_equal(*pair)
    valid = dyn.valid(1)
    valid = valid and ex.map_views(valid, lambda view: view.at(-1, 0) if view.rank else view)
    return with_lengths(dyn.plain(changes | {2: cut(dyn.data(2), capacity)}, valid=valid), dyn.lengths())


@rule("NonZero")
def _non_zero(dyn: DynamicContext) -> list[Any]:
    return dyn.plain({0: dyn.filled(0, 0)})


@rule("Compress")
def _compress(dyn: DynamicContext) -> list[Any]:
    if dyn.ctx.get("axis") is None and len(dyn.lengths()) > 1:
        raise dyn.give_up()
    axis = dyn.ctx.axis(0)
    if any(with_item(dyn.lengths(), axis, None)) or dyn.data(1).shape[0] > dyn.data().shape[axis]:
        raise dyn.give_up()
    dyn.assume_equal(dyn.extents()[axis], dyn.extents(1)[0])
    return dyn.plain({1: dyn.filled(1, 0)})


@rule("TopK")
def _top_k(dyn: DynamicContext) -> list[Any]:
    """Padding is made the worst value. It comes last, so it loses ties too."""
    ctx, axis = dyn.ctx, dyn.ctx.axis(-1)
    count = np.ravel(np.array(dyn.numbers(1, "k"), object))[0]
    dyn.assume_equal(combined(ctx.graph, "min", combined(ctx.graph, "max", count, 0), dyn.extents()[axis]), count)
    capacity = min(bounds(count)[1], dyn.data().shape[axis])
    if not isinstance(count, Size) and capacity < count:
        raise dyn.give_up()
    filled = dyn.filled(0, -math.inf if ctx.get("largest", 1) else math.nan, [axis])
    return with_lengths(dyn.plain({0: filled, 1: np.array([capacity])}), with_item(dyn.lengths(), axis, count))


@rule("NonMaxSuppression")
def _non_max_suppression(dyn: DynamicContext) -> list[Any]:
    """A score of NaN is never chosen."""
    dyn.only(0, 1)
    if any((*dyn.lengths()[::2], *dyn.lengths(1)[:2])) or not (dyn.lengths()[1] and dyn.lengths(1)[2]):
        raise dyn.give_up()
    dyn.assume_equal(dyn.extents()[1], dyn.extents(1)[2])
    boxes, scores = dyn.data(), dyn.filled(1, math.nan)
    capacity = min(boxes.shape[1], scores.shape[2])
    return dyn.plain(
        {0: cut(boxes, with_item(boxes.shape, 1, capacity)), 1: cut(scores, with_item(scores.shape, 2, capacity))}
    )


@rule("RoiAlign")
def _roi_align(dyn: DynamicContext) -> list[Any]:
    dyn.only(1, 2)
    if dyn.lengths(1)[1] or dyn.data(1).shape[0] != dyn.data(2).shape[0]:
        raise dyn.give_up()
    dyn.assume_equal(dyn.extents(1)[0], dyn.extents(2)[0])
    regions = dyn.extents(1)[0]
    capacity = (
        dyn.data(1).shape[0] * dyn.data().shape[1] * dyn.ctx.get("output_height", 1) * dyn.ctx.get("output_width", 1)
    )
    if isinstance(regions, Size) and not regions.bucketed and capacity > MAX_CAPACITY:
        raise GraphBreak((regions,), bucketed=True)
    return with_lengths(dyn.plain(valid=dyn.valid(2)), (regions, None, None, None))
