"""Log(ReduceSum(Exp(x))). Taken step by step, it overflows easily and loses small terms."""

from collections.abc import Iterator

from gcompute.ir.nodes import Node, NodeGraph


def matches(graph: NodeGraph) -> Iterator[tuple[Node, Node]]:
    for log in graph.nodes:
        total = graph.producer(log.inputs[0], "ReduceSum") if log.op_type == "Log" else None
        if total and (exp := graph.producer(total.inputs[0], "Exp")):
            inputs = exp.inputs[0], *total.inputs[1:]
            yield log, Node("ReduceLogSumExp", inputs, log.outputs, total.attributes, parts=(log,))
