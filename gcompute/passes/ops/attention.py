"""Finds a product, a softmax and a product that are attention, however a model has reshaped and scaled them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import TypeGuard

from gcompute.core import expressions as ex
from gcompute.core.expressions import Expr, Op, Result
from gcompute.core.storage import Storage
from gcompute.core.views import View, in_coordinates_of
from gcompute.ir.graph import Graph
from gcompute.ir.ops.attention import Attention
from gcompute.ir.ops.base import Problem, live
from gcompute.ir.ops.convolution import Convolution
from gcompute.ir.ops.elementwise import Map
from gcompute.ir.ops.rows import Rows


def with_attention(steps: Sequence[Problem], kept: Collection[Storage]) -> list[Problem]:
    if not any(isinstance(step, Rows) for step in steps):
        return list(steps)
    finder = _Finder(steps, kept)
    return live([new for step in steps for new in _with_packed_keys(finder.attention(step)) or [step]], kept)


def _with_packed_keys(step: Attention | None) -> list[Problem]:
    if step is None or step.k.is_packed:
        return [step] if step else []
    graph = Graph()
    graph.label = step.label
    keys = graph.packed(step.k)
    return [*graph.steps, step.but(k=keys)]


class _Finder:
    def __init__(self, steps: Sequence[Problem], kept: Collection[Storage]) -> None:
        self._kept, self._readers = kept, Counter(view.storage for step in steps for view in step.reads)
        self._writers: dict[Storage, list[Problem]] = defaultdict(list)
        for step in steps:
            for view in step.writes:
                self._writers[view.storage].append(step)

    def _maker(self, view: View) -> Problem | None:
        """The one step that writes a view, if nothing else reads it."""
        storage, writers = view.storage, self._writers[view.storage]
        private = len(writers) == self._readers[storage] == 1 and storage not in self._kept
        return writers[0] if private and writers[0].out.size == view.unbroadcast().size else None

    def attention(self, mixing: Problem) -> Attention | None:
        if not _is_product(mixing):
            return None
        softmax = self._maker(mixing.x)
        if not isinstance(softmax, Rows) or softmax.kind != "softmax":
            return None
        zero_if = "nan" if _zeroes_nan(softmax.tail) else ""
        whole_rows = softmax.across and softmax.terms == softmax.out.shape[-1] == mixing.terms
        scoring = self._maker(softmax.x) if whole_rows and (zero_if or softmax.tail is Result.FLOAT) else None
        if not _is_product(scoring):
            return None
        # Seen with the scores' axes, each step must read just what the one before wrote.
        scores = scoring.out
        through = in_coordinates_of(scores, softmax.x, (softmax.x, softmax.out))
        if not through or through[softmax.x] != scores or mixing.x.try_reshape(scores.shape) != through[softmax.out]:
            return None
        leading, ending = scores.shape[:-1], (mixing.out, mixing.w, *ex.views(mixing.tail))
        moved = {view: view.try_reshape((*leading, *view.shape[mixing.outer :])) for view in ending}
        if not all(moved.values()) or (w := moved[mixing.w]) is None or w.strides[-3]:
            return None

        q, q_scale = self._source(scoring.x)
        k, k_scale = self._source(scoring.w.at(-3, 0).move(-1, -2))
        v, v_scale = self._source(w.at(-3, 0))
        score = _scaled(scoring.tail, q_scale * k_scale)
        tail = _scaled(ex.map_views(mixing.tail, lambda view: moved[view] or view), v_scale)
        label = scoring.label + softmax.label + mixing.label
        return Attention(
            out=moved[mixing.out] or scores, tail=tail, label=label, q=q, k=k, v=v, score=score, zero_if=zero_if
        )

    def _source(self, view: View) -> tuple[View, float]:
        """What a view is a copy or a multiple of, and the factor. It goes as far back as keeps the rows packed."""
        best, factor = (view, 1.0), 1.0
        while isinstance(step := self._maker(view), Map):
            source, scale = _as_multiple(step.tail)
            if not isinstance(source, View):
                break
            own = view.unbroadcast()
            moved = in_coordinates_of(own, step.out, (step.out, source))
            if not moved or moved[step.out] != own:
                break
            view, factor = moved[source].broadcast(view.shape), factor * scale
            best = (view, factor) if view.is_packed else best
        return best


def _is_product(step: Problem | None) -> TypeGuard[Convolution]:
    """Whether it multiplies matrices of floats: the right one is the same for every row of the left."""
    if type(step) is not Convolution or step.slides or not step.outer or step.result is not Result.FLOAT:
        return False
    return not step.w.strides[-3] and bool(step.terms)


def _as_multiple(expr: Expr) -> tuple[Expr, float]:
    if isinstance(expr, Op) and expr.name == "mul" and isinstance(factor := expr.args[1], float):
        return expr.args[0], factor
    return expr, 1.0


def _zeroes_nan(tail: Expr) -> bool:
    if not isinstance(tail, Op) or tail.name != "where" or tail.args[1:] != (0.0, Result.FLOAT):
        return False
    test = tail.args[0]
    return isinstance(test, Op) and (test.name, test.args) == ("is_nan", (Result.FLOAT,))


def _scaled(tail: Expr, factor: float) -> Expr:
    return tail if factor == 1 else ex.with_result(tail, ex.op("mul", Result.FLOAT, factor))
