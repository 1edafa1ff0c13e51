"""The six kinds of work that kernels do. Every layer is built from these.

A problem's axes are in the order that suits memory: `out` is written in texels along its last axis, and the
others are its *leading* axes. Each result passes through `tail`, an elementwise expression, on its way to `out`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from gcompute.core import expressions as ex
from gcompute.core.expressions import Expr, Result
from gcompute.core.geometry import Shape, Slide, ceil_div, round_up
from gcompute.core.packing import FLOAT32, INT32
from gcompute.core.views import View
from gcompute.ir.rules import Mixed, Repeat, Rule, Table, narrow, overhangs


def identity(combine: str, integer: bool) -> float:
    """The value that leaves a sum, product, maximum or minimum unchanged."""
    if integer:
        return {"add": 0, "mul": 1, "max": -(2**31), "min": 2**31 - 1}[combine]
    return {"add": 0.0, "mul": 1.0, "max": -math.inf, "min": math.inf}[combine]


def result_of(source: Expr) -> Result:
    return Result.INT if ex.is_integer(source) else Result.FLOAT


def working_dtype(source: Expr) -> np.dtype:
    return INT32 if ex.is_integer(source) else FLOAT32


def _put(values: tuple, index: int, value: object) -> tuple:
    index %= len(values)
    return (*values[:index], value, *values[index + 1 :])


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    out: View
    tail: Expr
    sources: tuple[Expr, ...] = ()  # their leading axes and last axis match out's, by `rules` for the first
    rules: tuple[Rule, ...] = ()  # one for each axis of out; left out, all are None
    combine: str = "add"  # how the terms of one result are put together
    label: tuple[str, ...] = ()  # the graph values that it computes; fusion joins them

    def __post_init__(self) -> None:
        if not self.rules:
            object.__setattr__(self, "rules", (None,) * self.out.rank)

    @property
    def rank(self) -> int:
        """The number of leading axes."""
        return self.out.rank - 1

    @cached_property
    def x(self) -> View:
        return ex.views(self.sources[0])[0]

    @cached_property
    def reads(self) -> list[View]:
        """The operands in memory. One that two expressions use is listed, and bound, twice."""
        return [view for root in (*self.sources, self.tail) for view in ex.views(root) if not view.storage.counting]

    @property
    def result(self) -> Result:
        return result_of(self.sources[0])

    @property
    def blank(self) -> float:
        """The result where there is no input."""
        return identity(self.combine, self.result is Result.INT)

    @property
    def slides(self) -> dict[int, Slide]:
        return {axis: rule for axis, rule in enumerate(self.rules) if isinstance(rule, Slide)}

    @property
    def padded_axes(self) -> Shape:
        return tuple(a for a, slide in self.slides.items() if overhangs(slide, self.x.shape[a], self.out.shape[a]))

    @property
    def taps(self) -> int:
        return math.prod(slide.window for slide in self.slides.values())

    @property
    def term_axes(self) -> Shape:
        """For each source, the axis that is summed over, if there is one."""
        return ()

    @property
    def terms(self) -> int:
        return self.x.shape[self.term_axes[0]] if self.term_axes else 1

    @property
    def flops(self) -> int:
        return self.out.size * self.taps * self.terms * max(len(self.sources), 1)

    @property
    def nbytes(self) -> int:
        """The least memory traffic that could do the work."""
        return sum(view.unbroadcast().size * view.dtype.itemsize for view in (self.out, *self.reads))

    @property
    def signature(self) -> str:
        """What decides which variant is fastest."""
        operands = [(view.shape, view.dtype.name, view.is_constant) for view in (self.out, *self.reads)]
        return f"{type(self).__name__} {self.combine} {self.rules} {operands}"

    def map_views(self, change: Callable[[View], View]) -> Self:
        sources = tuple(ex.map_views(source, change) for source in self.sources)
        return replace(self, out=change(self.out), tail=ex.map_views(self.tail, change), sources=sources)

    def simplified(self) -> Self:
        """The same work on as few axes as possible, which means cheaper indexing and fewer distinct shaders."""
        problem = self
        for axis in self.slides:
            problem = problem._without_trivial_slide(axis)
        for axis in reversed(range(self.rank)):
            if problem.rules[axis] is None:
                unit = problem.out.shape[axis] == 1
                if unit or (problem.rules[axis + 1] is None and problem._may_merge(axis)):
                    problem = problem._merged(axis)
        return problem

    def _may_merge(self, axis: int) -> bool:
        return axis + 1 < self.rank

    def _merged(self, axis: int) -> Self:
        """With an axis folded into the next, if every view allows it."""
        merged = {}
        for view in {self.out, *ex.views(*self.sources, self.tail)}:
            shape = (*view.shape[:axis], view.shape[axis] * view.shape[axis + 1], *view.shape[axis + 2 :])
            if not (new := view.try_reshape(shape)):
                return self
            merged[view] = new
        problem = self.map_views(merged.__getitem__)
        return replace(problem, rules=self.rules[:axis] + self.rules[axis + 1 :])

    def _without_trivial_slide(self, axis: int) -> Self:
        slide, n = self.slides[axis], self.out.shape[axis]
        if slide.window > 1 or axis in self.padded_axes:
            return self
        x = self.x.slice(axis, -slide.before, None, slide.stride).slice(axis, 0, n)
        weights = [w.broadcast(_put(w.shape, axis, n)) for w in ex.views(*self.sources[1:])]
        return replace(self, sources=(x, *weights), rules=_put(self.rules, axis, None))

    def with_rank(self, rank: int) -> Self:
        """With unit axes in front, up to `rank` leading axes."""
        extra = max(rank - self.rank, 0)
        problem = self.map_views(lambda view: view.reshape((1,) * extra + view.shape))
        return replace(problem, rules=(None,) * extra + self.rules)

    def part(self, axis: int, start: int, stop: int) -> Self:
        """The problem of outputs start to stop along an axis."""
        axis = -1 if axis == self.rank else axis
        cut = partial(View.slice, axis=axis, start=start, stop=stop)
        problem = replace(self, out=cut(self.out), tail=ex.map_views(self.tail, cut))
        if not self.sources:
            return problem
        rule, low, high = narrow(self.rules[axis], start, stop, self.x.shape[axis])
        first = ex.map_views(self.sources[0], partial(View.slice, axis=axis, start=low, stop=high))
        others = [w if isinstance(rule, Slide) else ex.map_views(w, cut) for w in self.sources[1:]]
        return replace(problem, sources=(first, *others), rules=_put(self.rules, axis, rule))

    def halves(self, axis: int) -> list[Self] | None:
        """Two independent problems, if the axis can be cut on a texel's edge."""
        n, rule = self.out.shape[axis], self.rules[axis]
        # Along a leading axis any cut will do, but one at a multiple of four leaves kernels' tiles whole.
        unit = 4 * rule.times if isinstance(rule, Repeat) else 4 if axis == self.rank or n > 8 else 1
        middle = round_up(ceil_div(n, 2), unit)
        return [self.part(axis, 0, middle), self.part(axis, middle, n)] if middle < n else None

    def _some_terms(self, start: int, stop: int) -> Self:
        pairs = zip(self.sources, self.term_axes, strict=True)
        cut = [ex.map_views(s, partial(View.slice, axis=a, start=start, stop=stop)) for s, a in pairs]
        return replace(self, sources=tuple(cut))

    def _some_taps(self, axis: int, start: int, stop: int) -> Self:
        slide = self.slides[axis]
        slide = slide._replace(window=stop - start, before=slide.before - start * slide.dilation)
        weights = [w.slice(axis, start, stop) for w in ex.views(*self.sources[1:])]
        problem = replace(self, sources=(self.x, *weights), rules=_put(self.rules, axis, slide))
        return problem.part(axis, 0, self.out.shape[axis])

    def in_sequence(self) -> Sequence[Problem] | None:
        """Two problems with half the terms each; the second takes up what the first left in scratch."""
        windows = [(axis, slide.window) for axis, slide in self.slides.items() if slide.window > 1]
        if windows:
            axis, n = windows[0]
            first, second = self._some_taps(axis, 0, n // 2), self._some_taps(axis, n // 2, n)
        elif self.terms > (unit := 4 if -1 in self.term_axes else 1):
            middle = round_up(self.terms // 2, unit)
            first, second = self._some_terms(0, middle), self._some_terms(middle, self.terms)
        else:
            return None
        carry = View.new(self.out.shape, working_dtype(self.result))
        tail = ex.with_result(self.tail, ex.op(self.combine, carry, self.result))
        return [replace(first, out=carry, tail=self.result), replace(second, tail=tail)]

    def in_parts(self, wanted: int) -> tuple[list[Self], Reduce]:
        """About `wanted` partial results, computed side by side, and the reduction that finishes them."""
        unit = 4 if -1 in self.term_axes else 1
        lengths = [round_up(ceil_div(self.terms, n), unit) for n in range(wanted, wanted + min(wanted, 64))]
        length = next((n for n in lengths if not self.terms % n), lengths[0])
        whole, rest = divmod(self.terms, length)
        partials = View.new((whole + bool(rest), *self.out.shape), working_dtype(self.result))

        def stack(view: View, axis: int) -> View:
            return view.slice(axis, 0, whole * length).resplit(axis, whole, length).move(axis % view.rank, 0)

        pairs = zip(self.sources, self.term_axes, strict=True)
        sources = tuple(ex.map_views(source, partial(stack, axis=axis)) for source, axis in pairs)
        out = partials.slice(0, 0, whole)
        parts = [replace(self, out=out, tail=self.result, sources=sources, rules=(None, *self.rules))]
        if rest:
            out = partials.slice(0, whole, None).resplit(0)
            parts.append(replace(self._some_terms(whole * length, self.terms), out=out, tail=self.result))
        return parts, Reduce(out=self.out, tail=self.tail, sources=(partials.move(0, -2),), combine=self.combine)


@dataclass(frozen=True, eq=False, kw_only=True)
class Map(Problem):
    """out = tail. Alone among problems, it may start inside a texel."""

    staging: bool = False  # it gathers a scattered operand for another problem

    def _may_merge(self, axis: int) -> bool:
        return axis + 1 < self.rank or (self.out.is_packed and not self.out.shape[-1] % 4)

    def halves(self, axis: int) -> list[Self] | None:
        lead, n = self.out.offset % 4, self.out.shape[axis]
        if axis == self.rank and lead and n > 4:
            return [self.part(axis, 0, 4 - lead), self.part(axis, 4 - lead, n)]
        return super().halves(axis)


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Problem):
    """Sources: x (*leading, C) and w (*leading, C, K), in which a slid axis has its window's length.

    An axis along which w is broadcast counts pixels; any other counts groups.
    """

    term_axes: ClassVar[Shape] = (-1, -2)

    @property
    def w(self) -> View:
        return ex.views(self.sources[1])[0]

    @property
    def group_axes(self) -> Shape:
        return tuple(a for a in range(self.rank) if self.rules[a] is None and self.w.strides[a])

    @property
    def pixel_axes(self) -> Shape:
        return tuple(a for a in range(self.rank) if a not in self.group_axes)

    @property
    def groups(self) -> int:
        return math.prod(self.out.shape[a] for a in self.group_axes)

    @property
    def pixels(self) -> int:
        return math.prod(self.out.shape[a] for a in self.pixel_axes)


@dataclass(frozen=True, eq=False, kw_only=True)
class Window(Problem):
    """A window over each channel alone. Sources: x (*leading, C) and, unless pooling, w (*leading, K)."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduce(Problem):
    """One source, (*leading, R, C): over R, or, if the last rule is Mixed (and R is 1), over C."""

    @property
    def across(self) -> bool:
        return isinstance(self.rules[-1], Mixed)

    @property
    def term_axes(self) -> Shape:
        return (-1 if self.across else -2,)


@dataclass(frozen=True, eq=False, kw_only=True)
class Gather(Problem):
    """One source, read through Tables on some leading axes. Only a lone Table may have weights."""

    fill: float = 0

    @property
    def tables(self) -> dict[int, Table]:
        return {axis: rule for axis, rule in enumerate(self.rules) if isinstance(rule, Table)}

    @property
    def taps(self) -> int:
        return max(table.index.shape[1] for table in self.tables.values())

    @property
    def blank(self) -> float:
        return int(self.fill) if self.result is Result.INT else float(self.fill)


@dataclass(frozen=True, eq=False, kw_only=True)
class Take(Problem):
    """out = flattened `whole` at the positions that the one source, a counter, gives."""

    whole: View

    @cached_property
    def reads(self) -> list[View]:
        return [self.whole, *(view for view in ex.views(self.tail) if not view.storage.counting)]

    @property
    def result(self) -> Result:
        return result_of(self.whole)

    def part(self, axis: int, start: int, stop: int) -> Self:
        problem = super().part(axis, start, stop)
        whole, index = self.whole, problem.x
        for outer in range(whole.rank):
            inner = math.prod(whole.shape[outer + 1 :])
            first, last = index.span[0] // inner, (index.span[1] - 1) // inner
            whole, index = (whole.slice(outer, first, last + 1), replace(index, offset=index.offset - first * inner))
            if first < last:
                break
        return replace(problem, whole=whole, sources=(index,))

    def in_sequence(self) -> Sequence[Problem] | None:
        """A lone texel whose elements lie far apart, fetched one by one."""
        if not 1 < self.out.size == self.out.shape[-1] <= 4:
            return None
        texel = View.new(self.out.shape, self.whole.dtype)
        steps: list[Problem] = []
        for lane in range(self.out.size):
            one = View.new((1,) * self.out.rank, self.whole.dtype)
            steps.append(replace(self.part(self.rank, lane, lane + 1), out=one, tail=self.result))
            steps.append(Map(out=texel.slice(-1, lane, lane + 1), tail=one))
        return [*steps, Map(out=self.out, tail=ex.with_result(self.tail, texel))]
