"""torchvision's SSD picks each class's best boxes by a copy of the same nodes. One node can do all the classes."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gcompute.core.dtypes import is_integer
from gcompute.ir.nodes import Node, NodeGraph


class _Pick(NamedTuple):
    """The `most` best of the boxes whose score in a column is over a threshold."""

    scores: str
    boxes: str
    threshold: float
    most: float
    column: float
    top_k: Node


class _Unlike(Exception):
    """The nodes are not those of the pattern."""


def _made_by(graph: NodeGraph, name: str, op_type: str, **attributes: tuple[object, ...]) -> Node:
    """Each keyword has the values that an attribute may have, with None for leaving it out."""
    node = graph.producer(name, op_type)
    if not node or any(node.attributes.get(key) not in allowed for key, allowed in attributes.items()):
        raise _Unlike
    return node


def _number(graph: NodeGraph, name: str, rank: int) -> float:
    if (value := graph.number(name)) is None or graph.constants[name].ndim != rank:
        raise _Unlike
    return value


def _is_float(graph: NodeGraph, name: str) -> bool:
    return name in graph.constants and not is_integer(graph.constants[name].dtype)


def _masked(graph: NodeGraph, name: str) -> list[str]:
    """For `x[mask]`: x and the mask."""
    x, where = _made_by(graph, name, "GatherND", batch_dims=(None, 0)).inputs
    return [x, *_made_by(graph, _made_by(graph, where, "Transpose", perm=(None, [1, 0])).inputs[0], "NonZero").inputs]


def _limit_on_length(graph: NodeGraph, name: str, x: str) -> float:
    """For `min(limit, len(x))`: the limit."""
    least = _made_by(graph, _made_by(graph, name, "Reshape").inputs[0], "ReduceMin")
    both = _made_by(graph, least.inputs[0], "Concat").inputs
    picked = _made_by(graph, _made_by(graph, both[-1], "Unsqueeze").inputs[0], "Gather")
    shape = _made_by(graph, picked.inputs[0], "Shape", start=(None,), end=(None,))
    if len(least.inputs) > 1 or len(both) != 2 or shape.inputs[0] != x:
        raise _Unlike
    return _number(graph, both[0], 1)


def _pick(graph: NodeGraph, boxes_name: str) -> _Pick:
    candidates, order = _made_by(graph, boxes_name, "Gather", axis=(None, 0)).inputs
    top_k = _made_by(graph, order, "TopK", largest=(None, 1), sorted=(None, 1))
    (boxes, mask), (column, same_mask) = _masked(graph, candidates), _masked(graph, top_k.inputs[0])
    compared, threshold = _made_by(graph, mask, "Greater").inputs
    if order != top_k.outputs[-1] or mask != same_mask or compared != column or not _is_float(graph, threshold):
        raise _Unlike
    scores, index = _made_by(graph, column, "Gather", axis=(1,)).inputs
    count = _limit_on_length(graph, top_k.inputs[-1], top_k.inputs[0])
    return _Pick(scores, boxes, _number(graph, threshold, 0), count, _number(graph, index, 0), top_k)


def _is_label(graph: NodeGraph, name: str, pick: _Pick) -> bool:
    filled = graph.producer(name, "ConstantOfShape")
    shape = filled and graph.producer(filled.inputs[0], "Shape")
    if not filled or not shape or shape.attributes or shape.inputs[0] not in pick.top_k.outputs:
        return False
    value = np.asarray(filled.attributes.get("value", 0.0))
    return value.dtype.kind == "i" and value.item() == pick.column


def matches(graph: NodeGraph) -> Iterator[tuple[Node, Node]]:
    """The earliest of the three Concats, of boxes, scores and labels, makes all their results."""
    joins = [node for node in graph.nodes if node.op_type == "Concat" and node.attributes.get("axis") == 0]
    for position, boxes in enumerate(joins[:-2]):
        scores, labels = joins[position + 1 : position + 3]
        try:
            picks = [_pick(graph, name) for name in boxes.inputs]
        except _Unlike:
            continue
        first = picks[0]
        alike = all(pick[:5] == (*first[:4], first.column + i) for i, pick in enumerate(picks)) and first.column >= 0
        if not alike or list(scores.inputs) != [pick.top_k.outputs[0] for pick in picks] or first.most < 1:
            continue
        if len(labels.inputs) == len(picks) and all(map(partial(_is_label, graph), labels.inputs, picks)):
            outputs = boxes.outputs[0], f"{scores.outputs[0]} together", f"{labels.outputs[0]} together"
            columns = range(int(first.column), int(first.column) + len(picks))
            attributes = {"columns": columns, "threshold": first.threshold, "count": int(first.most)}
            parts = boxes, scores, labels
            yield boxes, Node("BestOfEachClass", (first.scores, first.boxes), outputs, attributes, parts=parts)
            for join, name in ((scores, outputs[1]), (labels, outputs[2])):
                yield join, Node("Identity", (name,), join.outputs, {}, parts=parts)
