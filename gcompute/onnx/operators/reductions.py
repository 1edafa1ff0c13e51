"""Reductions, softmax and normalisation."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from gcompute.core.checks import integer
from gcompute.core.dtypes import FLOATS
from gcompute.core.expressions import Expr, op
from gcompute.core.geometry import axis_indices
from gcompute.core.views import View
from gcompute.ir.graph import Graph
from gcompute.ir.layers import normalisation, reduction, wide
from gcompute.ir.layers.normalisation import affine, per_channel
from gcompute.ir.layers.wide import Wide
from gcompute.onnx.registry import EVERYTHING, NUMBERS, Node, operator

Reducer = Callable[[Graph, View, Sequence[int]], Expr]


def _of(name: str, before: str = "") -> Reducer:
    return lambda graph, x, axes: reduction.reduce(graph, op(before, x) if before else x, name, axes)


def _kept(node: Node, result: Expr, axes: Sequence[int]) -> View:
    view = node.graph.map(result)
    return view if node.get("keepdims", 1) else view.reshape([n for a, n in enumerate(view.shape) if a not in axes])


def _reduce(function: Reducer, node: Node) -> Expr:
    x, given = node.view(), node.get("axes", [], 1)
    axes = axis_indices(given if given != [] or node.get("noop_with_empty_axes") else None, x.rank, "axes")
    return _kept(node, function(node.graph, x, axes), axes)


_REDUCTIONS: dict[str, tuple[Reducer, tuple[str, ...]]] = {
    "Sum": (_of("sum"), NUMBERS),
    "Mean": (_of("mean"), FLOATS),
    "Max": (_of("max"), NUMBERS),
    "Min": (_of("min"), NUMBERS),
    "Prod": (_of("prod"), NUMBERS),
    "L1": (_of("sum", "abs"), NUMBERS),
    "SumSquare": (_of("sum", "square"), NUMBERS),
    "L2": (lambda *arguments: op("sqrt", _of("sum", "square")(*arguments)), FLOATS),
    "LogSumExp": (reduction.log_sum_exp, FLOATS),
}
for _name, (_function, _types) in _REDUCTIONS.items():
    operator(f"Reduce{_name}", "axes keepdims noop_with_empty_axes", static=(1,), types=_types)(
        partial(_reduce, _function)
    )


def _locate(name: str, node: Node) -> Expr:
    x, axes = node.value(), [node.axis(0)]
    terms = wide.ranked(node.graph, x, name.removeprefix("arg"), axes) if isinstance(x, Wide) else node.view()
    return _kept(node, reduction.reduce(node.graph, terms, name, axes, bool(node.get("select_last_index"))), axes)


def _softmax(log: bool, node: Node) -> Expr:
    axes = [node.axis(-1)] if node.opset >= 13 else range(node.axis(1), node.view().rank)
    return reduction.softmax(node.graph, node.view(), axes, log)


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
    rows = graph.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    return graph.reshape(normalisation.batch_norm(graph, rows, scale, bias, mean, variance, epsilon), x.shape)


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


@operator("LayerNormalization", "axis epsilon", outputs=3, stash_type=(1,))
def _layer_norm(node: Node) -> list[Expr]:
    x = node.view()
    result, *statistics = normalisation.standardise(
        node.graph, x, range(node.axis(-1), x.rank), node.get("epsilon", 1e-5)
    )
    return [affine(result, node.view(1), node.optional(2)), *statistics]


@operator("LRN", "alpha beta bias size")
def _lrn(node: Node) -> Expr:
    numbers = node.get("alpha", 1e-4), node.get("beta", 0.75), node.get("bias", 1.0)
    return normalisation.local_response_norm(node.graph, node.view(), integer("size", node.get("size"), 1), *numbers)
