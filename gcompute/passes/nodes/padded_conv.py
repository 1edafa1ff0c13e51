"""A Pad before a Conv, perhaps with a Transpose between as TensorFlow exports it. Zeros need no copy."""

from collections.abc import Iterator

from gcompute.ir.nodes import Node, NodeGraph


def matches(graph: NodeGraph) -> Iterator[tuple[Node, Node]]:
    """The new node takes the Conv's three inputs, with the Pad's first in place of its own, then the Pad's others."""
    for conv in graph.nodes:
        if conv.op_type == "Conv":
            transpose = graph.producer(conv.inputs[0], "Transpose")
            pad = graph.producer((transpose or conv).inputs[0], "Pad")
            if pad and pad.attributes.get("mode", "constant") == "constant":
                inputs = pad.inputs[0], *(*conv.inputs, "")[1:3], *pad.inputs[1:]
                attributes = {"pad": pad, "transpose": transpose}
                yield conv, Node("PaddedConv", inputs, conv.outputs, attributes, parts=(conv,))
