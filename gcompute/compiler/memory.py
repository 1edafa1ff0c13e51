"""Places scratch storages so that those alive at the same time never overlap."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from gcompute.backends.commands import ALIGNMENT, Block
from gcompute.core import Storage
from gcompute.core.geometry import round_up

ARENA_BYTES = 1 << 30  # drivers refuse allocations not far above this; a larger storage gets an arena to itself
_MAX_SEARCHED = 600  # only this many, the largest, get the lowest gap that fits: that search takes quadratic time
_GOOD_ENOUGH = 1.02  # times the least possible size


class _Item(NamedTuple):
    storage: Storage
    nbytes: int
    start: int
    stop: int


_OTHER_ORDERS: tuple[Callable[[_Item], int], ...] = (
    lambda item: (item.start - item.stop) * item.nbytes,
    lambda item: item.start - item.stop,
)


class Place(NamedTuple):
    arena: int
    offset: int


class MemoryPlan(NamedTuple):
    places: dict[Storage, Place]
    arena_sizes: list[int]
    constants: list[Storage]  # these are uploaded, and take no place

    def blocks_in(self, arenas: Sequence[Block]) -> dict[Storage, Block]:
        return {storage: arenas[arena].part(offset, storage.nbytes) for storage, (arena, offset) in self.places.items()}


def plan_scratch(uses: Sequence[Iterable[Storage]], elsewhere: Collection[Storage | None]) -> MemoryPlan:
    """`uses` has the storages of each launch in turn. Those that have memory `elsewhere` get no place."""
    alive = lifetimes(uses)
    scratch = {storage: life for storage, life in alive.items() if not storage.load and storage not in elsewhere}
    return MemoryPlan(*plan(scratch), [storage for storage in alive if storage.load])


def lifetimes(uses: Sequence[Iterable[Storage]]) -> dict[Storage, range]:
    """The range of ops during which each storage is alive, given the storages that each op touches."""
    alive: dict[Storage, range] = {}
    for op, storages in enumerate(uses):
        for storage in storages:
            alive[storage] = range(alive[storage].start if storage in alive else op, op + 1)
    return alive


def plan(alive: dict[Storage, range]) -> tuple[dict[Storage, Place], list[int]]:
    """Where each storage goes, and each arena's size: the best of placing the largest or the longest-lived first."""
    items = [
        _Item(storage, round_up(storage.nbytes, ALIGNMENT), life.start, life.stop) for storage, life in alive.items()
    ]
    largest = sorted(items, key=lambda item: -item.nbytes)
    largest, rest = largest[:_MAX_SEARCHED], largest[_MAX_SEARCHED:]
    best, peak = _place(largest), peak_bytes(alive)
    for key in _OTHER_ORDERS:
        if sum(best[1]) > _GOOD_ENOUGH * peak:
            best = min(best, _place(sorted(largest, key=key)), key=lambda placed: sum(placed[1]))
    _append(rest, *best)
    return best


def _append(items: list[_Item], places: dict[Storage, Place], sizes: list[int]) -> None:
    """Place more at the arenas' end, in one pass. Each reuses the slot of a dead one of about its size."""
    slots: dict[int, list[tuple[int, Place]]] = defaultdict(list)  # by size, each a heap by when it is free again
    for item in sorted(items, key=lambda item: item.start):
        nbytes = 1 << (item.nbytes - 1).bit_length()
        if slots[nbytes] and slots[nbytes][0][0] <= item.start:
            place = heapq.heappop(slots[nbytes])[1]
        else:
            if sizes[-1] + nbytes > ARENA_BYTES:
                sizes.append(0)
            place = Place(len(sizes) - 1, sizes[-1])
            sizes[-1] += nbytes
        heapq.heappush(slots[nbytes], (item.stop, place))
        places[item.storage] = place


def peak_bytes(alive: dict[Storage, range]) -> int:
    """The most bytes that are alive at once, which no plan can go below."""
    changes: Counter[int] = Counter()
    for storage, life in alive.items():
        changes[life.start] += storage.nbytes
        changes[life.stop] -= storage.nbytes
    return max(accumulate(change for _, change in sorted(changes.items())), default=0)


def _place(items: list[_Item]) -> tuple[dict[Storage, Place], list[int]]:
    places: dict[Storage, Place] = {}
    arenas: list[list[tuple[int, int, int, int]]] = []  # the bytes and the ops that each storage takes
    for item in items:
        for index, arena in enumerate([*arenas, []]):
            offset = _lowest_gap(arena, item)
            if not offset or offset + item.nbytes <= ARENA_BYTES:
                places[item.storage] = Place(index, offset)
                break
        if index == len(arenas):
            arenas.append([])
        arenas[index].append((offset, offset + item.nbytes, item.start, item.stop))
    return places, [max(taken[1] for taken in arena) for arena in arenas]


def _lowest_gap(arena: list[tuple[int, int, int, int]], item: _Item) -> int:
    offset, (_, nbytes, born, dead) = 0, item
    for start, end in sorted([(s, e) for s, e, first, stop in arena if first < dead and born < stop]):
        if start - offset >= nbytes:
            break
        offset = max(offset, end)
    return offset
