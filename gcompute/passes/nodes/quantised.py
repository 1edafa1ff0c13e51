"""A convolution or a product of two dequantised values, which can be done on their integers."""

from collections.abc import Iterator

from gcompute.ir.nodes import Node, NodeGraph


def matches(graph: NodeGraph) -> Iterator[tuple[Node, Node]]:
    """The new node takes the three inputs of each DequantizeLinear, and then the bias."""
    for node in graph.nodes:
        if node.op_type in ("Conv", "MatMul", "Gemm"):
            x, w = (graph.producer(name, "DequantizeLinear") for name in node.inputs[:2])
            if x and w:
                inputs = *(*x.inputs, "")[:3], *(*w.inputs, "")[:3], *node.inputs[2:]
                yield node, Node("OfIntegers", inputs, node.outputs, {"x": x, "w": w}, parts=(node,))
