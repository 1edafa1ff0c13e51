"""Boxes, regions and sampling."""

import math
from typing import Any

from gcompute.core.checks import integer
from gcompute.core.expressions import Expr, op
from gcompute.core.views import View
from gcompute.engine.operators import windows
from gcompute.engine.registry import REALS, Node, operator
from gcompute.engine.values import Size, ragged
from gcompute.ir.lowering import boxes, sampling
from gcompute.ir.lowering.sampling import Edges

_MODES = {"bilinear": "linear", "bicubic": "cubic", **{name: name for name in ("nearest", "linear", "cubic")}}


@operator("NonMaxSuppression", static=(2, 3, 4), center_point_box=(0, 1))
def _non_max_suppression(node: Node) -> Any:
    corners, scores, most = node.view(), node.view(1), node.number("", 0, 2)
    if scores.rank != 3 or corners.shape != (scores.shape[0], scores.shape[2], 4):
        raise ValueError(f"boxes of shape {corners.shape} do not fit scores of shape {scores.shape}")
    most = min(most, node.get("first", most))
    if most <= 0 or not scores.size:
        return View.full((0, 3), 0)
    least = node.number("", None, 4)
    eligible = op("less_equal", -math.inf, scores) if least is None else op("less", least, scores)
    overlap, centred = float(node.number("", 0, 3)), bool(node.get("center_point_box"))
    rows, count = boxes.suppressed(node.graph, corners, scores, eligible, most, overlap, centred)
    return ragged(rows, (Size.of(node.graph, count), None))


@operator(
    "RoiAlign",
    "output_height output_width sampling_ratio spatial_scale",
    types=(*REALS, "int64"),
    note=f"At most {boxes.MOST_SAMPLES:,} samples in a bin",
    mode=("avg", "max"),
    coordinate_transformation_mode=("half_pixel", "output_half_pixel"),
)
def _roi_align(node: Node) -> View:
    x, regions = node.view(), node.view(1)
    if x.rank != 4 or not all(x.shape[2:]) or regions.shape != (*node.inputs[2].shape, 4):
        raise ValueError(
            f"regions {regions.shape} and their pictures {node.inputs[2].shape} do not fit an input {x.shape}"
        )
    pictures = node.indices(node.value(2), x.shape[0])
    pictures = node.graph.map(pictures if node.valid is None else op("where", node.valid, pictures, -1))
    size = tuple(integer(name, node.get(name, 1), 1) for name in ("output_height", "output_width"))
    half_pixel = node.get("coordinate_transformation_mode", "half_pixel" if node.opset >= 16 else "") == "half_pixel"
    scale, ratio = node.get("spatial_scale", 1.0), integer("sampling_ratio", node.get("sampling_ratio", 0), 0)
    return boxes.roi_align(
        node.graph, x, regions, pictures, size, scale, ratio, half_pixel, node.get("mode", "avg") == "avg"
    )


@operator("GridSample", "align_corners", mode=_MODES, padding_mode=("zeros", "border", "reflection"))
def _grid_sample(node: Node) -> View:
    edges = Edges(node.get("padding_mode", "zeros"), bool(node.get("align_corners")))
    return sampling.grid_sample(node.graph, node.view(), node.view(1), _MODES[node.get("mode", "linear")], edges)


@operator("DeformConv", "kernel_shape strides dilations pads group offset_group")
def _deform_conv(node: Node) -> Expr:
    x, w = node.view(), node.view(1)
    groups, offset_groups = (integer(name, node.get(name, 1), 1) for name in ("group", "offset_group"))
    slides = windows.slides_of(node, x, w)
    return sampling.deformable_conv(
        node.graph, x, w, node.view(2), node.optional(4), slides, groups, offset_groups, node.optional(3)
    )
