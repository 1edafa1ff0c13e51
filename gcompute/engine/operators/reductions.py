"""Reductions, softmax and normalisation."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from gcompute.core import Expr, Shape, View, call
from gcompute.core.checks import integer
from gcompute.core.dtypes import is_integer
from gcompute.core.geometry import axis_index, axis_indices
from gcompute.engine.registry import EVERYTHING, NUMBERS, REALS, Context, operator
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import int64, normalisation, reduction, rows, scans, semantics
from gcompute.ir.lowering.int64 import Data, Int64
from gcompute.ir.lowering.normalisation import affine, per_channel

Reducer = Callable[[Graph, View, Sequence[int]], Expr]


def _reducer(name: str, before: str = "") -> Reducer:
    return lambda graph, x, axes: reduction.reduce(graph, call(before, x) if before else x, name, axes)


def _with_keepdims(ctx: Context, result: Expr | Int64, axes: Sequence[int]) -> Data:
    data = result if isinstance(result, Int64) else ctx.graph.map(result)
    shape = data.shape if ctx.attr("keepdims", 1) else [n for a, n in enumerate(data.shape) if a not in axes]
    return int64.reshape(ctx.graph, data, shape)


def reduced_axes(ctx: Context) -> Shape:
    given, rank = ctx.attr("axes", [], index=1), len(ctx.inputs[0].shape)
    return axis_indices(given if given != [] or ctx.attr("noop_with_empty_axes") else None, rank, "axes")


def _reduce_integers(ctx: Context, axes: Sequence[int]) -> Data:
    name, x, dtype = ctx.node.op_type.removeprefix("Reduce").lower(), ctx.value(), ctx.dtype()
    binary = partial(semantics.binary, ctx.graph, dtype=dtype)
    if name == "l1" and dtype.kind == "i":
        x = binary("max", x, binary("sub", 0, x))
    elif name == "sumsquare":
        x = binary("mul", x, x)
    total = scans.reduce_integers(ctx.graph, x, axes, name if name in reduction.COMBINE else "sum", dtype)
    return binary("div", total, math.prod(x.shape[a] for a in axes)) if name == "mean" else total


def _reduce(function: Reducer, ctx: Context) -> Data:
    axes = reduced_axes(ctx)
    result = _reduce_integers(ctx, axes) if is_integer(ctx.dtype()) else function(ctx.graph, ctx.view(), axes)
    return _with_keepdims(ctx, result, axes)


_REDUCTIONS: dict[str, tuple[Reducer, tuple[str, ...]]] = {
    "Sum": (_reducer("sum"), NUMBERS),
    "Mean": (_reducer("mean"), NUMBERS),
    "Max": (_reducer("max"), (*NUMBERS, "bool")),
    "Min": (_reducer("min"), (*NUMBERS, "bool")),
    "Prod": (_reducer("prod"), NUMBERS),
    "L1": (_reducer("sum", "abs"), NUMBERS),
    "SumSquare": (_reducer("sum", "square"), NUMBERS),
    "L2": (lambda *arguments: call("sqrt", _reducer("sum", "square")(*arguments)), REALS),
    "LogSum": (lambda *arguments: call("log", _reducer("sum")(*arguments)), REALS),
    "LogSumExp": (reduction.log_sum_exp, REALS),
}
_reducing = partial(operator, attributes="axes keepdims noop_with_empty_axes", static=(1,))
for _name, (_function, _types) in _REDUCTIONS.items():
    _reducing(f"Reduce{_name}", types=_types)(partial(_reduce, _function))


def _cumulative(combine: str, ctx: Context) -> Data:
    x = ctx.value()
    axis = axis_index(ctx.scalar(1), len(x.shape))
    step = -1 if ctx.attr("reverse") else 1
    x = x.slice(axis, None, None, step)
    totals = scans.cumulative(ctx.graph, x, axis, combine, ctx.dtype(), bool(ctx.attr("exclusive")))
    return totals.slice(axis, None, None, step)


for _name, _combine in (("CumSum", "add"), ("CumProd", "mul")):
    operator(_name, "exclusive reverse", static=(1,), types=NUMBERS)(partial(_cumulative, _combine))


def _arg_reduce(name: str, ctx: Context) -> Data:
    graph, axes = ctx.graph, [ctx.axis(0)]
    x = semantics.in_signed_order(graph, ctx.value(), ctx.dtype())
    keys = int64.extreme_keys(graph, x, name.removeprefix("arg"), axes) if isinstance(x, Int64) else x
    found = reduction.reduce(graph, keys, name, axes, bool(ctx.attr("select_last_index")))
    return _with_keepdims(ctx, graph.bounded(found, 0, x.shape[axes[0]] - 1), axes)


def _row_axes(ctx: Context) -> Sequence[int]:
    return [ctx.axis(-1)] if ctx.opset >= 13 else range(ctx.axis(1), ctx.view().rank)


def _softmax(kind: str, ctx: Context) -> Expr:
    return rows.normalised(ctx.graph, ctx.view(), _row_axes(ctx), kind)


@operator("Hardmax", "axis")
def _hardmax(ctx: Context) -> Expr:
    x, axes = ctx.view(), _row_axes(ctx)
    numbers = View.counter(tuple(n if a in axes else 1 for a, n in enumerate(x.shape)))
    return call("to_float", call("equal", reduction.reduce(ctx.graph, x, "argmax", axes), numbers))


@operator("LpNormalization", "axis", p=(1, 2))
def _lp_normalization(ctx: Context) -> Expr:
    x = ctx.view()
    norm = _REDUCTIONS[f"L{ctx.attr('p', 2)}"][0](ctx.graph, x, [ctx.axis(-1)])
    return call("where", call("equal", norm, 0.0), 0.0, call("div", x, norm))


for _name in ("ArgMax", "ArgMin"):
    operator(_name, "axis keepdims select_last_index", types=EVERYTHING)(partial(_arg_reduce, _name.lower()))
operator("Softmax", "axis")(partial(_softmax, "softmax"))
operator("LogSoftmax", "axis")(partial(_softmax, "log_softmax"))


# `momentum` only concerns training.
@operator("BatchNormalization", "epsilon momentum spatial", training_mode=(0,))
def _batch_norm(ctx: Context) -> Expr:
    graph, x, epsilon = ctx.graph, ctx.view(), ctx.attr("epsilon", 1e-5)
    scale, bias, mean, variance = (graph.reshape(view, (view.size,)) for view in map(ctx.view, range(1, 5)))
    if ctx.attr("spatial", 1):
        return normalisation.batch_norm(graph, x, scale, bias, mean, variance, epsilon)
    # Opset 7 can have statistics for each element of a sample.
    flat = graph.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    return graph.reshape(normalisation.batch_norm(graph, flat, scale, bias, mean, variance, epsilon), x.shape)


def _scale_and_bias(ctx: Context, x: View) -> Expr:
    return affine(x, per_channel("the scale", ctx.view(1), x), per_channel("the bias", ctx.view(2), x))


@operator("InstanceNormalization", "epsilon")
def _instance_norm(ctx: Context) -> Expr:
    x = ctx.view()
    return _scale_and_bias(ctx, normalisation.standardise(ctx.graph, x, range(2, x.rank), ctx.attr("epsilon", 1e-5))[0])


@operator("GroupNormalization", "epsilon num_groups", stash_type=(1,))
def _group_norm(ctx: Context) -> Expr:
    graph, x, groups = ctx.graph, ctx.view(), integer("num_groups", ctx.attr("num_groups"), 1)
    result = normalisation.group_norm(graph, x, groups, ctx.attr("epsilon", 1e-5))
    if ctx.opset >= 21:
        return _scale_and_bias(ctx, result)
    # Before opset 21, scale and bias have one value a group.
    return graph.reshape(graph.map(_scale_and_bias(ctx, result.resplit(1, groups, x.shape[1] // groups))), x.shape)


@operator("LayerNormalization", "axis epsilon", outputs=3, typed_like=1, stash_type=(1,))
def _layer_norm(ctx: Context) -> list[Expr]:
    graph, x, epsilon = ctx.graph, ctx.view(), ctx.attr("epsilon", 1e-5)
    axes = range(ctx.axis(-1), x.rank)
    statistics = normalisation.standardise(graph, x, axes, epsilon)[1:] if any(ctx.node.outputs[1:]) else ()
    return [affine(rows.normalised(graph, x, axes, "layer", epsilon), ctx.view(1), ctx.optional(2)), *statistics]


@operator("SimplifiedLayerNormalization", "axis epsilon stash_type", typed_like=1)
@operator("RMSNormalization", "axis epsilon stash_type")
def _rms_norm(ctx: Context) -> Expr:
    x, epsilon = ctx.view(), ctx.attr("epsilon", 1e-5)
    return call("mul", rows.normalised(ctx.graph, x, range(ctx.axis(-1), x.rank), "rms", epsilon), ctx.view(1))


@operator("LRN", "alpha beta bias size")
def _lrn(ctx: Context) -> Expr:
    numbers = ctx.attr("alpha", 1e-4), ctx.attr("beta", 0.75), ctx.attr("bias", 1.0)
    return normalisation.local_response_norm(ctx.graph, ctx.view(), integer("size", ctx.attr("size"), 1), *numbers)
