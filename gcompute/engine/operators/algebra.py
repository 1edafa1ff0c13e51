"""Einsum, determinants and Fourier transforms, all as products and reductions."""

import math

import numpy as np

from gcompute.core.checks import integer
from gcompute.core.dtypes import FLOAT32
from gcompute.core.expressions import call
from gcompute.core.geometry import axis_index, common_shape, with_item
from gcompute.core.views import View, check_size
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


def _arranged(x: View, own: str, wanted: str, sizes: dict[str, int]) -> View:
    """An axis for each wanted label. One that x has twice is its diagonal, and one that it lacks is broadcast."""
    strides = [sum(stride for stride, label in zip(x.strides, own, strict=True) if label == name) for name in wanted]
    return View(x.storage, tuple(sizes[name] for name in wanted), tuple(strides), x.offset)


def _summed(graph: Graph, x: View, own: str, needed: str, sizes: dict[str, int]) -> tuple[View, str]:
    distinct = "".join(dict.fromkeys(own))
    left, axes = (
        "".join(name for name in distinct if name in needed),
        [a for a, name in enumerate(distinct) if name not in needed],
    )
    return reduce(graph, _arranged(x, own, distinct, sizes), "sum", axes).reshape([sizes[name] for name in left]), left


@operator("Einsum", "equation", types=(*REALS, "int32"))
def _einsum(ctx: Context) -> View:
    graph, operands = ctx.graph, [ctx.view(i) for i in range(len(ctx.inputs))]
    given, arrow, result = ctx.get("equation").replace(" ", "").partition("->")
    terms = [_labels(term, x.rank) for term, x in zip(given.split(","), operands, strict=True)]
    sizes: dict[str, int] = {}
    for name, n in (pair for term, x in zip(terms, operands, strict=True) for pair in zip(term, x.shape, strict=True)):
        (sizes[name],) = common_shape((sizes.get(name, 1),), (n,))
    spread = "".join(name for name in _BROADCAST[::-1] if name in sizes)
    lone = sorted(name for name in sizes if name not in spread and given.count(name) == 1)
    result = result.replace("...", spread) if arrow else spread + "".join(lone)
    if not set(result) <= set(sizes) or len(set(result)) < len(result):
        raise ValueError(f"the result of {ctx.get('equation')!r} must have distinct labels of its inputs")

    a, left = _summed(graph, operands[0], terms[0], result + "".join(terms[1:]), sizes)
    for i in range(1, len(terms)):
        later = result + "".join(terms[i + 1 :])
        b, right = _summed(graph, operands[i], terms[i], later + left, sizes)
        stack, inner = (
            "".join(name for name in left if name in right and (name in later) == kept) for kept in (True, False)
        )
        rows, columns = ("".join(name for name in own if name not in stack + inner) for own in (left, right))

        def matrices(x: View, own: str, *groups: str, stack: str = stack) -> View:
            shape = [*(sizes[name] for name in stack), *(math.prod(sizes[name] for name in group) for group in groups)]
            return graph.reshape(_arranged(x, own, stack + "".join(groups), sizes), shape)

        product = matmul(graph, matrices(a, left, rows, inner), matrices(b, right, inner, columns))
        left = stack + rows + columns
        a = product.reshape([sizes[name] for name in left])
    return _arranged(a, left, result, sizes)


@operator("Det")
def _det(ctx: Context) -> View:
    """By elimination: the row with the largest first element changes places with the first, and clears its column."""
    graph, x = ctx.graph, ctx.view()
    if x.rank < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"the matrices must be square; got shape {x.shape}")
    axis, result = x.rank - 2, View.full((*x.shape[:-2], 1, 1), 1.0)
    while x.shape[-1]:
        best, row = reduce(graph, call("abs", x.slice(-1, 0, 1)), "argmax", [axis]), View.coordinate(x.shape, axis)
        x = indexing.take_along(
            graph, x, call("where", row, call("where", call("equal", row, best), 0, row), best), axis
        )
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
        turns = np.exp((2j if inverse else -2j) * np.pi * (steps * np.arange(shape[0]) % length) / length)
        if inverse:  # a term of a one-sided spectrum stands for its mirror image too
            turns *= (1 + (real_result & (2 * steps % length != 0))) / length
        turns = turns[:, None] * np.array([1, 1j])[:parts, None]
        return np.stack([turns.real, turns.imag][: shape[1]], -1)

    weights = View.lazy((count * parts, math.prod(shape)), FLOAT32, matrix)
    return matmul(graph, graph.reshape(x, (*leading, count * parts)), weights).resplit(-1, *shape)


@operator("DFT", "axis inverse onesided", static=(1, 2), note="As a matrix product, so it suits short signals")
def _dft(ctx: Context) -> View:
    x, inverse, onesided = ctx.view(), bool(ctx.get("inverse")), bool(ctx.get("onesided"))
    axis = axis_index(ctx.number("axis", 1 if ctx.opset < 20 else -2, 2), x.rank)
    length = integer(
        "dft_length", ctx.number("", 2 * x.shape[axis] - 2 if inverse and onesided else x.shape[axis], 1), 1
    )
    return _fourier(ctx.graph, x.move(axis, -2), length, inverse, onesided).move(-2, axis)


@operator("STFT", "onesided", static=(1, 3))
def _stft(ctx: Context) -> View:
    x, window, step = ctx.view(), ctx.optional(2), integer("frame_step", ctx.number("", None, 1), 1)
    x = x.spread(0, 3)
    length = integer("frame_length", ctx.number("", window.size if window else x.shape[1], 3), 1)
    starts = x.slice(1, 0, max(x.shape[1] - length + 1, 0), step).resplit(2, 1, x.shape[2])
    frames = View(
        x.storage,
        with_item(starts.shape, 2, length),
        with_item(starts.strides, 2, x.strides[1] * (length > 1)),
        x.offset,
    )
    frames = ctx.graph.map(call("mul", frames, window.spread(0, 2))) if window else frames
    return _fourier(ctx.graph, frames, length, False, bool(ctx.get("onesided", 1)))
