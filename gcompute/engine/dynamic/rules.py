"""How a rule for dynamic shapes is declared, and the rules for elementwise operators, batches and reductions.

An operator with a dynamic size runs on its padded tensor. Its rule makes sure that the padding cannot reach a result,
and gives the results their true lengths.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from functools import reduce as fold_left
from typing import Any

import numpy as np

from gcompute.core import Expr, View, call, dtypes
from gcompute.core.geometry import common_shape
from gcompute.engine.dynamic import sizes
from gcompute.engine.operators.reductions import reduced_axes
from gcompute.engine.registry import Context
from gcompute.engine.values import Dim, GraphBreak, Lengths, Padded, Size, Sizes, dims_of, graph_break_for, padded
from gcompute.ir.graph import Guard
from gcompute.ir.lowering import int64, semantics
from gcompute.ir.lowering.int64 import Data, Operand

MAX_CAPACITY = 1 << 24  # elements in a padded result. Beyond that, a graph break is used instead
_SMALL_BATCH = 128  # a capacity that is not worth a graph break to lower


@dataclass
class DynamicContext:
    """A node with some Padded or Sizes inputs. An `index` is that of an input."""

    ctx: Context
    translate: Callable[[Context], list[Any]]

    def break_if(self, condition: object) -> None:
        """For a case that the rule does not cover: the host reads the sizes, and the node is traced with those."""
        if condition:
            raise graph_break_for(*self.ctx.inputs)

    def allow_dynamic(self, *indices: int) -> None:
        """Break the graph if any other input is dynamic."""
        self.break_if(any(isinstance(x, Padded | Sizes) for i, x in enumerate(self.ctx.inputs) if i not in indices))

    def check_capacity(self, shape: Sequence[int]) -> None:
        """Break the graph rather than make a padded result that is huge, and much larger than the inputs."""
        largest = max(math.prod(value.shape) for value in self.ctx.inputs if value is not None)
        self.break_if(math.prod(shape) > max(MAX_CAPACITY, 2 * largest))

    def lengths(self, index: int = 0) -> Lengths:
        value = self.ctx.input(index)
        return value.lengths if isinstance(value, Padded) else (None,) * len(getattr(value, "shape", ()))

    def dims(self, index: int = 0) -> list[Dim]:
        return dims_of(self.ctx.inputs[index])

    def data(self, index: int = 0) -> Data:
        """An input with its padding."""
        value = self.ctx.inputs[index]
        return value.data if isinstance(value, Padded) else self.ctx.value(index)

    def static(self, index: int, default: Any = None) -> Any:
        """`Context.static`, for an input that may have Sizes among its numbers."""
        value = self.ctx.input(index)
        return value.items.tolist() if isinstance(value, Sizes) else self.ctx.static(index, default)

    def scalar(self, index: int, default: Any = None) -> Any:
        return np.ravel(np.array(self.static(index, default), object))[0]

    def arithmetic(self, name: str, *dims: Dim) -> Dim:
        return sizes.arithmetic(self.ctx.graph, name, *dims)

    def valid(self, index: int = 0, axes: Iterable[int] | None = None) -> Expr | None:
        """A mask of the elements that are not padding, on some axes or on all. None if there is no padding."""
        shape = self.ctx.inputs[index].shape
        tests = [
            call("less", View.coordinate(shape, a).unbroadcast(), size.view)
            for a, size in enumerate(self.lengths(index))
            if size and (axes is None or a in axes)
        ]
        return fold_left(partial(call, "and"), tests) if tests else None

    def filled(self, index: int, fill: float, axes: Iterable[int] | None = None) -> Data:
        """An input with its padding set to `fill`. For integers, an infinity means the lowest or highest value."""
        data, valid, dtype = self.data(index), self.valid(index, axes), self.ctx.dtype(index)
        if valid is None:
            return data
        value: Operand = float(fill)
        if dtypes.is_integer(dtype):
            low, high = dtypes.limits_of(dtype) if isinstance(data, int64.Int64) else self.ctx.graph.bounds(data)
            number = np.array(fill if math.isfinite(fill) else low if fill < 0 else high, dtype)
            value = int(number) if int64.fits_int32(number) else int64.constant(number)
        return semantics.where(self.ctx.graph, valid, data.unbroadcast(), value).broadcast(data.shape)

    def run(self, replaced: dict[int, Any] | None = None, valid: Expr | None = None) -> list[Any]:
        """Trace the ordinary operator on the padded tensors, with some inputs replaced. `valid` is Context's."""
        inputs = [x.data if isinstance(x, Padded) else x for x in self.ctx.inputs]
        inputs = [(replaced or {}).get(i, x) for i, x in enumerate(inputs)]
        self.break_if(any(isinstance(x, Sizes) for x in inputs))
        return self.translate(replace(self.ctx, inputs=inputs, valid=valid))

    def assume_equal(self, a: Dim, b: Dim) -> None:
        """Add a guard. If it fails in a run, this node has a graph break from then on."""
        if a != b:
            self.break_if(not isinstance(a, Size) and not isinstance(b, Size))
            difference = call("xor", sizes.as_operand(a), sizes.as_operand(b))
            self.ctx.graph.assert_zero(difference, Guard(self.ctx.node.outputs[0]))

    def assume_at_least(self, a: Dim, b: Dim) -> None:
        self.assume_equal(self.arithmetic("min", a, b), b)

    def aligned(self, indices: Sequence[int], except_axis: int | None = None) -> tuple[dict[int, Any], Lengths]:
        """Inputs that broadcast together, cropped to one capacity on each dynamic axis; and their shared lengths."""
        values = {i: self.ctx.inputs[i] for i in indices}
        inputs = {i: value.data if isinstance(value, Padded) else value for i, value in values.items()}
        rank = max(len(value.shape) for value in values.values())
        lengths = []
        for axis in range(-rank, 0):
            with_axis = [i for i in values if len(values[i].shape) >= -axis and axis + rank != except_axis]
            dynamic = {i: size for i in with_axis if (size := self.lengths(i)[axis])}
            lengths.append(next(iter(dynamic.values()), None))
            self.break_if(dynamic and any(values[i].shape[axis] != 1 for i in with_axis if i not in dynamic))
            for i, size in dynamic.items():
                self.assume_equal(lengths[-1] or size, size)
                inputs[i] = inputs[i].slice(axis, 0, min(values[other].shape[axis] for other in dynamic))
        return inputs, tuple(lengths)


Rule = Callable[[DynamicContext], list[Any]]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def with_lengths(results: Iterable[Any], dims: Sequence[Dim | None]) -> list[Any]:
    return [padded(int64.constant(result) if isinstance(result, np.ndarray) else result, dims) for result in results]


def pointwise(dyn: DynamicContext) -> list[Any]:
    present = [i for i, value in enumerate(dyn.ctx.inputs) if value is not None]
    inputs, lengths = dyn.aligned(present[:1] if dyn.ctx.node.op_type == "CastLike" else present)
    dyn.check_capacity(common_shape(*(value.shape for value in inputs.values())))
    return with_lengths(dyn.run(inputs), lengths)


@rule("Div", "Mod")
def _division(dyn: DynamicContext) -> list[Any]:
    """A zero in the divisor's padding is no error."""
    dividend, divisor = dyn.ctx.inputs
    if isinstance(divisor, Padded) and dtypes.is_integer(dyn.ctx.dtype()):
        divisor = padded(dyn.filled(1, 1), divisor.lengths)
    return pointwise(replace(dyn, ctx=replace(dyn.ctx, inputs=[dividend, divisor])))


@rule("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "InstanceNormalization", "GroupNormalization")
@rule("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
def _batched(dyn: DynamicContext) -> list[Any]:
    """Only the batch may be dynamic. As the work is heavy, it is bucketed to a power of two, so little is wasted."""
    ctx = dyn.ctx
    batch, *others = dyn.lengths()
    dyn.allow_dynamic(0)
    dyn.break_if(not batch or not others or any(others) or ctx.attr("transA") or ctx.has_output(1))
    if ctx.node.op_type in ("Gemm", "MatMul"):  # every row must meet the same weights and the same bias
        dyn.break_if(len(ctx.inputs[1].shape) != 2 or (ctx.has_input(2) and math.prod(ctx.inputs[2].shape[:-1]) > 1))
    if batch and not batch.bucketed and ctx.inputs[0].shape[0] > _SMALL_BATCH:
        raise GraphBreak((batch,), bucketed=True)
    result = dyn.run()[0]
    return with_lengths([result], (batch, *result.shape[1:]))


@rule("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization", "LpNormalization")
def _along_rows(dyn: DynamicContext) -> list[Any]:
    dyn.allow_dynamic(0)
    axis = dyn.ctx.axis(1 if "Softmax" in dyn.ctx.node.op_type and dyn.ctx.opset < 13 else -1)
    dyn.break_if(any(dyn.lengths()[axis:]))
    return with_lengths(dyn.run(), dyn.lengths())


_IDENTITIES = {"ReduceProd": 1, "ReduceMax": -math.inf, "ReduceMin": math.inf}
_IDENTITIES |= dict.fromkeys(("ReduceSum", "ReduceL1", "ReduceL2"), 0)


@rule(*_IDENTITIES, "ReduceMean", "ArgMax", "ArgMin")
def _reduction(dyn: DynamicContext) -> list[Any]:
    """To reduce a dynamic axis, its padding is filled with the reduction's identity."""
    ctx, name, lengths = dyn.ctx, dyn.ctx.node.op_type, dyn.lengths()
    dyn.allow_dynamic(0)
    axes = [ctx.axis(0)] if "Arg" in name else reduced_axes(ctx)
    replaced = {}
    if reduced := [size for axis in axes if (size := lengths[axis])]:
        dyn.break_if(name not in _IDENTITIES)
        replaced[0] = dyn.filled(0, _IDENTITIES[name], axes)
        if dtypes.is_integer(ctx.dtype()) and not math.isfinite(_IDENTITIES[name]):
            for size in reduced:  # an empty axis must give the dtype's limit, which the fill may not be
                dyn.assume_at_least(size, 1)
    kept = [None if a in axes else size for a, size in enumerate(lengths) if a not in axes or ctx.attr("keepdims", 1)]
    return with_lengths(dyn.run(replaced), kept)
