"""Einsum, determinants and Fourier transforms, all as products and reductions."""

import math
from typing import NamedTuple

import numpy as np

from gcompute.core import FLOAT32, Shape, View, call
from gcompute.core.checks import integer
from gcompute.core.geometry import axis_index, common_shape, with_item
from gcompute.core.views import check_size
from gcompute.engine.registry import REALS, Context, operator
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import indexing
from gcompute.ir.lowering.convolution import matmul
from gcompute.ir.lowering.reduction import reduce

_BROADCAST = "0123456789"  # the labels of the axes that an ellipsis stands for, counted back from its last


def _labels(term: str, rank: int) -> str:
    extra = rank - len(term.replace("...", ""))
    if extra < 0 or (extra and "..." not in term):
        raise ValueError(f"{term!r} does not fit a tensor of rank {rank}")
    return term.replace("...", _BROADCAST[:extra][::-1])


class _Labelled(NamedTuple):
    """An operand of Einsum, with a label for each axis."""

    view: View
    labels: str

    def arranged(self, wanted: str, sizes: dict[str, int]) -> View:
        """With an axis for each wanted label. A repeated label gives the diagonal, and a missing one is broadcast."""
        strides = dict.fromkeys(sizes, 0)
        for label, stride in zip(self.labels, self.view.strides, strict=True):
            strides[label] += stride
        return self.view._replace(shape=_lookup(sizes, wanted), strides=_lookup(strides, wanted))


def _lookup(by_label: dict[str, int], labels: str) -> Shape:
    return tuple(by_label[label] for label in labels)


def _sum_unneeded(graph: Graph, x: _Labelled, needed: str, sizes: dict[str, int]) -> _Labelled:
    distinct = "".join(dict.fromkeys(x.labels))
    kept = "".join(label for label in distinct if label in needed)
    axes = [axis for axis, label in enumerate(distinct) if label not in needed]
    return _Labelled(reduce(graph, x.arranged(distinct, sizes), "sum", axes).reshape(_lookup(sizes, kept)), kept)


def _contract(graph: Graph, a: _Labelled, b: _Labelled, needed: str, sizes: dict[str, int]) -> _Labelled:
    """A batched matrix product, which sums over the labels that both have and that are not needed later."""
    batch = "".join(label for label in a.labels if label in b.labels and label in needed)
    inner = "".join(label for label in a.labels if label in b.labels and label not in needed)
    rows = "".join(label for label in a.labels if label not in b.labels)
    columns = "".join(label for label in b.labels if label not in a.labels)

    def matrices(x: _Labelled, first: str, second: str) -> View:
        shape = *_lookup(sizes, batch), math.prod(_lookup(sizes, first)), math.prod(_lookup(sizes, second))
        return graph.reshape(x.arranged(batch + first + second, sizes), shape)

    product = matmul(graph, matrices(a, rows, inner), matrices(b, inner, columns))
    return _Labelled(product.reshape(_lookup(sizes, batch + rows + columns)), batch + rows + columns)


@operator("Einsum", "equation", types=(*REALS, "int32"))
def _einsum(ctx: Context) -> View:
    """The operands are contracted in pairs, from left to right."""
    inputs, arrow, output = ctx.attr("equation").replace(" ", "").partition("->")
    views = map(ctx.view, range(len(ctx.inputs)))
    operands = [_Labelled(x, _labels(term, x.rank)) for term, x in zip(inputs.split(","), views, strict=True)]
    sizes: dict[str, int] = {}
    for x in operands:
        for label, n in zip(x.labels, x.view.shape, strict=True):
            (sizes[label],) = common_shape((sizes.get(label, 1),), (n,))

    ellipsis = "".join(label for label in _BROADCAST[::-1] if label in sizes)
    used_once = sorted(label for label in sizes if label not in ellipsis and inputs.count(label) == 1)
    output = output.replace("...", ellipsis) if arrow else ellipsis + "".join(used_once)
    if not set(output) <= set(sizes) or len(set(output)) < len(output):
        raise ValueError(f"the result of {ctx.attr('equation')!r} must have distinct labels of its inputs")

    result = _sum_unneeded(ctx.graph, operands[0], output + "".join(x.labels for x in operands[1:]), sizes)
    for i in range(1, len(operands)):
        needed = output + "".join(x.labels for x in operands[i + 1 :])
        operand = _sum_unneeded(ctx.graph, operands[i], needed + result.labels, sizes)
        result = _contract(ctx.graph, result, operand, needed, sizes)
    return result.arranged(output, sizes)


@operator("Det")
def _det(ctx: Context) -> View:
    """Gaussian elimination with partial pivoting. Each step leaves a matrix with one row and one column fewer."""
    graph, x = ctx.graph, ctx.view()
    if x.rank < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"the matrices must be square; got shape {x.shape}")
    axis, result = x.rank - 2, View.full((*x.shape[:-2], 1, 1), 1.0)
    while x.shape[-1]:
        best, row = reduce(graph, call("abs", x.slice(-1, 0, 1)), "argmax", [axis]), View.coordinate(x.shape, axis)
        swapped = call("where", row, call("where", call("equal", row, best), 0, row), best)
        x = indexing.take_along(graph, x, swapped, axis)
        top, below = x.slice(axis, 0, 1), x.slice(axis, 1, None)
        pivot = top.slice(-1, 0, 1)
        result = graph.map(call("mul", result, call("where", best, call("neg", pivot), pivot)))
        factors = call("where", call("equal", pivot, 0.0), 0.0, call("div", below.slice(-1, 0, 1), pivot))
        x = graph.map(call("sub", below.slice(-1, 1, None), call("mul", factors, top.slice(-1, 1, None))))
    return result.reshape(result.shape[:-2])


def _fourier(graph: Graph, x: View, length: int, inverse: bool, onesided: bool) -> View:
    """Along the last axis but one; the last holds real numbers, or pairs. It is one product with a constant."""
    real_result = inverse and onesided
    x = x.slice(-2, 0, length // 2 + 1 if real_result else length)
    *leading, count, parts = x.shape
    shape = length // 2 + 1 if onesided and not inverse else length, 1 if real_result else 2
    check_size([count * parts * math.prod(shape)])

    def matrix() -> np.ndarray:
        steps = np.arange(count)[:, None]
        twiddles = np.exp((2j if inverse else -2j) * np.pi * (steps * np.arange(shape[0]) % length) / length)
        if inverse:  # a bin of a one-sided spectrum stands for its mirror image too
            twiddles *= (1 + (real_result & (2 * steps % length != 0))) / length
        twiddles = twiddles[:, None] * np.array([1, 1j])[:parts, None]
        return np.stack([twiddles.real, twiddles.imag][: shape[1]], -1)

    weights = View.lazy((count * parts, math.prod(shape)), FLOAT32, matrix)
    return matmul(graph, graph.reshape(x, (*leading, count * parts)), weights).resplit(-1, *shape)


@operator("DFT", "axis inverse onesided", static=(1, 2), note="As a matrix product, so it suits short signals")
def _dft(ctx: Context) -> View:
    x, inverse, onesided = ctx.view(), bool(ctx.attr("inverse")), bool(ctx.attr("onesided"))
    axis = axis_index(ctx.scalar(2, ctx.attr("axis", 1 if ctx.opset < 20 else -2)), x.rank)
    default_length = 2 * x.shape[axis] - 2 if inverse and onesided else x.shape[axis]
    length = integer("dft_length", ctx.scalar(1, default_length), 1)
    return _fourier(ctx.graph, x.move(axis, -2), length, inverse, onesided).move(-2, axis)


@operator("STFT", "onesided", static=(1, 3))
def _stft(ctx: Context) -> View:
    x, window, step = ctx.view(), ctx.optional(2), integer("frame_step", ctx.scalar(1), 1)
    x = x.spread(0, 3)
    length = integer("frame_length", ctx.scalar(3, window.size if window else x.shape[1]), 1)
    starts = x.slice(1, 0, max(x.shape[1] - length + 1, 0), step).resplit(2, 1, x.shape[2])
    strides = with_item(starts.strides, 2, x.strides[1] if length > 1 else 0)
    frames = View(x.storage, with_item(starts.shape, 2, length), strides, x.offset)
    frames = ctx.graph.map(call("mul", frames, window.spread(0, 2))) if window else frames
    return _fourier(ctx.graph, frames, length, False, bool(ctx.attr("onesided", 1)))
