"""Work that comes with a shader of its own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from gcompute.core.expressions import Expr, Result
from gcompute.core.views import View
from gcompute.ir.problems.base import Problem


@dataclass(frozen=True, eq=False, kw_only=True)
class Custom(Problem):
    """`launches(profile)` reads `operands`, and writes `out` and `more_out`. It is neither fused nor cut."""

    tail: Expr = Result.FLOAT
    operands: tuple[View, ...] = ()
    more_out: tuple[View, ...] = ()
    launches: Callable[[Any], Iterable[Any]]

    @property
    def reads(self) -> list[View]:
        return list(self.operands)

    @property
    def writes(self) -> list[View]:
        return [self.out, *self.more_out]

    def simplified(self) -> Problem:
        return self
