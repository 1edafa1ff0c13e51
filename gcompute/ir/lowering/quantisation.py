"""Values that are stored as small integers, with a scale and a zero point."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from gcompute.core import FLOAT32, INT8, INT32, UINT8, Expr, Result, Shape, Slide, View, call
from gcompute.core import expressions as ex
from gcompute.core.dtypes import held_in, is_integer, limits_of
from gcompute.core.geometry import ceil_div, round_up
from gcompute.ir.graph import Graph, broadcast
from gcompute.ir.index_maps import Table
from gcompute.ir.lowering import convolution, semantics
from gcompute.ir.ops import FixedKernel, Reduction

_PART_TEXELS, _MAX_PARTS = 512, 64  # of a value whose range is found


class Quantised(NamedTuple):
    """The scale and the zero point broadcast against the integers."""

    integers: View
    dtype: np.dtype
    scale: View | float = 1.0
    zero: View | int = 0

    @property
    def centred(self) -> Expr:
        return self.integers if self.zero == 0 else call("sub", self.integers, self.zero)

    @property
    def real(self) -> Expr:
        return call("mul", ex.as_float(self.centred), self.scale)

    @property
    def transposed(self) -> "Quantised":
        return Quantised(*(x.move(-1, -2) if isinstance(x, View) and x.rank > 1 else x for x in self))  # type: ignore[arg-type]


def quantise(
    graph: Graph,
    x: Expr,
    scale: View | float,
    zero: View | float,
    dtype: np.dtype,
    saturate: bool = True,
    precision: np.dtype = FLOAT32,
) -> View:
    """`precision` is the float dtype that the division is done in."""
    if precision.itemsize == 2:
        quotient = call("div", semantics.rounded(x, precision), semantics.rounded(scale, precision))
        x = semantics.rounded(quotient, precision)
        scale = 1.0
    if not is_integer(dtype):
        return graph.map(semantics.rounded(call("add", call("div", x, scale), zero), dtype, saturate))
    low, high = limits_of(dtype)
    shifted = call("add", call("exact_quantum", x, scale), ex.as_float(zero) if isinstance(zero, View) else float(zero))
    value, like = broadcast(
        call("small_to_int" if dtype.itemsize < 4 else "round_to_int", call("clip", shifted, float(low), float(high)))
    )
    return graph.copy(value, View.new(like.shape, held_in(dtype), like.order))


def _extremes(graph: Graph, x: View, flat: View) -> View:
    """(parts, 4), in one pass: each part's lowest value, negated, and its highest. `flat` is all of x's storage.

    The parts are of one length, so they overlap a little.
    """
    texels = flat.shape[0]
    parts = min(ceil_div(texels, _PART_TEXELS), _MAX_PARTS)
    step = texels // parts
    shape, steps = (parts, texels - (parts - 1) * step, 4), (4 * step, 4, 1)
    positions = View.counter(shape, steps)
    source: Expr = positions.on(flat.storage)
    if x.size < flat.size:  # 0 counts as within the range, so it can stand for the padding
        row = x.shape[x.order[-1]] if x.rank else 1
        source = call("where", call("less", call("fmod", positions, round_up(row, 4)), row), source, 0.0)
    out = View.new((parts, 4), FLOAT32)
    graph.add(Reduction(out=out, epilogue=Result.FLOAT, source=call("extremes", source), combine="max"))
    return out


def quantise_dynamically(graph: Graph, x: View) -> tuple[View, View, View]:
    """x as uint8, scaled to its own range; and the scale and the zero point."""
    if not x.size:
        return View.new(x.shape, UINT8), View.full((), 1.0), View.full((), 0)
    own = View.new(x.shape, FLOAT32, x.order)
    if x.is_constant or x.storage.size != own.storage.size or x != own.on(x.storage):
        x = graph.copy(x, own)
    texels = ceil_div(x.storage.size, 4)
    flat = View(x.storage, (texels, 4), (4 if texels > 1 else 0, 1))
    extremes, parameters = _extremes(graph, x, flat), View.new((4,), INT32)
    op = FixedKernel(
        out=View.new(flat.shape, UINT8),
        epilogue=Result.INT,
        makes=Result.INT,
        template="quantise.comp",
        operands={"x": flat, "extremes": extremes},
        more_out={"parameters": parameters},
        whole=("extremes", "parameters"),
        rows_per_item=8 * _MAX_PARTS,
        numbers={"parts": extremes.shape[0]},
        calls=("exact_div", "exact_quantum", "clip", "round_to_int", "small_to_int"),
        group_size=_MAX_PARTS,
        shared=(("reach", "int", 2),),
    )
    graph.add(op)
    return x.on(op.out.storage), graph.map(call("from_bits", parameters.at(0, 0))), parameters.at(0, 1)


def per_block(graph: Graph, values: View, axis: int, block: int, size: int) -> View:
    """Each value repeated for the elements of its block."""
    if values.shape[axis] != ceil_div(size, block):
        raise ValueError(f"{values.shape[axis]} scales or zero points do not fit {size} elements in blocks of {block}")
    return graph.gather(values, {axis: Table((np.arange(size, dtype=INT32) // block)[:, None])})


def from_nibbles(graph: Graph, constant: View, dtype: np.dtype) -> View:
    """A constant of 4-bit integers, as bytes in scratch memory. It is kept two to a byte: one from each half."""
    low, half = limits_of(dtype)[0], round_up(constant.size, 8) // 2

    def pack(values: np.ndarray) -> np.ndarray:
        first, second = np.resize(values.ravel().astype(INT8) - low, (2, half)).astype(UINT8)
        return first | second << 4

    pairs = constant.transformed("nibbles", (half,), UINT8, pack)
    shifted = call("shift_right", pairs, View.counter((2, 1), (4, 0)))
    both = graph.copy(call("add", call("and", shifted, 15), low), View.new((2, half), held_in(dtype)))
    return both.reshape((2 * half,)).slice(0, 0, constant.size).reshape(constant.shape)


def _accumulate(
    graph: Graph,
    x: Quantised,
    w: Quantised,
    product: Callable[..., View],
    zero_of_result: Callable[[View], View],
    ones: View,
) -> View:
    """`product(x - x.zero, w - w.zero)` in int32. `ones` is weights of 1, which give the correction for w.zero."""
    if not w.integers.is_constant or max(x.dtype.itemsize, w.dtype.itemsize) > 1:
        return product(graph.map(call("add", x.centred, 0)), graph.map(call("add", w.centred, 0)), zero=None)
    held, source = held_in(x.dtype), x.integers
    source = source if source.dtype == held else graph.copy(source, View.new(source.shape, held, source.order))
    weights, shift = w.integers, (128 if w.dtype == UINT8 else 0)
    signed = weights.transformed(("signed", shift), weights.shape, INT8, lambda values: values.astype(np.int16) - shift)
    sums = product(source, signed, zero=x.zero)
    if graph.bounds(w.zero) == (shift, shift):
        return sums
    offset = call("sub", zero_of_result(w.zero) if isinstance(w.zero, View) else w.zero, shift)
    return graph.map(call("sub", sums, call("mul", product(source, ones, zero=x.zero), offset)))


def per_output_channel(of_filters: Any) -> Any:
    """A filter's scale or zero point, shaped for a convolution's results rather than its weights."""
    return of_filters.at(-1, 0) if isinstance(of_filters, View) and of_filters.rank else of_filters


def conv(graph: Graph, x: Quantised, w: Quantised, slides: Sequence[Slide], groups: int) -> View:
    """The int32 sums. x has one zero point, and the weights one, or one for each filter."""
    filters, *rest = w.integers.shape
    ones = _ones((1 if groups == 1 else filters, *rest))

    def product(a: View, b: View, zero: View | int | None) -> View:
        return convolution.conv(graph, a, b, slides, groups, zero=zero)

    return _accumulate(graph, x, w, product, per_output_channel, ones)


def matmul(graph: Graph, a: Quantised, b: Quantised) -> View:
    """The int32 sums. Zero points may differ between a's rows, and between b's columns."""
    shape = b.integers.shape
    ones = _ones((shape[-2], 1) if len(shape) > 1 else shape)
    return _accumulate(graph, a, b, partial(convolution.matmul, graph), lambda zero: zero, ones)


@lru_cache(maxsize=256)  # so that a model's plans share them
def _ones(shape: Shape) -> View:
    return View.lazy(shape, INT8, partial(np.ones, shape, INT8))
