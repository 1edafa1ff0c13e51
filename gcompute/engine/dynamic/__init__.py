"""Operators on values whose sizes depend on data. Where no rule here serves, the host reads the sizes and plans on."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gcompute.engine.dynamic import indexing, shapes, sizes
from gcompute.engine.dynamic.rules import RULES, Use, pointwise
from gcompute.engine.registry import Node, Operator
from gcompute.engine.values import Ragged, Sizes, exactly

__all__ = ["indexing", "results", "shapes"]


def results(node: Node, operator: Operator, translate: Callable[[Node], list[Any]]) -> list[Any]:
    try:
        return _by_rule(node, operator, translate)
    except OverflowError:
        raise exactly(*node.inputs) from None


def _by_rule(node: Node, operator: Operator, translate: Callable[[Node], list[Any]]) -> list[Any]:
    if (found := sizes.evaluated(node)) is not None:
        return found
    inputs = [
        value.on_device(node.graph) if isinstance(value, Sizes) and i not in operator.static else value
        for i, value in enumerate(node.inputs)
    ]
    node = replace(node, inputs=inputs)
    if not any(isinstance(value, Ragged | Sizes | list) for value in inputs):
        return translate(node)
    rule = RULES.get(node.layer.op, pointwise if operator.pointwise else None)
    if rule is None:
        raise exactly(*inputs)
    return rule(Use(node, translate))
