"""Operators on dynamic shapes. Where no rule applies there is a graph break, and the host reads the sizes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gcompute.engine.dynamic import indexing, shapes, sizes  # noqa: F401  (importing them registers their rules)
from gcompute.engine.dynamic.rules import RULES, DynamicContext, pointwise
from gcompute.engine.registry import Context, Operator
from gcompute.engine.values import Padded, Sizes, graph_break_for


def results(ctx: Context, operator: Operator, translate: Callable[[Context], list[Any]]) -> list[Any]:
    """The outputs of a node that has a dynamic size among its inputs. `translate` traces it for static shapes."""
    try:
        return _by_rule(ctx, operator, translate)
    except OverflowError:
        raise graph_break_for(*ctx.inputs) from None


def _by_rule(ctx: Context, operator: Operator, translate: Callable[[Context], list[Any]]) -> list[Any]:
    if (found := sizes.evaluate(ctx)) is not None:
        return found
    inputs = [
        value.on_device(ctx.graph) if isinstance(value, Sizes) and i not in operator.static else value
        for i, value in enumerate(ctx.inputs)
    ]
    ctx = replace(ctx, inputs=inputs)
    if not any(isinstance(value, Padded | Sizes | list) for value in inputs):
        return translate(ctx)
    rule = RULES.get(ctx.node.op_type, pointwise if operator.pointwise else None)
    if rule is None:
        raise graph_break_for(*inputs)
    return rule(DynamicContext(ctx, translate))
