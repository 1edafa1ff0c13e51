"""Elementwise work, and copies."""

from dataclasses import dataclass
from typing import Self

from gcompute.core import expressions as ex
from gcompute.ir.ops.base import Problem


@dataclass(frozen=True, eq=False, kw_only=True)
class Map(Problem):
    """out = tail. Alone among problems, it may start inside a texel."""

    staging: bool = False  # it gathers a scattered operand for another problem

    def simplified(self) -> Problem:
        whole_texels = self.out.is_packed and not self.out.shape[-1] % 4
        return self._merged([True] * self.outer + [whole_texels])[0]

    def halves(self, axis: int) -> list[Self] | None:
        lead, n = self.out.offset % 4, self.out.shape[axis]
        if axis == -1 and lead and n > 4:
            return [self.part(axis, 0, 4 - lead), self.part(axis, 4 - lead, n)]
        return super().halves(axis)


def filled(problem: Problem, value: float) -> Problem:
    """What a problem comes to when it has no input, and every result is `value`."""
    return Map(out=problem.out, tail=ex.with_result(problem.tail, value), label=problem.label).simplified()
