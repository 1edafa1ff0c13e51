"""What a back end offers: memory, programs, recorded commands and fences. It knows no tensor or operator."""

import atexit
import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import starmap
from typing import ClassVar

import numpy as np

from gcompute.backends.commands import (
    ALIGNMENT,
    Block,
    Command,
    Copy,
    Dispatch,
    Pipeline,
    Recording,
    Shader,
    steady_size,
)
from gcompute.backends.info import DeviceInfo
from gcompute.core import DeviceError
from gcompute.core.geometry import round_up

Fence = int  # counts submits; work ends in order, so reaching one fence means reaching all before it
_MAX_RETIRING = 256 << 20  # bytes that may wait for their fence before allocating waits too


class Backend(ABC):
    """Every method but `close` must be called inside `with backend.active():`."""

    info: DeviceInfo
    has_transfer_queue = False  # copies can run while shaders do
    _drivers_pid: ClassVar[int | None] = None  # the process that first loaded a driver

    def __init__(self) -> None:
        self.check_process()
        self.allocated_bytes = 0
        self.submitted: Fence = 0
        self._lock = threading.RLock()
        self._entered = False
        self._unusable: str | None = None
        self._releases: dict[object, tuple[Callable[[], object], int]] = {}
        self._dropped: deque[object] = deque()
        self._retiring: deque[tuple[Fence, object]] = deque()
        self._retiring_bytes = 0
        _OPEN.add(self)

    @staticmethod
    def check_process() -> None:
        """Drivers' threads do not survive a fork, so using one afterwards would hang."""
        if Backend._drivers_pid is None:
            Backend._drivers_pid = os.getpid()
        elif Backend._drivers_pid != os.getpid():
            raise DeviceError(
                "a GPU driver cannot be used in a forked process once its parent has used one; "
                "start workers with multiprocessing.get_context('spawn')"
            )

    @contextmanager
    def active(self) -> Iterator[None]:
        """Give this thread sole use of the device. Blocks may nest."""
        self.check_process()
        try:  # not `with`: in Python 3.14, a Ctrl-C just after that takes the lock leaves it held
            self._lock.acquire()
            if self._unusable:
                raise DeviceError(f"the device {self._unusable}")
            if self._entered:
                yield
                return
            try:
                self._entered = True
                with self._driver():
                    yield
            finally:
                self._entered = False
        finally:
            try:  # noqa: SIM105 (a Ctrl-C could come inside `suppress`)
                self._lock.release()
            except RuntimeError:  # it came while waiting for the lock
                pass

    def _own[T](self, resource: T, release: Callable[[], object], nbytes: int = 0) -> T:
        """Call `release` once the resource is dropped and the work that may use it has ended, or on closing."""
        token = object()
        self._releases[token] = release, nbytes
        self.allocated_bytes += nbytes
        weakref.finalize(resource, self._dropped.append, token)
        return resource

    def _lost(self) -> DeviceError:
        self._unusable = "was lost (the driver reset it); open a new Device"
        return DeviceError(f"the device {self._unusable}")

    def collect(self) -> None:
        """Release what was dropped and is no longer in use. This does not wait."""
        while self._dropped:
            token = self._dropped.popleft()
            self.allocated_bytes -= self._releases[token][1]
            self._retiring_bytes += self._releases[token][1]
            self._retiring.append((self.submitted, token))
        while self._retiring and self._may_release(self._retiring[0][0]):
            release, nbytes = self._releases.pop(self._retiring.popleft()[1])
            self._retiring_bytes -= nbytes
            release()

    def _may_release(self, fence: Fence) -> bool:
        return self.reached(fence)

    def finish(self) -> None:
        self.wait(self.submitted)
        self.collect()

    def allocate(self, nbytes: int, staging: bool = False) -> Block:
        """Memory for shaders or, with `staging`, memory that only the host and copies use."""
        self.collect()
        if self._retiring_bytes > _MAX_RETIRING:
            self.finish()
        nbytes = round_up(max(nbytes, 1), ALIGNMENT)
        whole = steady_size(nbytes) if self.info.is_software and not staging else nbytes
        try:
            block, free = self._allocate(whole, staging)
        except DeviceError:
            if not self._retiring:
                raise
            self.finish()
            block, free = self._allocate(whole, staging)
        self._own(block, free, nbytes)
        return block if whole == nbytes else block.part(0, nbytes)

    def upload(self, data: np.ndarray | bytes) -> Block:
        raw = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else data.reshape(-1).view(np.uint8)
        block = self.allocate(raw.size)
        with self.mapped(block, write=True, idle=True) as memory:
            memory[: raw.size] = raw
        return block

    def _upload_uniforms(self, dispatches: Sequence[Dispatch]) -> list[Block]:
        """Each one's uniform block, all in one allocation."""
        data, ranges = bytearray(), []
        for dispatch in dispatches:
            ranges.append((len(data), len(dispatch.parameters)))
            data += dispatch.parameters.ljust(round_up(len(dispatch.parameters), ALIGNMENT), b"\0")
        return list(starmap(self.upload(bytes(data)).part, ranges)) if dispatches else []

    def close(self) -> None:
        if Backend._drivers_pid != os.getpid():
            return
        with self._lock:
            if self not in _OPEN:
                return
            _OPEN.discard(self)
            with suppress(DeviceError), self._driver():
                with suppress(DeviceError):
                    self.wait(self.submitted)
                while self._releases:
                    self._releases.popitem()[1][0]()
            self._unusable, self.allocated_bytes = "is closed", 0
            self._destroy()

    @abstractmethod
    def _driver(self) -> AbstractContextManager[None]:
        """Surrounds each group of driver calls."""

    @abstractmethod
    def _allocate(self, nbytes: int, staging: bool) -> tuple[Block, Callable[[], object]]:
        """A block, and how to free it."""

    @abstractmethod
    def _destroy(self) -> None: ...

    @abstractmethod
    def mapped(self, block: Block, write: bool, idle: bool = False) -> AbstractContextManager[np.ndarray]:
        """The block's bytes. Reading waits for earlier work. Writing replaces them all, in order after that work.

        With `idle`, the caller knows that no pending work uses the block.
        """

    def always_mapped(self, block: Block) -> np.ndarray | None:
        """The block's bytes, if the host can always reach them, and read them quickly. It must wait for work itself."""
        return None

    @abstractmethod
    def compile(self, shaders: Sequence[Shader]) -> Generator[Pipeline]: ...

    @abstractmethod
    def record(self, commands: Sequence[Command]) -> Recording: ...

    @abstractmethod
    def submit(self, *recordings: Recording) -> Fence:
        """Enqueue recordings, ordered after all earlier work."""

    def record_transfer(self, copies: Sequence[Copy]) -> Recording:
        """Copies that do not overlap, for the transfer queue if it has one."""
        raise NotImplementedError

    def transfer(self, recorded: Recording) -> None:
        """Make copies between blocks that no pending work uses, and wait for them alone."""
        raise NotImplementedError

    @abstractmethod
    def flush(self) -> None:
        """See that enqueued work starts, and that its fence can be waited for apart from later work."""

    @abstractmethod
    def reached(self, fence: Fence) -> bool: ...

    @abstractmethod
    def wait(self, fence: Fence) -> None: ...

    def time(self, stages: Sequence[Sequence[Command]]) -> list[float]:
        """Run lists of commands in turn; the seconds that each took. Here by the host's clock."""
        seconds = []
        for recording in [self.record(stage) for stage in stages]:
            self.finish()
            start = time.perf_counter()
            self.wait(self.submit(recording))
            seconds.append(time.perf_counter() - start)
        return seconds


_OPEN: weakref.WeakSet[Backend] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Drivers crash if they are unloaded while their threads still work."""
    for backend in list(_OPEN):
        backend.close()
