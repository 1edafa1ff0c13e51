"""What a back end offers: memory, programs, and recorded lists of dispatches. It knows no tensor or operator."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np

from gcompute.core.errors import DeviceError
from gcompute.core.geometry import integer, round_up

ALIGNMENT = 256  # the most that either API may ask of a binding's offset
Kind = Literal["discrete", "integrated", "software"]
Access = Literal["fetch", "read", "write"]  # "fetch" reads an SSBO's memory through a texel buffer
T = TypeVar("T")


@dataclass(frozen=True)
class Limits:
    """What kernels may use. The defaults are what OpenGL ES 3.1 guarantees."""

    storage_buffers: int = 4
    invocations: int = 128
    shared_bytes: int = 16 << 10
    binding_bytes: int = 128 << 20
    groups: int = 65535
    texel_buffers: bool = False  # as many and as large as the storage buffers
    half_storage: bool = False
    subgroup_size: int = 0  # 0 without subgroup arithmetic
    matrix_shapes: tuple[tuple[int, int, int], ...] = ()  # (M, N, K) of float16 x float16 + float32

    def __post_init__(self) -> None:
        least = {"storage_buffers": 4, "invocations": 128, "shared_bytes": 16 << 10, "binding_bytes": 4096, "groups": 1}
        for name, minimum in least.items():
            integer(name, getattr(self, name), minimum)

    def within(self, other: Limits) -> Limits:
        least = {name: min(value, getattr(other, name)) for name, value in vars(self).items()}
        least["subgroup_size"] = other.subgroup_size if self.subgroup_size else 0
        least["matrix_shapes"] = tuple(shape for shape in self.matrix_shapes if shape in other.matrix_shapes)
        return replace(self, **least)


@dataclass(frozen=True)
class DeviceInfo:
    backend: str
    index: int
    name: str
    driver: str
    kind: Kind  # phones and single-board computers count as "integrated"
    limits: Limits = field(default_factory=Limits)

    @property
    def is_software(self) -> bool:
        return self.kind == "software"

    def __str__(self) -> str:
        kind = "software driver, runs on the CPU" if self.is_software else f"{self.kind} GPU"
        return f"{self.backend}:{self.index} {self.name}, {self.driver} ({kind})"


@dataclass(eq=False)
class Block:
    """Device memory: part or all of a driver's buffer."""

    buffer: Any
    offset: int
    nbytes: int
    owner: Block | None = None  # the allocation that it is cut from, which it keeps alive


@dataclass(frozen=True)
class Shader:
    source: str
    accesses: tuple[Access, ...]  # of bindings 0, 1, ...
    full_subgroups: bool = False


@dataclass(eq=False)
class Pipeline:
    shader: Shader
    handle: Any


class Binding(NamedTuple):
    block: Block
    offset: int
    nbytes: int
    texel: str  # how a texel buffer sees it: "r32ui", "rg32ui", "rgba32ui" or "rgba16f"


class Dispatch(NamedTuple):
    pipeline: Pipeline
    bindings: tuple[Binding, ...]
    parameters: bytes  # the uniform block
    groups: tuple[int, int]

    def operands(self) -> Iterator[tuple[Binding, Access]]:
        return zip(self.bindings, self.pipeline.shader.accesses, strict=True)


@dataclass(eq=False)
class Recording:
    dispatches: Sequence[Dispatch]  # keeps their memory and pipelines alive
    parameters: Block
    handle: Any


def barriers(dispatches: Sequence[Dispatch]) -> list[bool]:
    """For each dispatch, whether it must wait for those before it."""
    needed: list[bool] = []
    pending: list[tuple[Block, int, int, bool]] = []
    for dispatch in dispatches:
        uses = [(b.block, b.offset, b.offset + b.nbytes, access == "write") for b, access in dispatch.operands()]
        clash = len(pending) > 256 or any(  # a spare barrier now and then keeps this search short
            block is other and (writes or wrote) and start < other_end and other_start < end
            for block, start, end, writes in uses
            for other, other_start, other_end, wrote in pending
        )
        pending = uses if clash else pending + uses
        needed.append(clash)
    return needed


class Backend(ABC):
    """Every method but `close` must be called inside `with backend.active():`."""

    info: DeviceInfo
    _drivers_pid: ClassVar[int | None] = None  # the process that first loaded a driver

    def __init__(self) -> None:
        self.check_process()
        self.allocated_bytes = 0
        self._lock = threading.RLock()
        self._entered = False
        self._unusable: str | None = None
        self._releases: dict[object, Callable[[], object]] = {}
        self._dropped: deque[object] = deque()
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
        with self._lock:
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

    def _own(self, resource: T, release: Callable[[], object]) -> T:
        """Call `release` at the first safe moment after the resource is dropped, or on closing."""
        token = object()
        self._releases[token] = release
        weakref.finalize(resource, self._dropped.append, token)
        return resource

    def _lost(self) -> DeviceError:
        self._unusable = "was lost (the driver reset it); open a new Device"
        return DeviceError(f"the device {self._unusable}")

    def collect(self) -> None:
        if self._dropped:
            self.finish()
        while self._dropped:
            self._releases.pop(self._dropped.popleft())()

    def allocate(self, nbytes: int) -> Block:
        self.collect()
        nbytes = round_up(max(nbytes, 1), ALIGNMENT)
        block, free = self._allocate(nbytes)
        self.allocated_bytes += nbytes

        def release() -> None:
            free()
            self.allocated_bytes -= nbytes

        return self._own(block, release)

    def upload(self, data: np.ndarray | bytes) -> Block:
        raw = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else data.reshape(-1).view(np.uint8)
        block = self.allocate(raw.size)
        with self.mapped(block, write=True) as memory:
            memory[: raw.size] = raw
        return block

    def _upload_parameters(self, dispatches: Sequence[Dispatch]) -> tuple[Block, list[int]]:
        """All the uniform blocks in one piece of memory, and where each starts."""
        data, offsets = bytearray(), []
        for dispatch in dispatches:
            offsets.append(len(data))
            data += dispatch.parameters.ljust(round_up(len(dispatch.parameters), ALIGNMENT), b"\0")
        return self.upload(bytes(data)), offsets

    def close(self) -> None:
        if Backend._drivers_pid != os.getpid():
            return
        with self._lock:
            if self not in _OPEN:
                return
            _OPEN.discard(self)
            with suppress(DeviceError), self._driver():
                with suppress(DeviceError):
                    self.finish()
                while self._releases:
                    self._releases.popitem()[1]()
            self._unusable, self.allocated_bytes = "is closed", 0
            self._destroy()

    @abstractmethod
    def _driver(self) -> AbstractContextManager[None]:
        """Surrounds each spell of driver calls."""

    @abstractmethod
    def _allocate(self, nbytes: int) -> tuple[Block, Callable[[], object]]:
        """A block, and how to free it."""

    @abstractmethod
    def _destroy(self) -> None: ...

    @abstractmethod
    def mapped(self, block: Block, write: bool) -> AbstractContextManager[np.ndarray]:
        """The block's bytes, after pending work. Writing replaces them all."""

    @abstractmethod
    def compile(self, shaders: Sequence[Shader]) -> Generator[Pipeline]: ...

    @abstractmethod
    def record(self, dispatches: Sequence[Dispatch]) -> Recording: ...

    @abstractmethod
    def submit(self, recording: Recording) -> None:
        """Enqueue a recording, ordered after all earlier work."""

    @abstractmethod
    def time(self, stages: Sequence[Sequence[Dispatch]]) -> list[float]:
        """Run lists of dispatches in turn; the seconds that each took."""

    @abstractmethod
    def finish(self) -> None: ...


_OPEN: weakref.WeakSet[Backend] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Drivers crash if they are unloaded while their threads still work."""
    for backend in list(_OPEN):
        backend.close()
