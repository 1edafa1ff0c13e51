"""Gathering and scattering by indices that are on the device."""

import math
from collections.abc import Sequence
from functools import partial
from functools import reduce as fold_left
from typing import cast

import numpy as np

from gcompute.core import FLOAT32, INT32, Expr, Shape, View, call
from gcompute.core import expressions as ex
from gcompute.core.geometry import c_steps, inverse, with_item
from gcompute.ir.graph import Graph, broadcast
from gcompute.ir.lowering import int64, scans, selection
from gcompute.ir.lowering.int64 import Data
from gcompute.ir.ops import Claim, FixedKernel, Lookup, Op

NOWHERE = -(2**30)  # an offset that reads 0, and a target that is not written
_MAX_COMPACTED = 1 << 16  # elements that one group goes through sooner than a scan's many dispatches would


def checked_indices(graph: Graph, index: Data, size: View | int, message: str, valid: Expr | None = None) -> Expr:
    """Indices into an axis, made non-negative. One that is `valid` but out of range fails a device assertion."""
    index = int64.saturated(graph, index)
    low, high = graph.bounds(index)
    counted = index if low >= 0 else call("where", call("less", index, 0), call("add", index, size), index)
    if not (isinstance(size, int) and -size <= low and high < size):
        outside = call("xor", call("less_unsigned", counted, size), 1)
        graph.assert_zero(outside if valid is None else call("and", outside, valid), message)
    return counted


def flat_offsets(indices: Sequence[Expr], steps: Sequence[int]) -> Expr:
    parts = [index if step == 1 else call("mul", index, step) for index, step in zip(indices, steps, strict=True)]
    return fold_left(partial(call, "add"), parts)


def _texel_axis(x: View, offsets: Expr, shape: Shape, steps: Sequence[int]) -> tuple[int, bool]:
    """The axis to store innermost in the result of `read`, and whether x can be read in whole texels along it."""
    for axis, n in enumerate(shape):
        is_contiguous = steps[axis] == 1 and not any(view.strides[1 + axis] for view in ex.views(offsets))
        if n > 1 and is_contiguous:
            aligned = all(stride % 4 == 0 for stride in (x.offset, *(s for s in x.strides if s != 1)))
            return axis, aligned and x.strides.count(1) == 1
    return max([axis for axis, n in enumerate(shape) if n > 1], default=len(shape)), False


def read(graph: Graph, x: View, offsets: Expr, shape: Shape, steps: Sequence[int], weights: View | None = None) -> View:
    """A gather from x's storage: `out[i, j, ...] = storage[x.offset + offsets[i, j, ...] + i * steps[0] + ...]`.

    With `weights`, both they and the offsets have a leading axis of taps, and the result is the weighted sum over it.
    """
    if sum(not view.storage.counting for view in ex.views(offsets)) > 1:
        offsets = graph.map(offsets)
    if not x.size or not math.prod(shape):
        return View.full(shape, 0 if ex.is_integer(x) else 0.0)

    # Work in (taps, *shape, 1). The last axis is there to be innermost if every other one has size 1.
    full = (weights.shape[0] if weights else 1, *shape, 1)
    offsets = ex.map_views(offsets, lambda view: view.broadcast(full[:-1]).reshape(full))
    weights = weights and weights.broadcast(full[:-1]).reshape(full)
    positions = call("add", offsets, View.counter(full, (0, *steps, 0), x.offset))

    # The op writes (*outer, innermost), and takes its positions and weights as (*outer, taps, innermost).
    innermost, whole_texels = _texel_axis(x, offsets, shape, steps)
    outer = [axis for axis in range(len(shape) + 1) if axis != innermost]
    arranged = partial(View.permute, axes=[*(1 + axis for axis in outer), 0, 1 + innermost])
    out = View.new([full[1 + axis] for axis in (*outer, innermost)], FLOAT32 if weights else x.dtype)
    first, stop = x.span
    op = Lookup(
        out=out,
        epilogue=ex.result_of(x),
        x=View(x.storage, (x.storage.size,), (1,)).slice(0, first // 4 * 4, stop),
        positions=ex.map_views(positions, arranged),
        weights=weights and arranged(weights),
        whole_texels=whole_texels,
    )
    graph.add(op)
    if ex.is_integer(x):
        low, high = graph.bounds(x)
        graph.bounded(out, min(low, 0), max(high, 0))  # a position outside x reads 0
    return out.permute(inverse([*outer, innermost])).reshape(shape)


def take[D: Data](graph: Graph, x: D, indices: Sequence[Expr], axis: int = 0, batch: int = 0) -> D:
    """`x[..., i, j, ...]`, for indices of one shape into the axes from `axis` on.

    `batch` is ONNX's batch_dims: that many leading axes of x, all before `axis`, are also the indices' leading axes.
    """
    stop = axis + len(indices)

    def take_half(half: View) -> View:
        offsets, like = broadcast(flat_offsets(indices, half.strides[axis:stop]))
        shape = (*x.shape[:axis], *like.shape[batch:], *x.shape[stop:])
        steps = (*half.strides[:axis], *[0] * (like.rank - batch), *half.strides[stop:])
        return read(graph, half, ex.map_views(offsets, lambda v: v.spread(axis - batch, len(shape))), shape, steps)

    return cast(D, int64.per_half(graph, take_half, x))


def take_along[D: Data](graph: Graph, x: D, index: Expr, axis: int, shape: Shape | None = None) -> D:
    """`numpy.take_along_axis`, with the index broadcast to a shape."""

    def take_half(half: View) -> View:
        offsets = call("mul", index, half.strides[axis])
        return read(graph, half, offsets, shape or broadcast(index)[1].shape, with_item(half.strides, axis, 0))

    return cast(D, int64.per_half(graph, take_half, x))


def last_writers(graph: Graph, targets: Expr, count: int) -> View:
    """For each of `count` positions, the flat index of the last of the targets that points to it, or -1."""
    out, flat = View.new((count,), INT32), graph.dense(graph.map(targets), INT32)
    graph.write(out, -1)
    if flat.size:
        graph.add(Claim(out=out, targets=flat.reshape((flat.size,))))
    return graph.bounded(out, -1, max(flat.size - 1, 0))


def nonzero(graph: Graph, mask: View) -> tuple[View, View]:
    """The flat indices of the elements that are 1, padded with zeros to the mask's size; and how many there are."""
    flat = graph.reshape(mask, (mask.size,))
    if not mask.size:
        return flat, View.full((), 0)
    if mask.size > _MAX_COMPACTED:
        return _nonzero_by_scan(graph, flat)
    op = selection.compaction(flat.spread(1, 2), pads=True)
    graph.add(op.replace(in_steps=_compaction_by_scan))
    indices = graph.bounded(op.out, 0, mask.size - 1).at(0, 0).at(1, 2)
    return indices, graph.bounded(op.more_out["found"], 0, mask.size).reshape(())


def _nonzero_by_scan(graph: Graph, flat: View) -> tuple[View, View]:
    ranks = scans.inclusive_scan(graph, flat, 0)
    found = last_writers(graph, call("where", flat, call("sub", ranks, 1), NOWHERE), flat.size)
    indices = graph.bounded(call("max", found, 0), 0, flat.size - 1)
    return indices, graph.bounded(call("min", ranks.at(0, -1), flat.size), 0, flat.size)


def _compaction_by_scan(op: FixedKernel) -> list[Op]:
    graph, (flat,) = Graph(), ex.views(op.operands["wanted"])
    indices, count = _nonzero_by_scan(graph, flat.at(0, 0))
    graph.write(op.out, indices.spread(0, 2))
    graph.write(op.more_out["found"], count)
    return graph.ops


def unravel(graph: Graph, flat: View, shape: Shape) -> View:
    """`numpy.unravel_index`: the (len(shape), n) coordinates of n flat indices."""
    if len(shape) == 1:
        return flat.spread(1, 2)
    sizes, steps = (View.constant(np.array(v, INT32).reshape(-1, 1)) for v in (shape, c_steps(shape)))
    return graph.bounded(call("fmod", call("div", flat, steps), sizes), 0, max(shape, default=1) - 1)


def reverse_sequence[D: Data](graph: Graph, x: D, axis: int, lengths: View) -> D:
    """The first `lengths` elements along an axis in reverse, and the rest as they are."""
    step = View.coordinate(x.shape, axis)
    index = call("where", call("less", step, lengths), call("sub", call("sub", lengths, 1), step), step)
    return take_along(graph, x, index, axis)
