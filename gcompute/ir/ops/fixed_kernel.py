"""Work that has one shader and no variants, such as a pass of a sort."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import field
from typing import Any, Self

from gcompute.core import Expr, Result, Shape, View
from gcompute.core import expressions as ex
from gcompute.ir.ops.base import Op


class FixedKernel(Op):
    """The shader gets a function for each operand, and a grid of out's first axis by `grid`.

    The op can be split along that axis. So are the operands and further outputs, except those named in `whole`.
    """

    INPUTS = ("operands",)

    template: str
    operands: Mapping[str, Expr]  # the first has a view, and gives the result its type unless `makes` does
    makes: Result | None = None
    more_out: Mapping[str, View] = field(default_factory=dict)  # arrays of texels, which a group may read back
    whole: tuple[str, ...] = ()
    approximate: tuple[str, ...] = ()  # the operands that decide nothing, and so may be stored in 16 bits
    grid: Shape = ()
    rows_per_item: int = 1  # of out's first axis, for each point of the grid
    numbers: Mapping[str, int | float] = field(default_factory=dict)
    constants: Mapping[str, Hashable] = field(default_factory=dict)
    calls: tuple[str, ...] = ()  # those of shaders/common/ops.glsl that it calls
    group_size: int = 0  # if it is set, a point of the grid is a group of this many invocations
    shared: tuple[tuple[str, str, int], ...] = ()  # the name, type and length of each array that they share
    flops_per_output: int = 1
    in_steps: Callable[[Any], Sequence[Op]] | None = None  # other ops that do its work, if one row is too large

    @property
    def inputs(self) -> dict[str, Expr]:
        return dict(self.operands)

    @property
    def writes(self) -> list[View]:
        return [*super().writes, *self.more_out.values()]

    @property
    def result(self) -> Result:
        return self.makes or ex.result_of(next(iter(self.operands.values())))

    @property
    def flops(self) -> int:
        return self.out.size * self.flops_per_output

    @property
    def signature(self) -> str:
        return f"{self.template} {self.out.shape}"

    def _with_views(self, change: Callable[[View], View], spared: tuple[str, ...] = ()) -> Self:
        return self.replace(
            out=change(self.out),
            epilogue=ex.map_views(self.epilogue, change),
            operands={name: x if name in spared else ex.map_views(x, change) for name, x in self.operands.items()},
            more_out={name: x if name in spared else change(x) for name, x in self.more_out.items()},
        )

    def map_views(self, change: Callable[[View], View]) -> Self:
        return self._with_views(change)

    def map_expressions(self, change: Callable[[Expr], Expr]) -> Self:
        return self.replace(epilogue=change(self.epilogue))

    def simplified(self) -> Op:
        return self

    def part(self, axis: int, start: int, stop: int) -> Self:
        return self._with_views(lambda view: view.slice(0, start, stop), self.whole)

    def sequential_parts(self) -> Sequence[Op] | None:
        return self.in_steps(self) if self.in_steps else None

    def halves(self, axis: int) -> list[Self] | None:
        return None if axis else super().halves(axis)
