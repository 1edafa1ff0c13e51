"""Convolution, its transpose and the matrix product. Tensors are (N, C, *spatial) here."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

from gcompute.core import Shape, Slide, View
from gcompute.core import expressions as ex
from gcompute.core.expressions import result_of
from gcompute.core.geometry import common_shape, slid_shape
from gcompute.ir.graph import Graph
from gcompute.ir.index_maps import Mixed, Repeat
from gcompute.ir.ops import ByteConvolution, Convolution, Map, Sliding, Window


def _check(x: View, w: View, groups: int, channels: int) -> None:
    if w.rank != x.rank or x.shape[1] != channels or w.shape[0] % groups:
        raise ValueError(
            f"weights with {w.shape[0]} filters of {w.shape[1:]} in {groups} group(s) do not fit an input "
            f"with {x.shape[1]} channels and {x.rank - 2} spatial axes"
        )


def _product(zero: View | int | None, **fields: Any) -> Convolution:
    if zero is None:
        return Convolution(**fields)
    return ByteConvolution(**fields, zero=zero if isinstance(zero, int) else zero.broadcast(fields["out"].shape))


def _new_op(graph: Graph, x: View, w: View, size: Shape, zero: View | int | None = None) -> tuple[Sliding, View]:
    """For weights (G, K/G, C/G, *window). Returns the op, and its output as (N, *spatial, G, K/G).

    The op's axes are (group, batch, *spatial, channel). The caller sets the windows on the spatial ones.
    """
    groups, filters, channels, *window = w.shape
    batch, result = x.shape[0], result_of(x)
    rules = (None,) * x.rank
    if channels == 1 and (groups > 1 or filters == 1):
        x = x if zero is None else graph.map(ex.call("sub", x, zero))
        w = graph.reshape(w.move(0, -1).move(0, -1), (*window, groups * filters))
        w = (w if w.is_constant else graph.packed(w)).broadcast((1, batch, *w.shape))
        x = graph.packed(x.move(1, -1))
        out = View.new((1, batch, *size, groups * filters), ex.computed_in(x))
        depthwise = Window(
            out=out, epilogue=result, x=x.reshape((1, *x.shape)), w=w, index_maps=(*rules, Repeat(filters))
        )
        return depthwise, out.reshape((batch, *size, groups, filters))
    w = w.move(2, -1).move(1, -1)
    w = (w if w.is_constant else graph.packed(w)).resplit(0, groups, 1).broadcast((groups, batch, *w.shape[1:]))
    x = graph.packed(x.move(1, -1).resplit(-1, groups, channels)).move(-2, 0)
    out = View.new((batch, *size, groups, filters), ex.computed_in(x))
    return _product(zero, out=out.move(-2, 0), epilogue=result, x=x, w=w, index_maps=(*rules, Mixed())), out


def _channels_first(graph: Graph, grouped: View) -> View:
    shape = (*grouped.shape[:-2], grouped.shape[-2] * grouped.shape[-1])
    return (grouped.try_reshape(shape) or graph.reshape_slowly(grouped, shape)).move(-1, 1)


def conv(
    graph: Graph,
    x: View,
    w: View,
    slides: Sequence[Slide],
    groups: int,
    bias: View | None = None,
    zero: View | int | None = None,
) -> View:
    """Weights are (K, C/groups, *window). With a `zero` point for x, x is bytes and the weights are constant int8."""
    _check(x, w, groups, groups * w.shape[1])
    size = slid_shape(x.shape[2:], slides)
    op, out = _new_op(graph, x, w.resplit(0, groups, w.shape[0] // groups), size, zero)
    epilogue = op.epilogue
    if bias:
        if bias.shape != w.shape[:1]:
            raise ValueError(f"the bias must have one value for each channel, shape {w.shape[:1]}; got {bias.shape}")
        each = bias.reshape((op.out.shape[0], *[1] * (x.rank - 1), op.out.shape[-1]))
        epilogue = ex.call("add", epilogue, each.broadcast(op.out.shape))
    graph.add(op.replace(epilogue=epilogue, index_maps=(None, None, *slides, op.index_maps[-1])))
    return _channels_first(graph, out)


def conv_transpose(graph: Graph, x: View, w: View, slides: Sequence[Slide], groups: int) -> View:
    """Weights are (C, K/groups, *window); a slide's pads are cut from the result, or added if negative.

    Outputs that are equal modulo the stride use the same taps, so each such phase is an ordinary convolution.
    """
    _check(x, w, groups, w.shape[0])
    size = tuple((n - 1) * s.stride + s.reach - s.before - s.after for n, s in zip(x.shape[2:], slides, strict=True))
    if min(size) < 1:
        raise ValueError(f"the padding leaves a result of size {size}; use less")
    whole, out = _new_op(graph, x, w.resplit(0, groups, w.shape[0] // groups).move(2, 1), size)
    assert whole.w
    for phases in product(*(range(min(slide.stride, n)) for slide, n in zip(slides, size, strict=True))):
        target, weights, rules = whole.out, whole.w, list(whole.index_maps)
        for axis, (slide, phase) in enumerate(zip(slides, phases, strict=True), 2):
            target = target.slice(axis, phase, None, slide.stride)
            start, gap = phase + slide.before, slide.stride // math.gcd(slide.stride, slide.dilation)
            taps = [k for k in range(slide.window) if (start - k * slide.dilation) % slide.stride == 0]
            weights = weights.slice(axis, taps[-1], None, -gap) if taps else weights.slice(axis, 0, 0)
            before = (max(taps, default=0) * slide.dilation - start) // slide.stride
            rules[axis] = Slide(len(taps), 1, gap * slide.dilation // slide.stride, before)
        if weights.size:
            graph.add(whole.replace(out=target, w=weights, index_maps=tuple(rules)))
        else:
            graph.add(Map(out=target, epilogue=whole.empty_result))
    return _channels_first(graph, out)


def _is_column_major(x: View) -> bool:
    return x.rank > 1 and not x.is_constant and not x.is_packed and x.move(-1, -2).is_packed


def matmul(graph: Graph, a: View, b: View, zero: View | int | None = None) -> View:
    """`numpy.matmul`. With a `zero` point for a, or one for each of its rows, a is bytes and b is constant int8."""
    if not a.rank or not b.rank or a.shape[-1] != b.shape[-min(b.rank, 2)]:
        raise ValueError(f"shapes {a.shape} and {b.shape} cannot be multiplied as matrices")
    if _is_column_major(a) and _is_column_major(b):
        return matmul(graph, b.move(-1, -2), a.move(-1, -2)).move(-1, -2)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    a, b = a if rows else a.reshape((1, *a.shape)), b if columns else b.reshape((*b.shape, 1))
    try:
        stack = common_shape(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(f"the leading axes of {a.shape} and {b.shape} do not broadcast together") from None
    leading = (*stack, a.shape[-2])
    x = graph.packed(a).broadcast((*leading, a.shape[-1]))
    w = (b if b.is_constant else graph.packed(b)).resplit(-2, 1, b.shape[-2]).broadcast((*leading, *b.shape[-2:]))
    out = View.new((*leading, b.shape[-1]), ex.computed_in(a))
    graph.add(_product(zero, out=out, epilogue=result_of(a), x=x, w=w, index_maps=(*[None] * len(leading), Mixed())))
    return out.reshape((*stack, *rows, *columns))
