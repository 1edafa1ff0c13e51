"""A convolution or a product of dequantised values, which can read their integers instead."""

from collections.abc import Iterator

from gcompute.ir.nodes import Node, NodeGraph


def matches(graph: NodeGraph) -> Iterator[tuple[Node, Node]]:
    """The new node takes the three inputs of each DequantizeLinear, and then the bias.

    If only a product's weights are quantised, it takes x in place of the first three.
    """
    for node in graph.nodes:
        if node.op_type in ("Conv", "MatMul", "Gemm"):
            x, w = (graph.producer(name, "DequantizeLinear") for name in node.inputs[:2])
            if x and w:
                inputs = *(*x.inputs, "")[:3], *(*w.inputs, "")[:3], *node.inputs[2:]
                yield node, Node("OfIntegers", inputs, node.outputs, {"x": x, "w": w}, parts=(node,))
            elif w and node.op_type != "Conv" and all(name in graph.constants for name in filter(None, w.inputs)):
                inputs = node.inputs[0], *(*w.inputs, "")[:3], *node.inputs[2:]
                yield node, Node("OfIntegerWeights", inputs, node.outputs, {"w": w}, parts=(node,))
