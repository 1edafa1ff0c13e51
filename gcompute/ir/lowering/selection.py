"""Picking elements out of rows, a row at a time: those that pass a test, and the best few."""

import math

from gcompute.core import INT32, Expr, Result, View
from gcompute.core import expressions as ex
from gcompute.core.geometry import ceil_div, round_up
from gcompute.ir.graph import Graph
from gcompute.ir.ops import FixedKernel

MAX_SMALL_K = 16  # an invocation keeps that many in its registers
_THREADS = 128
_PICKING_THREADS = 64  # on Midgard, a larger group gets half the registers
_MAX_LONE_LENGTH, _MIN_LONE_ROWS = 128, 1 << 14  # with rows so short or so many, an invocation takes a whole one
_STRETCH, _MAX_STRETCHES = 4096, 256  # of a long row


def compaction(wanted: Expr, key: Expr = 0, pads: bool = False) -> FixedKernel:
    """The op that lists the elements of (rows, n) that are wanted, as the counted records of records.glsl.

    Its result is (rows, n, 4). If it `pads`, the records past the count have index 0, and the counts are apart,
    in `found`.
    """
    rows, n = ex.views(wanted)[0].shape
    return FixedKernel(
        out=View.new((rows, n, 4), INT32),
        epilogue=Result.INT,
        template="compact.comp",
        operands={"wanted": wanted, "key": key},
        more_out={"found": View.new((rows, 1), INT32)} if pads else {},
        numbers={"count": n, "each": ceil_div(n, 4 * _THREADS)},
        constants={"pads": pads},
        group_size=_THREADS,
        shared=(("counts", "int", _THREADS), ("totals", "int", _THREADS // 16)),
    )


def _best_of_stretches(
    graph: Graph, x: View, earlier: View | None, k: int, stretches: int, largest: bool
) -> tuple[View, View]:
    """Values and indices, with k for each stretch. `earlier` has the indices that x's own elements stand for."""
    rows, n = x.shape
    threads = 1 if n <= _MAX_LONE_LENGTH or (rows >= _MIN_LONE_ROWS and stretches == 1) else _PICKING_THREADS
    shape = rows, stretches * k
    op = FixedKernel(
        out=View.new(shape, ex.computed_in(x)),
        epilogue=ex.result_of(x),
        template="top_k.comp",
        operands={"x": x, "earlier": earlier} if earlier else {"x": x},
        more_out={"indices": View.new(shape, INT32)},
        grid=(stretches,),
        numbers={"count": n, "stretches": stretches, "each": n // (4 * stretches), "flip": -int(largest)},
        constants={"k": k, "threads": threads},
        calls=("sort_key",),
        group_size=threads if threads > 1 else 0,
        shared=(("picks", "int", 2 * k),) if threads > 1 else (),
        flops_per_output=ceil_div(4 * n, stretches * k),
    )
    graph.add(op)
    return op.out, op.more_out["indices"]


def top_few(graph: Graph, x: View, axis: int, count: int, largest: bool) -> tuple[View, View]:
    """The values and the indices of the best 1 to MAX_SMALL_K along an axis, in order. Ties go to the first."""
    *leading, n = x.move(axis, -1).shape
    rows, k = graph.reshape(x.move(axis, -1), (math.prod(leading), n)), round_up(count, 4)
    stretches = min(max(n // _STRETCH, 1), _MAX_STRETCHES)
    values, indices = _best_of_stretches(graph, rows, None, k, stretches, largest)
    if stretches > 1:
        values, indices = _best_of_stretches(graph, values, indices, k, 1, largest)
    if ex.is_integer(x):
        graph.bounded(values, *graph.bounds(x))
    values, indices = (view.slice(1, 0, count).reshape((*leading, count)).move(-1, axis) for view in (values, indices))
    return values, graph.bounded(indices, 0, n - 1)
