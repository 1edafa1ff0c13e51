"""Runs probes on a device."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from gcompute import reference
from gcompute.core import UnsupportedError
from gcompute.kernels.profile import Profile
from gcompute.runtime.binding import bind
from gcompute.runtime.calibration import problems
from gcompute.runtime.calibration.probes import Probe
from gcompute.runtime.calibration.record import Record, Timing
from gcompute.runtime.device import Device
from gcompute.runtime.program import Program
from gcompute.runtime.scratch import Scratch

_SECONDS = 0.004  # that a probe grows to
_MAX_SECONDS = 0.02  # that it grows to for the sake of its `even_size`
_MAX_GROWTH = 8  # in one step, so that none runs for much longer than that
_ROUNDS, _MAX_ROUNDS = 5, 15


class Bench:
    """Adds what it finds to a record, which may hold an earlier attempt's timings."""

    def __init__(self, device: Device, record: Record) -> None:
        self.device, self.record, self._scratch = device, record, Scratch()

    def run(self, probes: Sequence[Probe], profile: Profile) -> None:
        """Check each probe that can be, and time those that are right."""
        with suppress(UnsupportedError):  # the probe that does not compile is found below
            smallest = [probe.lowered(probe.problem(probe.smallest), profile) for probe in probes]
            self.device.pipelines.prepare([launch for lowered in smallest for launch in lowered.launches])
        self.record.faulty |= {probe.suspect for probe in probes if probe.suspect and not self._passes(probe, profile)}
        timed = [probe for probe in probes if probe.largest and probe.suspect not in self.record.faulty]
        self._take_turns({probe.name: self._grown(probe, profile) for probe in timed})

    def _passes(self, probe: Probe, profile: Profile) -> bool:
        problem, backend = probe.problem(probe.smallest), self.device.backend
        try:
            program = bind(self.device, probe.lowered(problem, profile), scratch=self._scratch)
        except UnsupportedError:
            return False
        x, y = problem.x, problem.y
        inputs = problems.values(x.shape, x.dtype)
        with backend.mapped(program.transfers[y.storage], write=True) as memory:
            memory.fill(0xFF)  # an earlier probe may have left the right answer here
        with backend.mapped(program.transfers[x.storage], write=True) as memory:
            x.array(memory.view(x.dtype))[...] = inputs
        backend.submit(program.recording)
        with backend.mapped(program.transfers[y.storage], write=False) as memory:
            result = np.array(y.array(memory.view(y.dtype)))
        assert problem.expected
        return reference.error(result, problem.expected(inputs)) <= probe.tolerance

    def _program(self, probe: Probe, size: int, profile: Profile) -> Program:
        return bind(self.device, probe.lowered(probe.problem(size), profile), scratch=self._scratch)

    def _grown(self, probe: Probe, profile: Profile) -> Program:
        """The probe at a size that takes long enough to time."""
        if timing := self.record.timings.get(probe.name):
            return self._program(probe, timing.size, profile)
        size = probe.smallest
        while True:
            program = self._program(probe, size, profile)
            seconds = min(_seconds_by_either_clock(program) for _ in range(2))
            long_enough = math.ceil(size * min(_SECONDS / seconds, _MAX_GROWTH))
            wide_enough = min(probe.even_size, int(size * _MAX_SECONDS / seconds))
            wanted = min(max(long_enough, wide_enough), probe.largest)
            if wanted <= 1.5 * size:
                self.record.timings[probe.name] = Timing(size)
                return program
            size = wanted

    def _take_turns(self, programs: Mapping[str, Program]) -> None:
        """So that a passing disturbance, or a clock that is still speeding up, meets all of them alike."""
        for done in range(_MAX_ROUNDS):
            for name, program in programs.items():
                timing = self.record.timings[name]
                if done < _ROUNDS or not timing.is_steady:
                    timing.add(sum(program.time()))


def _seconds_by_either_clock(program: Program) -> float:
    """The device's, unless the host's shows that to be broken."""
    start = time.perf_counter()
    on_device = sum(program.time())
    return max((time.perf_counter() - start) / _MAX_GROWTH, on_device)
