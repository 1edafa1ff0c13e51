"""Dynamic-shape rules for the operators that take or give indices."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gcompute.core import View, call
from gcompute.core import expressions as ex
from gcompute.core.geometry import with_item
from gcompute.engine.dynamic.rules import MAX_CAPACITY, DynamicContext, rule, with_lengths
from gcompute.engine.dynamic.sizes import as_operand
from gcompute.engine.values import GraphBreak, Size, bounds, cropped
from gcompute.ir.lowering.int64 import Data


def _checked(dyn: DynamicContext, index: Data, valid: ex.Expr | None, axis: int) -> View:
    """Indices into an axis of the first input, made non-negative and checked against its true length. Padding is 0."""
    last = dyn.data().shape[axis] - 1
    counted = replace(dyn.ctx, valid=valid).indices(index.unbroadcast(), as_operand(dyn.dims()[axis]))
    inside = call("clip", counted if valid is None else call("where", valid, counted, 0), 0, last)
    return dyn.ctx.graph.bounded(inside, 0, last).broadcast(index.shape)


def _axis_indices(dyn: DynamicContext, axis: int) -> dict[int, Any]:
    """A checked replacement for the second input. The operator's own check is enough if there is no padding."""
    if not any(dyn.lengths(1)) and not dyn.lengths()[axis]:
        return {}
    key = (
        dyn.data(1),
        dyn.lengths(1),
        dyn.dims()[axis],
        dyn.data().shape[axis],
    )  # a detector gathers several by one index
    return {1: dyn.ctx.graph.once(key, lambda: _checked(dyn, dyn.data(1), dyn.valid(1), axis))}


def _index_tuples(dyn: DynamicContext) -> tuple[View, int]:
    """The second input of GatherND or ScatterND, checked; and the length of its tuples."""
    index, depth, valid = dyn.data(1), dyn.data(1).shape[-1], dyn.valid(1)
    dyn.break_if(dyn.lengths(1)[-1] or dyn.ctx.attr("batch_dims") or not depth)
    columns = [_checked(dyn, index.slice(-1, a, a + 1), valid, a) for a in range(min(depth, len(dyn.dims())))]
    return columns[0] if depth == 1 else dyn.ctx.graph.concat(columns, len(index.shape) - 1), depth


@rule("Gather")
def _gather(dyn: DynamicContext) -> list[Any]:
    axis, own = dyn.ctx.axis(0), dyn.lengths()
    dyn.check_capacity([*with_item(dyn.data().shape, axis, 1), *dyn.ctx.inputs[1].shape])
    return with_lengths(dyn.run(_axis_indices(dyn, axis)), (*own[:axis], *dyn.lengths(1), *own[axis + 1 :]))


@rule("GatherND")
def _gather_nd(dyn: DynamicContext) -> list[Any]:
    index, depth = _index_tuples(dyn)
    dyn.check_capacity([*dyn.data(1).shape[:-1], *dyn.data().shape[depth:]])
    return with_lengths(dyn.run({1: index}), (*dyn.lengths(1)[:-1], *dyn.lengths()[depth:]))


def _assume_within(dyn: DynamicContext, axis: int) -> None:
    """On the other axes, the indices reach no further than the data."""
    for a, (own, index) in enumerate(zip(dyn.dims(), dyn.dims(1), strict=True)):
        if a != axis:
            dyn.break_if(dyn.data(1).shape[a] > dyn.data().shape[a])
            dyn.assume_at_least(own, index)


@rule("GatherElements")
def _gather_elements(dyn: DynamicContext) -> list[Any]:
    _assume_within(dyn, dyn.ctx.axis(0))
    return with_lengths(dyn.run(_axis_indices(dyn, dyn.ctx.axis(0))), dyn.lengths(1))


@rule("ScatterElements", "Scatter")
def _scatter_elements(dyn: DynamicContext) -> list[Any]:
    _assume_within(dyn, dyn.ctx.axis(0))
    inputs, _ = dyn.aligned([1, 2])
    dyn.break_if(inputs[1].shape != dyn.data(1).shape)
    return with_lengths(dyn.run(inputs | _axis_indices(dyn, dyn.ctx.axis(0)), dyn.valid(1)), dyn.lengths())


@rule("ScatterND")
def _scatter_nd(dyn: DynamicContext) -> list[Any]:
    index, depth = _index_tuples(dyn)
    expected = *dyn.dims(1)[:-1], *dyn.dims()[depth:]
    capacity = *dyn.data(1).shape[:-1], *dyn.data().shape[depth:]
    dyn.break_if(len(expected) != len(dyn.lengths(2)) or cropped(dyn.data(2), capacity).shape != capacity)
    for pair in zip(expected, dyn.dims(2), strict=True):
        dyn.assume_equal(*pair)
    valid = dyn.valid(1)
    valid = valid and ex.map_views(valid, lambda view: view.at(-1, 0) if view.rank else view)
    return with_lengths(dyn.run({1: index, 2: cropped(dyn.data(2), capacity)}, valid), dyn.lengths())


@rule("NonZero")
def _non_zero(dyn: DynamicContext) -> list[Any]:
    return dyn.run({0: dyn.filled(0, 0)})


@rule("Compress")
def _compress(dyn: DynamicContext) -> list[Any]:
    dyn.break_if(dyn.ctx.attr("axis") is None and len(dyn.lengths()) > 1)
    axis = dyn.ctx.axis(0)
    dyn.break_if(any(with_item(dyn.lengths(), axis, None)) or dyn.data(1).shape[0] > dyn.data().shape[axis])
    dyn.assume_equal(dyn.dims()[axis], dyn.dims(1)[0])
    return dyn.run({1: dyn.filled(1, 0)})


@rule("TopK")
def _top_k(dyn: DynamicContext) -> list[Any]:
    """Padding is filled with the worst value. It comes last, so it loses ties too."""
    axis, count = dyn.ctx.axis(-1), dyn.scalar(1, dyn.ctx.attr("k"))
    dyn.assume_equal(dyn.arithmetic("min", dyn.arithmetic("max", count, 0), dyn.dims()[axis]), count)
    capacity = min(bounds(count)[1], dyn.data().shape[axis])
    dyn.break_if(not isinstance(count, Size) and capacity < count)
    filled = dyn.filled(0, -math.inf if dyn.ctx.attr("largest", 1) else math.nan, [axis])
    return with_lengths(dyn.run({0: filled, 1: np.array([capacity])}), with_item(dyn.lengths(), axis, count))


@rule("NonMaxSuppression")
def _non_max_suppression(dyn: DynamicContext) -> list[Any]:
    """Only the count of boxes may be dynamic. Padding gets a score of NaN, which is never chosen."""
    dyn.allow_dynamic(0, 1)
    dyn.break_if(any((*dyn.lengths()[::2], *dyn.lengths(1)[:2])) or not (dyn.lengths()[1] and dyn.lengths(1)[2]))
    dyn.assume_equal(dyn.dims()[1], dyn.dims(1)[2])
    boxes, scores = dyn.data(), dyn.filled(1, math.nan)
    capacity = min(boxes.shape[1], scores.shape[2])
    return dyn.run({0: boxes.slice(1, 0, capacity), 1: scores.slice(2, 0, capacity)})


@rule("RoiAlign")
def _roi_align(dyn: DynamicContext) -> list[Any]:
    dyn.allow_dynamic(1, 2)
    dyn.break_if(dyn.lengths(1)[1] or dyn.data(1).shape[0] != dyn.data(2).shape[0])
    regions = dyn.dims(1)[0]
    dyn.assume_equal(regions, dyn.dims(2)[0])
    per_region = dyn.data().shape[1] * dyn.ctx.attr("output_height", 1) * dyn.ctx.attr("output_width", 1)
    if isinstance(regions, Size) and not regions.bucketed and dyn.data(1).shape[0] * per_region > MAX_CAPACITY:
        raise GraphBreak((regions,), bucketed=True)
    return with_lengths(dyn.run(valid=dyn.valid(2)), (regions, None, None, None))
