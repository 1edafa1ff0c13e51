"""Gathering and scattering by indices that are on the device."""

import math
from collections.abc import Sequence

import numpy as np

from gcompute.core import expressions as ex
from gcompute.core.dtypes import FLOAT32, INT32
from gcompute.core.expressions import Expr, call
from gcompute.core.geometry import Shape, c_steps, inverse
from gcompute.core.views import View
from gcompute.ir.graph import Graph, broadcast
from gcompute.ir.lowering import int64, scans
from gcompute.ir.lowering.int64 import Data
from gcompute.ir.ops.lookup import Claim, Lookup

NOWHERE = -(2**30)  # an offset that reads 0, and a target that is not written


def checked_indices(graph: Graph, index: Data, size: View | int, message: str, valid: Expr | None = None) -> Expr:
    """Indices counted from the start of an axis. One that is outside it, and `valid`, is a fault of the run."""
    index = int64.saturated(graph, index)
    low, high = graph.bounds(index)
    counted = index if low >= 0 else call("where", call("less", index, 0), call("add", index, size), index)
    if not (isinstance(size, int) and -size <= low and high < size):
        outside = call("xor", call("less_unsigned", counted, size), 1)
        graph.assert_zero(outside if valid is None else call("and", outside, valid), message)
    return counted


def flat_offsets(indices: Sequence[Expr], steps: Sequence[int]) -> Expr:
    total, *others = [
        index if step == 1 else call("mul", index, step) for index, step in zip(indices, steps, strict=True)
    ]
    for term in others:
        total = call("add", total, term)
    return total


def read(graph: Graph, x: View, offsets: Expr, shape: Shape, steps: Sequence[int], weights: View | None = None) -> View:
    """The elements that lie `offsets`, plus each coordinate times its step, after x's first.

    With `weights`, both they and the offsets have one more axis in front, which is summed over.
    """
    if len([view for view in ex.views(offsets) if not view.storage.counting]) > 1:
        offsets = graph.map(offsets)
    if not x.size or not math.prod(shape):
        return View.full(shape, 0 if ex.is_integer(x) else 0.0)
    tapped = (weights.shape[0] if weights else 1, *shape, 1)
    offsets = ex.map_views(offsets, lambda view: view.broadcast(tapped[:-1]).reshape(tapped))
    moving = {a for view in ex.views(offsets) for a in range(len(shape)) if view.strides[a + 1]}
    in_rows = [a for a, n in enumerate(shape) if steps[a] == 1 and n > 1 and a not in moving]
    aligned = not math.gcd(x.offset, *(stride for stride in x.strides if stride != 1)) % 4
    whole_texels = bool(in_rows) and aligned and x.strides.count(1) == 1
    lane = in_rows[0] if in_rows else max([a for a, n in enumerate(shape) if n > 1], default=len(shape))
    order = [*(a for a in range(len(shape) + 1) if a != lane), lane]

    def arranged(view: View) -> View:
        return view.permute([*(a + 1 for a in order[:-1]), 0, lane + 1])

    first, stop = x.span
    flat = View(x.storage, (x.storage.size,), (1,)).slice(0, first // 4 * 4, stop)
    positions = ex.map_views(call("add", offsets, View.counter(tapped, (0, *steps, 0), x.offset)), arranged)
    weights = weights and arranged(weights.broadcast(tapped[:-1]).reshape(tapped))
    out = View.new([(*shape, 1)[a] for a in order], FLOAT32 if weights else x.dtype)
    graph.add(
        Lookup(
            out=out, epilogue=ex.result_of(x), x=flat, positions=positions, weights=weights, whole_texels=whole_texels
        )
    )
    if ex.is_integer(x):
        graph.bounded(out, min(graph.bounds(x)[0], 0), max(graph.bounds(x)[1], 0))
    return out.permute(inverse(order)).reshape(shape)


def take(graph: Graph, x: View, indices: Sequence[Expr], axis: int = 0, batch: int = 0) -> View:
    """`x[..., i, j, ...]`, for indices of one shape into the axes from `axis` on.

    With a `batch`, that many leading axes of x, which are all before `axis`, are the indices' own leading ones.
    """
    stop = axis + len(indices)
    offsets, like = broadcast(flat_offsets(indices, x.strides[axis:stop]))
    shape = (*x.shape[:axis], *like.shape[batch:], *x.shape[stop:])
    steps = (*x.strides[:axis], *[0] * (like.rank - batch), *x.strides[stop:])
    return read(graph, x, ex.map_views(offsets, lambda view: view.spread(axis - batch, len(shape))), shape, steps)


def take_along(graph: Graph, x: View, index: Expr, axis: int, shape: Shape | None = None) -> View:
    """`numpy.take_along_axis`, with the index broadcast to a shape."""
    shape, steps = shape or broadcast(index)[1].shape, [0 if a == axis else s for a, s in enumerate(x.strides)]
    return read(graph, x, call("mul", index, x.strides[axis]), shape, steps)


def last_writers(graph: Graph, targets: Expr, count: int) -> View:
    """For each of `count` places, the number in C order of the last of the targets that names it, or -1."""
    out, flat = View.new((count,), INT32), graph.dense(graph.map(targets), INT32)
    graph.write(out, -1)
    if flat.size:
        graph.add(Claim(out=out, targets=flat.reshape((flat.size,))))
    return graph.bounded(out, -1, max(flat.size - 1, 0))


def nonzero(graph: Graph, mask: View, limit: int | None = None) -> tuple[View, View]:
    """The numbers, in C order, of the elements that are 1, followed by zeros; and how many there are."""
    flat = graph.reshape(mask, (mask.size,))
    if not mask.size:
        return flat, View.full((), 0)
    limit = mask.size if limit is None else min(limit, mask.size)
    ranks = scans.inclusive_scan(graph, flat, 0)
    found = last_writers(graph, call("where", flat, call("sub", ranks, 1), NOWHERE), limit)
    return graph.bounded(call("max", found, 0), 0, mask.size - 1), graph.bounded(
        call("min", ranks.at(0, -1), limit), 0, limit
    )


def unravel(graph: Graph, numbers: View, shape: Shape) -> View:
    """(len(shape), n) coordinates of n numbers that count in C order."""
    if len(shape) == 1:
        return numbers.spread(1, 2)
    sizes, steps = (View.constant(np.array(v, INT32).reshape(-1, 1)) for v in (shape, c_steps(shape)))
    return graph.bounded(call("fmod", call("div", numbers, steps), sizes), 0, max(shape, default=1) - 1)


def reverse_sequence(graph: Graph, x: View, axis: int, lengths: View) -> View:
    """The first `lengths` elements along an axis in reverse, and the rest as they are."""
    step = View.coordinate(x.shape, axis)
    return take_along(
        graph, x, call("where", call("less", step, lengths), call("sub", call("sub", lengths, 1), step), step), axis
    )
