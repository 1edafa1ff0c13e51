"""Finds the values in which a row could underflow float16 and later be magnified, as by a normalisation.

The range check on a whole tensor cannot see one row that is too small, and a matrix product keeps such a row small.
But a bias, an epsilon or an earlier normalisation gives every row a *floor*: a magnitude beside which float16's
smallest step is negligible. So only values with no floor yet are at risk, which in most networks is the input alone.
"""

import math
from collections.abc import Sequence

import numpy as np

from gcompute.core import Call, Expr, Result, Storage, View
from gcompute.core import expressions as ex
from gcompute.ir.ops import Attention, Op, Reduction, Rows, Sliding
from gcompute.passes.ops.exactness import operations_of

_MAGNIFIED = {"div": 1, "reciprocal": 0, "log": 0, "pow": 0}  # the argument that must not underflow


def magnified(ops: Sequence[Op], threshold: float) -> set[Storage]:
    """The storages that may hold a row below `threshold` on its way to a divisor, a logarithm or a normalisation."""
    if not any(_magnifies_rows(op, threshold) or _magnified_parts(op) for op in ops):
        return set()
    floors = _Floors(ops)
    found: set[Storage] = set()
    for op in reversed(ops):
        at_risk = list(op.reads) if op.out.storage in found else []
        if isinstance(op, Rows) and _magnifies_rows(op, threshold):
            at_risk.append(op.x)
        for part in _magnified_parts(op):
            if floors.of(part, op) < threshold:
                at_risk += op.reads if ex.has_result(part) else ex.views(part)
        found.update(view.storage for view in at_risk if not view.is_constant and floors.of(view, op) < threshold)
    return found


def _magnifies_rows(op: Op, threshold: float) -> bool:
    return isinstance(op, Rows) and op.kind in ("layer", "rms") and op.epsilon < threshold**2


def _magnified_parts(op: Op) -> list[Expr]:
    parts = [node.args[_MAGNIFIED[node.name]] for node in operations_of(op) if node.name in _MAGNIFIED]
    return [part for part in parts if not isinstance(part, float) and not ex.is_integer(part)]


class _Floors:
    """Rough lower bounds on the magnitude of each value's rows. It is 0 for an input, of which nothing is known."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self._stored: dict[Storage, float] = {}
        for op in ops:
            floor = self.of(op.epilogue, op)
            self._stored[op.out.storage] = min(floor, self._stored.get(op.out.storage, math.inf))

    def of(self, expr: Expr, op: Op) -> float:
        """The floor of one of an op's expressions, or of a part of one."""
        floors: dict[Call, float] = {}
        for node in ex.operations(expr):
            floors[node] = _after(node, [floors[x] if isinstance(x, Call) else self.of(x, op) for x in node.args])
        if isinstance(expr, Call):
            return floors[expr]
        if isinstance(expr, View):
            return _of_constant(expr) if expr.is_constant else self._stored.get(expr.storage, 0.0)
        return self._of_result(op) if isinstance(expr, Result) else abs(expr)

    def _of_result(self, op: Op) -> float:
        """Constant weights are taken to keep a row's magnitude."""
        if isinstance(op, Rows):
            return 1.0
        if isinstance(op, Attention):
            return self.of(op.v, op)
        if isinstance(op, Sliding):
            return self.of(op.x, op) * (self.of(op.w, op) if op.w and not op.w.is_constant else 1)
        if isinstance(op, Reduction):
            return self.of(op.source, op) * (op.length if op.combine == "add" else 1)
        return min((self.of(source, op) for source in op.inputs.values()), default=0.0)


def _after(node: Call, floors: list[float]) -> float:
    """An operation's floor, from those of its arguments."""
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
    """The largest magnitude in its smallest row."""
    values = constant.unbroadcast()

    def measure() -> float:
        rows = np.atleast_1d(values.array())
        highest, lowest = (extreme(-1, initial=0).astype(float) for extreme in (rows.max, rows.min))
        return float(np.maximum(highest, -lowest).min(initial=math.inf))

    return values.derived("floor", measure)
