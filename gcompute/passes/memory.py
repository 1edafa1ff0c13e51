"""Places scratch storages so that those alive at the same time never overlap."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gcompute.backends.base import ALIGNMENT
from gcompute.core.geometry import round_up
from gcompute.core.views import Storage

ARENA_BYTES = 1 << 30  # drivers refuse allocations not far above this; a larger storage gets an arena to itself


class Place(NamedTuple):
    arena: int
    offset: int


def lifetimes(uses: Sequence[Iterable[Storage]]) -> dict[Storage, range]:
    """From the storages that each step touches, the steps during which each is alive."""
    alive: dict[Storage, range] = {}
    for step, storages in enumerate(uses):
        for storage in storages:
            alive[storage] = range(alive[storage].start if storage in alive else step, step + 1)
    return alive


def plan(alive: dict[Storage, range]) -> tuple[dict[Storage, Place], list[int]]:
    """Where each storage goes, and each arena's size: the best of placing the largest or the longest-lived first."""
    largest = sorted(alive.items(), key=lambda item: -item[0].nbytes)
    orders = (
        largest,
        sorted(largest, key=lambda item: -len(item[1]) * item[0].nbytes),
        sorted(largest, key=lambda item: -len(item[1])),
    )
    return min(map(_place, orders), key=lambda placed: sum(placed[1]))


def _place(storages: list[tuple[Storage, range]]) -> tuple[dict[Storage, Place], list[int]]:
    places: dict[Storage, Place] = {}
    arenas: list[list[tuple[int, int, range]]] = []
    for storage, life in storages:
        nbytes = round_up(storage.nbytes, ALIGNMENT)
        offsets = ((i, _lowest_gap(arena, nbytes, life)) for i, arena in enumerate(arenas))
        fitting = (Place(i, offset) for i, offset in offsets if not offset or offset + nbytes <= ARENA_BYTES)
        places[storage] = place = next(fitting, Place(len(arenas), 0))
        if place.arena == len(arenas):
            arenas.append([])
        arenas[place.arena].append((place.offset, place.offset + nbytes, life))
    return places, [max(end for _, end, _ in arena) for arena in arenas]


def _lowest_gap(arena: list[tuple[int, int, range]], nbytes: int, life: range) -> int:
    offset = 0
    for start, end in sorted((s, e) for s, e, other in arena if other.start < life.stop and life.start < other.stop):
        if start - offset >= nbytes:
            break
        offset = max(offset, end)
    return offset
