"""Ops in which a rule for each axis says which inputs an output depends on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from gcompute.core.expressions import Result
from gcompute.core.geometry import Slide, with_item
from gcompute.core.views import View
from gcompute.ir.index_maps import Rule, narrow, overhangs
from gcompute.ir.ops.base import Op, carried, identity
from gcompute.ir.ops.elementwise import filled


@dataclass(frozen=True, eq=False, kw_only=True)
class IndexMapped(Op):
    INPUTS: ClassVar[tuple[str, ...]] = ("x",)

    x: View  # its axes match out's, by `index_maps`
    index_maps: tuple[Rule, ...]

    @property
    def blank(self) -> float:
        """The result where there is no input."""
        raise NotImplementedError

    def simplified(self) -> Op:
        if not self.x.size:
            return filled(self, self.blank)
        op, left = self._merged([rule is None for rule in self.index_maps[:-1]] + [False])
        return op.replace(index_maps=tuple([self.index_maps[axis] for axis in left]))

    def with_outer(self, count: int) -> Self:
        """With unit axes in front, up to so many leading axes."""
        extra = count - self.outer
        if extra <= 0:
            return self
        op = self.map_views(lambda view: view.reshape((1,) * extra + view.shape))
        return op.replace(index_maps=(None,) * extra + self.index_maps)

    def part(self, axis: int, start: int, stop: int) -> Self:
        rule, low, high = narrow(self.index_maps[axis], start, stop, self.x.shape[axis])
        op = super().part(axis, start, stop)
        return op.replace(x=self.x.slice(axis, low, high), index_maps=with_item(self.index_maps, axis, rule))


@dataclass(frozen=True, eq=False, kw_only=True)
class Sliding(IndexMapped):
    """Windows slide along some leading axes. On those, the weights have the window's length."""

    INPUTS: ClassVar[tuple[str, ...]] = ("x", "w")
    SETTINGS = ("index_maps", "combine")

    w: View | None = None
    combine: str = "add"  # how the terms of one result are put together

    @property
    def blank(self) -> float:
        return identity(self.combine, self.result is Result.INT)

    @property
    def slides(self) -> dict[int, Slide]:
        return {axis: rule for axis, rule in enumerate(self.index_maps) if type(rule) is Slide}

    @property
    def is_padded(self) -> bool:
        """Whether a window reaches past the input, or would at a slightly different size."""
        x, out = self.x.shape, self.out.shape
        return any(slide.after > 0 or overhangs(slide, x[a], out[a]) for a, slide in self.slides.items())

    @property
    def taps(self) -> int:
        return math.prod([rule.window for rule in self.index_maps if type(rule) is Slide])

    def simplified(self) -> Op:
        x, w, rules = self.x, self.w, list(self.index_maps)
        for axis, slide in self.slides.items():  # a window of one that stays inside the input is only a slice
            n = self.out.shape[axis]
            if slide.window == 1 and not overhangs(slide, x.shape[axis], n):
                x = x.slice(axis, -slide.before, (n - 1) * slide.stride + 1 - slide.before, slide.stride)
                w, rules[axis] = w and w.broadcast(with_item(w.shape, axis, n)), None
        return IndexMapped.simplified(self.replace(x=x, w=w, index_maps=tuple(rules)))

    def part(self, axis: int, start: int, stop: int) -> Self:
        op = super().part(axis, start, stop)
        if self.w and not isinstance(self.index_maps[axis], Slide):
            return op.replace(w=self.w.slice(axis, start, stop))
        return op

    def _some_taps(self, axis: int, start: int, stop: int) -> Self:
        slide = self.slides[axis]
        slide = slide._replace(window=stop - start, before=slide.before - start * slide.dilation)
        op = self.replace(
            w=self.w and self.w.slice(axis, start, stop), index_maps=with_item(self.index_maps, axis, slide)
        )
        return op.part(axis, 0, self.out.shape[axis])

    def in_sequence(self) -> Sequence[Op] | None:
        for axis, (n, *_) in self.slides.items():
            if n > 1:
                return carried(self, self._some_taps(axis, 0, n // 2), self._some_taps(axis, n // 2, n), self.combine)
        return None
