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
    if not keys or not depth:
        return decomposed(graph, q, k, v, score, zero_if)[0]
    q, k, v = (graph.packed(x).broadcast((*heads, *x.shape[-2:])) for x in (q, k, v))
    score = ex.map_views(score, lambda view: view.broadcast((*heads, queries, keys)))
    out = View.new((*heads, queries, v.shape[-1]), FLOAT32)
    graph.add(Attention(out=out, epilogue=Result.FLOAT, q=q, k=k, v=v, score=score, zero_if=zero_if))
    return out


def check_shapes(q: View, k: View, v: View) -> None:
    """Each is (batch, heads, length, depth). k and v may have fewer heads than q, and a batch of one."""
    if not q.rank == k.rank == v.rank == 4:
        raise ValueError(f"q, k and v must be (N, heads, length, depth); got {q.shape}, {k.shape} and {v.shape}")
    if k.shape[:3] != v.shape[:3] or k.shape[3] != q.shape[3] or k.shape[0] not in (1, q.shape[0]):
        raise ValueError(f"queries {q.shape}, keys {k.shape} and values {v.shape} do not fit each other")
    if not k.shape[1] or q.shape[1] % k.shape[1]:
        raise ValueError(f"{q.shape[1]} heads of queries cannot share {k.shape[1]} of keys")


def in_groups(q: View, k: View, v: View, score: Expr) -> tuple[View, View, View, Expr]:
    """With the heads as two axes: those of the keys, and the queries' that share each."""
    (batch, heads, queries, _), (_, groups, keys, _) = q.shape, k.shape

    def regrouped(view: View) -> View:
        return view.broadcast((batch, heads, queries, keys)).resplit(1, groups, heads // groups)

    k, v = k.resplit(1, groups, 1), v.resplit(1, groups, 1)
    return q.resplit(1, groups, heads // groups), k, v, ex.map_views(score, regrouped)


def grouped(graph: Graph, q: View, k: View, v: View, score: Expr) -> View:
    """Grouped-query attention, on shapes that `check_shapes` accepts. A query whose keys are all masked gets zeros."""
    return graph.reshape(attention(graph, *in_groups(q, k, v, score), "masked"), (*q.shape[:3], v.shape[3]))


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
