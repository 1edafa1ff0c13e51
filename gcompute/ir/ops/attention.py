"""Attention."""

import math
from typing import Self

from gcompute.core import Expr, View
from gcompute.ir.ops.base import Op


class Attention(Op):
    """out = softmax(score) @ v, where `score` is an expression of the Result q @ k.T.

    After the heads' axes, q is (queries, D), k is (keys, D), v is (keys, C), and score's views are (queries, keys).
    """

    INPUTS = ("q", "k", "v", "score")
    INNER_AXES = 2
    PRIORITY = 3

    q: View
    k: View
    v: View
    score: Expr
    zero_if: str = ""  # a query's result is 0, not NaN, if its keys are all "masked", or its softmax is "nan" at all

    @property
    def keys(self) -> int:
        return self.k.shape[-2]

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.out.shape[:-1]) * self.keys * (self.q.shape[-1] + self.v.shape[-1])

    @property
    def signature(self) -> str:
        return f"Attention {[(view.shape, view.dtype.name) for view in (self.out, *self.reads)]}"

    def part(self, axis: int, start: int, stop: int) -> Self:
        names = ("v",) if axis == -1 else ("q", "score") if axis == self.outer - 1 else self.INPUTS
        return self._sliced(("out", "epilogue", *names), axis, start, stop)
