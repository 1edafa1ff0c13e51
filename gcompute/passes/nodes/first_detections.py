"""A NonMaxSuppression of whose results only the first few are used. It can stop once it has found those."""

from collections.abc import Iterator
from dataclasses import replace

from gcompute.core.geometry import with_item
from gcompute.ir.nodes import Body, Layer, LayerGraph


def _count(graph: LayerGraph, layer: Layer) -> int | None:
    """How many rows a Slice keeps, if it keeps the first."""
    if layer.op != "Slice" or len(layer.inputs) < 4:
        return None
    start, stop, axis, *step = map(graph.number, layer.inputs[1:])
    return int(stop) if start == axis == 0 and stop and stop > 0 and step in ([], [1]) else None


def _keeps_rows(graph: LayerGraph, layer: Layer) -> bool:
    if layer.op == "Squeeze":
        return layer.attributes.get("axes") == [1] or graph.number(layer.inputs[-1]) == 1
    return layer.op in ("Identity", "Cast") or (layer.op == "Gather" and layer.attributes.get("axis") == 1)


def _with_slice(body: Body, index: int, cut: Layer) -> Body:
    name = f"{body.outputs[index]} first"
    inner = replace(cut, inputs=(body.outputs[index], *cut.inputs[1:]), outputs=(name,))
    return Body(body.inputs, with_item(body.outputs, index, name), (*body.layers, inner))


def matches(graph: LayerGraph) -> Iterator[tuple[Layer, Layer]]:
    """torchvision has it in a branch. That gets a copy of the Slice, and is matched in its turn."""
    for cut in graph.layers:
        count, name = _count(graph, cut), "".join(cut.inputs[:1])
        while count and len(graph.consumers[name]) == 1 and name not in graph.kept and (layer := graph.producer(name)):
            if layer.op == "NonMaxSuppression":
                yield layer, replace(layer, attributes={**layer.attributes, "first": count}, parts=(layer,))
            elif layer.op == "If":
                bodies = {key: _with_slice(body, layer.outputs.index(name), cut) for key, body in layer.bodies.items()}
                yield layer, replace(layer, bodies=bodies)
            count, name = count if _keeps_rows(graph, layer) else None, layer.inputs[0]
