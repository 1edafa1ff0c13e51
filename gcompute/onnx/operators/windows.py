"""Convolutions, matrix products, pooling and resizing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gcompute.core import geometry
from gcompute.core.errors import UnsupportedError
from gcompute.core.expressions import Expr, op
from gcompute.core.geometry import Ints, Padding, Shape, Slide, axis_indices, integer
from gcompute.core.packing import FLOATS
from gcompute.core.views import View
from gcompute.ir.layers import convolution, pooling, resizing
from gcompute.ir.layers.normalisation import affine, per_channel
from gcompute.ir.layers.resizing import Sampling, Stretch
from gcompute.onnx.registry import EVERYTHING, Node, operator

_AUTO_PADS = {"NOTSET": None, "VALID": "valid", "SAME_UPPER": "same_end", "SAME_LOWER": "same_begin"}
_WINDOW = "kernel_shape strides dilations pads"


def _placement(node: Node) -> tuple[Ints, Padding, Ints]:
    """Stride, padding and dilation."""
    pads = node.get("pads", [])
    pairs = list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))
    padding = _AUTO_PADS[node.get("auto_pad", "NOTSET")] or pairs or 0
    return node.get("strides") or 1, padding, node.get("dilations") or 1


def _window(node: Node) -> Shape:
    window = node.view(1).shape[2:]
    if tuple(node.get("kernel_shape", window)) != window:
        raise ValueError(f"kernel_shape {node.get('kernel_shape')} differs from the weights' {window}")
    return window


def _with_bias(node: Node, sums: View) -> Expr:
    bias = node.optional(2)
    return affine(sums, None, bias and per_channel("the bias", bias, sums))


@operator("Conv", f"{_WINDOW} group", auto_pad=_AUTO_PADS)
def _conv(node: Node) -> Expr:
    slides = geometry.slides(node.view().shape[2:], _window(node), *_placement(node))
    groups = integer("group", node.get("group", 1), 1)
    return _with_bias(node, convolution.conv(node.graph, node.view(), node.view(1), slides, groups))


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
    return _with_bias(node, convolution.conv_transpose(node.graph, node.view(), node.view(1), slides, groups))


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


def _scaled(n: int, scale: float) -> Stretch:
    if not 0 < scale < math.inf:
        raise ValueError(f"scales must be positive; got {scale}")
    return Stretch(int(np.float32(scale) * np.float32(n)), np.float32(scale))


@operator("Upsample", "scales", static=(1,), types=EVERYTHING, mode=("nearest", "linear"))
def _upsample(node: Node) -> Expr:
    """Also Resize as it was in opset 10, where shrinking rounds up and enlarging down."""
    x, sampling = _resizable(node), Sampling(node.get("mode", "nearest"), "asymmetric")
    stretches = [_scaled(n, scale) for n, scale in zip(x.shape, node.get("scales", [], 1), strict=True)]
    for rounding, shrinks in (("ceil", True), ("floor", False)):
        some = {axis: stretch for axis, stretch in enumerate(stretches) if (stretch.scale < 1) == shrinks}
        x = resizing.resize(node.graph, x, some, replace(sampling, rounding=rounding))
    return x


def _resizable(node: Node) -> View:
    if node.dtypes[0] not in FLOATS and node.get("mode", "nearest") != "nearest":
        raise UnsupportedError("integers can only be resized in nearest mode")
    return node.view()


@operator(
    "Resize",
    "antialias axes cubic_coeff_a exclude_outside extrapolation_value",
    static=(1, 2, 3),
    types=EVERYTHING,
    note="align_corners is refused with a scale that gives a fractional size, where runtimes disagree",
    mode=resizing.MODES,
    coordinate_transformation_mode=(*resizing.COORDINATES, "tf_crop_and_resize", "tf_half_pixel_for_nn"),
    nearest_mode=resizing.ROUNDINGS,
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
)
def _resize(node: Node) -> Expr | Sequence[Expr]:
    if node.opset < 11:
        return _upsample(node)
    x, coordinates = _resizable(node), node.get("coordinate_transformation_mode", "half_pixel")
    axes = axis_indices(node.get("axes"), x.rank, "axes")
    old = [x.shape[axis] for axis in axes]
    if sizes := node.get("sizes", [], 3):
        stretches = [Stretch(m, np.float32(m) / np.float32(max(n, 1))) for m, n in zip(sizes, old, strict=True)]
        if pick := {"not_larger": min, "not_smaller": max}.get(node.get("keep_aspect_ratio_policy")):
            scale = pick([float(stretch.scale) for stretch in stretches])
            stretches = [Stretch(int(n * scale + 0.5), np.float32(scale)) for n in old]
    else:
        stretches = [_scaled(n, scale) for n, scale in zip(old, node.get("scales", [], 2), strict=True)]
        fractional = any(
            not math.isclose(n * s.scale, s.size, rel_tol=1e-6) for n, s in zip(old, stretches, strict=True)
        )
        if fractional and coordinates in ("align_corners", "tf_crop_and_resize"):
            raise UnsupportedError(f"{coordinates} is ambiguous with scales that give a fractional size; give sizes")
    if coordinates == "tf_crop_and_resize" and (roi := node.get("roi", [], 1)):
        stretches = [s._replace(crop=(roi[i], roi[len(axes) + i])) for i, s in enumerate(stretches)]
    sampling = Sampling(
        node.get("mode", "nearest"),
        coordinates,
        node.get("nearest_mode", "round_prefer_floor"),
        bool(node.get("antialias")),
        bool(node.get("exclude_outside")),
        node.get("cubic_coeff_a", -0.75),
        node.get("extrapolation_value", 0.0),
    )
    return resizing.resize(node.graph, x, dict(zip(axes, stretches, strict=True)), sampling)
