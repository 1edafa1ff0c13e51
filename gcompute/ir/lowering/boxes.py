"""Non-maximum suppression and RoiAlign."""

import math

from gcompute.core import FLOAT32, INT32, Expr, Result, Shape, UnsupportedError, View, call
from gcompute.core.geometry import ceil_div
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import indexing, sorting
from gcompute.ir.ops import FixedKernel

_THREADS = 128  # that cooperate on a block of boxes, with four boxes each
MAX_SAMPLES = 16384  # in one bin of a region


def non_max_suppression(
    graph: Graph, boxes: View, scores: View, eligible: Expr, max_boxes: int, max_iou: float, centred: bool
) -> tuple[View, View]:
    """Non-maximum suppression of (B, n, 4) boxes by (B, classes, n) scores, among those that are `eligible`.

    Returns a padded tensor with a row of (image, class, box) for each box that is kept, and how many rows are real.
    """
    images, classes, n = scores.shape
    rows, max_boxes = images * classes, min(max_boxes, n)
    eligible = graph.map(eligible).broadcast(scores.shape)
    order = sorting.argsort(graph, scores, 2, n, descending=True, valid=eligible)
    ranked = graph.reshape(indexing.take(graph, boxes, [order], 1, batch=1), (rows, n, 4))
    alive = graph.reshape(indexing.take_along(graph, eligible, order, 2), (rows, n))
    blocks = ceil_div(n, 4 * _THREADS)
    for current in range(blocks):
        kernel = FixedKernel(
            out=View.new((rows, n), INT32),
            epilogue=Result.INT,
            template="suppress.comp",
            operands={"alive": alive, "boxes": ranked},
            grid=(blocks,),
            numbers={"count": n, "current": current, "threshold": max_iou, "most": max_boxes},
            constants={"centred": centred},
            calls=("exact_div",),
            group_size=_THREADS,
            shared=(("rivals", "vec4", 4 * _THREADS), ("living", "int", 4 * _THREADS), ("reach", "int", 1)),
            flops_per_output=16 * 4 * _THREADS,
        )
        graph.add(kernel)
        alive = kernel.out
    kept, count = indexing.nonzero(graph, graph.map(call("and", alive, 1)), rows * max_boxes)
    indices = indexing.unravel(graph, kept, scores.shape)
    which = indexing.take(graph, graph.reshape(order, (rows * n,)), [kept])
    return graph.bounded(graph.stack([indices.at(0, 0), indices.at(0, 1), which]), 0, max(scores.shape) - 1), count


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
        extents = [call("mul", call("sub", regions.at(1, i + 2), regions.at(1, i)), scale) for i in range(2)]
        across, down = (call("ceil", call("div", e, float(n))) for e, n in zip(extents, size[::-1], strict=True))
        over_limit = call("less", float(MAX_SAMPLES), call("mul", across, down))
        graph.assert_zero(call("and", over_limit, call("less_equal", 0, images)), too_many)
    out = View.new((count, *size, channels), FLOAT32)
    shift, min_size = (0.5, -math.inf) if half_pixel else (0.0, 1.0)
    numbers = {"scale": scale, "shift": shift, "least_size": min_size, "ratio": ratio}
    numbers |= {"rows": size[0], "columns": size[1], "x_pictures": batch, "x_height": height, "x_width": width}
    graph.add(
        FixedKernel(
            out=out,
            epilogue=Result.FLOAT,
            template="roi_align.comp",
            operands={"x": graph.packed(x.move(1, -1)), "regions": regions, "pictures": images.spread(0, 2)},
            whole=("x",),
            grid=(*size, ceil_div(channels, 4)),
            numbers=numbers,
            constants={"average": average, "most_samples": MAX_SAMPLES},
            calls=("exact_div",),
            flops_per_output=16 * (ratio or 4) ** 2,
        )
    )
    return out.move(-1, 1)
