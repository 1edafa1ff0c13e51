"""How an output axis of an op depends on the same axis of its input. None means one to one."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gcompute.core.geometry import Slide, ceil_div


@dataclass(frozen=True, eq=False)
class Table:
    """Output i is input `index[i, 0]`, or the sum of inputs `index[i]` times `weights[i]`. -1 is the fill."""

    index: np.ndarray
    weights: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Table{self.index.shape}"


class Repeat(NamedTuple):
    """Output i depends on input i // times."""

    times: int


class Mixed(NamedTuple):
    """Every output depends on every input."""


Rule = Slide | Table | Repeat | Mixed | None


def narrow(rule: Rule, start: int, stop: int, size: int) -> tuple[Rule, int, int]:
    """For outputs start to stop alone: their rule, and the range of the `size` inputs that it then refers to."""
    if isinstance(rule, Slide):
        first = start * rule.stride - rule.before
        low = min(max(first, 0), size)
        high = min(max((stop - 1) * rule.stride - rule.before + rule.reach, low), size)
        return rule._replace(before=low - first), low, high
    if isinstance(rule, Table):
        index = rule.index[start:stop]
        used = index[index >= 0]
        low, high = (int(used.min()), int(used.max()) + 1) if used.size else (0, 0)
        weights = None if rule.weights is None else rule.weights[start:stop]
        return Table(np.where(index < 0, -1, index - low), weights), low, high
    if isinstance(rule, Repeat):
        return rule, start // rule.times, ceil_div(stop, rule.times)
    return (rule, 0, size) if isinstance(rule, Mixed) else (None, start, stop)


def overhangs(slide: Slide, inputs: int, outputs: int) -> bool:
    """Whether any window reaches past the input."""
    return slide.before > 0 or (outputs - 1) * slide.stride - slide.before + slide.reach > inputs
