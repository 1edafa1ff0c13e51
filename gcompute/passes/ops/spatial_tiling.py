"""Spatial tiling: a value that is too large to hold is computed a tile of rows at a time, from tiles of its inputs.

Rows lie one after another in memory, so a tile is a range of a storage. Where tiles overlap, their rows are computed
again by the same arithmetic: there are no seams.
"""

from collections.abc import Collection, Sequence

from gcompute.core import Storage, View
from gcompute.core.geometry import ceil_div, round_up
from gcompute.ir.ops import Claim, Custom, FixedKernel, Map, Op
from gcompute.ir.ops.base import storages_read

_ALIGNMENT = 64  # elements; a tile starts at a multiple, so that whatever was aligned stays so
_WORTHWHILE = 0.75  # a tile is halved only if each half needs at most this share of its memory
Spans = dict[Storage, tuple[int, int]]


class _NotLocalError(Exception):
    """Some storages are needed whole."""


def tile_spatially(ops: Sequence[Op], whole: Collection[Storage], max_bytes: int) -> list[Op]:
    """No storage is left above `max_bytes`, except those that are kept `whole` or that one result needs all of."""
    large = {op.out.storage for op in ops if op.out.storage.nbytes > max_bytes} - set(whole)
    large -= {view.storage for op in ops if isinstance(op, Custom | Claim) for view in (*op.reads, *op.writes)}
    large -= {view.storage for op in ops if isinstance(op, FixedKernel) and op.more_out for view in op.writes}
    while large:
        try:
            return _Tiler(large, max_bytes).run(ops)
        except _NotLocalError as error:
            large -= error.args[0]
    return list(ops)


class _Tiler:
    def __init__(self, large: set[Storage], max_bytes: int) -> None:
        self._large, self._max_bytes = large, max_bytes
        self._deferred: list[Op] = []  # the ops so far that write large storages

    def run(self, ops: Sequence[Op]) -> list[Op]:
        result: list[Op] = []
        for op in ops:
            if op.out.storage in self._large:
                self._deferred.append(op)
            else:
                result += self._in_tiles(op) if storages_read(op) & self._large else [op]
        return result

    def _in_tiles(self, op: Op) -> list[Op]:
        parts, spans = self._with_sources(op)
        if _peak(spans) > self._max_bytes // 4:
            outermost_first = sorted(range(-1, op.outer), key=lambda axis: -abs(op.out.strides[axis]))
            for cut in filter(None, (*map(op.halves, outermost_first), op.sequential_parts())):
                if max(_peak(self._with_sources(half)[1]) for half in cut) <= _WORTHWHILE * _peak(spans):
                    return [part for half in cut for part in self._in_tiles(half)]
        if needed_whole := {s for s, (first, stop) in spans.items() if stop - first > _WORTHWHILE * s.size}:
            raise _NotLocalError(needed_whole)
        return _rebased(parts, spans)

    def _with_sources(self, last: Op) -> tuple[list[Op], Spans]:
        """An op, after the parts of the deferred ops that it depends on; and the ranges that they touch."""
        parts, needed = [last], self._grown({}, last.reads)
        for op in reversed(self._deferred):
            if op.out.storage in needed and (part := _part_writing(op, *needed[op.out.storage])):
                parts.append(part)
                needed = self._grown(needed, part.reads)
        return parts[::-1], self._grown(needed, [part.out for part in parts])

    def _grown(self, spans: Spans, views: Sequence[View]) -> Spans:
        for view in views:
            if view.storage in self._large and view.size:
                first, stop = spans.get(view.storage, view.span)
                spans[view.storage] = min(first, view.span[0]), max(stop, view.span[1])
        return spans


def _peak(spans: Spans) -> int:
    return max([(stop - first) * storage.dtype.itemsize for storage, (first, stop) in spans.items()], default=0)


def _part_writing(op: Op, first: int, stop: int) -> Op | None:
    """The part of an op that writes a range of its storage, if any does."""
    axes = sorted(range(op.outer), key=lambda axis: -op.out.strides[axis])
    if isinstance(op, Map) and not op.out.offset % 4:
        axes.append(-1)
    for axis in axes:
        stride, n = op.out.strides[axis], op.out.shape[axis]
        if stride > 0 and op.halves(axis):
            low, high = op.out.slice(axis, 0, 1).span
            start, end = max((first - high) // stride + 1, 0), min(ceil_div(stop - low, stride), n)
            if start >= end:
                return None
            op = op.part(axis, start // 4 * 4, min(round_up(end, 4), n)) if axis == -1 else op.part(axis, start, end)
    return op


def _rebased(parts: Sequence[Op], spans: Spans) -> list[Op]:
    starts = {storage: first - first % _ALIGNMENT for storage, (first, _) in spans.items()}
    tiles = {s: Storage(s.dtype, round_up(spans[s][1], _ALIGNMENT) - starts[s], watch=s.watch) for s in spans}

    def in_tile(view: View) -> View:
        storage, shape, strides, offset = view
        return View(tiles[storage], shape, strides, offset - starts[storage]) if storage in tiles else view

    return [part.simplified().relocated(in_tile) for part in parts]
