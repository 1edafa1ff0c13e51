"""A small model of a GPU, by which tiles and fusions are chosen.

Its figures are round ones for a core of a recent desktop GPU, not fitted to any. `python -m benchmarks variants`
writes the measurements to fit them to.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from gcompute.backends.info import DeviceInfo
from gcompute.core.geometry import ceil_div
from gcompute.ir.ops import Op


class Work(NamedTuple):
    """What a launch asks of a GPU. Each iteration of its main loop waits for memory once."""

    groups: int
    invocations: int  # of a group
    iterations: int
    multiply_adds: float = 0  # of a group in an iteration, counting other instructions as what they displace
    matrix_multiply_adds: float = 0
    loaded_bytes: float = 0  # by a group in an iteration, from the caches or beyond
    shared_bytes: int = 0
    registers: int = 64  # of an invocation
    memory_bytes: int = 0  # in all, that must come from or go to the device's memory


@dataclass(frozen=True)
class CostModel:
    cores: int
    dispatch_seconds: float = 3e-6  # with its barrier
    iteration_seconds: float = 4e-7  # a load's latency, and the barriers of an iteration
    # The rest are for each core.
    multiply_adds_a_second: float = 2e11
    matrix_multiply_adds_a_second: float = 1.2e12
    cached_bytes_a_second: float = 5e10
    memory_bytes_a_second: float = 1.2e10
    shared_bytes: int = 96 << 10
    registers: int = 64 << 10

    @staticmethod
    def of(info: DeviceInfo) -> CostModel:
        return CostModel(info.cores or (48 if info.kind == "discrete" else 8))

    def seconds(self, work: Work) -> float:
        """Groups run in waves of as many as the cores hold. Each wave is bound by latency or by throughput."""
        per_core = ceil_div(work.groups, self.cores)
        resident = min(
            self.shared_bytes // (work.shared_bytes or 1), self.registers // (work.invocations * work.registers)
        )
        waves = ceil_div(per_core, max(resident, 1))
        waiting = waves * (work.iterations + 2) * self.iteration_seconds  # starting and storing cost one each
        arithmetic = work.multiply_adds / self.multiply_adds_a_second
        arithmetic += work.matrix_multiply_adds / self.matrix_multiply_adds_a_second
        busy = per_core * work.iterations * max(arithmetic, work.loaded_bytes / self.cached_bytes_a_second)
        streaming = work.memory_bytes / (self.cores * self.memory_bytes_a_second)
        bounds = waiting, busy, streaming
        return self.dispatch_seconds + max(bounds) + 0.25 * (sum(bounds) - max(bounds))  # they overlap, but not fully

    def streaming_seconds(self, op: Op) -> float:
        """For an op that is bound by memory."""
        return self.seconds(Work(self.cores, 64, 1, memory_bytes=op.nbytes))
