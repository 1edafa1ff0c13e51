"""Softmax and the normalisations of rows: as one fused op, and decomposed into simpler ones."""

import math
from collections.abc import Sequence

from gcompute.core import FLOAT32, Result, View, call
from gcompute.ir.graph import Graph
from gcompute.ir.lowering.normalisation import standardise
from gcompute.ir.lowering.reduction import log_sum_of_exps, minus_max, reduce
from gcompute.ir.ops import Rows


def normalised(graph: Graph, x: View, axes: Sequence[int], kind: str, epsilon: float = 0.0) -> View:
    """`kind` is softmax, log_softmax, layer or rms."""
    *outer, innermost = x.order or (0,)
    reduced = [a for a in outer if a in axes]
    kept = [a for a in outer if a not in axes]
    out = View.new(x.shape, FLOAT32, x.order)
    if x.rank:
        shape = *(x.shape[a] for a in kept), math.prod(x.shape[a] for a in reduced), x.shape[innermost]
        source, target = (view.permute((*kept, *reduced, innermost)).try_reshape(shape) for view in (x, out))
        if source and target:
            across = innermost in axes
            graph.add(Rows(out=target, epilogue=Result.FLOAT, x=source, kind=kind, across=across, epsilon=epsilon))
            return out
    return decomposed(graph, x, axes, kind, epsilon)


def decomposed(graph: Graph, x: View, axes: Sequence[int], kind: str, epsilon: float) -> View:
    if kind == "layer":
        return standardise(graph, x, axes, epsilon)[0]
    if kind == "rms":
        mean_square = reduce(graph, call("square", x), "mean", axes)
        return graph.map(call("div", x, call("sqrt", call("add", mean_square, epsilon))))
    shifted, _ = minus_max(graph, x, axes)
    if kind == "log_softmax":
        return graph.map(call("sub", shifted, log_sum_of_exps(graph, shifted, axes)))
    return graph.map(call("div", call("exp", shifted), reduce(graph, call("exp", shifted), "sum", axes)))
