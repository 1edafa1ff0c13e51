"""Layer norm, RMS norm and softmax, spelled out as exporters do before their opsets have them."""

from collections.abc import Iterator
from typing import NamedTuple

from gcompute.ir.nodes import Layer, LayerGraph


class _Total(NamedTuple):
    of: str
    axes: tuple[int, ...]


def _total(graph: LayerGraph, name: str, op: str) -> _Total | None:
    """What a value is a reduction of, if that keeps its axes and they are known."""
    layer = graph.producer(name, op)
    if not layer or not layer.attributes.get("keepdims", 1):
        return None
    given = graph.constants.get(layer.inputs[1]) if len(layer.inputs) > 1 else None
    axes = layer.attributes.get("axes", ()) if given is None else given.ravel().tolist()
    return _Total(layer.inputs[0], tuple(axes)) if axes else None


def _less_its(graph: LayerGraph, total: _Total, op: str) -> str | None:
    """x, if what is totalled is x less its own reduction over the same axes."""
    sub = graph.producer(total.of, "Sub")
    return sub.inputs[0] if sub and _total(graph, sub.inputs[1], op) == (sub.inputs[0], total.axes) else None


def _quotients(graph: LayerGraph, layer: Layer) -> Iterator[tuple[str, ...]]:
    """The ways to read a layer as a dividend and a divisor."""
    if layer.op == "Div":
        yield layer.inputs
    for dividend, factor in (layer.inputs, layer.inputs[::-1]) if layer.op == "Mul" else ():
        if inverse := graph.producer(factor, "Reciprocal"):
            yield dividend, inverse.inputs[0]
        elif (inverse := graph.producer(factor, "Div")) and graph.number(inverse.inputs[0]) == 1:
            yield dividend, inverse.inputs[1]


def _squared(graph: LayerGraph, name: str) -> str | None:
    if (power := graph.producer(name, "Pow")) and graph.number(power.inputs[1]) == 2:
        return power.inputs[0]
    product = graph.producer(name, "Mul")
    return product.inputs[0] if product and product.inputs[0] == product.inputs[1] else None


def _is_same(graph: LayerGraph, a: str | None, b: str) -> bool:
    """Exporters write a difference out again for each use."""
    first, second = graph.producer(a or "", "Sub"), graph.producer(b, "Sub")
    return a == b or bool(first and second and first.inputs == second.inputs)


def _norm(graph: LayerGraph, dividend: str, divisor: str) -> tuple[str, dict] | None:
    root = graph.producer(divisor, "Sqrt")
    padded = root and graph.producer(root.inputs[0], "Add")
    for variance, small in (padded.inputs, padded.inputs[::-1]) if padded else ():
        mean, epsilon = _total(graph, variance, "ReduceMean"), graph.number(small)
        if mean and epsilon is not None and _is_same(graph, _squared(graph, mean.of), dividend):
            x = _less_its(graph, _Total(dividend, mean.axes), "ReduceMean")
            return x or dividend, {"kind": "layer" if x else "rms", "axes": mean.axes, "epsilon": epsilon}
    return None


def _softmax(graph: LayerGraph, dividend: str, divisor: str) -> tuple[str, dict] | None:
    exp, total = graph.producer(dividend, "Exp"), _total(graph, divisor, "ReduceSum")
    if not exp or not total or total.of != dividend:
        return None
    x = _less_its(graph, _Total(exp.inputs[0], total.axes), "ReduceMax")
    return x or exp.inputs[0], {"kind": "softmax", "axes": total.axes}


def matches(graph: LayerGraph) -> Iterator[tuple[Layer, Layer]]:
    for layer in graph.layers:
        for operands in _quotients(graph, layer):
            if found := _norm(graph, *operands) or _softmax(graph, *operands):
                yield layer, Layer("Normalise", found[:1], layer.outputs, found[1], parts=(layer,))
