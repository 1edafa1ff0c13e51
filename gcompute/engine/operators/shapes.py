"""Operators that only move elements. Most become views and cost nothing."""

import math
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from gcompute.core import FLOAT32, INT32, Expr, Shape, UnsupportedError, View, call, geometry
from gcompute.core import expressions as ex
from gcompute.core.checks import integer, integers
from gcompute.core.geometry import axis_indices, ceil_div, common_shape
from gcompute.core.views import check_size
from gcompute.engine.registry import EVERYTHING, Context, operator
from gcompute.ir.lowering import int64, semantics
from gcompute.ir.lowering.borders import pad
from gcompute.ir.lowering.int64 import Data

moving = partial(operator, types=EVERYTHING, moves=True)
# Declared so that they count as supported: folding.py or dynamic/sizes.py evaluates them.
for _name in ("Shape", "Size"):
    operator(_name, "start end", types=EVERYTHING)(Context.value)


# `ratio` and `seed` only concern training.
@operator("Dropout", "ratio seed", static=(1, 2), outputs=2, pointwise=True, note="Inference only")
def _dropout(ctx: Context) -> list[Expr]:
    if ctx.static(2) and ctx.attr("ratio", 0.5, index=1):
        raise UnsupportedError("it is in training mode")
    mask = np.ones((), FLOAT32 if ctx.opset < 10 else INT32)
    return [ctx.view(), View.constant(mask).broadcast(ctx.view().shape)]


@operator("ConstantOfShape", "value", static=(0,), types=EVERYTHING)
def _constant_of_shape(ctx: Context) -> Data:
    value = ctx.attr("value", np.float32(0))
    shape, constant = integers("shape", ctx.static(0), 0), int64.constant(np.reshape(value, ()))
    check_size(shape)
    return constant.broadcast(shape)


def arange(start: np.ndarray, stop: np.ndarray, step: np.ndarray) -> np.ndarray:
    first, last, gap = start.item(), stop.item(), step.item()
    if not gap:
        raise ValueError("its step is 0")
    count = max(-int((first - last) // gap) if isinstance(gap, int) else math.ceil((last - first) / gap), 0)
    check_size([count])
    return (first + gap * np.arange(count)).astype(start.dtype)


operator("Range", "stash_type", static=(0, 1, 2))(lambda ctx: arange(*ctx.inputs))


@operator("EyeLike", "dtype k", types=EVERYTHING)
def _eye_like(ctx: Context) -> Data:
    rows, columns = ctx.inputs[0].shape
    ones = ctx.graph.bounded(call("equal", View.counter((rows, columns), (-1, 1)), ctx.attr("k", 0)), 0, 1)
    return semantics.cast(ctx.graph, ones, INT32, ctx.attr("dtype", ctx.dtype()))


@moving("Trilu", "upper", static=(1,))
def _trilu(ctx: Context) -> Expr:
    x = ctx.view()
    rows, columns = x.shape[-2:]
    k, diagonal = min(max(ctx.scalar(1, 0), -rows), columns), View.counter((rows, columns), (-1, 1))
    kept = call("less_equal", k, diagonal) if ctx.attr("upper", 1) else call("less_equal", diagonal, k)
    return call("where", kept, x, 0 if ex.is_integer(x) else 0.0)


@moving("Tile", static=(1,))
def _tile(ctx: Context) -> Expr:
    x, repeats = ctx.view(), integers("repeats", ctx.static(1), 0)
    if len(repeats) != x.rank:
        raise ValueError(f"repeats {repeats} do not fit shape {x.shape}")
    shape = [n * times for n, times in zip(x.shape, repeats, strict=True)]
    check_size(shape)
    apart = x.reshape([m for n in x.shape for m in (1, n)])
    return ctx.graph.reshape(apart.broadcast([m for pair in zip(repeats, x.shape, strict=True) for m in pair]), shape)


@moving("Reshape", "allowzero", static=(1,))
def _reshape(ctx: Context) -> Expr:
    x, shape = ctx.view(), ctx.static(1)
    if not ctx.attr("allowzero"):
        shape = [x.shape[a] if n == 0 and a < x.rank else n for a, n in enumerate(shape)]
    return ctx.graph.reshape(x, geometry.reshaped(x.shape, shape))


@moving("Flatten", "axis")
def _flatten(ctx: Context) -> Expr:
    x, axis = ctx.view(), ctx.attr("axis", 1)
    if abs(axis) > x.rank:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {x.rank}")
    return ctx.graph.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@moving("Squeeze", "axes", static=(1,))
def _squeeze(ctx: Context) -> Expr:
    x, axes = ctx.view(), ctx.attr("axes", index=1)
    axes = None if axes in (None, []) else integers("axes", axes)
    return x.reshape(np.broadcast_to(0, x.shape).squeeze(axes).shape)


@moving("Unsqueeze", "axes", static=(1,))
def _unsqueeze(ctx: Context) -> Expr:
    x = ctx.view()
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), ctx.attr("axes", index=1)).shape)


def permutation(ctx: Context) -> Shape:
    x = ctx.inputs[0]
    order = axis_indices(ctx.attr("perm", range(len(x.shape))[::-1]), len(x.shape), "perm")
    if len(order) != len(x.shape):
        raise ValueError(f"perm {order} does not fit shape {x.shape}")
    return order


moving("Transpose", "perm")(lambda ctx: ctx.view().permute(permutation(ctx)))


@moving("Expand", static=(1,))
def _expand(ctx: Context) -> Expr:
    shape = common_shape(ctx.view().shape, integers("shape", ctx.static(1), 0))
    check_size([math.prod(shape)])
    return ctx.view().broadcast(shape)


@moving("Concat", "axis")
def _concat(ctx: Context) -> Expr:
    parts = [ctx.view(i) for i in range(len(ctx.inputs))]
    return parts[0] if len(parts) == 1 else ctx.graph.concat(parts, ctx.axis(0))


@moving("Split", "axis split num_outputs", static=(1,), outputs=None)
def _split(ctx: Context) -> list[Expr]:
    x, axis, outputs = ctx.view(), ctx.axis(0), len(ctx.node.outputs)
    n, count = x.shape[axis], ctx.attr("num_outputs", outputs)
    sizes = ctx.attr("split", index=1)
    edges = list(accumulate(sizes, initial=0)) if sizes else [min(i * ceil_div(n, count), n) for i in range(count + 1)]
    if edges[-1] != n or edges != sorted(edges) or len(edges) - 1 != outputs:
        raise ValueError(f"{n} elements cannot be split as {sizes or count} among {outputs} outputs")
    return [x.slice(axis, start, stop) for start, stop in pairwise(edges)]


@moving("Slice", "starts ends axes", static=(1, 2, 3, 4))
def _slice(ctx: Context) -> Expr:
    x, starts, ends = ctx.view(), ctx.attr("starts", index=1), ctx.attr("ends", index=2)
    axes = axis_indices(ctx.attr("axes", range(len(starts)), index=3), x.rank, "axes")
    for axis, start, end, step in zip(axes, starts, ends, ctx.static(4, [1] * len(starts)), strict=True):
        x = x.slice(axis, max(start, -x.shape[axis]), end, step)  # going backwards, Python would not clamp a start
    return x


def checked_indices(index: np.ndarray, n: int) -> np.ndarray:
    if index.size and not -n <= index.min() <= index.max() < n:
        raise ValueError(f"indices {index.min()} to {index.max()} do not all fit an axis of {n}")
    return index


def pad_widths(ctx: Context) -> list[tuple[int, int]]:
    rank, amounts = ctx.view().rank, ctx.attr("pads", index=1)
    axes = axis_indices(ctx.static(3), rank, "axes")
    given = dict(zip(axes, zip(amounts[: len(axes)], amounts[len(axes) :], strict=True), strict=True))
    return [given.get(axis, (0, 0)) for axis in range(rank)]


def padded(ctx: Context) -> View:
    x, pads, mode = ctx.view(), pad_widths(ctx), ctx.attr("mode", "constant")
    value = np.ravel(ctx.attr("value", 0, index=2))

    def cropped(view: View) -> View:
        for axis, (before, after) in enumerate(pads):
            view = view.slice(axis, max(-before, 0), max(view.shape[axis] + min(after, 0), 0))
        return view

    added = tuple((max(before, 0), max(after, 0)) for before, after in pads)
    if mode == "constant":  # a negative pad may cut into what the other side adds
        return cropped(pad(ctx.graph, x, added, mode, value.item() if value.size else 0))
    return pad(ctx.graph, cropped(x), added, mode)


moving("Pad", "pads value", static=(1, 2, 3), mode=("constant", "reflect", "edge", "wrap"))(padded)


def _blocks(ctx: Context) -> tuple[View, int]:
    x = ctx.view()
    if x.rank != 4:
        raise ValueError(f"the input must have rank 4; got shape {x.shape}")
    return x, integer("blocksize", ctx.attr("blocksize"), 1)


@moving("DepthToSpace", "blocksize", mode=("DCR", "CRD"))
def _depth_to_space(ctx: Context) -> Expr:
    x, b = _blocks(ctx)
    n, c, h, w = x.shape
    depth = geometry.reshaped((c,), (-1, b, b))[0]
    parts = x.resplit(1, depth, b, b) if ctx.attr("mode") == "CRD" else x.resplit(1, b, b, depth).move(3, 1)
    return ctx.graph.reshape(parts.permute((0, 1, 4, 2, 5, 3)), (n, depth, h * b, w * b))


@moving("SpaceToDepth", "blocksize", mode=("DCR", "CRD"))
def _space_to_depth(ctx: Context) -> Expr:
    x, b = _blocks(ctx)
    n, c, h, w = x.shape
    parts = x.reshape(geometry.reshaped(x.shape, (n, c, h // b, b, w // b, b)))
    order = (0, 1, 3, 5, 2, 4) if ctx.attr("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return ctx.graph.reshape(parts.permute(order), (n, c * b * b, h // b, w // b))
