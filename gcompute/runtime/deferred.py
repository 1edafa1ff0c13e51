"""Deferred checks, which make sure that reading a tensor never gives a wrong result silently.

`Infer` does not wait to learn whether its run stayed in float16's range. Its outputs carry a check instead, as does
every tensor that is computed from them. The check is made when the host next reads one of those tensors.
"""

import weakref
from collections.abc import Sequence
from typing import Protocol

from gcompute.core.errors import StaleError

_MAX_LOGGED_RUNS = 512


class Checked(Protocol):
    """A tensor."""

    checks: frozenset["DeferredCheck"]


class Runnable(Protocol):
    """A program."""

    check: "DeferredCheck | None"

    @property
    def reads(self) -> Sequence[Checked]: ...

    @property
    def writes(self) -> Sequence[Checked]: ...

    def run(self) -> object: ...


class DeferredCheck:
    """This base class has always failed: it marks a tensor that is out of date."""

    def __init__(self, reason: str | None) -> None:
        self.reason = reason

    def failure(self) -> str | None:
        """Why the results are wrong, if they are. This may wait for pending work."""
        return self.reason

    def recover(self) -> Runnable | None:
        """After a failure, a program that does the same work right, if there can be one."""
        return None

    def require(self) -> None:
        """Raise if it has failed. Nothing is repeated, but the next run will be right if it can be."""
        if reason := self.failure():
            self.recover()
            raise StaleError(reason)


class RunLog:
    """Passes checks on from tensor to tensor, and lists the programs that a failed check would have to repeat."""

    def __init__(self) -> None:
        self.in_use = False  # until a check exists, runs are not logged
        self._runs: list[weakref.ref[Runnable]] = []

    def expire(self, tensor: Checked, reason: str) -> None:
        self.in_use = True
        tensor.checks = frozenset([DeferredCheck(reason)])

    def note_run(self, program: Runnable) -> None:
        self.in_use = True
        checks = frozenset([program.check] if program.check else ()).union(*[x.checks for x in program.reads])
        for tensor in program.writes:
            tensor.checks = checks
        run = weakref.ref(program)
        if program.check and run in self._runs:
            del self._runs[: self._runs.index(run) + 1]
        if len(self._runs) == _MAX_LOGGED_RUNS:
            self._runs.clear()
        if program.check or self._runs:
            self._runs.append(run)

    def note_write(self, tensor: Checked) -> None:
        """The host has replaced a tensor's contents, so the programs that used the old ones cannot be repeated."""
        tensor.checks = frozenset()
        for i in reversed(range(len(self._runs))):
            program = self._runs[i]()
            if not program or any(tensor is other for other in (*program.reads, *program.writes)):
                del self._runs[: i + 1]
                return

    def repeat_if_wrong(self, tensor: Checked) -> bool:
        """Whether the tensor was wrong, and its work has been enqueued again. Raises if that is not possible."""
        failed = next((check for check in tensor.checks if check.failure()), None)
        if not failed:
            return False
        programs = self._runs_since(failed)
        replacement = failed.recover()
        if replacement and programs:
            self._runs.clear()
            for program in (replacement, *programs[1:]):
                program.run()
        if failed in tensor.checks:
            raise StaleError(failed.failure())
        return True

    def _runs_since(self, check: DeferredCheck) -> list[Runnable]:
        """The check's own program and those after it, if their inputs are still what they were."""
        programs: list[Runnable] = []
        for run in reversed(self._runs):
            if (program := run()) is None:
                break
            programs.insert(0, program)
            if program.check is check:
                return [] if _overwrite_inputs(programs) else programs
        return []


def _overwrite_inputs(programs: Sequence[Runnable]) -> bool:
    inputs: set[Checked] = set()
    written: set[Checked] = set()
    for program in programs:
        inputs |= set(program.reads) - written
        written |= set(program.writes)
    return bool(inputs & written)
