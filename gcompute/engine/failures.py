"""What a run's flags say went wrong."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gcompute.compiler.lower import Lowered
from gcompute.ir.graph import Guard

if TYPE_CHECKING:
    from gcompute.engine.traced import TracedGraph


class Failure(NamedTuple):
    out_of_range: frozenset[str]  # the values that left float16's range
    assertion: str | Guard | None  # the first that failed; what follows it is spoiled, so later ones mean nothing


class Diagnosis:
    """Knows what each of a program's flags stands for."""

    def __init__(self, traced: TracedGraph, lowered: Lowered) -> None:
        assertions = traced.graph.assertions
        self._assertions = [assertions.get(storage) for storage in lowered.watched]
        self._names = [None if storage in assertions else traced.names[storage] for storage in lowered.watched]

    def failure(self, flags: np.ndarray) -> Failure | None:
        if not np.count_nonzero(flags):
            return None
        raised = np.flatnonzero(flags).tolist()
        out_of_range = frozenset(name for i in raised if (name := self._names[i]))
        return Failure(out_of_range, next(filter(None, (self._assertions[i] for i in raised)), None))
