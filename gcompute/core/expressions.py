"""Elementwise expressions. Each Op names a function `op_<name>` in shaders/common/ops.glsl."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from gcompute.core import packing
from gcompute.core.views import View


class Result(Enum):
    """Stands for what a kernel has just computed, in the expression that finishes it."""

    FLOAT = "float"
    INT = "int"


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    args: tuple[Expr, ...]


Expr = Op | View | Result | float | int


def op(name: str, *args: Expr) -> Op:
    return Op(name, args)


def is_integer(expr: Expr) -> bool:
    """Whether the expression is computed in int32 rather than float32."""
    while isinstance(expr, Op):
        if expr.name in ("to_float", "to_int", "to_byte"):
            return expr.name != "to_float"
        expr = expr.args[-1]
    if isinstance(expr, View):
        return packing.is_integer(expr.dtype)
    return expr is Result.INT or isinstance(expr, int)


def as_float(expr: Expr) -> Expr:
    return op("to_float", expr) if is_integer(expr) else expr


def nodes(*roots: Expr) -> list[Op | View | Result]:
    """Every distinct node but the numbers, arguments first."""
    seen: dict[Op | View | Result, None] = {}

    def visit(expr: Expr) -> None:
        if isinstance(expr, float | int) or expr in seen:
            return
        for arg in expr.args if isinstance(expr, Op) else ():
            visit(arg)
        seen[expr] = None

    for root in roots:
        visit(root)
    return list(seen)


def views(*roots: Expr) -> list[View]:
    return [node for node in nodes(*roots) if isinstance(node, View)]


def substitute(root: Expr, changes: dict[Op | View | Result, Expr]) -> Expr:
    """The expression with some nodes replaced. What was shared stays shared."""
    done = dict(changes)

    def new(expr: Expr) -> Expr:
        return expr if isinstance(expr, float | int) else done.get(expr, expr)

    for node in nodes(root):
        if isinstance(node, Op) and node not in done:
            done[node] = Op(node.name, tuple(map(new, node.args)))
    return new(root)


def map_views(root: Expr, change: Callable[[View], Expr]) -> Expr:
    return substitute(root, {view: change(view) for view in views(root)})


def with_result(tail: Expr, value: Expr) -> Expr:
    return substitute(tail, dict.fromkeys(Result, value))
