"""Reductions, and log-sum-exp. Reduced axes are kept, with size 1."""

import math
from collections.abc import Sequence

from gcompute.core import Expr, Shape, View, call
from gcompute.core import expressions as ex
from gcompute.core.expressions import result_of
from gcompute.core.geometry import inverse
from gcompute.ir.graph import Graph, broadcast
from gcompute.ir.ops import Reduction

OPS = ("sum", "mean", "max", "min", "prod", "argmax", "argmin")
COMBINE = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def _pass(graph: Graph, source: Expr, shape: Shape, combine: str, across: bool = False) -> View:
    """One reduction of the source, seen as (*leading, R, C)."""
    source = ex.map_views(source, lambda view: view.reshape(shape))
    out = View.new((*shape[:-2], 1 if across else shape[-1]), ex.computed_in(source))
    graph.add(Reduction(out=out, epilogue=result_of(source), source=source, combine=combine, across=across))
    return out


def _longest_run(source: Expr, kept: int) -> Shape:
    """The source's shape with as many axes before its last merged as memory allows, sparing the first `kept`."""
    views = ex.views(source)
    sizes = views[0].shape
    for first in range(kept, len(sizes) - 2):
        merged = (*sizes[:first], math.prod(sizes[first:-1]), sizes[-1])
        if all(view.try_reshape(merged) for view in views):
            return merged
    return sizes


def _fold(graph: Graph, source: Expr, axes: Sequence[int], combine: str) -> View:
    """One pass for each run of axes that is regular in memory, and then one across the innermost axis."""
    source, like = broadcast(source)
    reduced = {a for a in axes if like.shape[a] != 1}
    if not reduced:
        return graph.map(source)
    *leading, innermost = like.order
    kept = [a for a in leading if a not in reduced]
    order = [*kept, *(a for a in leading if a in reduced), innermost]
    source = ex.map_views(source, lambda view: view.permute(order))

    while ex.views(source)[0].rank - 1 > len(kept):
        source = _pass(graph, source, _longest_run(source, len(kept)), combine)
    if innermost in reduced:
        *rows, channels = ex.views(source)[0].shape
        source = _pass(graph, source, (*rows, 1, channels), combine, across=True)
    shape = [1 if a in axes else like.shape[a] for a in order]
    return graph.map(source).reshape(shape).permute(inverse(order))


def reduce(graph: Graph, x: Expr, name: str, axes: Sequence[int], last: bool = False) -> View:
    """One of OPS. Indices count in C order over the reduced axes; a tie goes to the first, or the `last`."""
    shape = broadcast(x)[1].shape
    sizes = tuple(n if a in axes else 1 for a, n in enumerate(shape))
    if name == "mean":
        return graph.map(call("div", _fold(graph, ex.as_float(x), axes, "add"), float(math.prod(sizes))))
    if name in COMBINE:
        return graph.once((x, name, tuple(axes)), lambda: _fold(graph, x, axes, COMBINE[name]))
    extreme = reduce(graph, x, name.removeprefix("arg"), axes)  # a detector asks for the maximum too
    candidates = call("if_equal", x, extreme, View.counter(sizes), 0 if last else math.prod(sizes) - 1)
    return _fold(graph, candidates, axes, "max" if last else "min")


def minus_max(graph: Graph, x: View, axes: Sequence[int]) -> tuple[Expr, View]:
    """x minus its maximum, and that maximum."""
    top = graph.map(call("finite_or", reduce(graph, x, "max", axes), 0.0))
    return call("sub", x, top), top


def log_sum_of_exps(graph: Graph, shifted: Expr, axes: Sequence[int]) -> View:
    """log(sum(exp(shifted))). The maxima are counted apart, as their 1 would swamp a sum of tiny terms."""
    tie = call("is_zero", shifted)
    rest = reduce(graph, call("mul", call("exp", shifted), call("sub", 1.0, tie)), "sum", axes)
    return graph.map(call("log1p", call("add", call("sub", reduce(graph, tie, "sum", axes), 1.0), rest)))


def log_sum_exp(graph: Graph, x: View, axes: Sequence[int]) -> View:
    shifted, top = minus_max(graph, x, axes)
    return graph.map(call("add", log_sum_of_exps(graph, shifted, axes), top))
