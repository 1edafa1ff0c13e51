"""Products of floats and quantised weights. Where they can, they read the weights as they are stored."""

from typing import Any

import numpy as np

from gcompute.core import FLOAT32, INT32, UINT8, Expr, UnsupportedError, View, call
from gcompute.core import expressions as ex
from gcompute.core.checks import integer
from gcompute.core.dtypes import is_integer, limits_of
from gcompute.core.geometry import axis_index, ceil_div
from gcompute.engine.operators.quantisation import dequantise_operand
from gcompute.engine.registry import EVERYTHING, Context, operator
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import blocked, convolution
from gcompute.ir.lowering.blocked import BLOCK_UNIT, Blocked
from gcompute.ir.lowering.normalisation import affine


def _as_blocked(ctx: Context, transposed: bool) -> Blocked | None:
    """The result of a DequantizeLinear of constants, if it is a matrix whose scales suit the kernels."""
    integers, scales, zeros, dtype = ctx.view(), ctx.view(1), ctx.optional(2), ctx.dtype()
    plain = is_integer(dtype) and dtype.itemsize == 1 and not ex.is_integer(scales)
    if not plain or integers.rank != 2 or not integers.size or (zeros and zeros.size != scales.size):
        return None
    order = (1, 0) if transposed else (0, 1)
    (channels, filters), block = integers.permute(order).shape, ctx.attr("block_size")
    if scales.size > 1 and (order[axis_index(ctx.attr("axis", 1), 2)] == 0) != bool(block):
        return None  # a scale for each channel, or for blocks of filters
    if scales.size == 1 or not block:
        block = channels
    elif block % BLOCK_UNIT and block < channels:
        return None

    def arranged(view: View) -> View:
        by_block = view.permute(order) if view.rank == 2 else view.reshape((1, view.size))
        return by_block.broadcast((ceil_div(channels, block), filters))

    lowest, highest = ctx.graph.bounds(zeros or 0)
    zero = arranged(zeros) if zeros and lowest < highest else float(lowest)
    return blocked.from_integers(integers.permute(order), limits_of(dtype), block, arranged(scales), zero)


def dequantised_product(ctx: Context, dequantise: Context) -> View:
    """MatMul, or Gemm without its alpha and beta, whose second input is what the other node would give."""
    x, transposed = ctx.view(), bool(ctx.attr("transB"))
    x = x.move(-1, -2) if ctx.attr("transA") and x.rank > 1 else x
    if x.shape[-1:] == dequantise.view().shape[transposed:][:1] and (weights := _as_blocked(dequantise, transposed)):
        return blocked.matmul(ctx.graph, x, weights)
    w = ctx.graph.map(dequantise_operand(dequantise).real)
    return convolution.matmul(ctx.graph, x, w.move(-1, 0) if transposed else w)


def _stored_blocks(ctx: Context, bits: int, depth: int, block: int, columns: int) -> Blocked:
    """MatMulNBits' constant inputs."""
    blocks, zeros = ceil_div(depth, block), ctx.optional(3)
    shape = columns, blocks * block * bits // 32
    words = ctx.view(1).transformed("words", shape, INT32, lambda values: np.ascontiguousarray(values).view(INT32))

    def unpack(packed: np.ndarray) -> np.ndarray:
        fields = packed.reshape(columns, -1, 1) >> np.arange(0, 8, bits, dtype=UINT8) & (1 << bits) - 1
        return fields.reshape(columns, -1)[:, :blocks]

    def by_block(view: View) -> View:
        return ctx.graph.reshape(view, (columns, blocks)).move(0, 1)

    if zeros and ex.is_integer(zeros):
        zeros = zeros.transformed(("unpacked", bits), (columns, blocks), UINT8, unpack)
    zero = by_block(zeros) if zeros else 2.0 ** (bits - 1)
    return Blocked(words.slice(1, 0, ceil_div(depth * bits, 32)).move(0, 1), bits, block, by_block(ctx.view(2)), zero)


def _unpacked(graph: Graph, packed: View, bits: int, columns: int, count: int) -> View:
    rows = graph.reshape(packed, (columns, packed.size // columns, 1))
    fields = call("and", call("shift_right", rows, View.counter((8 // bits,), (bits,))), (1 << bits) - 1)
    apart = graph.copy(fields, View.new((*rows.shape[:2], 8 // bits), UINT8, (1, 2, 0)))
    return graph.reshape(apart, (columns, apart.size // columns)).slice(1, 0, count)


def _expanded(ctx: Context, bits: int, depth: int, block: int, columns: int) -> View:
    """MatMulNBits' weights as floats in scratch memory, for when they are computed by the model."""
    graph, blocks = ctx.graph, ceil_div(depth, block)
    zero: Any = ctx.optional(3) or 2.0 ** (bits - 1)
    if isinstance(zero, View):
        zero = _unpacked(graph, zero, bits, columns, blocks) if ex.is_integer(zero) else zero
        zero = ex.as_float(graph.reshape(zero, (columns, blocks, 1)))
    integers = _unpacked(graph, ctx.view(1), bits, columns, blocks * block).resplit(1, blocks, block)
    scales = graph.reshape(ctx.view(2), (columns, blocks, 1))
    real = call("mul", call("sub", call("to_float", integers), zero), scales)
    weights = graph.copy(real, View.new(integers.shape, FLOAT32, (1, 2, 0)))
    return graph.reshape(weights.move(0, 2), (blocks * block, columns)).slice(0, 0, depth)


@operator("com.microsoft::MatMulNBits", "K N block_size accuracy_level", types=EVERYTHING, bits=(2, 4, 8))
def _matmul_nbits(ctx: Context) -> Expr:
    """Its weights are (N, blocks, bytes), with the earlier ones in a byte's lower bits."""
    if ctx.has_input(4):
        raise UnsupportedError("its g_idx input is not supported")
    x, bits = ctx.view(), ctx.attr("bits", 4)
    depth, block, columns = (integer(name, ctx.attr(name), 1) for name in ("K", "block_size", "N"))
    blocks, stored = ceil_div(depth, block), [view for view in map(ctx.optional, (1, 2, 3)) if view]
    sizes = [columns * blocks * block * bits // 8, columns * blocks]
    if zeros := ctx.optional(3):
        sizes.append(columns * (ceil_div(blocks * bits, 8) if ex.is_integer(zeros) else blocks))
    if x.shape[-1:] != (depth,) or [view.size for view in stored] != sizes:
        shapes = ", ".join(str(view.shape) for view in (x, *stored))
        raise ValueError(f"inputs of shapes {shapes} do not fit K = {depth}, N = {columns} and blocks of {block}")
    if block % BLOCK_UNIT or not all(view.is_constant for view in stored):
        product = convolution.matmul(ctx.graph, x, _expanded(ctx, bits, depth, block, columns))
    else:
        product = blocked.matmul(ctx.graph, x, _stored_blocks(ctx, bits, depth, block, columns))
    return affine(product, None, ctx.optional(5))
