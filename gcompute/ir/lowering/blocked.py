"""Products of floats with constant weights that are stored as small integers, in blocks that each have a scale."""

from typing import NamedTuple

import numpy as np

from gcompute.core import FLOAT32, INT32, UINT8, Result, View
from gcompute.core.geometry import ceil_div, round_up
from gcompute.ir.graph import Graph
from gcompute.ir.index_maps import Mixed
from gcompute.ir.ops import BlockedProduct

BLOCK_UNIT = BlockedProduct.BLOCK_UNIT


class Blocked(NamedTuple):
    """A (C, K) matrix, `(integers - zero) * scales`. All its views are constants."""

    words: View  # (words, K): unsigned integers, with the earlier channels in the lower bits
    bits: int
    block: int  # channels; a multiple of BLOCK_UNIT
    scales: View  # (blocks, K)
    zero: View | float  # (blocks, K)


def from_integers(integers: View, limits: tuple[int, int], block: int, scales: View, zero: View | float) -> Blocked:
    """From a (C, K) constant whose dtype has these limits. A `block` may be any size that holds all the channels."""
    (channels, filters), (low, high) = integers.shape, limits
    bits = (high - low).bit_length()
    words = ceil_div(channels * bits, 32)

    def pack(values: np.ndarray) -> np.ndarray:
        unsigned = np.zeros((words * 32 // bits, filters), UINT8)
        unsigned[:channels] = values.astype(UINT8) + np.uint8(-low)  # it wraps round to `values - low`
        packed = np.zeros((words, filters), np.uint32)
        for i, channel in enumerate(unsigned.reshape(words, -1, filters).swapaxes(0, 1)):
            packed |= channel.astype(np.uint32) << i * bits
        return packed.view(INT32)

    if isinstance(zero, View):
        zero = zero.transformed(("unsigned", low), zero.shape, FLOAT32, lambda values: values.astype(FLOAT32) - low)
    else:
        zero -= low
    packed = integers.transformed(("words", bits, low), (words, filters), INT32, pack)
    return Blocked(packed, bits, round_up(block, BLOCK_UNIT), scales, zero)


def _with_zeros(scales: View, zeros: View) -> View:
    """Each row of scales followed by its zero points, which are in the scales' dtype or are whole and small."""
    (blocks, filters), load = scales.shape, zeros.loader()
    return scales.transformed(zeros, (2 * blocks, filters), scales.dtype, lambda values: np.stack([values, load()], 1))


def matmul(graph: Graph, x: View, w: Blocked) -> View:
    """`x @ w`, for x of (..., C)."""
    leading, filters = x.shape[:-1] or (1,), w.words.shape[1]
    scales = _with_zeros(w.scales, w.zero) if isinstance(w.zero, View) else w.scales
    largest_scale = w.scales.derived("largest", lambda: float(np.abs(w.scales.array()).max(initial=0)))
    op = BlockedProduct(
        out=View.new((*leading, filters), FLOAT32),
        epilogue=Result.FLOAT,
        x=graph.packed(x.reshape((*leading, x.shape[-1]))),
        w=w.words.broadcast((*leading, *w.words.shape)),
        scales=scales.broadcast((*leading, *scales.shape)),
        index_maps=(*[None] * len(leading), Mixed()),
        zero=None if isinstance(w.zero, View) else float(w.zero),
        bits=w.bits,
        block=w.block,
        peak=largest_scale * 2 ** (w.bits - 1),
    )
    graph.add(op)
    return op.out.reshape((*x.shape[:-1], filters))
