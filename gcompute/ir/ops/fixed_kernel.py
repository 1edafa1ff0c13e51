"""Work that has one shader and no variants, such as a pass of a sort."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import field
from typing import Self

from gcompute.core import Expr, Result, Shape, View
from gcompute.core import expressions as ex
from gcompute.ir.ops.base import Op


class FixedKernel(Op):
    """The shader gets a function for each operand, and a grid of out's first axis by `grid`.

    The op can be split along that axis. So are the operands, except those named in `whole`.
    """

    INPUTS = ("operands",)

    template: str
    operands: Mapping[str, View]  # the first gives the result its type
    whole: tuple[str, ...] = ()
    grid: Shape = ()
    numbers: Mapping[str, int | float] = field(default_factory=dict)
    constants: Mapping[str, Hashable] = field(default_factory=dict)
    calls: tuple[str, ...] = ()  # those of shaders/common/ops.glsl that it calls
    group_size: int = 0  # if it is set, a point of the grid is a group of this many invocations
    shared: tuple[tuple[str, str, int], ...] = ()  # the name, type and length of each array that they share
    flops_per_output: int = 1

    @property
    def inputs(self) -> dict[str, Expr]:
        return dict(self.operands)

    @property
    def result(self) -> Result:
        return ex.result_of(next(iter(self.operands.values())))

    @property
    def flops(self) -> int:
        return self.out.size * self.flops_per_output

    @property
    def signature(self) -> str:
        return f"{self.template} {self.out.shape}"

    def map_views(self, change: Callable[[View], View]) -> Self:
        operands = {name: change(view) for name, view in self.operands.items()}
        return self.replace(out=change(self.out), epilogue=ex.map_views(self.epilogue, change), operands=operands)

    def map_expressions(self, change: Callable[[Expr], Expr]) -> Self:
        return self.replace(epilogue=change(self.epilogue))

    def simplified(self) -> Op:
        return self

    def part(self, axis: int, start: int, stop: int) -> Self:
        operands = {k: view if k in self.whole else view.slice(0, start, stop) for k, view in self.operands.items()}
        return super().part(axis, start, stop).replace(operands=operands)

    def halves(self, axis: int) -> list[Self] | None:
        return None if axis else super().halves(axis)
