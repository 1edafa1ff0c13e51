"""Memory that holds nothing from one run to the next."""

import weakref
from collections.abc import Sequence

from gcompute.backends.base import Backend
from gcompute.backends.commands import Block
from gcompute.passes import memory

_MOST_SLACK = 64 << 20


class Scratch:
    """Arenas that several programs share. Work runs in order, so they never meet in them."""

    def __init__(self) -> None:
        self._arenas: weakref.WeakValueDictionary[int, Block] = weakref.WeakValueDictionary()
        self.allocated_bytes = 0  # ever

    def arenas(self, backend: Backend, sizes: Sequence[int]) -> list[Block]:
        """One that is too small is left to the programs that have it. Its successor gets room to grow."""
        found = []
        for index, size in enumerate(sizes):
            arena = self._arenas.get(index)
            if arena is None or arena.nbytes < size:
                roomy = min(2 * arena.nbytes, size + _MOST_SLACK, memory.ARENA_BYTES) if arena else 0
                arena = self._arenas[index] = backend.allocate(max(size, roomy))
                self.allocated_bytes += arena.nbytes
            found.append(arena)
        return found
