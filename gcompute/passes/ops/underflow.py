"""Finds the values that may carry a faint row to where it is magnified, as by a normalisation.

A guard on a whole tensor cannot see one row that is too small for float16, and a product keeps such a row as faint
as it was. But a bias, an epsilon or an earlier normalisation gives every row a *floor*: a magnitude beside which
float16's finest step is nothing. So only what has no floor yet is at risk, which in most networks is the input alone.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gcompute.core import expressions as ex
from gcompute.core.expressions import Expr, Op, Result
from gcompute.core.storage import Storage
from gcompute.core.views import View
from gcompute.ir.ops.attention import Attention
from gcompute.ir.ops.base import Problem
from gcompute.ir.ops.index_mapped import Sliding
from gcompute.ir.ops.reduction import Reduction
from gcompute.ir.ops.rows import Rows
from gcompute.passes.ops.exactness import operations_of

_MAGNIFIED = {"div": 1, "reciprocal": 0, "log": 0, "pow": 0}  # the argument that must not be faint


def magnified(steps: Sequence[Problem], least: float) -> set[Storage]:
    """The storages that may hold a row fainter than `least` on its way to a divisor, a logarithm or a normalisation."""
    if not any(_magnifies_rows(step, least) or _magnified_parts(step) for step in steps):
        return set()
    floors = _Floors(steps)
    found: set[Storage] = set()
    for step in reversed(steps):
        at_risk = list(step.reads) if step.out.storage in found else []
        if isinstance(step, Rows) and _magnifies_rows(step, least):
            at_risk.append(step.x)
        for part in _magnified_parts(step):
            if floors.of(part, step) < least:
                at_risk += step.reads if ex.has_result(part) else ex.views(part)
        found.update(view.storage for view in at_risk if not view.is_constant and floors.of(view, step) < least)
    return found


def _magnifies_rows(step: Problem, least: float) -> bool:
    return isinstance(step, Rows) and step.kind in ("layer", "rms") and step.epsilon < least**2


def _magnified_parts(step: Problem) -> list[Expr]:
    parts = [node.args[_MAGNIFIED[node.name]] for node in operations_of(step) if node.name in _MAGNIFIED]
    return [part for part in parts if not isinstance(part, float) and not ex.is_integer(part)]


class _Floors:
    """Rough lower bounds on the magnitude of each value's rows. It is 0 for an input, of which nothing is known."""

    def __init__(self, steps: Sequence[Problem]) -> None:
        self._stored: dict[Storage, float] = {}
        for step in steps:
            floor = self.of(step.tail, step)
            self._stored[step.out.storage] = min(floor, self._stored.get(step.out.storage, math.inf))

    def of(self, expr: Expr, step: Problem) -> float:
        """Of one of a step's expressions, or of a part of one."""
        floors: dict[Any, float] = {}
        for node in ex.operations(expr):
            floors[node] = _after(node, [floors[x] if isinstance(x, Op) else self.of(x, step) for x in node.args])
        if isinstance(expr, Op):
            return floors[expr]
        if isinstance(expr, View):
            return _of_constant(expr) if expr.is_constant else self._stored.get(expr.storage, 0.0)
        return self._of_result(step) if isinstance(expr, Result) else abs(expr)

    def _of_result(self, step: Problem) -> float:
        """Constant weights are taken to keep a row's magnitude."""
        if isinstance(step, Rows):
            return 1.0
        if isinstance(step, Attention):
            return self.of(step.v, step)
        if isinstance(step, Sliding):
            return self.of(step.x, step) * (self.of(step.w, step) if step.w and not step.w.is_constant else 1)
        if isinstance(step, Reduction):
            return self.of(step.source, step) * (step.terms if step.combine == "add" else 1)
        return min((self.of(source, step) for source in step.inputs.values()), default=0.0)


def _after(node: Op, floors: list[float]) -> float:
    """An operation's, from those of its arguments."""
    if node.name in ("add", "sub"):
        return max(floors)
    if node.name in ("max", "clip"):
        return max([floors[0], *(bound for bound in node.args[:2] if isinstance(bound, float))])
    if node.name in ("mul", "square"):
        return floors[0] * floors[-1]
    if node.name == "div" and isinstance(node.args[1], float) and floors[1]:
        return floors[0] / floors[1]
    if node.name == "sqrt":
        return math.sqrt(floors[0])
    if node.name in ("min", "where"):
        return min(floors[-2:])
    return 0.0 if node.name in ("exp", "sigmoid") else floors[0]


def _of_constant(constant: View) -> float:
    """The largest magnitude in its faintest row."""
    values = constant.unbroadcast()

    def measure() -> float:
        rows = np.atleast_1d(values.array())
        highest, lowest = (extreme(-1, initial=0).astype(float) for extreme in (rows.max, rows.min))
        return float(np.maximum(highest, -lowest).min(initial=math.inf))

    return values.derived("floor", measure)
