"""Attention."""

import math
from typing import Self

from gcompute.core import Call, Expr, View
from gcompute.core import expressions as ex
from gcompute.ir.ops.base import Op


def _is_product_or_masked(score: Expr) -> bool:
    """Whether the product reaches the score only through scaling, capping, added terms and choices made without it."""
    if not isinstance(score, Call):
        return True
    name, dependent = score.name.removeprefix("exact_"), [arg for arg in score.args if ex.has_result(arg)]
    if name in ("mul", "div"):
        allowed = isinstance(score.args[1], float) or (isinstance(score.args[0], float) and name == "mul")
    else:
        allowed = name in ("add", "sub", "max", "tanh") or (name == "where" and not ex.has_result(score.args[0]))
    return allowed and len(dependent) == 1 and _is_product_or_masked(dependent[0])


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
    def heads(self) -> int:
        return math.prod(self.out.shape[:-2])

    @property
    def queries(self) -> int:
        return self.out.shape[-2]

    @property
    def may_mask(self) -> bool:
        """Whether a score that is hugely negative for a product of 0 would be so for any other product."""
        return bool(ex.views(self.score)) and _is_product_or_masked(self.score)

    @property
    def keys(self) -> int:
        return self.k.shape[-2]

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.out.shape[:-1]) * self.keys * (self.q.shape[-1] + self.v.shape[-1])

    @property
    def signature(self) -> str:
        return f"Attention {self.may_mask} {[(view.shape, view.dtype.name) for view in (self.out, *self.reads)]}"

    def simplified(self) -> Op:
        """Heads that share their keys and have one query each, as a decoder's do, become the queries of one head."""
        if self.queries > 1 or self.outer < 2 or self.k.strides[-3] or self.v.strides[-3]:
            return super().simplified()
        turned = self.map_views(lambda view: view.move(-3, -2))
        return Op.simplified(turned.replace(k=self.k.slice(-3, 0, 1), v=self.v.slice(-3, 0, 1)))

    def part(self, axis: int, start: int, stop: int) -> Self:
        names = ("v",) if axis == -1 else ("q", "score") if axis == self.outer - 1 else self.INPUTS
        return self._sliced(("out", "epilogue", *names), axis, start, stop)
