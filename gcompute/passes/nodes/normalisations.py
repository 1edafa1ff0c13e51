"""Layer norm, RMS norm and softmax, decomposed as exporters write them for opsets that lack them."""

from collections.abc import Iterator
from typing import NamedTuple

from gcompute.ir.nodes import Node, NodeGraph


class _Reduced(NamedTuple):
    of: str
    axes: tuple[int, ...]


def _reduction(graph: NodeGraph, name: str, op_type: str) -> _Reduced | None:
    """What a value is a reduction of, if that keeps its axes and they are known."""
    node = graph.producer(name, op_type)
    if not node or not node.attributes.get("keepdims", 1):
        return None
    given = graph.constants.get(node.inputs[1]) if len(node.inputs) > 1 else None
    axes = node.attributes.get("axes", ()) if given is None else given.ravel().tolist()
    return _Reduced(node.inputs[0], tuple(axes)) if axes else None


def _centred(graph: NodeGraph, total: _Reduced, op_type: str) -> str | None:
    """x, if the reduced value is `x - op_type(x)` over the same axes."""
    sub = graph.producer(total.of, "Sub")
    return sub.inputs[0] if sub and _reduction(graph, sub.inputs[1], op_type) == (sub.inputs[0], total.axes) else None


def _quotients(graph: NodeGraph, node: Node) -> Iterator[tuple[str, ...]]:
    """The ways to read a node as a dividend and a divisor."""
    if node.op_type == "Div":
        yield node.inputs
    if node.op_type != "Mul":
        return
    for dividend, factor in (node.inputs, node.inputs[::-1]):
        if inverse := graph.producer(factor, "Reciprocal"):
            yield dividend, inverse.inputs[0]
        elif (inverse := graph.producer(factor, "Div")) and graph.number(inverse.inputs[0]) == 1:
            yield dividend, inverse.inputs[1]


def _squared(graph: NodeGraph, name: str) -> str | None:
    if (power := graph.producer(name, "Pow")) and graph.number(power.inputs[1]) == 2:
        return power.inputs[0]
    product = graph.producer(name, "Mul")
    return product.inputs[0] if product and product.inputs[0] == product.inputs[1] else None


def _is_same(graph: NodeGraph, a: str | None, b: str) -> bool:
    """Exporters write a difference out again for each use."""
    first, second = graph.producer(a or "", "Sub"), graph.producer(b, "Sub")
    return a == b or bool(first and second and first.inputs == second.inputs)


def _norm(graph: NodeGraph, dividend: str, divisor: str) -> tuple[str, dict] | None:
    root = graph.producer(divisor, "Sqrt")
    padded = root and graph.producer(root.inputs[0], "Add")
    if not padded:
        return None
    for variance, small in (padded.inputs, padded.inputs[::-1]):
        mean, epsilon = _reduction(graph, variance, "ReduceMean"), graph.number(small)
        if mean and epsilon is not None and _is_same(graph, _squared(graph, mean.of), dividend):
            x = _centred(graph, _Reduced(dividend, mean.axes), "ReduceMean")
            return x or dividend, {"kind": "layer" if x else "rms", "axes": mean.axes, "epsilon": epsilon}
    return None


def _softmax(graph: NodeGraph, dividend: str, divisor: str) -> tuple[str, dict] | None:
    exp, total = graph.producer(dividend, "Exp"), _reduction(graph, divisor, "ReduceSum")
    if not exp or not total or total.of != dividend:
        return None
    x = _centred(graph, _Reduced(exp.inputs[0], total.axes), "ReduceMax")
    return x or exp.inputs[0], {"kind": "softmax", "axes": total.axes}


def matches(graph: NodeGraph) -> Iterator[tuple[Node, Node]]:
    for node in graph.nodes:
        for operands in _quotients(graph, node):
            if found := _norm(graph, *operands) or _softmax(graph, *operands):
                yield node, Node("Normalise", found[:1], node.outputs, found[1], parts=(node,))
