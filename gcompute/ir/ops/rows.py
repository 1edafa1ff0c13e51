"""Softmax and the normalisations that work on each row by itself."""

import math
from typing import Self

from gcompute.core import View
from gcompute.ir.ops.base import Op


class Rows(Op):
    """x and out are (*leading, R, C). A row runs over R and, if `across`, over C too."""

    INPUTS = SLICED = ("x",)
    SETTINGS = ("kind", "across", "epsilon")
    INNER_AXES = 2
    PRIORITY = 1

    x: View
    kind: str  # softmax, log_softmax, layer or rms
    across: bool
    epsilon: float = 0.0

    @property
    def axes(self) -> tuple[int, ...]:
        return (self.outer - 1, self.outer) if self.across else (self.outer - 1,)

    @property
    def row_length(self) -> int:
        return math.prod(self.x.shape[axis] for axis in self.axes)

    @property
    def flops(self) -> int:
        return 6 * self.out.size

    def halves(self, axis: int) -> list[Self] | None:
        return None if axis % self.out.rank in self.axes else super().halves(axis)
