"""Commands that are recorded once and run many times."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gcompute.backends.base import Fence
from gcompute.backends.commands import Block, Command, Recording
from gcompute.core import Storage
from gcompute.ir.ops import Op
from gcompute.runtime.deferred import DeferredCheck
from gcompute.runtime.device import Device, Tensor
from gcompute.runtime.profiling import Entry


@dataclass(eq=False)
class Stage:
    """What the profiler times as one. It does not list a stage that has no name."""

    name: str
    commands: Sequence[Command]
    ops: Sequence[Op] = ()
    variant: str = "none"


@dataclass(eq=False)
class Program:
    device: Device
    stages: Sequence[Stage]
    reads: Sequence[Tensor] = ()
    writes: Sequence[Tensor] = ()
    parts: Sequence[Program] = ()  # of a sequence
    check: DeferredCheck | None = None  # that its results carry
    transfers: Mapping[Storage, Block] = field(default_factory=dict)  # where its uploads and downloads are in scratch
    flags: Block | None = None  # of the values that it watches: the latest run's flags, or else their latches
    arenas: Sequence[Block] = ()  # hold its scratch, and may be larger

    _recording: Recording | None = field(default=None, init=False)

    @staticmethod
    def joined(parts: Sequence[Program]) -> Program:
        check = next((part.check for part in parts if part.check), None)
        return Program(parts[0].device, [stage for part in parts for stage in part.stages], parts=parts, check=check)

    @property
    def ops(self) -> list[Op]:
        return [op for stage in self.stages for op in stage.ops]

    @property
    def recording(self) -> Recording:
        return self._recording or self.record()

    def record(self) -> Recording:
        """Do now what the first run would have to."""
        with self.device.backend.active():
            commands = [command for stage in self.stages for command in stage.commands]
            self._recording = self.device.backend.record(commands)
        return self._recording

    def run(self) -> Fence:
        with self.device.backend.active():
            return self.enqueue()

    def enqueue(self, *before: Recording) -> Fence:
        """`run` for a caller that has the device already. Other recordings can go first in the same submit."""
        device = self.device
        if self.check or device.log.in_use:
            for part in self.parts or [self]:
                device.log.note_run(part)
        if device.report is None:
            return device.backend.submit(*before, self.recording)
        if before:
            device.backend.submit(*before)
        for stage, seconds in zip(self.stages, self.time(), strict=True):
            if stage.name:
                flops, nbytes = sum(op.flops for op in stage.ops), sum(op.nbytes for op in stage.ops)
                device.report.add(stage, Entry(stage.name, stage.variant, flops, nbytes), seconds)
        return device.backend.submitted

    def time(self) -> list[float]:
        """Run once; the seconds that each stage took."""
        with self.device.backend.active():
            return self.device.backend.time([stage.commands for stage in self.stages])
