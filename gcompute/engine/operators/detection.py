"""Boxes, regions and sampling."""

import math
from typing import Any

from gcompute.core.checks import integer
from gcompute.core.expressions import Expr, call
from gcompute.core.views import View
from gcompute.engine.operators import windows
from gcompute.engine.registry import REALS, Context, operator
from gcompute.engine.values import Size, padded
from gcompute.ir.lowering import boxes, sampling
from gcompute.ir.lowering.sampling import Border

_MODES = {"bilinear": "linear", "bicubic": "cubic", **{name: name for name in ("nearest", "linear", "cubic")}}


@operator("NonMaxSuppression", static=(2, 3, 4), center_point_box=(0, 1))
def _non_max_suppression(ctx: Context) -> Any:
    coordinates, scores, max_boxes = ctx.view(), ctx.view(1), ctx.number("", 0, 2)
    if scores.rank != 3 or coordinates.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError(f"boxes of shape {coordinates.shape} do not fit scores of shape {scores.shape}")
    max_boxes = min(max_boxes, ctx.get("first", max_boxes))
    if max_boxes <= 0 or not scores.size:
        return View.full((0, 3), 0)
    threshold = ctx.number("", None, 4)
    eligible = call("less_equal", -math.inf, scores) if threshold is None else call("less", threshold, scores)
    overlap, centred = float(ctx.number("", 0, 3)), bool(ctx.get("center_point_box"))
    rows, count = boxes.non_max_suppression(ctx.graph, coordinates, scores, eligible, max_boxes, overlap, centred)
    return padded(rows, (Size.of(ctx.graph, count), None))


@operator(
    "RoiAlign",
    "output_height output_width sampling_ratio spatial_scale",
    types=(*REALS, "int64"),
    note=f"At most {boxes.MAX_SAMPLES:,} samples in a bin",
    mode=("avg", "max"),
    coordinate_transformation_mode=("half_pixel", "output_half_pixel"),
)
def _roi_align(ctx: Context) -> View:
    x, regions = ctx.view(), ctx.view(1)
    if x.rank != 4 or not all(x.shape[2:]) or regions.shape != (*ctx.inputs[2].shape, 4):
        raise ValueError(
            f"regions {regions.shape} and their pictures {ctx.inputs[2].shape} do not fit an input {x.shape}"
        )
    images = ctx.indices(ctx.value(2), x.shape[0])
    images = ctx.graph.map(images if ctx.valid is None else call("where", ctx.valid, images, -1))
    size = tuple(integer(name, ctx.get(name, 1), 1) for name in ("output_height", "output_width"))
    half_pixel = ctx.get("coordinate_transformation_mode", "half_pixel" if ctx.opset >= 16 else "") == "half_pixel"
    scale, ratio = ctx.get("spatial_scale", 1.0), integer("sampling_ratio", ctx.get("sampling_ratio", 0), 0)
    return boxes.roi_align(
        ctx.graph, x, regions, images, size, scale, ratio, half_pixel, ctx.get("mode", "avg") == "avg"
    )


@operator("GridSample", "align_corners", mode=_MODES, padding_mode=("zeros", "border", "reflection"))
def _grid_sample(ctx: Context) -> View:
    border = Border(ctx.get("padding_mode", "zeros"), bool(ctx.get("align_corners")))
    return sampling.grid_sample(ctx.graph, ctx.view(), ctx.view(1), _MODES[ctx.get("mode", "linear")], border)


@operator("DeformConv", "kernel_shape strides dilations pads group offset_group")
def _deform_conv(ctx: Context) -> Expr:
    x, w = ctx.view(), ctx.view(1)
    groups, offset_groups = (integer(name, ctx.get(name, 1), 1) for name in ("group", "offset_group"))
    slides = windows.slides_of(ctx, x, w)
    return sampling.deformable_conv(
        ctx.graph, x, w, ctx.view(2), ctx.optional(4), slides, groups, offset_groups, ctx.optional(3)
    )
