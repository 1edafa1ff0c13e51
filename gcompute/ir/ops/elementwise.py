"""Elementwise work, and copies."""

from typing import Self

from gcompute.core import expressions as ex
from gcompute.ir.ops.base import Op


class Map(Op):
    """out = epilogue. Alone among ops, it may start inside a texel."""

    SETTINGS = ("staging",)

    staging: bool = False  # it gathers a scattered operand for another op

    def simplified(self) -> Op:
        whole_texels = self.out.is_packed and not self.out.shape[-1] % 4
        return self._merged([True] * self.outer + [whole_texels])[0]

    def halves(self, axis: int) -> list[Self] | None:
        lead, n = self.out.offset % 4, self.out.shape[axis]
        if axis == -1 and lead and n > 4:
            return [self.part(axis, 0, 4 - lead), self.part(axis, 4 - lead, n)]
        return super().halves(axis)


def filled(op: Op, value: float) -> Op:
    """The Map that replaces an op whose input is empty, so that every result is `value`."""
    return Map(out=op.out, epilogue=ex.with_result(op.epilogue, value), label=op.label).simplified()
