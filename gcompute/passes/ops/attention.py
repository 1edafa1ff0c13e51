"""Fuses a matmul, a softmax and a matmul into Attention, however a model has reshaped and scaled them."""

from collections.abc import Collection, Sequence
from typing import TypeGuard

from gcompute.core import Call, Expr, Result, Storage, View
from gcompute.core import expressions as ex
from gcompute.core.views import in_coordinates_of
from gcompute.ir.graph import Graph
from gcompute.ir.ops import Attention, Convolution, Map, Op, Rows
from gcompute.ir.ops.base import live
from gcompute.passes.ops.use_def import UseDefIndex


def with_attention(ops: Sequence[Op], kept: Collection[Storage]) -> list[Op]:
    if not any(isinstance(op, Rows) for op in ops):
        return list(ops)
    index, graph = UseDefIndex(ops, kept), Graph()
    for op in ops:
        if attention := _match(index, op):
            graph.label = attention.label
            graph.add(attention.replace(k=graph.packed(attention.k), v=graph.packed(attention.v)))
        else:
            graph.ops.append(op)
    return live(graph.ops, kept)


def _producer(index: UseDefIndex, view: View) -> Op | None:
    """The op whose whole result is this view, if nothing else uses that result."""
    op = index.sole_producer(view.storage)
    return op if op and op.out.size == view.unbroadcast().size else None


def _match(index: UseDefIndex, mixing: Op) -> Attention | None:
    """`mixing` would be the product with v, and `scoring` that of q and k."""
    if not _is_product(mixing):
        return None
    softmax = _producer(index, mixing.x)
    if not isinstance(softmax, Rows) or softmax.kind != "softmax":
        return None
    zero_if = "nan" if _zeroes_nan(softmax.epilogue) else ""
    whole_rows = softmax.across and softmax.row_length == softmax.out.shape[-1] == mixing.in_channels
    scoring = _producer(index, softmax.x) if whole_rows and (zero_if or softmax.epilogue is Result.FLOAT) else None
    if not _is_product(scoring):
        return None
    # Seen with the scores' axes, each op must read just what the one before wrote.
    scores = scoring.out
    through = in_coordinates_of(scores, softmax.x, (softmax.x, softmax.out))
    if not through or through[softmax.x] != scores or mixing.x.try_reshape(scores.shape) != through[softmax.out]:
        return None
    leading, ending = scores.shape[:-1], (mixing.out, mixing.w, *ex.views(mixing.epilogue))
    moved = {view: view.try_reshape((*leading, *view.shape[mixing.outer :])) for view in ending}
    if not all(moved.values()) or (w := moved[mixing.w]) is None or w.strides[-3]:
        return None

    q, q_scale = _source(index, scoring.x)
    k, k_scale = _source(index, scoring.w.at(-3, 0).move(-1, -2))
    v, v_scale = _source(index, w.at(-3, 0))
    score = _scaled(scoring.epilogue, q_scale * k_scale)
    epilogue = _scaled(ex.map_views(mixing.epilogue, lambda view: moved[view] or view), v_scale)
    label = scoring.label + softmax.label + mixing.label
    return Attention(
        out=moved[mixing.out] or scores, epilogue=epilogue, label=label, q=q, k=k, v=v, score=score, zero_if=zero_if
    )


def _source(index: UseDefIndex, view: View) -> tuple[View, float]:
    """What a view is a copy or a multiple of, and the factor. It goes as far back as keeps the rows packed."""
    best, factor = (view, 1.0), 1.0
    while isinstance(op := _producer(index, view), Map):
        source, scale = _as_multiple(op.epilogue)
        if not isinstance(source, View):
            break
        own = view.unbroadcast()
        moved = in_coordinates_of(own, op.out, (op.out, source))
        if not moved or moved[op.out] != own:
            break
        view, factor = moved[source].broadcast(view.shape), factor * scale
        best = (view, factor) if view.is_packed else best
    return best


def _is_product(op: Op | None) -> TypeGuard[Convolution]:
    """Whether it multiplies matrices of floats: the right one is the same for every row of the left."""
    if type(op) is not Convolution or op.slides or not op.outer or op.result is not Result.FLOAT:
        return False
    return not op.w.strides[-3] and bool(op.in_channels)


def _as_multiple(expr: Expr) -> tuple[Expr, float]:
    if isinstance(expr, Call) and expr.name == "mul" and isinstance(factor := expr.args[1], float):
        return expr.args[0], factor
    return expr, 1.0


def _zeroes_nan(epilogue: Expr) -> bool:
    if not isinstance(epilogue, Call) or epilogue.name != "where" or epilogue.args[1:] != (0.0, Result.FLOAT):
        return False
    test = epilogue.args[0]
    return isinstance(test, Call) and (test.name, test.args) == ("is_nan", (Result.FLOAT,))


def _scaled(epilogue: Expr, factor: float) -> Expr:
    return epilogue if factor == 1 else ex.with_result(epilogue, ex.call("mul", Result.FLOAT, factor))
