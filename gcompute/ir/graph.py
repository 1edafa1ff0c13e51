"""The graph that lowerings add ops to, and the copies, reshapes and gathers that they all use."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from gcompute.core import Expr, Shape, Storage, View
from gcompute.core import expressions as ex
from gcompute.core.dtypes import limits_of
from gcompute.core.geometry import common_shape, inverse, with_item
from gcompute.core.views import channel_order
from gcompute.ir.index_maps import Table
from gcompute.ir.ops import Gather, Map, Op, Reshaping


def broadcast(expr: Expr) -> tuple[Expr, View]:
    """The expression with its operands at their common shape, and the operand whose layout is worth following."""
    views = ex.views(expr)
    if len(views) == 1:
        return expr, views[0]
    shape = common_shape(*[view.shape for view in views])
    expr = ex.map_views(expr, lambda view: view.broadcast(shape))
    return expr, max(ex.views(expr), key=lambda v: (not v.is_constant and not v.storage.counting, v.unbroadcast().size))


class Guard(NamedTuple):
    """An assumption about a dynamic size, made while tracing a value. If it fails, the value is traced again."""

    name: str


class Graph:
    """Ops in running order. Results are float32 or int32 unless they are plain copies."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.label: tuple[str, ...] = ()  # given to the ops that are added
        self.assertions: dict[Storage, str | Guard] = {}  # each fails if an element of its storage is not 0
        self.known_bounds: dict[Storage, tuple[int, int]] = {}
        self._made: dict[Hashable, View] = {}

    def once(self, key: Hashable, make: Callable[[], View]) -> View:
        """`make()`, unless it has been made for this key already."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def assert_zero(self, integers: Expr, failure: str | Guard) -> None:
        """Check on the device, in every run, that an expression is all zeros. A string is the error's message."""
        flagged = self.map(ex.call("to_float", integers))
        if flagged.size:
            self.assertions[flagged.storage] = failure

    def bounds(self, x: View | int) -> tuple[int, int]:
        """The lowest and the highest that some integers can be."""
        if isinstance(x, int):
            return x, x
        if x.storage.counting:
            return x.span[0], x.span[1] - 1
        if x.is_constant and x.size:
            return x.derived("bounds", lambda: (int(x.unbroadcast().array().min()), int(x.unbroadcast().array().max())))
        return self.known_bounds.get(x.storage) or limits_of(x.dtype)

    def bounded(self, expr: Expr, low: int, high: int) -> View:
        """The value, with a note that everything in its storage lies between two numbers."""
        view = self.map(expr)
        self.known_bounds.setdefault(view.storage, (low, high))
        return view

    def add(self, op: Op) -> None:
        if op.out.size:
            self.ops.append(op.replace(label=self.label))

    def write(self, out: View, expr: Expr) -> None:
        """out = expr. This may overwrite the rest of the last texel in each row."""
        shape, order = out.shape, out.order
        lone_lanes = not order or out.strides[order[-1]] > 1

        def arranged(view: View) -> View:
            view = view.broadcast(shape).permute(order)
            return view.reshape((*view.shape, 1)) if lone_lanes else view

        if out.size:
            self.ops.append(Map(out=arranged(out), epilogue=ex.map_views(expr, arranged), label=self.label))

    def map(self, expr: Expr) -> View:
        if isinstance(expr, View):
            return expr
        expr, like = broadcast(expr)
        return self.copy(expr, View.new(like.shape, ex.computed_in(expr), like.order))

    def copy(self, expr: Expr, out: View) -> View:
        self.write(out, expr)
        return out

    def packed(self, x: View) -> View:
        """x, or a copy whose last axis can be moved as texels."""
        if x.is_packed:
            return x
        return x.packed_constant() if x.is_constant else self.copy(x, View.new(x.shape, x.dtype))

    def reshape(self, x: View, shape: Sequence[int]) -> View:
        if view := x.try_reshape(shape):
            return view
        if x.is_constant:
            return x.transformed("dense", tuple(shape), x.dtype, np.asarray)
        # Write through a view of the result that has x's shape, if there is one with whole texels.
        rank, candidates = len(shape), []
        for order in dict.fromkeys((channel_order(rank), tuple(range(rank)))):
            out = View.new(shape, x.dtype, order)
            if (alias := out.try_reshape(x.shape)) and alias.permute(alias.order).is_packed:
                candidates.append((alias.order[-1] != x.order[-1], out, alias))
        if not candidates:
            return self.reshape_slowly(x, shape)
        _, out, alias = min(candidates, key=lambda candidate: candidate[0])  # best if x's innermost axis stays so
        self.write(alias, x)
        return out

    def reshape_slowly(self, x: View, shape: Sequence[int]) -> View:
        """Any reshape, element by element, into a result whose last axis is innermost."""
        out = View.new([n for n in shape if n != 1] or [1], x.dtype)
        self.add(Reshaping(out=out, epilogue=ex.result_of(x), x=x, positions=View.counter(out.shape)))
        return out.reshape(shape)

    def dense(self, x: View, dtype: np.dtype) -> View:
        """A copy in C order with no padding, as the host has its arrays. Its shader does not depend on the sizes."""
        out = View.new((x.size,), dtype)
        self.write(out, x.try_reshape(out.shape) or self.reshape_slowly(x, out.shape))
        return out.reshape(x.shape)

    def concat(self, parts: Sequence[View], axis: int, order: Sequence[int] | None = None) -> View:
        others = {part.shape[:axis] + part.shape[axis + 1 :] for part in parts}
        if len(others) > 1 or len({part.rank for part in parts}) > 1:
            raise ValueError(f"shapes {[part.shape for part in parts]} must agree on every axis but {axis}")
        like = max(parts, key=lambda part: (not part.is_constant, part.size))
        shape = with_item(like.shape, axis, sum(part.shape[axis] for part in parts))
        dtype = like.dtype if len({part.dtype for part in parts}) == 1 else ex.computed_in(like)
        out, start = View.new(shape, dtype, order or like.order), 0
        for part in parts:  # in order, as each may overwrite the start of the next
            self.write(out.slice(axis, start, start + part.shape[axis]), part)
            start += part.shape[axis]
        return out

    def stack(self, parts: Sequence[View]) -> View:
        """Along a new last axis, which is innermost."""
        rank = parts[0].rank
        return self.concat([part.spread(0, rank + 1) for part in parts], rank, range(rank + 1))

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
        out = View.new([(*shape, 1)[a] for a in order], ex.computed_in(x) if weighted else x.dtype)
        index_maps = tuple(tables.get(a) for a in order)
        self.add(Gather(out=out, epilogue=ex.result_of(x), x=x.permute(order), index_maps=index_maps, fill=fill))
        return out.permute(inverse(order)).reshape(shape)
