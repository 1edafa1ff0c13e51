"""Reductions, and the layers made of them. Reduced axes are kept, with size 1."""

import math
from collections.abc import Sequence
from functools import partial

from gcompute.core import expressions as ex
from gcompute.core.expressions import Expr, op
from gcompute.core.views import View
from gcompute.ir.graph import Graph, broadcast, inverse
from gcompute.ir.problems import Reduce, result_of, working_dtype
from gcompute.ir.rules import Mixed

OPS = ("sum", "mean", "max", "min", "prod", "argmax", "argmin")
_COMBINE = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def _fold(graph: Graph, source: Expr, axes: Sequence[int], combine: str) -> View:
    """One pass for each run of axes that is regular in memory, and then one across the innermost axis."""
    source, like = broadcast(source)
    shape = [1 if a in axes else n for a, n in enumerate(like.shape)]
    reduced = [a for a in like.order if a in axes and like.shape[a] != 1]
    if not reduced:
        return graph.map(source)
    *leading, lane = like.order
    order = [*(a for a in leading if a not in reduced), *(a for a in leading if a in reduced), lane]
    source = ex.map_views(source, partial(View.permute, axes=order))
    kept, sizes = len(order) - 1 - len(set(reduced) - {lane}), like.permute(order).shape

    def run(source: Expr, shape: Sequence[int], across: bool) -> View:
        source = ex.map_views(source, partial(View.reshape, shape=shape))
        out = View.new((*shape[:-2], 1 if across else shape[-1]), working_dtype(source))
        rules = (*[None] * (out.rank - 1), Mixed() if across else None)
        graph.add(Reduce(out=out, tail=result_of(source), sources=(source,), rules=rules, combine=combine))
        return out

    while len(sizes) - 1 > kept:
        merged = ((*sizes[:a], math.prod(sizes[a:-1]), sizes[-1]) for a in range(kept, len(sizes) - 1))
        source = run(source, next(s for s in merged if all(v.try_reshape(s) for v in ex.views(source))), False)
        sizes = source.shape
    if lane in reduced:
        source = run(source, (*sizes[:-1], 1, sizes[-1]), True)
    return graph.map(source).reshape([shape[a] for a in order]).permute(inverse(order))


def reduce(graph: Graph, x: Expr, name: str, axes: Sequence[int], last: bool = False) -> View:
    """One of OPS. Indices count in C order over the reduced axes; a tie goes to the first, or the `last`."""
    shape = broadcast(x)[1].shape
    sizes = tuple(n if a in axes else 1 for a, n in enumerate(shape))
    if name == "mean":
        return graph.map(op("div", _fold(graph, ex.as_float(x), axes, "add"), float(math.prod(sizes))))
    if name in _COMBINE:
        return _fold(graph, x, axes, _COMBINE[name])
    extreme = _fold(graph, x, axes, name.removeprefix("arg"))
    candidates = op("if_equal", x, extreme, View.counter(sizes), 0 if last else math.prod(sizes) - 1)
    return _fold(graph, candidates, axes, "max" if last else "min")


def _shifted(graph: Graph, x: View, axes: Sequence[int]) -> tuple[Expr, View]:
    """x less its maximum, and that maximum."""
    top = graph.map(op("finite_or", reduce(graph, x, "max", axes), 0.0))
    return op("sub", x, top), top


def _log_total(graph: Graph, shifted: Expr, axes: Sequence[int]) -> View:
    """log(sum(exp(shifted))). The maxima are counted apart, as their 1 would swamp a sum of tiny terms."""
    tie = op("is_zero", shifted)
    rest = reduce(graph, op("mul", op("exp", shifted), op("sub", 1.0, tie)), "sum", axes)
    return graph.map(op("log1p", op("add", op("sub", reduce(graph, tie, "sum", axes), 1.0), rest)))


def softmax(graph: Graph, x: View, axes: Sequence[int], log: bool = False) -> View:
    shifted, _ = _shifted(graph, x, axes)
    if log:
        return graph.map(op("sub", shifted, _log_total(graph, shifted, axes)))
    return graph.map(op("div", op("exp", shifted), reduce(graph, op("exp", shifted), "sum", axes)))


def log_sum_exp(graph: Graph, x: View, axes: Sequence[int]) -> View:
    shifted, top = _shifted(graph, x, axes)
    return graph.map(op("add", _log_total(graph, shifted, axes), top))
