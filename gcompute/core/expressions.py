"""Elementwise expressions. Each Call names a function `op_<name>` in shaders/common/ops.glsl."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum

import numpy as np

from gcompute.core import dtypes
from gcompute.core.views import View

# Any other operation has the type of its last argument.
_GIVES_INTEGERS = {
    **dict.fromkeys(("to_int", "to_byte", "round_to_int", "small_to_int", "int64_low", "int64_high"), True),
    **dict.fromkeys(("equal", "less", "less_equal", "is_nan", "to_bits", "sort_key"), True),
    **dict.fromkeys(("to_float", "int64_to_float", "from_bits"), False),
}


class Result(Enum):
    """In an epilogue, the placeholder for the value that the kernel has just computed."""

    FLOAT = "float"
    INT = "int"

    __hash__ = object.__hash__


class Call:
    """Never changed once made. Two are equal only if they are the same object."""

    __slots__ = ("args", "body", "is_integer", "name", "views", "weight")

    def __init__(self, name: str, args: tuple[Expr, ...], body: Call | None = None) -> None:
        self.name, self.args, self.body = name, args, body
        self.is_integer: bool = _GIVES_INTEGERS[name] if name in _GIVES_INTEGERS else is_integer(args[-1])
        found: tuple[View, ...] = ()
        weight = body.weight if body else 1
        for arg in args:
            if type(arg) is Call:
                weight += arg.weight
                found = tuple(dict.fromkeys(found + arg.views)) if found else arg.views
            elif type(arg) is View and arg not in found:
                found += (arg,)
        self.views: tuple[View, ...] = found
        self.weight: int = weight  # how many operations it has, counting a shared one for each use


Expr = Call | View | Result | float | int


def call(name: str, *args: Expr) -> Call:
    return Call(name, args)


def applied(body: Call, x: View) -> Call:
    """`body`, a function of Result.FLOAT, applied to x as one Call, so that passes need not walk through it."""
    return Call("apply", (x,), body)


def inlined(root: Expr) -> Expr:
    """The expression with each `applied` body expanded in place, as analyses and shaders need it."""
    if type(root) is not Call:
        return root
    done: dict[Expr, Expr] = {}
    for node in operations(root):
        args = tuple([done.get(arg, arg) for arg in node.args])
        if node.body:
            done[node] = with_result(node.body, args[0])
        elif args != node.args:
            done[node] = Call(node.name, args)
    return done.get(root, root)


def is_integer(expr: Expr) -> bool:
    """Whether the expression is computed in int32 rather than float32."""
    if type(expr) is Call:
        return expr.is_integer
    if type(expr) is View:
        return dtypes.is_integer(expr.storage.dtype)
    return expr is Result.INT or isinstance(expr, int)


def result_of(source: Expr) -> Result:
    return Result.INT if is_integer(source) else Result.FLOAT


def computed_in(expr: Expr) -> np.dtype:
    return dtypes.INT32 if is_integer(expr) else dtypes.FLOAT32


def as_float(expr: Expr) -> Expr:
    return call("to_float", expr) if is_integer(expr) else expr


def operations(root: Expr) -> list[Call]:
    """Every distinct Call, arguments first."""
    seen: dict[Call, None] = {}
    if type(root) is Call:
        _visit(root, seen)
    return list(seen)


def _visit(node: Call, seen: dict[Call, None]) -> None:
    for arg in node.args:
        if type(arg) is Call and arg not in seen:
            _visit(arg, seen)
    seen[node] = None


def views(root: Expr | None) -> tuple[View, ...]:
    if type(root) is Call:
        return root.views
    return (root,) if type(root) is View else ()


def substitute(root: Expr, changes: Mapping[Expr, Expr]) -> Expr:
    """The expression with some Calls, views or Results replaced. What was shared stays shared."""
    return _rebuilt(root, dict(changes), lambda node: True)


def map_views(root: Expr, change: Callable[[View], Expr]) -> Expr:
    if type(root) is not Call:
        return change(root) if type(root) is View else root
    changes: dict[Expr, Expr] = {view: new for view in root.views if (new := change(view)) != view}
    return _rebuilt(root, changes, lambda node: bool(node.views)) if changes else root


def _rebuilt(node: Expr, done: dict[Expr, Expr], may_change: Callable[[Call], bool]) -> Expr:
    if type(node) is not Call:
        return done.get(node, node)
    if node not in done:
        if not may_change(node):
            return node
        done[node] = Call(node.name, tuple([_rebuilt(arg, done, may_change) for arg in node.args]), node.body)
    return done[node]


def floats_renamed(root: Expr, names: Mapping[str, str]) -> Expr:
    """The expression with some operations on floats swapped for others."""
    done: dict[Expr, Expr] = {}
    for node in operations(root):
        name = node.name if node.is_integer else names.get(node.name, node.name)
        done[node] = Call(name, tuple([done.get(arg, arg) for arg in node.args]))
    return done.get(root, root)


def with_result(epilogue: Expr, value: Expr) -> Expr:
    return substitute(epilogue, {Result.FLOAT: value, Result.INT: value})


def has_result(root: Expr) -> bool:
    return isinstance(root, Result) or any(isinstance(arg, Result) for node in operations(root) for arg in node.args)
