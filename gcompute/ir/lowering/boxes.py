"""What detectors do with boxes."""

import math

from gcompute.core.dtypes import FLOAT32, INT32
from gcompute.core.errors import UnsupportedError
from gcompute.core.expressions import Expr, Result, call
from gcompute.core.geometry import Shape, ceil_div
from gcompute.core.views import View
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import indexing, sorting
from gcompute.ir.ops.fixed_kernel import FixedKernel

_THREADS = 128  # invocations that settle a block of boxes, with four each
MAX_SAMPLES = 16384  # in one bin of a region


def non_max_suppression(
    graph: Graph, boxes: View, scores: View, eligible: Expr, max_boxes: int, iou_threshold: float, centred: bool
) -> tuple[View, View]:
    """Non-maximum suppression of (B, n, 4) boxes by (B, classes, n) scores, among those that are `eligible`.

    Returns rows of (picture, class, box), of which the rest are padding, and how many are chosen.
    """
    images, classes, n = scores.shape
    rows, max_boxes = images * classes, min(max_boxes, n)
    eligible = graph.map(eligible).broadcast(scores.shape)
    order = sorting.argsort(graph, scores, 2, n, descending=True, valid=eligible)
    ranked = graph.reshape(indexing.take(graph, boxes, [order], 1, batch=1), (rows, n, 4))
    alive = graph.reshape(indexing.take_along(graph, eligible, order, 2), (rows, n))
    blocks = ceil_div(n, 4 * _THREADS)
    for current in range(blocks):
        before, alive = alive, View.new((rows, n), INT32)
        graph.add(
            FixedKernel(
                out=alive,
                epilogue=Result.INT,
                template="suppress.comp",
                operands={"alive": before, "boxes": ranked},
                grid=(blocks,),
                numbers={"count": n, "current": current, "threshold": iou_threshold, "most": max_boxes},
                constants={"centred": centred},
                calls=("exact_div",),
                group_size=_THREADS,
                shared=(("rivals", "vec4", 4 * _THREADS), ("living", "int", 4 * _THREADS), ("reach", "int", 1)),
                flops_per_output=16 * 4 * _THREADS,
            )
        )
    numbers, count = indexing.nonzero(graph, graph.map(call("and", alive, 1)), rows * max_boxes)
    places = indexing.unravel(graph, numbers, scores.shape)
    which = indexing.take(graph, graph.reshape(order, (rows * n,)), [numbers])
    return graph.bounded(graph.stack([places.at(0, 0), places.at(0, 1), which]), 0, max(scores.shape) - 1), count


def roi_align(
    graph: Graph,
    x: View,
    regions: View,
    images: View,
    size: Shape,
    scale: float,
    ratio: int,
    half_pixel: bool,
    average: bool,
) -> View:
    """(regions, C, *size), from (N, C, H, W). A `ratio` of 0 takes about one sample for each pixel of a bin."""
    (count, _), (batch, channels, height, width) = regions.shape, x.shape
    too_many = f"RoiAlign takes at most {MAX_SAMPLES:,} samples in a bin"
    if ratio * ratio > MAX_SAMPLES:
        raise UnsupportedError(too_many)
    if not ratio:
        spans = (call("sub", regions.at(1, i + 2), regions.at(1, i)) for i in range(2))
        across, down = (
            call("ceil", call("div", call("mul", span, scale), float(n)))
            for span, n in zip(spans, size[::-1], strict=True)
        )
        graph.assert_zero(
            call("and", call("less", float(MAX_SAMPLES), call("mul", across, down)), call("less_equal", 0, images)),
            too_many,
        )
    out = View.new((count, *size, channels), FLOAT32)
    numbers = {
        "scale": scale,
        "shift": 0.5 * half_pixel,
        "least_size": -math.inf if half_pixel else 1.0,
        "ratio": ratio,
    }
    graph.add(
        FixedKernel(
            out=out,
            epilogue=Result.FLOAT,
            template="roi_align.comp",
            operands={"x": graph.packed(x.move(1, -1)), "regions": regions, "pictures": images.spread(0, 2)},
            whole=("x",),
            grid=(*size, ceil_div(channels, 4)),
            numbers=numbers
            | {"rows": size[0], "columns": size[1], "x_pictures": batch, "x_height": height, "x_width": width},
            constants={"average": average, "most_samples": MAX_SAMPLES},
            calls=("exact_div",),
            flops_per_output=16 * (ratio or 4) ** 2,
        )
    )
    return out.move(-1, 1)
