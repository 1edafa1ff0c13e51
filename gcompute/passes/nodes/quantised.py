"""A convolution or a product of two dequantised values, which can be done on their integers."""

from collections.abc import Iterator

from gcompute.ir.nodes import Layer, LayerGraph


def matches(graph: LayerGraph) -> Iterator[tuple[Layer, Layer]]:
    """The new layer takes the three inputs of each DequantizeLinear, and then the bias."""
    for layer in graph.layers:
        if layer.op in ("Conv", "MatMul", "Gemm"):
            x, w = (graph.producer(name, "DequantizeLinear") for name in layer.inputs[:2])
            if x and w:
                inputs = *(*x.inputs, "")[:3], *(*w.inputs, "")[:3], *layer.inputs[2:]
                yield layer, Layer("OfIntegers", inputs, layer.outputs, {"x": x, "w": w}, parts=(layer,))
