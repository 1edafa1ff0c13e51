"""Convolutions, matrix products and pooling."""

from collections.abc import Sequence
from functools import lru_cache, partial

from gcompute.core import geometry
from gcompute.core.checks import integer
from gcompute.core.errors import UnsupportedError
from gcompute.core.expressions import Expr, op
from gcompute.core.geometry import Ints, Padding, Shape, Slide
from gcompute.core.views import View
from gcompute.ir.layers import convolution, pooling
from gcompute.ir.layers.normalisation import affine, per_channel
from gcompute.onnx.registry import EVERYTHING, Node, operator

_AUTO_PADS = {"NOTSET": None, "VALID": "valid", "SAME_UPPER": "same_end", "SAME_LOWER": "same_begin"}
_WINDOW = "kernel_shape strides dilations pads"


def _placement(node: Node) -> tuple[Ints, Padding, Ints]:
    """Stride, padding and dilation."""
    pads = node.get("pads", [])
    pairs = tuple(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))
    padding = _AUTO_PADS[node.get("auto_pad", "NOTSET")] or pairs or 0
    return tuple(node.get("strides", ())) or 1, padding, tuple(node.get("dilations", ())) or 1


_slides = lru_cache(maxsize=256)(geometry.slides)  # a network has only a few kinds of window at each size


def _window(node: Node) -> Shape:
    window = node.view(1).shape[2:]
    if tuple(node.get("kernel_shape", window)) != window:
        raise ValueError(f"kernel_shape {node.get('kernel_shape')} differs from the weights' {window}")
    return window


def convolve(node: Node, zeros: Sequence[tuple[int, int]] = ()) -> Expr:
    """`zeros` are widths that the input is padded by first, on each spatial axis."""
    x, groups = node.view(), integer("group", node.get("group", 1), 1)
    size = [n + sum(pair) for n, pair in zip(x.shape[2:], zeros, strict=True)] if zeros else x.shape[2:]
    slides = list(_slides(tuple(size), _window(node), *_placement(node)))
    for axis, (before, after) in enumerate(zeros):
        slides[axis] = slides[axis]._replace(before=slides[axis].before + before, after=slides[axis].after + after)
    return convolution.conv(node.graph, x, node.view(1), slides, groups, node.optional(2))


operator("Conv", f"{_WINDOW} group", auto_pad=_AUTO_PADS)(convolve)


@operator("ConvTranspose", f"{_WINDOW} group output_padding output_shape", auto_pad=_AUTO_PADS)
def _conv_transpose(node: Node) -> Expr:
    size, (stride, padding, dilation) = node.view().shape[2:], _placement(node)
    wanted, same = node.get("output_shape", [])[-len(size) :], padding in ("same_end", "same_begin")
    explicit = 0 if wanted or same else padding
    slides = geometry.transposed_slides(size, _window(node), stride, explicit, dilation, node.get("output_padding", 0))

    def trimmed(slide: Slide, n: int, target: int) -> Slide:
        total = (n - 1) * slide.stride + slide.reach - slide.after - target
        before = max(total // 2 if padding == "same_end" else total - total // 2, 0)
        return slide._replace(before=before, after=slide.after + total - before)

    if wanted or same:
        targets = wanted or [n * slide.stride for n, slide in zip(size, slides, strict=True)]
        slides = tuple(trimmed(*axis) for axis in zip(slides, size, targets, strict=True))
    groups = integer("group", node.get("group", 1), 1)
    sums, bias = convolution.conv_transpose(node.graph, node.view(), node.view(1), slides, groups), node.optional(2)
    return affine(sums, None, bias and per_channel("the bias", bias, sums))


operator("MatMul")(lambda node: convolution.matmul(node.graph, node.view(), node.view(1)))


@operator("Gemm", "alpha beta transA transB")
def _gemm(node: Node) -> Expr:
    a, b = node.view(), node.view(1)
    a, b = (a.move(-1, -2) if node.get("transA") and a.rank > 1 else a, b.move(-1, 0) if node.get("transB") else b)

    def times(x: View, factor: float) -> Expr:
        return x if factor == 1 else op("mul", x, factor)

    product, c = times(convolution.matmul(node.graph, a, b), node.get("alpha", 1.0)), node.optional(2)
    return op("add", product, times(c, node.get("beta", 1.0))) if c and node.get("beta", 1.0) else product


def _pool(kind: str, node: Node) -> Expr:
    x = node.view()
    slides = geometry.slides(x.shape[2:], node.get("kernel_shape", x.shape[2:]), *_placement(node))
    flags = bool(node.get("ceil_mode")), bool(node.get("count_include_pad"))
    if all(flags) and any(
        s.dilation > 1 and s.outputs(n, True) != s.outputs(n) for s, n in zip(slides, x.shape[2:], strict=True)
    ):
        raise UnsupportedError("runtimes disagree on the divisor of a dilated window that ceil_mode cuts short")
    return pooling.pool(node.graph, x, kind, slides, *flags, float(integer("p", node.get("p", 2), 1)))


# `storage_order` only concerns the indices output, which is refused.
operator("MaxPool", f"{_WINDOW} ceil_mode storage_order", types=EVERYTHING, auto_pad=_AUTO_PADS)(partial(_pool, "max"))
operator(
    "AveragePool",
    f"{_WINDOW} ceil_mode count_include_pad",
    note="Not with dilation, count_include_pad and ceil_mode all at once, where runtimes disagree",
    auto_pad=_AUTO_PADS,
)(partial(_pool, "average"))
operator("LpPool", f"{_WINDOW} ceil_mode p", auto_pad=_AUTO_PADS)(partial(_pool, "lp"))
operator("GlobalMaxPool")(partial(_pool, "max"))
operator("GlobalAveragePool")(partial(_pool, "average"))
