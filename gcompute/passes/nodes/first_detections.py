"""A NonMaxSuppression of whose results only the first few are used. It can stop once it has found those."""

from collections.abc import Iterator
from dataclasses import replace

from gcompute.core.geometry import with_item
from gcompute.ir.nodes import Node, NodeGraph, Subgraph


def _count(graph: NodeGraph, node: Node) -> int | None:
    """How many rows a Slice keeps, if it keeps the first."""
    if node.op_type != "Slice" or len(node.inputs) < 4:
        return None
    start, stop, axis, *step = map(graph.number, node.inputs[1:])
    return int(stop) if start == axis == 0 and stop and stop > 0 and step in ([], [1]) else None


def _keeps_rows(graph: NodeGraph, node: Node) -> bool:
    if node.op_type == "Squeeze":
        return node.attributes.get("axes") == [1] or graph.number(node.inputs[-1]) == 1
    return node.op_type in ("Identity", "Cast") or (node.op_type == "Gather" and node.attributes.get("axis") == 1)


def _with_slice(body: Subgraph, index: int, cut: Node) -> Subgraph:
    name = f"{body.outputs[index]} first"
    inner = replace(cut, inputs=(body.outputs[index], *cut.inputs[1:]), outputs=(name,))
    return Subgraph(body.inputs, with_item(body.outputs, index, name), (*body.nodes, inner))


def matches(graph: NodeGraph) -> Iterator[tuple[Node, Node]]:
    """torchvision puts the suppression inside an If. Each branch gets a copy of the Slice, and is matched later."""
    for cut in graph.nodes:
        count, name = _count(graph, cut), "".join(cut.inputs[:1])
        while count and len(graph.consumers[name]) == 1 and name not in graph.kept and (node := graph.producer(name)):
            if node.op_type == "NonMaxSuppression":
                yield node, replace(node, attributes={**node.attributes, "first": count}, parts=(node,))
            elif node.op_type == "If":
                bodies = {key: _with_slice(body, node.outputs.index(name), cut) for key, body in node.bodies.items()}
                yield node, replace(node, bodies=bodies)
            count, name = count if _keeps_rows(graph, node) else None, node.inputs[0]
