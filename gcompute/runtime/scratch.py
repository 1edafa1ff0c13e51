"""Memory that holds nothing from one run to the next."""

import weakref
from collections.abc import Sequence

from gcompute.backends.base import Backend
from gcompute.backends.commands import Block
from gcompute.compiler import memory

_MAX_GROWTH = 64 << 20


class Scratch:
    """Arenas that several programs share. Work runs in order, so they never meet in them."""

    def __init__(self, max_slack: int = memory.ARENA_BYTES) -> None:
        """No program is given an arena with over `max_slack` bytes that it does not need, to keep alive."""
        self._max_slack = max_slack
        self._arenas: weakref.WeakValueDictionary[int, Block] = weakref.WeakValueDictionary()

    def arenas(self, backend: Backend, sizes: Sequence[int]) -> list[Block]:
        """One that does not suit is left to the programs that have it. A larger successor gets room to grow."""
        found = []
        for index, size in enumerate(sizes):
            arena = self._arenas.get(index)
            if arena is None or not 0 <= arena.nbytes - size <= self._max_slack:
                roomy = 0
                if arena and arena.nbytes < size:
                    roomy = min(2 * arena.nbytes, size + min(_MAX_GROWTH, self._max_slack), memory.ARENA_BYTES)
                arena = self._arenas[index] = backend.allocate(max(size, roomy))
            found.append(arena)
        return found
