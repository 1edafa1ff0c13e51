"""Elementwise nodes that together are a function of one value, as decomposed activations are.

Such a chain is the same expression at every shape, so it is translated once rather than for each plan.
"""

from collections.abc import Iterator, Mapping

from gcompute.ir.nodes import Node, NodeGraph

_ELEMENTWISE = frozenset(
    (
        *("Abs", "Add", "Clip", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log"),
        *("Mish", "Mul", "Neg", "Pow", "Reciprocal", "Relu", "Sigmoid", "Softplus", "Sqrt", "Sub", "Tanh"),
    )
)
_MAX_NODES = 16


def _variables(graph: NodeGraph, node: Node) -> set[str]:
    """Its inputs, except scalar constants."""
    known = graph.constants
    return {name for name in node.inputs if name and not (name in known and known[name].size == 1)}


def _ending_at(graph: NodeGraph, last: Node, producers: Mapping[str, Node]) -> tuple[list[Node], str] | None:
    """The longest chain that ends with a node, and the value that it starts from."""
    members, inputs, best = [last], _variables(graph, last), None
    while len(members) <= _MAX_NODES:
        if len(inputs) == 1 and len(members) > 1:
            best = members[::-1], next(iter(inputs))
        private = (
            name
            for name in sorted(inputs)
            if name in producers and name not in graph.kept and set(graph.consumers[name]) <= set(members)
        )
        if (name := next(private, None)) is None:
            break
        members.append(producers[name])
        inputs = inputs - {name} | _variables(graph, producers[name])
    return best


def matches(graph: NodeGraph) -> Iterator[tuple[Node, Node]]:
    producers = {node.outputs[0]: node for node in graph.nodes if node.op_type in _ELEMENTWISE}
    taken: set[Node] = set()
    for last in reversed(producers.values()):
        if last not in taken and (found := _ending_at(graph, last, producers)):
            members, start = found
            taken.update(members)
            yield last, Node("Chain", (start,), last.outputs, parts=tuple(members))
