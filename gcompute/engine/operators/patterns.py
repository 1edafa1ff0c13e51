"""The layers that only passes/nodes makes."""

from dataclasses import replace

import numpy as np

from gcompute.core.expressions import Expr
from gcompute.core.geometry import axis_indices
from gcompute.engine.operators import quantisation, shapes, windows
from gcompute.engine.registry import Node, Operator
from gcompute.ir.lowering import rows


def _padded_conv(node: Node) -> Expr:
    pad_layer, turn = node.get("pad"), node.get("transpose")
    padding = replace(node, layer=pad_layer, inputs=[node.inputs[0], *node.inputs[3:]])
    x, pads = node.view(), shapes.pad_widths(padding)
    order = shapes.permutation(replace(node, layer=turn)) if turn else tuple(range(x.rank))
    widths = [pads[axis] for axis in order]

    zeros = not np.any(padding.get("value", 0, 2))
    if not zeros or any(map(any, widths[:2])) or min(map(min, widths)) < 0:
        x, widths = shapes.padded(padding), [(0, 0)] * x.rank
    conv = replace(node, layer=node.layer.parts[0], inputs=[x.permute(order), *node.inputs[1:3]])
    return windows.convolve(conv, widths[2:])


def _normalise(node: Node) -> Expr:
    axes = axis_indices(node.get("axes"), node.view().rank, "axes")
    return rows.normalised(node.graph, node.view(), axes, node.get("kind"), node.get("epsilon", 0.0))


def _of_integers(node: Node) -> Expr:
    x, w = (
        quantisation.dequantising(replace(node, layer=node.get(name), inputs=node.inputs[first : first + 3]))
        for name, first in (("x", 0), ("w", 3))
    )
    product = replace(node, layer=node.layer.parts[0], inputs=[None, None, node.given(6)])
    if product.layer.op == "Conv":
        return quantisation.real_conv(product, x, w, product.optional(2))
    return windows.with_factors(product, quantisation.real_product(product, x, w))


PATTERN_OPERATORS = {
    "PaddedConv": Operator(_padded_conv, {}, static=(3, 4, 5)),
    "Normalise": Operator(_normalise, {}),
    "OfIntegers": Operator(_of_integers, {}),
}
