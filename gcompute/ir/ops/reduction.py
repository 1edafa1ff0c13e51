"""Reductions."""

from collections.abc import Sequence

from gcompute.core import Expr, Result, Shape
from gcompute.core import expressions as ex
from gcompute.core.geometry import round_up
from gcompute.ir.ops.base import Op, chained, identity
from gcompute.ir.ops.elementwise import filled


class Reduction(Op):
    """`source` is (*leading, R, C). It is combined over R or, if `across` (and R is 1), over C."""

    INPUTS = SLICED = ("source",)
    SETTINGS = ("combine", "across")
    PRIORITY = 1

    source: Expr
    combine: str
    across: bool = False

    @property
    def source_shape(self) -> Shape:
        return ex.views(self.source)[0].shape

    @property
    def _reduced_axis(self) -> int:
        return -1 if self.across else -2

    @property
    def length(self) -> int:
        return self.source_shape[self._reduced_axis]

    @property
    def empty_result(self) -> float:
        return identity(self.combine, self.result is Result.INT)

    @property
    def flops(self) -> int:
        return self.out.size * self.length

    def simplified(self) -> Op:
        return super().simplified() if all(self.source_shape) else filled(self, self.empty_result)

    def sequential_parts(self) -> Sequence[Op] | None:
        unit, axis = 4 if self.across else 1, self._reduced_axis
        if self.length <= unit:
            return None
        middle = round_up(self.length // 2, unit)
        first, second = (self._sliced(self.INPUTS, axis, *span) for span in ((0, middle), (middle, self.length)))
        return chained(self, first, second, self.combine)
