"""Convolutions, matrix products and pooling."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from gcompute.core import geometry
from gcompute.core.checks import integer
from gcompute.core.errors import UnsupportedError
from gcompute.core.expressions import Expr, op
from gcompute.core.geometry import Ints, Padding, Shape, Slide
from gcompute.core.views import View
from gcompute.engine.registry import EVERYTHING, REALS, Node, operator
from gcompute.ir.lowering import convolution, pooling
from gcompute.ir.lowering.normalisation import affine, per_channel

AUTO_PADS = {"NOTSET": None, "VALID": "valid", "SAME_UPPER": "same_end", "SAME_LOWER": "same_begin"}
WINDOW = "kernel_shape strides dilations pads"


def _placement(node: Node) -> tuple[Ints, Padding, Ints]:
    """Stride, padding and dilation."""
    pads = node.get("pads", [])
    pairs = tuple(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))
    padding = AUTO_PADS[node.get("auto_pad", "NOTSET")] or pairs or 0
    return tuple(node.get("strides", ())) or 1, padding, tuple(node.get("dilations", ())) or 1


_slides = lru_cache(maxsize=256)(geometry.slides)  # a network has only a few kinds of window at each size


def _window(node: Node, w: View) -> Shape:
    window = w.shape[2:]
    if tuple(node.get("kernel_shape", window)) != window:
        raise ValueError(f"kernel_shape {node.get('kernel_shape')} differs from the weights' {window}")
    return window


def slides_of(node: Node, x: View, w: View) -> Sequence[Slide]:
    return _slides(x.shape[2:], _window(node, w), *_placement(node))


def groups_of(node: Node) -> int:
    return integer("group", node.get("group", 1), 1)


def convolve(node: Node, zeros: Sequence[tuple[int, int]] = ()) -> Expr:
    """`zeros` are widths that the input is padded by first, on each spatial axis."""
    x, groups = node.view(), groups_of(node)
    size = [n + sum(pair) for n, pair in zip(x.shape[2:], zeros, strict=True)] if zeros else x.shape[2:]
    slides = list(_slides(tuple(size), _window(node, node.view(1)), *_placement(node)))
    for axis, (before, after) in enumerate(zeros):
        slides[axis] = slides[axis]._replace(before=slides[axis].before + before, after=slides[axis].after + after)
    return convolution.conv(node.graph, x, node.view(1), slides, groups, node.optional(2))


operator("Conv", f"{WINDOW} group", auto_pad=AUTO_PADS)(convolve)


@operator("ConvTranspose", f"{WINDOW} group output_padding output_shape", auto_pad=AUTO_PADS)
def _conv_transpose(node: Node) -> Expr:
    size, (stride, padding, dilation) = node.view().shape[2:], _placement(node)
    wanted, same = node.get("output_shape", [])[-len(size) :], padding in ("same_end", "same_begin")
    explicit = 0 if wanted or same else padding
    slides = geometry.transposed_slides(
        size, _window(node, node.view(1)), stride, explicit, dilation, node.get("output_padding", 0)
    )

    def trimmed(slide: Slide, n: int, target: int) -> Slide:
        total = (n - 1) * slide.stride + slide.reach - slide.after - target
        before = max(total // 2 if padding == "same_end" else total - total // 2, 0)
        return slide._replace(before=before, after=slide.after + total - before)

    if wanted or same:
        targets = wanted or [n * slide.stride for n, slide in zip(size, slides, strict=True)]
        slides = tuple(trimmed(*axis) for axis in zip(slides, size, targets, strict=True))
    sums = convolution.conv_transpose(node.graph, node.view(), node.view(1), slides, groups_of(node))
    bias = node.optional(2)
    return affine(sums, None, bias and per_channel("the bias", bias, sums))


@operator("Col2Im", "strides dilations pads", static=(1, 2))
def _col2im(node: Node) -> Expr:
    """A transposed convolution in which each tap has a channel of its own."""
    x, size, window = node.view(), tuple(node.get("", None, 1)), tuple(node.get("", None, 2))
    slides, taps = geometry.slides(size, window, *_placement(node)), math.prod(window)
    blocks = geometry.slid_shape(size, slides)
    if x.rank != 3 or x.shape[1] % taps or x.shape[2] != math.prod(blocks):
        raise ValueError(f"shape {x.shape} does not hold {blocks} blocks of {window}")
    fitted = [
        s._replace(after=(m - 1) * s.stride + s.reach - s.before - n)
        for s, m, n in zip(slides, blocks, size, strict=True)
    ]
    picks = View.constant(np.tile(np.eye(taps, dtype=np.float32), (x.shape[1] // taps, 1)).reshape(-1, 1, *window))
    return convolution.conv_transpose(node.graph, x.resplit(2, *blocks), picks, fitted, x.shape[1] // taps)


operator("MatMul", types=(*REALS, "int32"))(lambda node: convolution.matmul(node.graph, node.view(), node.view(1)))


@operator("Gemm", "alpha beta transA transB")
def _gemm(node: Node) -> Expr:
    a, b = node.view(), node.view(1)
    a, b = (a.move(-1, -2) if node.get("transA") and a.rank > 1 else a, b.move(-1, 0) if node.get("transB") else b)

    return with_factors(node, convolution.matmul(node.graph, a, b))


def with_factors(node: Node, product: Expr) -> Expr:
    """Gemm's `alpha * product + beta * C`."""

    def times(x: Expr, factor: float) -> Expr:
        return x if factor == 1 else op("mul", x, factor)

    product, c = times(product, node.get("alpha", 1.0)), node.optional(2)
    return op("add", product, times(c, node.get("beta", 1.0))) if c and node.get("beta", 1.0) else product


def _pool(kind: str, node: Node) -> list[View]:
    x = node.view()
    slides = geometry.slides(x.shape[2:], node.get("kernel_shape", x.shape[2:]), *_placement(node))
    flags = bool(node.get("ceil_mode")), bool(node.get("count_include_pad"))
    if all(flags) and any(
        s.dilation > 1 and s.outputs(n, True) != s.outputs(n) for s, n in zip(slides, x.shape[2:], strict=True)
    ):
        raise UnsupportedError("runtimes disagree on the divisor of a dilated window that ceil_mode cuts short")
    pooled = pooling.pool(node.graph, x, kind, slides, *flags, float(integer("p", node.get("p", 2), 1)))
    return (
        [pooled, pooling.places(node.graph, x, pooled, slides, bool(node.get("storage_order")))]
        if node.wants(1)
        else [pooled]
    )


operator("MaxPool", f"{WINDOW} ceil_mode storage_order", types=EVERYTHING, outputs=2, auto_pad=AUTO_PADS)(
    partial(_pool, "max")
)
operator("GlobalLpPool", "p")(partial(_pool, "lp"))
operator(
    "AveragePool",
    f"{WINDOW} ceil_mode count_include_pad",
    note="Not with dilation, count_include_pad and ceil_mode all at once, where runtimes disagree",
    auto_pad=AUTO_PADS,
)(partial(_pool, "average"))
operator("LpPool", f"{WINDOW} ceil_mode p", auto_pad=AUTO_PADS)(partial(_pool, "lp"))
operator("GlobalMaxPool")(partial(_pool, "max"))
operator("GlobalAveragePool")(partial(_pool, "average"))
