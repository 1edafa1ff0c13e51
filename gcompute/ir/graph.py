"""The graph that layers add their work to, and the ways of moving data that they all use."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gcompute.core import expressions as ex
from gcompute.core.expressions import Expr
from gcompute.core.geometry import Pads, Shape
from gcompute.core.views import Storage, View, channel_order
from gcompute.ir.problems import Gather, Map, Problem, Take, result_of, working_dtype
from gcompute.ir.rules import Table


def broadcast(expr: Expr) -> tuple[Expr, View]:
    """The expression with its operands at their common shape, and the operand whose layout is worth following."""
    shapes = [view.shape for view in ex.views(expr)]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast together") from None
    expr = ex.map_views(expr, lambda view: view.broadcast(shape))
    return expr, max(ex.views(expr), key=lambda v: (not v.is_constant and not v.storage.counting, v.unbroadcast().size))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


class Graph:
    """Problems in running order. Results are float32 or int32 unless they are plain copies."""

    def __init__(self) -> None:
        self.steps: list[Problem] = []
        self.label: tuple[str, ...] = ()  # given to the steps that are added
        self.zero_padded: dict[Storage, tuple[View, View, Pads]] = {}  # a pad's result, input and widths

    def add(self, problem: Problem) -> None:
        if problem.out.size:
            self.steps.append(replace(problem, label=self.label))

    def write(self, out: View, expr: Expr) -> None:
        """out = expr. This may overwrite the rest of the last texel in each row."""
        order = out.order
        step = Map(out=out, tail=ex.map_views(expr, lambda view: view.broadcast(out.shape)))
        step = replace(step.map_views(lambda view: view.permute(order)), rules=())
        if not order or step.out.strides[-1] > 1:
            step = replace(step.map_views(lambda view: view.reshape((*view.shape, 1))), rules=())
        self.add(step)

    def map(self, expr: Expr) -> View:
        if isinstance(expr, View):
            return expr
        expr, like = broadcast(expr)
        out = View.new(like.shape, working_dtype(expr), like.order)
        self.write(out, expr)
        return out

    def packed(self, x: View) -> View:
        """x, or a copy whose last axis can be moved as texels."""
        if x.is_packed:
            return x
        if x.is_constant:
            return x.packed_constant()
        copy = View.new(x.shape, x.dtype)
        self.write(copy, x)
        return copy

    def reshape(self, x: View, shape: Sequence[int]) -> View:
        if view := x.try_reshape(shape):
            return view
        if x.is_constant:
            return View.constant(x.array().reshape(shape))
        # Write through a view of the result that has x's shape, if there is one with whole texels.
        out = View.new(shape, x.dtype, channel_order(len(shape)))
        if (alias := out.try_reshape(x.shape)) and alias.permute(alias.order).is_packed:
            self.write(alias, x)
            return out
        return self.take(x, shape)

    def take(self, x: View, shape: Sequence[int]) -> View:
        """Any reshape, element by element, into a result whose last axis is innermost."""
        out = View.new([n for n in shape if n != 1], x.dtype)
        self.add(Take(out=out, tail=result_of(x), sources=(View.counter(out.shape),), whole=x))
        return out.reshape(shape)

    def concat(self, parts: Sequence[View], axis: int, order: Sequence[int] | None = None) -> View:
        others = {part.shape[:axis] + part.shape[axis + 1 :] for part in parts}
        if len(others) > 1 or len({part.rank for part in parts}) > 1:
            raise ValueError(f"shapes {[part.shape for part in parts]} must agree on every axis but {axis}")
        like = max(parts, key=lambda part: (not part.is_constant, part.size))
        shape = (*like.shape[:axis], sum(part.shape[axis] for part in parts), *like.shape[axis + 1 :])
        dtype = like.dtype if len({part.dtype for part in parts}) == 1 else working_dtype(like)
        out, start = View.new(shape, dtype, order or like.order), 0
        for part in parts:  # in order, as each may overwrite the start of the next
            self.write(out.slice(axis, start, start + part.shape[axis]), part)
            start += part.shape[axis]
        return out

    def gather(self, x: View, tables: dict[int, Table], fill: float = 0) -> View:
        """x read through a table on some axes."""
        if not tables:
            return x
        shape: Shape = tuple(len(tables[a].index) if a in tables else n for a, n in enumerate(x.shape))
        # Texels run along an axis that has no table; failing that, along an extra one.
        x, order = x.reshape((*x.shape, 1)), list(x.order)
        free = [a for a in order if a not in tables]
        lane = order[-1] if order[-1] in free else max(free, key=shape.__getitem__, default=len(shape))
        order = [*(a for a in (len(shape), *order) if a != lane), lane]
        weighted = any(table.weights is not None for table in tables.values())
        source = x.permute(order)
        out = View.new([(*shape, 1)[a] for a in order], working_dtype(x) if weighted else x.dtype)
        rules = tuple(tables.get(a) for a in order)
        self.add(Gather(out=out, tail=result_of(x), sources=(source,), rules=rules, fill=fill))
        return out.permute(inverse(order)).reshape(shape)
