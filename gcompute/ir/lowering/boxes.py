"""Non-maximum suppression and RoiAlign."""

import math
from collections.abc import Iterator

from gcompute.core import FLOAT32, INT32, Result, Shape, UnsupportedError, View, call
from gcompute.core.geometry import ceil_div
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import indexing, sorting
from gcompute.ir.ops import FixedKernel

_BLOCK = 64  # boxes that a group settles together; on Midgard, a larger group gets half the registers
_ROUND_ITERATIONS = 49152  # of suppress.comp in one dispatch, where llvmpipe allows 65,535
MAX_KEPT = 1 << 17  # for one class of one image
MAX_SAMPLES = 16384  # in one bin of a region


def _rounds(candidates: int, most: int) -> Iterator[tuple[int, int]]:
    """Ranges of blocks, each short enough for one dispatch even if no box is struck out."""
    first, iterations, blocks = 0, 0, ceil_div(candidates, _BLOCK)
    for block in range(blocks):
        own = min(block * _BLOCK, most) // 4 + _BLOCK
        if iterations and iterations + own > _ROUND_ITERATIONS:
            yield first, block
            first, iterations = block, 0
        iterations += own
    yield first, blocks


def non_max_suppression(
    graph: Graph, boxes: View, scores: View, min_score: float | None, max_boxes: int, max_iou: float, centred: bool
) -> tuple[View, View]:
    """Non-maximum suppression of (B, n, 4) boxes by (B, classes, n) scores, among those over `min_score`.

    Returns a padded tensor with a row of (image, class, box) for each box that is kept, and how many rows are real.
    """
    images, classes, n = scores.shape
    rows, most = images * classes, min(max_boxes, n, MAX_KEPT + 1)
    boxes, scores = graph.packed(boxes), graph.reshape(scores, (rows, n))
    eligible = call("less_equal", -math.inf, scores) if min_score is None else call("less", min_score, scores)
    records, kept = sorting.best_first(graph, scores, eligible, n), View.new((rows, 1 + most, 4), INT32)
    for first, stop in _rounds(n, most):
        op = FixedKernel(
            out=View.new((rows, 1), INT32),
            epilogue=Result.INT,
            template="suppress.comp",
            operands={"records": records, "boxes": boxes, "row_number": View.coordinate((rows, 1), 0)},
            more_out={"kept": kept},
            whole=("boxes",),
            numbers={"first_block": first, "stop_block": stop, "classes": classes, "threshold": max_iou, "most": most},
            constants={"centred": centred},
            calls=("exact_div",),
            group_size=_BLOCK,
            shared=(("rivals", "vec4", _BLOCK), ("living", "int", _BLOCK)),
            flops_per_output=16 * _BLOCK * min((stop - first) * most, 2 * _ROUND_ITERATIONS),
        )
        graph.add(op)
    counts, found = graph.bounded(op.out, 0, most), graph.bounded(kept, 0, max(images, classes, n) - 1)
    if most > MAX_KEPT:
        graph.assert_zero(
            call("less", MAX_KEPT, counts), f"NonMaxSuppression keeps at most {MAX_KEPT:,} boxes of a class"
        )
    return _joined(graph, found.slice(1, 1, None).slice(2, 0, 3), counts)


def _joined(graph: Graph, lists: View, counts: View) -> tuple[View, View]:
    """The first (rows, 1) `counts` of each of (rows, most, C), one after another; and how many those are."""
    rows, most, _ = lists.shape
    if rows == 1:
        return lists.at(0, 0), counts.reshape(())
    flat, count = indexing.nonzero(graph, graph.map(call("less", View.counter((most,)), counts)))
    return indexing.take(graph, lists, [call("div", flat, most), call("fmod", flat, most)]), count


def best_of_each_class(graph: Graph, scores: View, min_score: float, most: int) -> tuple[View, View, View]:
    """Of (classes, n) scores, the classes and the indices of each class's best that are over `min_score`, in order.

    They are padded with zeros, and come with their count.
    """
    most = min(most, scores.shape[1])
    records = sorting.best_first(graph, scores, call("less", min_score, scores), most).slice(1, 0, most)
    place, counts = View.counter((most,)), records.slice(1, 0, 1).at(2, 3)
    flat, count = indexing.nonzero(graph, graph.map(call("less", place, counts)))
    classes = graph.bounded(call("div", flat, most), 0, scores.shape[0] - 1)
    indices = indexing.take(graph, records.at(2, 2), [classes, call("fmod", flat, most)])
    return classes, indices, count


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
            approximate=("x",),
            grid=(*size, ceil_div(channels, 4)),
            numbers=numbers,
            constants={"average": average, "most_samples": MAX_SAMPLES},
            calls=("exact_div",),
            flops_per_output=16 * (ratio or 4) ** 2,
        )
    )
    return out.move(-1, 1)
