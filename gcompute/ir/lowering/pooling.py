"""Pooling. Tensors are (N, C, *spatial) here."""

import math
from collections.abc import Sequence
from functools import reduce as fold_left

import numpy as np

from gcompute.core import INT32, Expr, Slide, View, call
from gcompute.core import expressions as ex
from gcompute.core.expressions import result_of
from gcompute.core.geometry import slid_shape
from gcompute.ir.graph import Graph
from gcompute.ir.index_maps import Table
from gcompute.ir.lowering import indexing
from gcompute.ir.lowering.reduction import reduce
from gcompute.ir.ops import Window

KINDS = ("max", "average", "lp")


def _counts(slide: Slide, n: int, outputs: int, count_padding: bool) -> np.ndarray:
    """How many taps of each window lie in the input, or in the input and its padding."""
    low, high = (-slide.before, n + slide.after) if count_padding else (0, n)
    starts = np.arange(outputs) * slide.stride - slide.before
    first, stop = (-((starts - edge) // slide.dilation) for edge in (low, high))
    return stop.clip(0, slide.window) - first.clip(0, slide.window)


def pool(
    graph: Graph,
    x: View,
    kind: str,
    slides: Sequence[Slide],
    ceil_mode: bool = False,
    count_padding: bool = False,
    p: float = 2.0,
) -> View:
    inputs = x.shape[2:]
    size = slid_shape(inputs, slides, ceil_mode)
    values: Expr = x if kind == "max" else ex.as_float(x)
    if kind == "lp":
        values = call("square", values) if p == 2 else call("pow", call("abs", values), p)

    is_global = all(
        slide.window == slide.reach == n and not slide.before and m == 1
        for slide, n, m in zip(slides, inputs, size, strict=True)
    )
    if is_global:
        total = reduce(graph, values, "max" if kind == "max" else "sum", range(2, x.rank))
    else:
        source = graph.packed(graph.map(values).move(1, -1))
        out = View.new((x.shape[0], *size, x.shape[1]), ex.computed_in(source))
        combine = "max" if kind == "max" else "add"
        graph.add(
            Window(out=out, epilogue=result_of(source), x=source, index_maps=(None, *slides, None), combine=combine)
        )
        total = out.move(-1, 1)

    if kind == "lp":
        return graph.map(call("sqrt", total) if p == 2 else call("pow", total, 1 / p))
    if kind == "max" or not total.size:
        return total
    if is_global:
        return graph.map(call("div", total, float(math.prod(inputs))))
    counts = [_counts(slide, n, m, count_padding) for slide, n, m in zip(slides, inputs, size, strict=True)]
    divisor = fold_left(np.multiply.outer, counts).astype(np.float32)
    return graph.map(call("div", total, View.constant(divisor) if np.ptp(divisor) else float(divisor.flat[0])))


def max_indices(graph: Graph, x: View, maxima: View, slides: Sequence[Slide], column_major: bool = False) -> View:
    """Where in the flattened x each window first has its maximum."""
    tables, shape = {}, list(x.shape[:2])
    for axis, slide in enumerate(slides, 2):
        starts = np.arange(maxima.shape[axis])[:, None] * slide.stride - slide.before
        index = (starts + np.arange(slide.window) * slide.dilation).reshape(-1, 1)
        tables[axis] = Table(np.where((index >= 0) & (index < x.shape[axis]), index, -1))
        shape += maxima.shape[axis], slide.window
    flat = graph.copy(View.counter(x.shape), View.new(x.shape, INT32, x.order))
    values = graph.gather(x, tables).reshape(shape)
    flat = graph.gather(flat, tables, fill=x.size).reshape(shape)
    taps = range(3, len(shape), 2)
    best = maxima.reshape([1 if axis in taps else n for axis, n in enumerate(shape)])
    found = reduce(graph, call("if_equal", values, best, flat, x.size), "min", taps).reshape(maxima.shape)
    if column_major:
        area = math.prod(x.shape[2:])
        steps = x.shape[1] * area, area, *(math.prod(x.shape[2:axis]) for axis in range(2, x.rank))
        renumbered = graph.dense(graph.map(call("add", View.counter(x.shape, steps), 0)), INT32)
        found = indexing.take(graph, renumbered.reshape((x.size,)), [found])
    return graph.bounded(found, 0, x.size - 1)
