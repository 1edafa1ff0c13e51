"""Merge sort, and what is built on it: scatters that reduce their updates, and unique values."""

import math
from collections.abc import Sequence

import numpy as np

from gcompute.core import INT32, Expr, Result, View, call
from gcompute.core import expressions as ex
from gcompute.core.geometry import ceil_div
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import indexing, int64, reduction, scans, selection, semantics
from gcompute.ir.lowering.int64 import Data, Int64
from gcompute.ir.ops import FixedKernel

_RECORDS_PER_THREAD = 8
_FIRST_WAYS = 64  # runs that the first pass merges into one
_FEW_WAYS, _FEW_RECORDS = 16, 1 << 15  # the same for later ones, where dispatches cost more than comparisons


def _keys(x: Data) -> tuple[Expr, Expr]:
    """Two int32s that are in x's order, if the first is compared first."""
    if isinstance(x, Int64):
        return x.high, call("add", x.low, int64.INT32_MIN)
    return x if ex.is_integer(x) else call("sort_key", x), 0


def argsort(graph: Graph, x: Data, axis: int, count: int, descending: bool = False, valid: Expr | None = None) -> View:
    """The indices of the first `count` along an axis, by a stable sort. What is not `valid` comes last."""
    n, rank = x.shape[axis], len(x.shape)
    high, low = (call("xor", key, -1) if descending else key for key in _keys(x))
    if valid is not None:
        high, low = call("where", valid, high, int64.INT32_MAX), call("where", valid, low, int64.INT32_MAX)

    def in_lanes(view: View) -> View:
        return view.broadcast(x.shape).move(axis, -1).spread(0, rank + 1)

    *leading, _ = in_lanes(View.counter(x.shape)).shape[:-1]
    lane, records = View.counter((4,)), View.new((*leading, n, 4), INT32)
    high, low, own = (ex.map_views(word, in_lanes) for word in (high, low, View.coordinate(x.shape, axis)))
    graph.write(records, call("where", call("less", lane, 2), call("where", lane, low, high), own))
    records = _sorted(graph, records.reshape((math.prod(leading), n, 4)), count)
    found = records.slice(1, 0, count).at(2, 2).reshape((*leading, count)).move(-1, axis)
    return graph.bounded(found, 0, max(n - 1, 0))


def best_first(graph: Graph, scores: View, eligible: Expr, most: int) -> View:
    """Counted records, as in records.glsl, of at least the `most` best of (rows, n) scores that are eligible."""
    listing = selection.compaction(eligible, key=call("xor", call("sort_key", scores), -1))
    graph.add(listing)
    return _sorted(graph, listing.out, most, counted=True)


def _sorted(graph: Graph, records: View, count: int, counted: bool = False) -> View:
    """At least the first `count` of each row's records, in order."""
    run, ways = 1, _FIRST_WAYS
    while records.size and count and run < records.shape[1]:
        kept = min(ways * run, count)
        records, run = _merged(graph, records, run, ways, kept, counted), kept
        ways = _FEW_WAYS if records.size <= 4 * _FEW_RECORDS else 2
    return records


def _merged(graph: Graph, records: View, run: int, ways: int, kept: int, counted: bool) -> View:
    """Each `ways` sorted runs become one, of which the first are `kept`."""
    (rows, count, _), stretch = records.shape, ways * run
    stretches, rest = divmod(count, stretch)
    pieces = ceil_div(count, stretch), ceil_div(kept, _RECORDS_PER_THREAD)
    op = FixedKernel(
        out=View.new((rows, stretches * kept + min(rest, kept), 4), INT32),
        epilogue=Result.INT,
        template="merge.comp" if ways == 2 else "rank.comp",
        operands={"records": records},
        grid=pieces if ways == 2 else (count,),
        numbers={"count": count, "run": run, "stretch": stretch, "made": kept},
        constants={"each": _RECORDS_PER_THREAD, "counted": counted, "cuts": counted and kept < stretch},
        flops_per_output=8,
    )
    graph.add(op)
    return op.out


def scatter(graph: Graph, data: Data, targets: Expr, updates: Data, combine: str | None, dtype: np.dtype) -> Data:
    """`data` with some of its slices replaced by updates, or combined with them. The result never depends on timing.

    `updates` has the targets' axes and then a slice's. A target is a flat index into data's other axes.
    """
    flat = graph.map(targets)
    slice_shape = updates.shape[flat.rank :]
    indexed_shape = data.shape[: len(data.shape) - len(slice_shape)]
    rows = int64.reshape(graph, updates, (flat.size, *slice_shape))
    if combine:
        flat, rows = _totals_by_target(graph, graph.reshape(flat, (flat.size,)), rows, combine, dtype)
    last = indexing.last_writers(graph, flat, math.prod(indexed_shape)).reshape(indexed_shape)
    new = indexing.take(graph, rows, [call("max", last, 0)])
    if combine:
        new = semantics.binary(graph, combine, data, new, dtype)
    return semantics.where(graph, call("less", last.spread(0, len(data.shape)), 0), data, new)


def _totals_by_target(graph: Graph, targets: View, rows: Data, combine: str, dtype: np.dtype) -> tuple[View, Data]:
    """Both in the order of the targets, with each row combined with the earlier ones that have its target."""
    order = argsort(graph, targets, 0, targets.size)
    targets = indexing.take(graph, targets, [order])

    def step(own: Data, earlier: Data, by: int) -> Data:
        same = semantics.compare(graph, "equal", targets, scans.shifted(graph, targets, 0, by, 0), INT32)
        combined = semantics.binary(graph, combine, earlier, own, dtype)
        return semantics.where(graph, same.spread(0, len(own.shape)), combined, own)

    return targets, scans.scan_by_doubling(graph, indexing.take(graph, rows, [order]), 0, step)


def unique(graph: Graph, rows: Data, dtype: np.dtype, by_value: bool) -> tuple[Sequence[View], View]:
    """`numpy.unique` of (n, m) rows. Returns its index, inverse and counts, and how many rows are unique.

    They are sorted `by_value`, or else by where each first occurs.
    """
    n, columns = rows.shape
    position = View.counter((n,))
    order = graph.bounded(call("add", position, 0), 0, max(n - 1, 0))
    for column in reversed(range(columns)):
        keys = indexing.take(graph, rows.at(1, column), [order])
        order = indexing.take(graph, order, [argsort(graph, keys, 0, n)])
    ordered = indexing.take(graph, rows, [order])
    previous = indexing.take(graph, ordered, [call("max", call("sub", position, 1), 0)])
    same = semantics.compare(graph, "equal", ordered, previous, dtype)
    repeats = call("and", reduction.reduce(graph, same, "min", [1]).reshape((n,)), call("less", 0, position))
    is_first = graph.map(call("xor", repeats, 1))
    starts, count = indexing.nonzero(graph, is_first)
    following = call("add", position, 1)
    stops = call("where", call("less", following, count), indexing.take(graph, starts, [following]), n)
    firsts, counts = indexing.take(graph, order, [starts]), graph.map(call("sub", stops, starts))
    group = graph.map(call("sub", scans.inclusive_scan(graph, is_first, 0), 1))
    inverse = indexing.take(graph, group, [indexing.last_writers(graph, order, n)])
    if not by_value:
        by_position = argsort(graph, firsts, 0, n, valid=call("less", position, count))
        firsts, counts = (indexing.take(graph, view, [by_position]) for view in (firsts, counts))
        inverse = indexing.take(graph, indexing.last_writers(graph, by_position, n), [inverse])
    return (firsts, inverse, counts), count
