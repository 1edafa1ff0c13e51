"""Patterns of nodes that are better done as one. Each file has a `matches` that maps old nodes to new ones."""

from collections.abc import Collection

from gcompute.ir.nodes import Node, NodeGraph
from gcompute.passes.nodes import (
    chain,
    each_class,
    first_detections,
    log_sum_exp,
    normalisations,
    padded_conv,
    quantised,
)

PATTERNS = log_sum_exp, normalisations, quantised, padded_conv, each_class, first_detections, chain


def rewritten(graph: NodeGraph, apart: Collection[Node] = ()) -> NodeGraph:
    """Apply each pattern in order. The nodes in `apart` are never merged into one."""
    for pattern in PATTERNS:
        if changes := {old: new for old, new in pattern.matches(graph) if not any(part in apart for part in new.parts)}:
            graph = graph.replaced(changes)
    return graph
