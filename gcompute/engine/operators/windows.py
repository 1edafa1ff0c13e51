"""Convolutions, matrix products and pooling."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from gcompute.core import Expr, Shape, Slide, UnsupportedError, View, call, geometry
from gcompute.core.checks import integer
from gcompute.core.geometry import Ints, Padding
from gcompute.engine.registry import EVERYTHING, REALS, Context, operator
from gcompute.ir.lowering import convolution, pooling
from gcompute.ir.lowering.normalisation import affine, channel_bias

AUTO_PADS = {"NOTSET": None, "VALID": "valid", "SAME_UPPER": "same_end", "SAME_LOWER": "same_begin"}
WINDOW = "kernel_shape strides dilations pads"
_windowed = partial(operator, auto_pad=AUTO_PADS)


def _window_attributes(ctx: Context) -> tuple[Ints, Padding, Ints]:
    """Stride, padding and dilation."""
    pads = ctx.attr("pads", [])
    pairs = tuple(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))
    padding = AUTO_PADS[ctx.attr("auto_pad", "NOTSET")] or pairs or 0
    return tuple(ctx.attr("strides", ())) or 1, padding, tuple(ctx.attr("dilations", ())) or 1


_slides = lru_cache(maxsize=256)(geometry.slides)  # a network has only a few kinds of window at each size


def _window(ctx: Context, w: View) -> Shape:
    window = w.shape[2:]
    if tuple(ctx.attr("kernel_shape", window)) != window:
        raise ValueError(f"kernel_shape {ctx.attr('kernel_shape')} differs from the weights' {window}")
    return window


def slides_of(ctx: Context, x: View, w: View) -> Sequence[Slide]:
    return _slides(x.shape[2:], _window(ctx, w), *_window_attributes(ctx))


def groups_of(ctx: Context) -> int:
    return integer("group", ctx.attr("group", 1), 1)


def convolve(ctx: Context, zeros: Sequence[tuple[int, int]] = ()) -> Expr:
    """`zeros` are widths that the input is padded by first, on each spatial axis."""
    x, groups = ctx.view(), groups_of(ctx)
    size = [n + sum(pair) for n, pair in zip(x.shape[2:], zeros, strict=True)] if zeros else x.shape[2:]
    slides = list(_slides(tuple(size), _window(ctx, ctx.view(1)), *_window_attributes(ctx)))
    for axis, (before, after) in enumerate(zeros):
        slides[axis] = slides[axis]._replace(before=slides[axis].before + before, after=slides[axis].after + after)
    return convolution.conv(ctx.graph, x, ctx.view(1), slides, groups, ctx.optional(2))


_windowed("Conv", f"{WINDOW} group")(convolve)


@_windowed("ConvTranspose", f"{WINDOW} group output_padding output_shape")
def _conv_transpose(ctx: Context) -> Expr:
    size, (stride, padding, dilation) = ctx.view().shape[2:], _window_attributes(ctx)
    wanted, same = ctx.attr("output_shape", [])[-len(size) :], padding in ("same_end", "same_begin")
    explicit = 0 if wanted or same else padding
    window = _window(ctx, ctx.view(1))
    slides = geometry.transposed_slides(size, window, stride, explicit, dilation, ctx.attr("output_padding", 0))

    def trimmed(slide: Slide, n: int, target: int) -> Slide:
        total = (n - 1) * slide.stride + slide.reach - slide.after - target
        before = max(total // 2 if padding == "same_end" else total - total // 2, 0)
        return slide._replace(before=before, after=slide.after + total - before)

    if wanted or same:
        targets = wanted or [n * slide.stride for n, slide in zip(size, slides, strict=True)]
        slides = tuple(trimmed(*axis) for axis in zip(slides, size, targets, strict=True))
    sums = convolution.conv_transpose(ctx.graph, ctx.view(), ctx.view(1), slides, groups_of(ctx))
    return affine(sums, None, channel_bias(ctx.optional(2), sums))


@operator("Col2Im", "strides dilations pads", static=(1, 2))
def _col2im(ctx: Context) -> Expr:
    """A transposed convolution in which each tap has a channel of its own."""
    x, size, window = ctx.view(), tuple(ctx.static(1)), tuple(ctx.static(2))
    slides, taps = geometry.slides(size, window, *_window_attributes(ctx)), math.prod(window)
    blocks = geometry.slid_shape(size, slides)
    if x.rank != 3 or x.shape[1] % taps or x.shape[2] != math.prod(blocks):
        raise ValueError(f"shape {x.shape} does not hold {blocks} blocks of {window}")
    exact = [
        s._replace(after=(m - 1) * s.stride + s.reach - s.before - n)
        for s, m, n in zip(slides, blocks, size, strict=True)
    ]
    picks = View.constant(np.tile(np.eye(taps, dtype=np.float32), (x.shape[1] // taps, 1)).reshape(-1, 1, *window))
    return convolution.conv_transpose(ctx.graph, x.resplit(2, *blocks), picks, exact, x.shape[1] // taps)


operator("MatMul", types=(*REALS, "int32"))(lambda ctx: convolution.matmul(ctx.graph, ctx.view(), ctx.view(1)))


@operator("Gemm", "alpha beta transA transB")
def _gemm(ctx: Context) -> Expr:
    a, b = ctx.view(), ctx.view(1)
    a = a.move(-1, -2) if ctx.attr("transA") and a.rank > 1 else a
    b = b.move(-1, 0) if ctx.attr("transB") else b
    return gemm_epilogue(ctx, convolution.matmul(ctx.graph, a, b))


def gemm_epilogue(ctx: Context, product: Expr) -> Expr:
    """Gemm's `alpha * product + beta * C`."""

    def times(x: Expr, factor: float) -> Expr:
        return x if factor == 1 else call("mul", x, factor)

    product, c = times(product, ctx.attr("alpha", 1.0)), ctx.optional(2)
    return call("add", product, times(c, ctx.attr("beta", 1.0))) if c and ctx.attr("beta", 1.0) else product


def _pool(kind: str, ctx: Context) -> list[View]:
    x, size = ctx.view(), ctx.inputs[0].shape[2:]
    slides = geometry.slides(size, ctx.attr("kernel_shape", size), *_window_attributes(ctx))
    ceil_mode, count_padding = bool(ctx.attr("ceil_mode")), bool(ctx.attr("count_include_pad"))
    cut_short = (s.dilation > 1 and s.outputs(n, True) != s.outputs(n) for s, n in zip(slides, size, strict=True))
    if ceil_mode and count_padding and any(cut_short):
        raise UnsupportedError("runtimes disagree on the divisor of a dilated window that ceil_mode cuts short")
    p = float(integer("p", ctx.attr("p", 2), 1))
    pooled = pooling.pool(ctx.graph, x, kind, slides, ceil_mode, count_padding, p)
    if ctx.has_output(1):
        return [pooled, pooling.max_indices(ctx.graph, x, pooled, slides, bool(ctx.attr("storage_order")))]
    return [pooled]


_windowed("MaxPool", f"{WINDOW} ceil_mode storage_order", types=EVERYTHING, outputs=2)(partial(_pool, "max"))
operator("GlobalLpPool", "p")(partial(_pool, "lp"))
_AVERAGE_NOTE = "Not with dilation, count_include_pad and ceil_mode all at once, where runtimes disagree"
_windowed("AveragePool", f"{WINDOW} ceil_mode count_include_pad", note=_AVERAGE_NOTE)(partial(_pool, "average"))
_windowed("LpPool", f"{WINDOW} ceil_mode p")(partial(_pool, "lp"))
operator("GlobalMaxPool")(partial(_pool, "max"))
operator("GlobalAveragePool")(partial(_pool, "average"))
