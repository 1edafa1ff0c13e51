"""The reshapes that strides cannot express."""

import math
from collections.abc import Sequence
from typing import Self

from gcompute.core import View
from gcompute.core import expressions as ex
from gcompute.core.dtypes import name_of
from gcompute.ir.ops.base import Op
from gcompute.ir.ops.elementwise import Map
from gcompute.ir.ops.lookup import Indirect


class Reshaping(Indirect):
    """out = the flattened x at `positions`, which is a counter."""

    INPUTS = ("positions",)

    positions: View

    @property
    def signature(self) -> str:
        return f"Reshaping {self.x.shape} {self.out.shape} {name_of(self.x.dtype)}"

    def reading(self, old: View, new: View) -> Self:
        return self.replace(x=new) if old == self.x else super().reading(old, new)

    def part(self, axis: int, start: int, stop: int) -> Self:
        """x is sliced too, along the outer axes that the positions allow."""
        x, positions = self.x, self.positions.slice(axis, start, stop)
        for outer in range(x.rank):
            inner = math.prod(x.shape[outer + 1 :])
            first, last = positions.span[0] // inner, (positions.span[1] - 1) // inner
            x = x.slice(outer, first, last + 1)
            positions = positions._replace(offset=positions.offset - first * inner)
            if first < last:
                break
        return super().part(axis, start, stop).replace(x=x, positions=positions)

    def sequential_parts(self) -> Sequence[Op] | None:
        """For a single texel whose elements lie too far apart for one binding: fetch them one by one."""
        if not 1 < self.out.size == self.out.shape[-1] <= 4:
            return None
        texel = View.new(self.out.shape, self.x.dtype)
        ops: list[Op] = []
        for lane in range(self.out.size):
            one = View.new((1,) * self.out.rank, self.x.dtype)
            ops.append(self.part(-1, lane, lane + 1).replace(out=one, epilogue=self.result))
            ops.append(Map(out=texel.slice(-1, lane, lane + 1), epilogue=one))
        return [*ops, Map(out=self.out, epilogue=ex.with_result(self.epilogue, texel))]
