"""Operators for the fused nodes that passes/nodes makes. ONNX does not have them."""

import math
from dataclasses import replace

import numpy as np

from gcompute.core import Expr, View, call
from gcompute.core.geometry import axis_indices
from gcompute.engine.operators import blocked_weights, quantisation, shapes, windows
from gcompute.engine.registry import Context, Operator
from gcompute.engine.values import Size, Value, padded_along
from gcompute.ir.lowering import boxes, indexing, rows


def _padded_conv(ctx: Context) -> Expr:
    """Pad, perhaps Transpose, and Conv. Zeros on the spatial axes become the convolution's own padding."""
    pad_node, transpose = ctx.attr("pad"), ctx.attr("transpose")
    padding = replace(ctx, node=pad_node, inputs=[ctx.inputs[0], *ctx.inputs[3:]])
    x, pads = ctx.view(), shapes.pad_widths(padding)
    order = shapes.permutation(replace(ctx, node=transpose)) if transpose else tuple(range(x.rank))
    widths = [pads[axis] for axis in order]

    zeros = not np.any(padding.attr("value", 0, index=2))
    if not zeros or any(map(any, widths[:2])) or min(map(min, widths)) < 0:
        x, widths = shapes.padded(padding), [(0, 0)] * x.rank
    conv = replace(ctx, node=ctx.node.parts[0], inputs=[x.permute(order), *ctx.inputs[1:3]])
    return windows.convolve(conv, widths[2:])


def _normalise(ctx: Context) -> Expr:
    axes = axis_indices(ctx.attr("axes"), ctx.view().rank, "axes")
    return rows.normalised(ctx.graph, ctx.view(), axes, ctx.attr("kind"), ctx.attr("epsilon", 0.0))


def _of_integers(ctx: Context) -> Expr:
    """A Conv, Gemm or MatMul whose operands both come from DequantizeLinear."""
    x = quantisation.dequantise_operand(replace(ctx, node=ctx.attr("x"), inputs=ctx.inputs[:3]))
    w = quantisation.dequantise_operand(replace(ctx, node=ctx.attr("w"), inputs=ctx.inputs[3:6]))
    product = replace(ctx, node=ctx.node.parts[0], inputs=[None, None, ctx.input(6)])
    if product.node.op_type == "Conv":
        return quantisation.dequantised_conv(product, x, w, product.optional(2))
    return windows.gemm_epilogue(product, quantisation.dequantised_matmul(product, x, w))


def _of_integer_weights(ctx: Context) -> Expr:
    """A Gemm or MatMul of floats and constant weights that come from DequantizeLinear."""
    product = replace(ctx, node=ctx.node.parts[0], inputs=[ctx.input(0), None, ctx.input(4)])
    weights = replace(ctx, node=ctx.attr("w"), inputs=ctx.inputs[1:4])
    return windows.gemm_epilogue(product, blocked_weights.dequantised_product(product, weights))


def _best_of_each_class(ctx: Context) -> list[Value]:
    """The boxes, scores and labels of the best candidates in some columns of (n, classes) scores."""
    graph, scores, coordinates, columns = ctx.graph, ctx.view(), ctx.view(1), ctx.attr("columns")
    places = scores.shape[:1] + scores.shape[2:]  # (n,), unless the candidates have more axes
    if scores.rank < 2 or coordinates.shape[: len(places)] != places or columns.stop > scores.shape[1]:
        raise ValueError(f"boxes {coordinates.shape} and scores {scores.shape} do not fit classes {list(columns)}")
    by_class = graph.reshape(scores.slice(1, columns.start, columns.stop).move(1, 0), (len(columns), math.prod(places)))
    coordinates = graph.reshape(coordinates, (math.prod(places), *coordinates.shape[len(places) :]))
    if not scores.size:
        return [coordinates, by_class.at(0, 0), View.full((0,), 0)]
    classes, indices, count = boxes.best_of_each_class(graph, by_class, ctx.attr("threshold"), ctx.attr("count"))
    labels = graph.bounded(call("add", classes, columns.start), 0, columns.stop)
    found = indexing.take(graph, coordinates, [indices]), indexing.take(graph, by_class, [classes, indices]), labels
    length = Size.of(graph, count)
    return [padded_along(view, 0, length) for view in found]


PATTERN_OPERATORS = {
    "BestOfEachClass": Operator(_best_of_each_class, {}, outputs=3),
    "PaddedConv": Operator(_padded_conv, {}, static=(3, 4, 5)),
    "Normalise": Operator(_normalise, {}),
    "OfIntegers": Operator(_of_integers, {}),
    "OfIntegerWeights": Operator(_of_integer_weights, {}),
}
