"""Reductions, softmax and normalisation."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from gcompute.core.checks import integer
from gcompute.core.dtypes import is_integer
from gcompute.core.expressions import Expr, op
from gcompute.core.geometry import Shape, axis_index, axis_indices
from gcompute.core.views import View
from gcompute.engine.registry import EVERYTHING, NUMBERS, REALS, Node, operator
from gcompute.engine.values import map_views
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import int64, normalisation, reduction, rows, scans, semantics
from gcompute.ir.lowering.int64 import Data, Wide
from gcompute.ir.lowering.normalisation import affine, per_channel

Reducer = Callable[[Graph, View, Sequence[int]], Expr]


def _of(name: str, before: str = "") -> Reducer:
    return lambda graph, x, axes: reduction.reduce(graph, op(before, x) if before else x, name, axes)


def _kept(node: Node, result: Expr | Wide, axes: Sequence[int]) -> Data:
    data = result if isinstance(result, Wide) else node.graph.map(result)
    shape = data.shape if node.get("keepdims", 1) else [n for a, n in enumerate(data.shape) if a not in axes]
    return map_views(data, lambda view: view.reshape(shape))


def reduced_axes(node: Node) -> Shape:
    given, rank = node.get("axes", [], 1), len(node.inputs[0].shape)
    return axis_indices(given if given != [] or node.get("noop_with_empty_axes") else None, rank, "axes")


def _of_integers(node: Node, axes: Sequence[int]) -> Data:
    graph, x, dtype, name = node.graph, node.value(), node.dtype(), node.layer.op.removeprefix("Reduce").lower()
    if name == "l1":
        x = (
            semantics.combined(graph, "max", x, semantics.combined(graph, "sub", 0, x, dtype), dtype)
            if dtype.kind == "i"
            else x
        )
    elif name == "sumsquare":
        x = semantics.combined(graph, "mul", x, x, dtype)
    total = scans.integer_total(graph, x, axes, name if name in reduction.COMBINE else "sum", dtype)
    return (
        semantics.combined(graph, "div", total, math.prod(x.shape[a] for a in axes), dtype) if name == "mean" else total
    )


def _reduce(function: Reducer, node: Node) -> Data:
    axes = reduced_axes(node)
    result = _of_integers(node, axes) if is_integer(node.dtype()) else function(node.graph, node.view(), axes)
    return _kept(node, result, axes)


_REDUCTIONS: dict[str, tuple[Reducer, tuple[str, ...]]] = {
    "Sum": (_of("sum"), NUMBERS),
    "Mean": (_of("mean"), NUMBERS),
    "Max": (_of("max"), (*NUMBERS, "bool")),
    "Min": (_of("min"), (*NUMBERS, "bool")),
    "Prod": (_of("prod"), NUMBERS),
    "L1": (_of("sum", "abs"), NUMBERS),
    "SumSquare": (_of("sum", "square"), NUMBERS),
    "L2": (lambda *arguments: op("sqrt", _of("sum", "square")(*arguments)), REALS),
    "LogSum": (lambda *arguments: op("log", _of("sum")(*arguments)), REALS),
    "LogSumExp": (reduction.log_sum_exp, REALS),
}
for _name, (_function, _types) in _REDUCTIONS.items():
    operator(f"Reduce{_name}", "axes keepdims noop_with_empty_axes", static=(1,), types=_types)(
        partial(_reduce, _function)
    )


def _cumulative(combine: str, node: Node) -> Data:
    x = node.value()
    axis = axis_index(node.number("", None, 1), len(x.shape))
    turn = partial(View.slice, axis=axis, start=None, stop=None, step=-1 if node.get("reverse") else 1)
    totals = scans.cumulative(node.graph, map_views(x, turn), axis, combine, node.dtype(), bool(node.get("exclusive")))
    return map_views(totals, turn)


for _name, _combine in (("CumSum", "add"), ("CumProd", "mul")):
    operator(_name, "exclusive reverse", static=(1,), types=NUMBERS)(partial(_cumulative, _combine))


def _locate(name: str, node: Node) -> Data:
    graph, axes = node.graph, [node.axis(0)]
    x = semantics.in_signed_order(graph, node.value(), node.dtype())
    terms = int64.ranked(graph, x, name.removeprefix("arg"), axes) if isinstance(x, Wide) else x
    found = reduction.reduce(graph, terms, name, axes, bool(node.get("select_last_index")))
    return _kept(node, graph.bounded(found, 0, x.shape[axes[0]] - 1), axes)


def _row_axes(node: Node) -> Sequence[int]:
    return [node.axis(-1)] if node.opset >= 13 else range(node.axis(1), node.view().rank)


def _softmax(log: bool, node: Node) -> Expr:
    return rows.normalised(node.graph, node.view(), _row_axes(node), "log_softmax" if log else "softmax")


@operator("Hardmax", "axis")
def _hardmax(node: Node) -> Expr:
    x, axes = node.view(), _row_axes(node)
    numbers = View.counter(tuple(n if a in axes else 1 for a, n in enumerate(x.shape)))
    return op("to_float", op("equal", reduction.reduce(node.graph, x, "argmax", axes), numbers))


@operator("LpNormalization", "axis", p=(1, 2))
def _lp_normalization(node: Node) -> Expr:
    x = node.view()
    norm = _REDUCTIONS[f"L{node.get('p', 2)}"][0](node.graph, x, [node.axis(-1)])
    return op("where", op("equal", norm, 0.0), 0.0, op("div", x, norm))


for _name in ("ArgMax", "ArgMin"):
    operator(_name, "axis keepdims select_last_index", types=EVERYTHING)(partial(_locate, _name.lower()))
operator("Softmax", "axis")(partial(_softmax, False))
operator("LogSoftmax", "axis")(partial(_softmax, True))


# `momentum` only concerns training.
@operator("BatchNormalization", "epsilon momentum spatial", training_mode=(0,))
def _batch_norm(node: Node) -> Expr:
    graph, x, epsilon = node.graph, node.view(), node.get("epsilon", 1e-5)
    scale, bias, mean, variance = (graph.reshape(view, (view.size,)) for view in map(node.view, range(1, 5)))
    if node.get("spatial", 1):
        return normalisation.batch_norm(graph, x, scale, bias, mean, variance, epsilon)
    # Opset 7 can have statistics for each element of a sample.
    flat = graph.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    return graph.reshape(normalisation.batch_norm(graph, flat, scale, bias, mean, variance, epsilon), x.shape)


def _scaled(node: Node, x: View) -> Expr:
    return affine(x, per_channel("the scale", node.view(1), x), per_channel("the bias", node.view(2), x))


@operator("InstanceNormalization", "epsilon")
def _instance_norm(node: Node) -> Expr:
    x = node.view()
    return _scaled(node, normalisation.standardise(node.graph, x, range(2, x.rank), node.get("epsilon", 1e-5))[0])


@operator("GroupNormalization", "epsilon num_groups", stash_type=(1,))
def _group_norm(node: Node) -> Expr:
    graph, x, groups = node.graph, node.view(), integer("num_groups", node.get("num_groups"), 1)
    result = normalisation.group_norm(graph, x, groups, node.get("epsilon", 1e-5))
    if node.opset >= 21:
        return _scaled(node, result)
    # Before opset 21, scale and bias have one value a group.
    return graph.reshape(graph.map(_scaled(node, result.resplit(1, groups, x.shape[1] // groups))), x.shape)


@operator("LayerNormalization", "axis epsilon", outputs=3, typed_like=1, stash_type=(1,))
def _layer_norm(node: Node) -> list[Expr]:
    graph, x, epsilon = node.graph, node.view(), node.get("epsilon", 1e-5)
    axes = range(node.axis(-1), x.rank)
    statistics = normalisation.standardise(graph, x, axes, epsilon)[1:] if any(node.layer.outputs[1:]) else ()
    return [affine(rows.normalised(graph, x, axes, "layer", epsilon), node.view(1), node.optional(2)), *statistics]


@operator("SimplifiedLayerNormalization", "axis epsilon stash_type", typed_like=1)
@operator("RMSNormalization", "axis epsilon stash_type")
def _rms_norm(node: Node) -> Expr:
    x = node.view()
    return op(
        "mul",
        rows.normalised(node.graph, x, range(node.axis(-1), x.rank), "rms", node.get("epsilon", 1e-5)),
        node.view(1),
    )


@operator("LRN", "alpha beta bias size")
def _lrn(node: Node) -> Expr:
    numbers = node.get("alpha", 1e-4), node.get("beta", 0.75), node.get("bias", 1.0)
    return normalisation.local_response_norm(node.graph, node.view(), integer("size", node.get("size"), 1), *numbers)
