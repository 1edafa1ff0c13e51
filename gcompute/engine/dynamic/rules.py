"""How a rule is declared, and those for operators that leave a varying axis as it is.

A rule runs an operator on the whole room of its inputs, having made sure that their padding cannot reach a result, and
says how long the results are.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from functools import reduce as fold_left
from typing import Any

import numpy as np

from gcompute.core import dtypes
from gcompute.core.expressions import Expr, call
from gcompute.core.geometry import common_shape, with_item
from gcompute.core.views import View
from gcompute.engine.dynamic.sizes import combined, term
from gcompute.engine.operators.reductions import reduced_axes
from gcompute.engine.registry import Context
from gcompute.engine.values import (
    Dim,
    GraphBreak,
    Lengths,
    Padded,
    Size,
    Sizes,
    cut,
    graph_break_for,
    map_views,
    padded,
)
from gcompute.ir.graph import Guard
from gcompute.ir.lowering import int64, semantics
from gcompute.ir.lowering.int64 import Data, Operand

MAX_CAPACITY = 1 << 24  # elements that a result may take on the chance that its sizes are all at their most
_FEW = 128  # items that are not worth waiting to count


@dataclass
class DynamicContext:
    """A node with some Padded or Sizes inputs."""

    ctx: Context
    translate: Callable[[Context], list[Any]]

    def give_up(self) -> GraphBreak:
        return graph_break_for(*self.ctx.inputs)

    def lengths(self, index: int = 0) -> Lengths:
        value = self.ctx.input(index)
        return value.lengths if isinstance(value, Padded) else (None,) * len(getattr(value, "shape", ()))

    def extents(self, index: int = 0) -> list[Dim]:
        return [size or n for n, size in zip(self.ctx.inputs[index].shape, self.lengths(index), strict=True)]

    def numbers(self, index: int, name: str = "", default: Any = None) -> Any:
        """`Context.get`, with Sizes among the numbers."""
        value = self.ctx.input(index)
        return value.items.tolist() if isinstance(value, Sizes) else self.ctx.get(name, default, index)

    def data(self, index: int = 0) -> Data:
        value = self.ctx.inputs[index]
        return value.data if isinstance(value, Padded) else self.ctx.value(index)

    def only(self, *indices: int) -> None:
        """Give up if any other input varies."""
        if any(isinstance(value, Padded | Sizes) for i, value in enumerate(self.ctx.inputs) if i not in indices):
            raise self.give_up()

    def valid(self, index: int = 0, axes: Iterable[int] | None = None) -> Expr | None:
        """Which elements are not padding, on some axes or on all."""
        shape, lengths = self.ctx.inputs[index].shape, self.lengths(index)
        tests = [
            call("less", View.coordinate(shape, a).unbroadcast(), size.view)
            for a, size in enumerate(lengths)
            if size and (axes is None or a in axes)
        ]
        return fold_left(partial(call, "and"), tests) if tests else None

    def filled(self, index: int, fill: float, axes: Iterable[int] | None = None) -> Data:
        """An input with a number in its padding."""
        data, valid, dtype = self.data(index), self.valid(index, axes), self.ctx.dtype(index)
        if valid is None:
            return data
        value: Operand = float(fill)
        if dtypes.is_integer(dtype):
            low, high = dtypes.limits_of(dtype) if isinstance(data, int64.Int64) else self.ctx.graph.bounds(data)
            number = np.array(fill if math.isfinite(fill) else low if fill < 0 else high, dtype)
            value = int(number) if int64.fits_int32(number) else int64.constant(number)
        result = semantics.where(self.ctx.graph, valid, map_views(data, View.unbroadcast), value)
        return map_views(result, lambda view: view.broadcast(data.shape))

    def plain(self, changes: dict[int, Any] | None = None, **fields: Any) -> list[Any]:
        """The operator's results for the inputs' whole room, with some inputs replaced."""
        inputs = [(changes or {}).get(i, v.data if isinstance(v, Padded) else v) for i, v in enumerate(self.ctx.inputs)]
        if any(isinstance(value, Sizes) for value in inputs):
            raise self.give_up()
        return self.translate(replace(self.ctx, inputs=inputs, **fields))

    def assume_equal(self, a: Dim, b: Dim) -> None:
        """If a run shows otherwise, the node is planned for its exact sizes from then on."""
        if a == b:
            return
        if not isinstance(a, Size) and not isinstance(b, Size):
            raise self.give_up()
        self.ctx.graph.assert_zero(call("xor", term(a), term(b)), Guard(self.ctx.node.outputs[0]))

    def aligned(self, indices: Sequence[int], spared: int | None = None) -> tuple[dict[int, Any], Lengths]:
        """Some inputs, cut to one room on each varying axis but the `spared`; and the lengths that they share."""
        values = {i: self.ctx.inputs[i] for i in indices}
        rank, lengths = max(len(value.shape) for value in values.values()), []
        inputs = {i: value.data if isinstance(value, Padded) else value for i, value in values.items()}
        for axis in range(-rank, 0):
            having = [i for i in values if len(values[i].shape) >= -axis and axis + rank != spared]
            sizes = {i: size for i in having if (size := self.lengths(i)[axis])}
            lengths.append(next(iter(sizes.values()), None))
            if sizes and any(values[i].shape[axis] != 1 for i in having if i not in sizes):
                raise self.give_up()
            for i, size in sizes.items():
                self.assume_equal(lengths[-1] or size, size)
                capacity = min(values[other].shape[axis] for other in sizes)
                inputs[i] = cut(inputs[i], with_item(inputs[i].shape, axis, capacity))
        return inputs, tuple(lengths)

    def require_capacity(self, shape: Sequence[int]) -> None:
        largest = max(math.prod(value.shape) for value in self.ctx.inputs if value is not None)
        if math.prod(shape) > max(MAX_CAPACITY, 2 * largest):
            raise self.give_up()


Rule = Callable[[DynamicContext], list[Any]]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def with_lengths(results: Iterable[Any], lengths: Iterable[Dim | None]) -> list[Any]:
    sizes = tuple(size if isinstance(size, Size) else None for size in lengths)
    return [padded(int64.constant(result) if isinstance(result, np.ndarray) else result, sizes) for result in results]


def pointwise(dyn: DynamicContext) -> list[Any]:
    shaping = [i for i, value in enumerate(dyn.ctx.inputs) if value is not None]
    inputs, lengths = dyn.aligned(shaping[:1] if dyn.ctx.node.op_type == "CastLike" else shaping)
    dyn.require_capacity(common_shape(*(value.shape for value in inputs.values())))
    return with_lengths(dyn.plain(inputs), lengths)


@rule("Div", "Mod")
def _division(dyn: DynamicContext) -> list[Any]:
    """A zero in the divisor's padding is no error."""
    dividend, divisor = dyn.ctx.inputs
    if isinstance(divisor, Padded) and dtypes.is_integer(dyn.ctx.dtype()):
        divisor = padded(dyn.filled(1, 1), divisor.lengths)
    return pointwise(replace(dyn, ctx=replace(dyn.ctx, inputs=[dividend, divisor])))


@rule("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "InstanceNormalization", "GroupNormalization")
@rule("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
def _for_each_item(dyn: DynamicContext) -> list[Any]:
    """Heavy work is planned for the power of two above the batch, so that it is never much more than is needed."""
    ctx, (batch, *others) = dyn.ctx, dyn.lengths()
    dyn.only(0)
    mixes = ctx.get("transA") or ctx.wants(1) or not others
    if ctx.node.op_type in ("Gemm", "MatMul"):
        mixes = mixes or len(ctx.inputs[1].shape) != 2 or math.prod(getattr(ctx.input(2), "shape", ())[:-1]) > 1
    if not batch or any(others) or mixes:
        raise dyn.give_up()
    if not batch.bucketed and ctx.inputs[0].shape[0] > _FEW:
        raise GraphBreak((batch,), bucketed=True)
    (result, *_) = dyn.plain()
    return with_lengths([result], (batch, *[None] * (len(result.shape) - 1)))


@rule("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization", "LpNormalization")
def _along_rows(dyn: DynamicContext) -> list[Any]:
    ctx, lengths = dyn.ctx, dyn.lengths()
    dyn.only(0)
    if any(lengths[ctx.axis(1 if "Softmax" in ctx.node.op_type and ctx.opset < 13 else -1) :]):
        raise dyn.give_up()
    return with_lengths(dyn.plain(), lengths)


_IDENTITIES = {
    "ReduceSum": 0,
    "ReduceProd": 1,
    "ReduceMax": -math.inf,
    "ReduceMin": math.inf,
    "ReduceL1": 0,
    "ReduceL2": 0,
}


@rule(*_IDENTITIES, "ReduceMean", "ArgMax", "ArgMin")
def _reduction(dyn: DynamicContext) -> list[Any]:
    ctx, lengths = dyn.ctx, dyn.lengths()
    dyn.only(0)
    axes = [ctx.axis(0)] if "Arg" in ctx.node.op_type else reduced_axes(ctx)
    changes = {}
    if any(lengths[axis] for axis in axes):
        if ctx.node.op_type not in _IDENTITIES:
            raise dyn.give_up()
        changes[0] = dyn.filled(0, _IDENTITIES[ctx.node.op_type], axes)
        if dtypes.is_integer(ctx.dtype()) and not math.isfinite(_IDENTITIES[ctx.node.op_type]):
            for size in filter(None, map(lengths.__getitem__, axes)):  # of nothing, it would be the type's own limit
                dyn.assume_equal(combined(ctx.graph, "min", size, 1), 1)
    kept = [None if a in axes else size for a, size in enumerate(lengths) if a not in axes or ctx.get("keepdims", 1)]
    return with_lengths(dyn.plain(changes), kept)
