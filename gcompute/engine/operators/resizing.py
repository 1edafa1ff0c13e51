"""Resize and Upsample."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from gcompute.core import FLOAT32, Expr, UnsupportedError, View
from gcompute.core import expressions as ex
from gcompute.core.geometry import axis_indices
from gcompute.engine.registry import EVERYTHING, Context, operator
from gcompute.ir.lowering.resizing import COORDINATES, MODES, ROUNDINGS, Sampling, Stretch, as_fraction, resize


def _scaled(n: int, scale: float) -> Stretch:
    if not 0 < scale < math.inf:
        raise ValueError(f"scales must be positive; got {scale}")
    return Stretch(int(np.float32(scale) * np.float32(n)), as_fraction(scale, FLOAT32))


def _resizable(ctx: Context) -> View:
    if ex.is_integer(ctx.view()) and ctx.attr("mode", "nearest") != "nearest":
        raise UnsupportedError("integers can only be resized in nearest mode")
    return ctx.view()


@operator("Upsample", "scales", static=(1,), types=EVERYTHING, mode=("nearest", "linear"))
def _upsample(ctx: Context) -> Expr:
    """Also Resize as it was in opset 10, where shrinking rounds up and enlarging down."""
    x, sampling = _resizable(ctx), Sampling(ctx.attr("mode", "nearest"), "asymmetric")
    stretches = [_scaled(n, scale) for n, scale in zip(x.shape, ctx.attr("scales", [], index=1), strict=True)]
    for rounding, shrinks in (("ceil", True), ("floor", False)):
        some = {axis: stretch for axis, stretch in enumerate(stretches) if (stretch.scale < 1) == shrinks}
        x = resize(ctx.graph, x, some, replace(sampling, rounding=rounding))
    return x


def _stretches(ctx: Context, old: Sequence[int]) -> list[Stretch]:
    if not (sizes := ctx.static(3, [])):
        return [_scaled(n, scale) for n, scale in zip(old, ctx.static(2, []), strict=True)]
    stretches = [Stretch.to_size(n, m) for n, m in zip(old, sizes, strict=True)]
    if pick := {"not_larger": min, "not_smaller": max}.get(ctx.attr("keep_aspect_ratio_policy")):
        scale = pick([stretch.scale for stretch in stretches])
        return [Stretch(int(n * scale + Fraction(1, 2)), scale) for n in old]
    return stretches


@operator(
    "Resize",
    "antialias axes cubic_coeff_a exclude_outside extrapolation_value",
    static=(1, 2, 3),
    types=EVERYTHING,
    note="align_corners spans the whole output even if a scale gives a fractional size, as in ONNX Runtime and PyTorch",
    mode=MODES,
    coordinate_transformation_mode=(*COORDINATES, "tf_crop_and_resize", "tf_half_pixel_for_nn"),
    nearest_mode=ROUNDINGS,
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
)
def _resize(ctx: Context) -> Expr:
    if ctx.opset < 11:
        return _upsample(ctx)
    x, coordinates = _resizable(ctx), ctx.attr("coordinate_transformation_mode", "half_pixel")
    axes = axis_indices(ctx.attr("axes"), x.rank, "axes")
    stretches = _stretches(ctx, [x.shape[axis] for axis in axes])
    if coordinates == "tf_crop_and_resize" and (roi := [as_fraction(edge, FLOAT32) for edge in ctx.static(1, [])]):
        stretches = [s._replace(crop=(roi[i], roi[len(axes) + i])) for i, s in enumerate(stretches)]
    sampling = Sampling(
        ctx.attr("mode", "nearest"),
        coordinates,
        ctx.attr("nearest_mode", "round_prefer_floor"),
        bool(ctx.attr("antialias")),
        bool(ctx.attr("exclude_outside")),
        ctx.attr("cubic_coeff_a", -0.75),
        ctx.attr("extrapolation_value", 0.0),
    )
    return resize(ctx.graph, x, dict(zip(axes, stretches, strict=True)), sampling)
