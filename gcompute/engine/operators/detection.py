"""Boxes, regions and sampling."""

import math

from gcompute.core import Expr, View, call
from gcompute.core.checks import integer
from gcompute.engine.operators import windows
from gcompute.engine.registry import REALS, Context, operator
from gcompute.engine.values import Size, Value, padded_along
from gcompute.ir.lowering import boxes, sampling
from gcompute.ir.lowering.sampling import Border

_MODES = {"bilinear": "linear", "bicubic": "cubic", **{name: name for name in ("nearest", "linear", "cubic")}}


@operator(
    "NonMaxSuppression",
    static=(2, 3, 4),
    note=f"Keeps at most {boxes.MAX_KEPT:,} boxes of a class",
    center_point_box=(0, 1),
)
def _non_max_suppression(ctx: Context) -> Value:
    coordinates, scores = ctx.view(), ctx.view(1)
    if scores.rank != 3 or coordinates.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError(f"boxes of shape {coordinates.shape} do not fit scores of shape {scores.shape}")
    limit = min(ctx.scalar(2, 0), ctx.attr("first", math.inf))  # passes/nodes/first_detections.py sets "first"
    if limit <= 0 or not scores.size:
        return View.full((0, 3), 0)
    min_score, max_iou, centred = ctx.scalar(4), float(ctx.scalar(3, 0)), bool(ctx.attr("center_point_box"))
    rows, count = boxes.non_max_suppression(ctx.graph, coordinates, scores, min_score, limit, max_iou, centred)
    return padded_along(rows, 0, Size.of(ctx.graph, count))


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
        raise ValueError(f"regions {regions.shape} and batch indices {ctx.inputs[2].shape} do not fit input {x.shape}")
    images = ctx.indices(ctx.value(2), x.shape[0])
    images = ctx.graph.map(images if ctx.valid is None else call("where", ctx.valid, images, -1))
    size = tuple(integer(name, ctx.attr(name, 1), 1) for name in ("output_height", "output_width"))
    half_pixel = ctx.attr("coordinate_transformation_mode", "half_pixel" if ctx.opset >= 16 else "") == "half_pixel"
    scale, ratio = ctx.attr("spatial_scale", 1.0), integer("sampling_ratio", ctx.attr("sampling_ratio", 0), 0)
    average = ctx.attr("mode", "avg") == "avg"
    return boxes.roi_align(ctx.graph, x, regions, images, size, scale, ratio, half_pixel, average)


@operator("GridSample", "align_corners", mode=_MODES, padding_mode=("zeros", "border", "reflection"))
def _grid_sample(ctx: Context) -> View:
    border = Border(ctx.attr("padding_mode", "zeros"), bool(ctx.attr("align_corners")))
    return sampling.grid_sample(ctx.graph, ctx.view(), ctx.view(1), _MODES[ctx.attr("mode", "linear")], border)


@operator("DeformConv", "kernel_shape strides dilations pads group offset_group")
def _deform_conv(ctx: Context) -> Expr:
    x, w, offsets, bias, mask = ctx.view(), ctx.view(1), ctx.view(2), ctx.optional(3), ctx.optional(4)
    groups, offset_groups = (integer(name, ctx.attr(name, 1), 1) for name in ("group", "offset_group"))
    slides = windows.slides_of(ctx, x, w)
    return sampling.deformable_conv(ctx.graph, x, w, offsets, mask, slides, groups, offset_groups, bias)
