"""Patterns of layers that are better done as one. Each file has a `matches` that maps old layers to new ones."""

from gcompute.ir.layer_graph import LayerGraph
from gcompute.passes.patterns import chain, log_sum_exp, padded_conv

PATTERNS = log_sum_exp, padded_conv, chain


def rewritten(graph: LayerGraph) -> LayerGraph:
    for pattern in PATTERNS:
        if changes := dict(pattern.matches(graph)):
            graph = graph.replaced(changes)
    return graph
