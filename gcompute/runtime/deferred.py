"""Follows results that may turn out wrong from tensor to tensor, so that reading one is never silently wrong.

Nothing waits to learn whether an enqueued model stayed in float16's range. Its outputs carry a doubt instead, as
does whatever is computed from them, and the doubt is looked at when the host next reads one of those.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from gcompute.core.errors import StaleError

if TYPE_CHECKING:
    from gcompute.runtime.program import Program
    from gcompute.runtime.tensor import Tensor

_LONGEST_JOURNAL = 512


class Doubt:
    """As it stands, a certain failure: the tensor has been left behind."""

    def __init__(self, reason: str | None) -> None:
        self.reason = reason

    def failure(self) -> str | None:
        """Why the results are wrong, if they are. This may wait for pending work."""
        return self.reason

    def mended(self) -> Program | None:
        """After a failure, a program that does the same work right, if there can be one."""
        return None


class Ledger:
    """A device's record of doubts, and its journal: the programs that have run since a doubt arose."""

    def __init__(self) -> None:
        self.in_use = False
        self._journal: list[weakref.ref[Program]] = []

    def expire(self, tensor: Tensor, reason: str) -> None:
        self.in_use, tensor.doubts = True, frozenset([Doubt(reason)])

    def note_run(self, program: Program) -> None:
        self.in_use = True
        doubts = frozenset([program.doubt] if program.doubt else ()).union(*[t.doubts for t in program.reads])
        for tensor in program.writes:
            tensor.doubts = doubts
        entry = weakref.ref(program)
        if program.doubt and entry in self._journal:
            del self._journal[: self._journal.index(entry) + 1]
        if len(self._journal) == _LONGEST_JOURNAL:
            self._journal.clear()
        if program.doubt or self._journal:
            self._journal.append(entry)

    def note_write(self, tensor: Tensor) -> None:
        """The host has replaced a tensor's contents, so the programs that met the old ones cannot be repeated."""
        tensor.doubts = frozenset()
        for i in reversed(range(len(self._journal))):
            program = self._journal[i]()
            if not program or any(tensor is other for other in (*program.reads, *program.writes)):
                del self._journal[: i + 1]
                return

    def redo_if_wrong(self, tensor: Tensor) -> bool:
        """False if its contents are right; True if they were not, and have been enqueued anew. Else it raises."""
        failed = next((doubt for doubt in tensor.doubts if doubt.failure()), None)
        if not failed:
            return False
        programs = self._since(failed)
        replacement = failed.mended()
        if replacement and programs:
            self._journal.clear()
            for program in (replacement, *programs[1:]):
                program.run()
        if failed in tensor.doubts:
            raise StaleError(failed.failure())
        return True

    def _since(self, doubt: Doubt) -> list[Program]:
        """The programs from the doubt's own on, if running them again would start from the same contents."""
        programs: list[Program] = []
        for entry in reversed(self._journal):
            if (program := entry()) is None:
                break
            programs.insert(0, program)
            if program.doubt is doubt:
                return programs if _repeatable(programs) else []
        return []


def _repeatable(programs: Sequence[Program]) -> bool:
    given: set[Tensor] = set()
    written: set[Tensor] = set()
    for program in programs:
        given |= set(program.reads) - written
        written |= set(program.writes)
    return not given & written


def verify(doubts: Iterable[Doubt]) -> None:
    for doubt in doubts:
        if reason := doubt.failure():
            doubt.mended()
            raise StaleError(reason)
