"""Elementwise nodes that together are a function of one value, as decomposed activations are.

Such a chain is the same expression at every shape, so it is translated once rather than for each plan.
"""

from collections.abc import Iterator

from gcompute.ir.nodes import Node, NodeGraph

_ELEMENTWISE = {
    *("Abs", "Add", "Clip", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log"),
    *("Mish", "Mul", "Neg", "Pow", "Reciprocal", "Relu", "Sigmoid", "Softplus", "Sqrt", "Sub", "Tanh"),
}
_MAX_NODES = 16


def _variables(graph: NodeGraph, node: Node) -> set[str]:
    """Its inputs, except scalar constants."""
    known = graph.constants
    return {name for name in node.inputs if name and not (name in known and known[name].size == 1)}


def _absorbable(graph: NodeGraph, name: str, members: list[Node]) -> Node | None:
    """The elementwise node that computes a value, if only the chain's members read that value."""
    node, private = graph.producer(name), name not in graph.kept and set(graph.consumers[name]) <= set(members)
    return node if node and private and node.op_type in _ELEMENTWISE else None


def _ending_at(graph: NodeGraph, last: Node) -> tuple[list[Node], str] | None:
    """The longest chain that ends with a node, and the value that it starts from."""
    members, inputs, best = [last], _variables(graph, last), None
    while len(members) <= _MAX_NODES:
        if len(inputs) == 1 and len(members) > 1:
            best = members[::-1], next(iter(inputs))
        node = next(filter(None, (_absorbable(graph, name, members) for name in sorted(inputs))), None)
        if node is None:
            break
        members.append(node)
        inputs = inputs - {node.outputs[0]} | _variables(graph, node)
    return best


def matches(graph: NodeGraph) -> Iterator[tuple[Node, Node]]:
    taken: set[Node] = set()
    for last in reversed(graph.nodes):
        if last.op_type in _ELEMENTWISE and last not in taken and (found := _ending_at(graph, last)):
            members, start = found
            taken.update(members)
            yield last, Node("Chain", (start,), last.outputs, parts=tuple(members))
