"""Patterns of layers that are better done as one. Each file has a `matches` that maps old layers to new ones."""

from collections.abc import Collection

from gcompute.ir.nodes import Layer, LayerGraph
from gcompute.passes.nodes import chain, first_detections, log_sum_exp, normalisations, padded_conv, quantised

PATTERNS = log_sum_exp, normalisations, quantised, padded_conv, first_detections, chain


def rewritten(graph: LayerGraph, apart: Collection[Layer] = ()) -> LayerGraph:
    """The layers that are `apart` join no pattern."""
    for pattern in PATTERNS:
        if changes := {old: new for old, new in pattern.matches(graph) if not any(part in apart for part in new.parts)}:
            graph = graph.replaced(changes)
    return graph
