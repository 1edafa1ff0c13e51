"""Log(ReduceSum(Exp(x))). Taken step by step, it overflows easily and loses small terms."""

from collections.abc import Iterator

from gcompute.ir.nodes import Layer, LayerGraph


def matches(graph: LayerGraph) -> Iterator[tuple[Layer, Layer]]:
    for log in graph.layers:
        total = graph.producer(log.inputs[0], "ReduceSum") if log.op == "Log" else None
        if total and (exp := graph.producer(total.inputs[0], "Exp")):
            inputs = exp.inputs[0], *total.inputs[1:]
            yield log, Layer("ReduceLogSumExp", inputs, log.outputs, total.attributes, parts=(log,))
