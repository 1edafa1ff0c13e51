"""How an output axis of an op depends on the same axis of its input. None means one to one."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gcompute.core import Slide
from gcompute.core.geometry import ceil_div


@dataclass(frozen=True, eq=False)
class Table:
    """Output i is input `index[i, 0]`, or the sum of inputs `index[i]` times `weights[i]`. -1 is the fill."""

    index: np.ndarray
    weights: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Table{self.index.shape}"  # part of an op's signature, so it leaves out the entries


class Repeat(NamedTuple):
    """Output i depends on input i // times."""

    times: int


class Mixed(NamedTuple):
    """Every output depends on every input."""


IndexMap = Slide | Table | Repeat | Mixed | None


def restricted(index_map: IndexMap, start: int, stop: int, size: int) -> tuple[IndexMap, int, int]:
    """The index map of outputs start to stop alone, and the range that they read among the `size` inputs."""
    if isinstance(index_map, Slide):
        first = start * index_map.stride - index_map.before
        low = min(max(first, 0), size)
        high = min(max((stop - 1) * index_map.stride - index_map.before + index_map.reach, low), size)
        return index_map._replace(before=low - first), low, high
    if isinstance(index_map, Table):
        index = index_map.index[start:stop]
        used = index[index >= 0]
        low, high = (int(used.min()), int(used.max()) + 1) if used.size else (0, 0)
        weights = None if index_map.weights is None else index_map.weights[start:stop]
        return Table(np.where(index < 0, -1, index - low), weights), low, high
    if isinstance(index_map, Repeat):
        return index_map, start // index_map.times, ceil_div(stop, index_map.times)
    return (index_map, 0, size) if isinstance(index_map, Mixed) else (None, start, stop)


def overhangs(slide: Slide, inputs: int, outputs: int) -> bool:
    """Whether any window reaches past the input."""
    return slide.before > 0 or (outputs - 1) * slide.stride - slide.before + slide.reach > inputs
