"""The layers that only passes/patterns makes."""

from dataclasses import replace

import numpy as np

from gcompute.core.dtypes import FLOATS
from gcompute.core.expressions import Expr
from gcompute.onnx.operators import shapes, windows
from gcompute.onnx.registry import Node, Operator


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


PATTERN_OPERATORS = {"PaddedConv": Operator(_padded_conv, {}, (3, 4, 5), FLOATS, 1, "", moves=False)}
