"""The nodes that only passes/nodes makes."""

from dataclasses import replace

import numpy as np

from gcompute.core.expressions import Expr
from gcompute.core.geometry import axis_indices
from gcompute.engine.operators import quantisation, shapes, windows
from gcompute.engine.registry import Context, Operator
from gcompute.ir.lowering import rows


def _padded_conv(ctx: Context) -> Expr:
    pad_node, transpose = ctx.get("pad"), ctx.get("transpose")
    padding = replace(ctx, node=pad_node, inputs=[ctx.inputs[0], *ctx.inputs[3:]])
    x, pads = ctx.view(), shapes.pad_widths(padding)
    order = shapes.permutation(replace(ctx, node=transpose)) if transpose else tuple(range(x.rank))
    widths = [pads[axis] for axis in order]

    zeros = not np.any(padding.get("value", 0, 2))
    if not zeros or any(map(any, widths[:2])) or min(map(min, widths)) < 0:
        x, widths = shapes.padded(padding), [(0, 0)] * x.rank
    conv = replace(ctx, node=ctx.node.parts[0], inputs=[x.permute(order), *ctx.inputs[1:3]])
    return windows.convolve(conv, widths[2:])


def _normalise(ctx: Context) -> Expr:
    axes = axis_indices(ctx.get("axes"), ctx.view().rank, "axes")
    return rows.normalised(ctx.graph, ctx.view(), axes, ctx.get("kind"), ctx.get("epsilon", 0.0))


def _of_integers(ctx: Context) -> Expr:
    x, w = (
        quantisation.dequantise_operand(replace(ctx, node=ctx.get(name), inputs=ctx.inputs[first : first + 3]))
        for name, first in (("x", 0), ("w", 3))
    )
    product = replace(ctx, node=ctx.node.parts[0], inputs=[None, None, ctx.input(6)])
    if product.node.op_type == "Conv":
        return quantisation.dequantised_conv(product, x, w, product.optional(2))
    return windows.gemm_epilogue(product, quantisation.dequantised_matmul(product, x, w))


PATTERN_OPERATORS = {
    "PaddedConv": Operator(_padded_conv, {}, static=(3, 4, 5)),
    "Normalise": Operator(_normalise, {}),
    "OfIntegers": Operator(_of_integers, {}),
}
