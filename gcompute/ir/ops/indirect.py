"""What the ops that read at computed positions have in common."""

from collections.abc import Callable
from typing import Self

from gcompute.core import Result, View
from gcompute.core import expressions as ex
from gcompute.ir.ops.base import Op


class Indirect(Op):
    """x's axes have nothing to do with out's, so it is not among the INPUTS."""

    x: View

    @property
    def reads(self) -> list[View]:
        return [self.x, *super().reads]

    @property
    def result(self) -> Result:
        return ex.result_of(self.x)

    def relocated(self, change: Callable[[View], View]) -> Self:
        return self.map_views(change).replace(x=change(self.x))
