"""What probes have found on a device."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

_SPREAD = 1.25  # between the three best times of a steady probe


@dataclass
class Timing:
    """A probe's three best times so far. Whatever disturbs a device only ever makes it slower."""

    size: int
    best: list[float] = field(default_factory=list)

    def add(self, seconds: float) -> None:
        if 0 < seconds < math.inf:
            self.best = sorted([*self.best, seconds])[:3]

    @property
    def is_steady(self) -> bool:
        return len(self.best) == 3 and self.best[2] <= _SPREAD * self.best[0]

    @property
    def seconds(self) -> float:
        """The middle one, so that a single glitch of the clock counts for nothing."""
        return self.best[len(self.best) // 2]


@dataclass
class Record:
    timings: dict[str, Timing] = field(default_factory=dict)  # by the probe's name
    faulty: set[str] = field(default_factory=set)

    @property
    def is_steady(self) -> bool:
        return all(timing.is_steady for name, timing in self.timings.items() if name != "submit")
