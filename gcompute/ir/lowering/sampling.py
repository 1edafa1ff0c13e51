"""Interpolation at positions that the device has computed. Tensors are (N, C, *spatial) here."""

import math
from collections.abc import Sequence
from functools import partial
from functools import reduce as fold_left
from typing import NamedTuple

import numpy as np

from gcompute.core import FLOAT32, Expr, Slide, View, call
from gcompute.core import expressions as ex
from gcompute.core.geometry import slid_shape, with_item
from gcompute.ir.graph import Graph, broadcast
from gcompute.ir.lowering import convolution, indexing

_TAPS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}


class Border(NamedTuple):
    """What lies outside the input: zeros, its border, or its reflection."""

    mode: str = "zeros"
    align_corners: bool = False

    def inside(self, at: Expr, n: int) -> Expr:
        """A position moved into the input, unless the mode is zeros."""
        if self.mode == "reflection":
            low, span = (0.0, n - 1.0) if self.align_corners else (-0.5, float(n))
            phase = call("mod", call("sub", at, low), 2 * span or 1.0)
            at = call("sub", low + span, call("abs", call("sub", phase, span)))
        return at if self.mode == "zeros" else call("clip", at, 0.0, n - 1.0)


def _weight(distance: Expr, mode: str) -> Expr:
    if mode != "cubic":
        return call("sub", 1.0, distance)
    a, beyond = -0.75, call("sub", distance, 2.0)
    near = call("add", call("mul", call("sub", call("mul", distance, a + 2), a + 3), call("square", distance)), 1.0)
    far = call("mul", call("mul", call("sub", distance, 1.0), a), call("square", beyond))
    return call("where", call("less", 1.0, distance), far, near)


def _along_points(graph: Graph, expr: Expr) -> View:
    """Stored with its last axis innermost, so that no lane is spent on the one channel."""
    return graph.copy(expr, View.new(broadcast(expr)[1].shape, ex.computed_in(expr)))


def sample(
    graph: Graph, x: View, positions: Sequence[Expr], mode: str, border: Border, factor: View | None = None
) -> View:
    """(*batch, C, *spatial) sampled at positions in pixels, given as a (*batch, 1, *points) for each spatial axis."""
    spatial, batch = len(positions), x.rank - len(positions) - 1
    corners = np.array(list(np.ndindex(*[len(_TAPS[mode])] * spatial))) + _TAPS[mode][0]
    x = graph.packed(x.move(batch, -1)).move(-1, batch) if x.shape[batch] > 1 else x
    positions = [
        _along_points(graph, at if mode == "cubic" else border.inside(at, n))
        for at, n in zip(positions, x.shape[-spatial:], strict=True)
    ]
    indices, in_range = [], []
    weights: list[Expr] = [factor] if factor else []
    for axis, at in enumerate(positions):
        n, step = x.shape[batch + 1 + axis], View.constant(corners[:, axis].astype(FLOAT32)).spread(0, at.rank + 1)
        pixel = call("add", call("round" if mode == "nearest" else "floor", at), step)
        weights.append(_weight(call("abs", call("sub", at, pixel)), mode))
        indices.append(call("to_int", border.inside(pixel, n) if mode == "cubic" else pixel))
        in_range.append(call("less_unsigned", indices[-1], n))
    within = fold_left(partial(call, "and"), in_range)
    flat = indexing.flat_offsets(indices, x.strides[-spatial:])
    offsets = _along_points(graph, call("where", within, flat, indexing.NOWHERE))
    shape = (*x.shape[: batch + 1], *offsets.shape[batch + 2 :])
    steps = (*x.strides[: batch + 1], *[0] * (len(shape) - batch - 1))
    if mode == "nearest":
        return indexing.read(graph, x, offsets.at(0, 0), shape, steps)
    weight = _along_points(graph, call("where", within, fold_left(partial(call, "mul"), weights), 0.0))
    return indexing.read(graph, x, offsets, shape, steps, weight)


def grid_sample(graph: Graph, x: View, grid: View, mode: str, border: Border) -> View:
    """`grid` is (N, *points, axes): from -1 to 1, with the last axis of x first."""
    if grid.rank != x.rank or (grid.shape[0], grid.shape[-1]) != (x.shape[0], x.rank - 2):
        raise ValueError(f"a grid of shape {grid.shape} does not fit an input of shape {x.shape}")
    points, positions = grid.shape[1:-1], []
    grid = grid.try_reshape((x.shape[0], math.prod(points), grid.shape[-1])) or grid
    for axis, n in enumerate(x.shape[2:]):
        raised = call("add", grid.at(-1, x.rank - 3 - axis).resplit(0, x.shape[0], 1), 1.0)
        if border.align_corners:
            positions.append(call("mul", raised, (n - 1) / 2))
        else:
            positions.append(call("sub", call("mul", raised, n / 2), 0.5))
    return sample(graph, x, positions, mode, border).reshape((*x.shape[:2], *points))


def deformable_conv(
    graph: Graph,
    x: View,
    w: View,
    offsets: View,
    mask: View | None,
    slides: Sequence[Slide],
    groups: int,
    offset_groups: int,
    bias: View | None,
) -> View:
    """Each window is sampled into a row of taps, and an ordinary convolution then runs along that."""
    (batch, channels), spatial = x.shape[:2], len(slides)
    size, window = slid_shape(x.shape[2:], slides), w.shape[2:]
    taps = math.prod(window)
    if offsets.shape != (batch, offset_groups * taps * spatial, *size) or channels % offset_groups:
        raise ValueError(f"offsets {offsets.shape} do not fit {offset_groups} group(s) of {window} on {x.shape}")
    moves, positions = offsets.resplit(1, offset_groups, 1, taps, spatial), []
    for axis, slide in enumerate(slides):
        tap = (np.indices(window)[axis].ravel() * slide.dilation - slide.before).astype(FLOAT32)
        start = call("to_float", View.counter(size, with_item((0,) * spatial, axis, slide.stride)))
        positions.append(call("add", call("add", start, View.constant(tap).spread(0, spatial + 1)), moves.at(4, axis)))
    grouped = x.resplit(1, offset_groups, channels // offset_groups)
    columns = sample(graph, grouped, positions, "linear", Border(), mask and mask.resplit(1, offset_groups, 1, taps))
    columns = graph.reshape(columns, (batch, channels, taps, *size))
    filters = graph.reshape(w, (*w.shape[:2], taps, *[1] * spatial))
    return convolution.conv(graph, columns, filters, [Slide(taps), *[Slide(1)] * spatial], groups, bias).at(2, 0)
