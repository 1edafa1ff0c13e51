"""What probes have found on a device."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field

_SPREAD = 1.25  # between the times that count, in a steady probe


@dataclass
class Timing:
    """A probe's four best times so far, as whatever disturbs a device makes it slower.

    The very best does not count, since it may be a glitch of the clock.
    """

    size: int
    best: list[float] = field(default_factory=list)

    def add(self, seconds: float) -> None:
        if 0 < seconds < math.inf:
            self.best = sorted([*self.best, float(seconds)])[:4]

    @property
    def is_steady(self) -> bool:
        return len(self.best) == 4 and self.best[3] <= _SPREAD * self.best[1]

    @property
    def seconds(self) -> float:
        return self.best[:2][-1]


@dataclass
class Record:
    timings: dict[str, Timing] = field(default_factory=dict)  # by the probe's name
    faulty: set[str] = field(default_factory=set)

    def keep(self, names: Collection[str]) -> None:
        """Drop the timings of all other probes."""
        self.timings = {name: timing for name, timing in self.timings.items() if name in names}

    @property
    def is_steady(self) -> bool:
        return all(timing.is_steady for name, timing in self.timings.items() if name != "submit")
