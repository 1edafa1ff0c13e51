"""A small model of a GPU, by which convolution kernels and fusions are chosen."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gcompute.core.geometry import ceil_div


class Work(NamedTuple):
    """What a launch asks of a GPU. Each iteration of its main loop waits for memory once."""

    groups: int
    invocations: int  # of a group
    iterations: int
    multiply_adds: float = 0  # of a group in an iteration, as are the next four
    matrix_multiply_adds: float = 0
    loads: float = 0  # one for each invocation that loads a texel from a buffer
    shared_loads: float = 0
    loaded_bytes: float = 0  # distinct ones, from the caches or beyond
    shared_bytes: int = 0
    registers: int = 64  # of an invocation
    memory_bytes: int = 0  # in all, that must come from or go to the device's memory
    family: str = ""  # of the kernel
    parts: int = 1  # groups that share each tile's sum; the last of them to finish adds up the parts
    part_bytes: int = 0

    def split(self, count: int) -> Work:
        """With each group's sum shared among `count` groups."""
        return self._replace(groups=count * self.groups, iterations=ceil_div(self.iterations, count))


@dataclass(frozen=True)
class CostModel:
    """The defaults are round figures for a core of a recent desktop GPU. Calibration replaces them."""

    cores: int
    dispatch_seconds: float = 3e-6  # with its barrier
    iteration_seconds: float = 4e-7  # a load's latency, and the barriers of an iteration
    load_cost: float = 12  # the multiply-adds that finding and loading a texel displaces
    shared_load_cost: float = 4
    slowdowns: Mapping[str, float] = field(default_factory=dict)  # how many times its estimate a family takes
    # The rest are for each core.
    multiply_adds_a_second: float = 2e11
    matrix_multiply_adds_a_second: float = 1.2e12
    cached_bytes_a_second: float = 5e10
    memory_bytes_a_second: float = 1.2e10
    shared_bytes: int = 96 << 10
    registers: int = 64 << 10

    def seconds(self, work: Work) -> float:
        """Groups run in waves of as many as the cores hold. Each wave is bound by latency or by throughput."""
        per_core = ceil_div(work.groups, self.cores)
        resident = min(
            self.shared_bytes // (work.shared_bytes or 1), self.registers // (work.invocations * work.registers)
        )
        waves = ceil_div(per_core, max(resident, 1))
        waiting = waves * (work.iterations + 2) * self.iteration_seconds  # starting and storing cost one each
        instructions = work.multiply_adds + self.load_cost * work.loads + self.shared_load_cost * work.shared_loads
        arithmetic = instructions / self.multiply_adds_a_second
        arithmetic += work.matrix_multiply_adds / self.matrix_multiply_adds_a_second
        busy = per_core * work.iterations * max(arithmetic, work.loaded_bytes / self.cached_bytes_a_second)
        streaming = work.memory_bytes / (self.cores * self.memory_bytes_a_second)
        slowdown = self.slowdowns.get(work.family, 1)
        bounds = slowdown * waiting, slowdown * busy, streaming
        seconds = self.dispatch_seconds + max(bounds) + 0.25 * (sum(bounds) - max(bounds))  # they overlap, not fully
        if work.parts > 1:  # a core stores its groups' parts, counts them in, and loads a tile's one after another
            moving = work.part_bytes / self.cached_bytes_a_second
            seconds += per_core * moving + 2 * self.iteration_seconds + work.parts * max(moving, self.iteration_seconds)
        return seconds

    def streaming_seconds(self, nbytes: int) -> float:
        """For a dispatch that is bound by memory."""
        return self.seconds(Work(self.cores, 64, 1, memory_bytes=nbytes))
