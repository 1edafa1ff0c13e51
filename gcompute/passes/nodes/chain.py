"""Elementwise layers that together are a function of one value, as spelled-out activations are.

Such a chain is the same expression at every shape, so it is translated once rather than for each plan.
"""

from collections.abc import Iterator, Mapping

from gcompute.ir.nodes import Layer, LayerGraph

_ELEMENTWISE = frozenset(
    (
        *("Abs", "Add", "Clip", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log"),
        *("Mish", "Mul", "Neg", "Pow", "Reciprocal", "Relu", "Sigmoid", "Softplus", "Sqrt", "Sub", "Tanh"),
    )
)
_LONGEST = 16


def _variables(graph: LayerGraph, layer: Layer) -> set[str]:
    """Its inputs, but for lone numbers."""
    known = graph.constants
    return {name for name in layer.inputs if name and not (name in known and known[name].size == 1)}


def _ending_at(graph: LayerGraph, last: Layer, producers: Mapping[str, Layer]) -> tuple[list[Layer], str] | None:
    """The longest chain that ends with a layer, and the value that it starts from."""
    members, open_ends, best = [last], _variables(graph, last), None
    while len(members) <= _LONGEST:
        if len(open_ends) == 1 and len(members) > 1:
            best = members[::-1], next(iter(open_ends))
        private = (
            name
            for name in sorted(open_ends)
            if name in producers and name not in graph.kept and set(graph.consumers[name]) <= set(members)
        )
        if (name := next(private, None)) is None:
            break
        members.append(producers[name])
        open_ends = open_ends - {name} | _variables(graph, producers[name])
    return best


def matches(graph: LayerGraph) -> Iterator[tuple[Layer, Layer]]:
    producers = {layer.outputs[0]: layer for layer in graph.layers if layer.op in _ELEMENTWISE}
    taken: set[Layer] = set()
    for last in reversed(producers.values()):
        if last not in taken and (found := _ending_at(graph, last, producers)):
            members, start = found
            taken.update(members)
            yield last, Layer("Chain", (start,), last.outputs, parts=tuple(members))
