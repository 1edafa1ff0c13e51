"""What a run's flags say went wrong."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gcompute.core import Storage
from gcompute.ir.graph import Graph, Guard


class Failure(NamedTuple):
    out_of_range: frozenset[str]  # the values that left float16's range
    assertion: str | Guard | None  # the first that failed; what follows it is spoiled, so later ones mean nothing


class Diagnosis:
    """Knows what each of a program's flags stands for."""

    def __init__(self, watched: Sequence[Storage], graph: Graph, names: Mapping[Storage, str]) -> None:
        self._assertions = [graph.assertions.get(storage) for storage in watched]
        self._names = [None if storage in graph.assertions else names[storage] for storage in watched]

    def failure(self, flags: np.ndarray) -> Failure | None:
        if not np.count_nonzero(flags):
            return None
        raised = np.flatnonzero(flags).tolist()
        out_of_range = frozenset(name for i in raised if (name := self._names[i]))
        return Failure(out_of_range, next(filter(None, (self._assertions[i] for i in raised)), None))
