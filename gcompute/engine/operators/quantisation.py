"""Quantised operators: ONNX's own, and those that ONNX Runtime's quantiser writes."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gcompute.core import FLOAT32, UINT8, Expr, View, call
from gcompute.core import expressions as ex
from gcompute.core.dtypes import SMALL_INTEGERS, is_integer, name_of
from gcompute.core.geometry import axis_index
from gcompute.engine.operators import windows
from gcompute.engine.registry import EVERYTHING, OPERATORS, Context, operator
from gcompute.ir.lowering import convolution, quantisation
from gcompute.ir.lowering.normalisation import affine, channel_bias
from gcompute.ir.lowering.quantisation import Quantised

quantised = partial(operator, types=EVERYTHING)


def _parameter(ctx: Context, index: int, x: View, axis: int, default: float) -> Any:
    """A scale or a zero point, as a number or shaped to broadcast against x."""
    if (given := ctx.input(index)) is None:
        return default
    if isinstance(given, np.ndarray) and given.size and (given == given.flat[0]).all():
        return type(default)(given.flat[0]) if is_integer(given.dtype) else float(given.flat[0])
    values = ctx.view(index)
    if isinstance(default, float) and ex.is_integer(values):  # a scale may be int32
        values = ctx.graph.map(ex.as_float(values))
    if values.size == 1:
        return values.reshape(())
    axis = axis_index(axis, x.rank)
    if block := ctx.attr("block_size"):
        return quantisation.per_block(ctx.graph, values, axis, block, x.shape[axis])
    if values.rank == 1 and values.size != x.shape[axis]:
        raise ValueError(f"{values.size} scales or zero points do not fit axis {axis} of shape {x.shape}")
    return values.spread(axis, x.rank) if values.rank == 1 else values


def _operand(ctx: Context, index: int, scale: int | None, zero: int, axis: int = 1) -> Quantised:
    """`index`, `scale` and `zero` say which inputs hold the integers, the scale and the zero point."""
    x, dtype = ctx.view(index), ctx.dtype(index)
    if x.is_constant and name_of(dtype) in SMALL_INTEGERS:
        x = quantisation.from_nibbles(ctx.graph, x, dtype)
    factor = 1.0 if scale is None else _parameter(ctx, scale, x, axis, 1.0)
    return Quantised(x, dtype, factor, _parameter(ctx, zero, x, axis, 0 if is_integer(dtype) else 0.0))


def dequantise_operand(ctx: Context) -> Quantised:
    return _operand(ctx, 0, 1, 2, ctx.attr("axis", 1))


def _quantise_output(
    ctx: Context, real: Expr, scale: int, dtype: np.dtype | None = None, precision: np.dtype = FLOAT32
) -> View:
    """`scale` says which input holds the scale. The zero point is the next one."""
    x, axis = ctx.graph.map(real), ctx.attr("axis", 1)
    dtype = ctx.dtype(scale + 1) if ctx.has_input(scale + 1) else dtype or ctx.dtype()
    numbers = _parameter(ctx, scale, x, axis, 1.0), _parameter(ctx, scale + 1, x, axis, 0)
    return quantisation.quantise(ctx.graph, x, *numbers, dtype, bool(ctx.attr("saturate", 1)), precision)


def _precision(ctx: Context) -> np.dtype:
    """What QuantizeLinear divides in. Before opset 23 ONNX does not say, and ONNX Runtime takes float32."""
    return ctx.attr("precision", ctx.dtype(1) if ctx.opset >= 23 else FLOAT32)


@quantised("QuantizeLinear", "axis block_size output_dtype saturate precision")
def _quantize_linear(ctx: Context) -> View:
    return _quantise_output(ctx, ex.as_float(ctx.view()), 1, ctx.attr("output_dtype", UINT8), _precision(ctx))


quantised("DequantizeLinear", "axis block_size output_dtype")(lambda ctx: dequantise_operand(ctx).real)
operator("DynamicQuantizeLinear", outputs=3)(lambda ctx: [*quantisation.quantise_dynamically(ctx.graph, ctx.view())])


def _varies_only_along(x: Quantised, *axes: int) -> bool:
    views = [value.broadcast(x.integers.shape) for value in (x.scale, x.zero) if isinstance(value, View)]
    moving = {axis for view in views for axis, stride in enumerate(view.strides) if stride}
    return is_integer(x.dtype) and x.dtype.itemsize == 1 and moving <= {axis % x.integers.rank for axis in axes}


def _scaled(sums: View, *scales: View | float) -> Expr:
    numbers = math.prod(scale for scale in scales if isinstance(scale, float))
    result = call("mul", call("to_float", sums), float(numbers))
    for scale in scales:
        if isinstance(scale, View):
            result = call("mul", result, scale)
    return result


def _conv_sums(ctx: Context, x: Quantised, w: Quantised) -> View:
    return quantisation.conv(ctx.graph, x, w, windows.slides_of(ctx, x.integers, w.integers), windows.groups_of(ctx))


def dequantised_conv(ctx: Context, x: Quantised, w: Quantised, bias: View | None) -> Expr:
    """It sums in integers, unless a scale or a zero point varies along a summed axis."""
    graph = ctx.graph
    if not (_varies_only_along(x) and _varies_only_along(w, 0)):
        slides = windows.slides_of(ctx, x.integers, w.integers)
        return convolution.conv(graph, graph.map(x.real), graph.map(w.real), slides, windows.groups_of(ctx), bias)
    sums = _conv_sums(ctx, x, w)
    return affine(_scaled(sums, x.scale, quantisation.per_output_channel(w.scale)), None, channel_bias(bias, sums))


def dequantised_matmul(ctx: Context, a: Quantised, b: Quantised) -> Expr:
    """Like `dequantised_conv`, for MatMul, or for Gemm without its alpha and beta."""
    graph = ctx.graph
    a, b = (x.transposed if ctx.attr(name) else x for x, name in ((a, "transA"), (b, "transB")))
    if min(a.integers.rank, b.integers.rank) > 1 and _varies_only_along(a, -2) and _varies_only_along(b, -1):
        return _scaled(quantisation.matmul(graph, a, b), a.scale, b.scale)
    return convolution.matmul(graph, graph.map(a.real), graph.map(b.real))


windowed = partial(quantised, attributes=f"{windows.WINDOW} group", auto_pad=windows.AUTO_PADS)
windowed("ConvInteger")(lambda ctx: _conv_sums(ctx, _operand(ctx, 0, None, 2), _operand(ctx, 1, None, 3, 0)))
quantised("MatMulInteger")(
    lambda ctx: quantisation.matmul(ctx.graph, _operand(ctx, 0, None, 2, -2), _operand(ctx, 1, None, 3, -1))
)


@windowed("QLinearConv")
def _qlinear_conv(ctx: Context) -> View:
    x, w, bias = _operand(ctx, 0, 1, 2), _operand(ctx, 3, 4, 5, 0), ctx.optional(8)
    sums = _conv_sums(ctx, x, w)
    sums = ctx.graph.map(affine(sums, None, channel_bias(bias, sums)))
    return _quantise_output(ctx, _scaled(sums, x.scale, quantisation.per_output_channel(w.scale)), 6)


@quantised("QLinearMatMul")
def _qlinear_matmul(ctx: Context) -> View:
    return _quantise_output(ctx, dequantised_matmul(ctx, _operand(ctx, 0, 1, 2, -2), _operand(ctx, 3, 4, 5, -1)), 6)


def _microsoft(name: str, attributes: str = "", like: int | None = 0, **options: Any) -> Any:
    return quantised(f"com.microsoft::{name}", attributes, typed_like=like, **options)


_microsoft("QuantizeLinear", "axis", like=2)(_quantize_linear)
_microsoft("DequantizeLinear", "axis", like=1)(lambda ctx: dequantise_operand(ctx).real)


@_microsoft("QGemm", "alpha transA transB", like=8)
def _qgemm(ctx: Context) -> Expr:
    a, b = _operand(ctx, 0, 1, 2), _operand(ctx, 3, 4, 5, 0 if ctx.attr("transB") else 1)
    real = dequantised_matmul(ctx, a, b)
    if bias := ctx.optional(6):
        real = call("add", real, _scaled(bias, a.scale, b.transposed.scale if ctx.attr("transB") else b.scale))
    real = call("mul", real, ctx.attr("alpha", 1.0))
    return _quantise_output(ctx, real, 7) if ctx.has_input(7) else real


@_microsoft("MatMulIntegerToFloat", like=2)
def _matmul_integer_to_float(ctx: Context) -> Expr:
    a, b = _operand(ctx, 0, 2, 4, -2), _operand(ctx, 1, 3, 5, -1)
    return affine(dequantised_matmul(ctx, a, b), None, ctx.optional(6))


@_microsoft("DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(ctx: Context) -> Expr:
    integers, scale, zero = quantisation.quantise_dynamically(ctx.graph, ctx.view())
    a, b = Quantised(integers, UINT8, scale, zero), _operand(ctx, 1, 2, 3, -1)
    return affine(dequantised_matmul(ctx, a, b), None, ctx.optional(4))


def _as_floats(name: str, first: int, result: int, ctx: Context) -> View:
    """Dequantise, run the standard operator, and quantise.

    From `first` on, the inputs come in threes: integers, scale and zero point. Input `result` is the output's scale.
    """
    starts = range(first, result if result > first else len(ctx.inputs), 3)
    plain = 1 if name == "Where" else 0  # leading inputs that are not quantised
    inputs = [*ctx.inputs[:plain], *(ctx.graph.map(_operand(ctx, i, i + 1, i + 2).real) for i in starts)]
    channels_last = ctx.attr("channels_last")
    inputs = [x.move(-1, 1) for x in inputs] if channels_last else inputs
    names = (*ctx.node.inputs[:plain], *[""] * len(starts))
    node = replace(ctx.node, op_type=name, inputs=names, opset=ctx.attr("opset", 13))
    made = OPERATORS[name].translate(replace(ctx, node=node, inputs=inputs))
    real = ctx.graph.map(made[0] if isinstance(made, list) else made)
    return _quantise_output(ctx, real.move(1, -1) if channels_last else real, result, ctx.dtype(first))


for _name, _attributes, _first, _result in (
    ("Add", "", 0, 6),
    ("Mul", "", 0, 6),
    ("Sigmoid", "", 0, 3),
    ("LeakyRelu", "alpha", 0, 3),
    ("Softmax", "axis opset", 0, 3),
    ("GlobalAveragePool", "channels_last", 0, 3),
    ("AveragePool", "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides", 0, 3),
    ("Concat", "axis", 2, 0),
    ("Where", "", 1, 7),
):
    _microsoft(f"QLinear{_name}", _attributes, like=_first)(partial(_as_floats, _name, _first, _result))
