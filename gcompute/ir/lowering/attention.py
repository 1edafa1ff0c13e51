"""Attention: as one fused op, and decomposed into simpler ones. Shapes are those of the op."""

import math

from gcompute.core import FLOAT32, Expr, Result, View, call
from gcompute.core import expressions as ex
from gcompute.ir.graph import Graph
from gcompute.ir.lowering.convolution import matmul
from gcompute.ir.lowering.reduction import reduce
from gcompute.ir.lowering.rows import normalised
from gcompute.ir.ops import Attention


def attention(graph: Graph, q: View, k: View, v: View, score: Expr, zero_if: str = "") -> View:
    """k, v and score's views may broadcast against q's heads. `score` and `zero_if` are the op's."""
    *heads, queries, depth = q.shape
    keys = k.shape[-2]
    if k.shape[-1] != depth or v.shape[-2] != keys:
        raise ValueError(f"queries {q.shape}, keys {k.shape} and values {v.shape} do not fit each other")
    if not keys or not depth:
        return decomposed(graph, q, k, v, score, zero_if)[0]
    q, k, v = (graph.packed(x).broadcast((*heads, *x.shape[-2:])) for x in (q, k, v))
    score = ex.map_views(score, lambda view: view.broadcast((*heads, queries, keys)))
    out = View.new((*heads, queries, v.shape[-1]), FLOAT32)
    graph.add(Attention(out=out, epilogue=Result.FLOAT, q=q, k=k, v=v, score=score, zero_if=zero_if))
    return out


def decomposed(graph: Graph, q: View, k: View, v: View, score: Expr, zero_if: str) -> tuple[View, View]:
    """The result, and the attention probabilities."""
    scores = graph.map(ex.with_result(score, matmul(graph, q, k.move(-1, -2))))
    axes = [scores.rank - 1]
    probabilities = normalised(graph, scores, axes, "softmax")
    if zero_if == "nan":
        probabilities = graph.map(call("where", call("is_nan", probabilities), 0.0, probabilities))
    elif zero_if:
        fully_masked = call("equal", reduce(graph, scores, "max", axes), -math.inf)
        probabilities = graph.map(call("where", fully_masked, 0.0, probabilities))
    return matmul(graph, probabilities, v), probabilities
