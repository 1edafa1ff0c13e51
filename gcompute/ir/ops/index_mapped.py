"""Ops in which an index map for each axis says which inputs an output depends on."""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

from gcompute.core import Result, Slide, View
from gcompute.core.geometry import with_item
from gcompute.ir.index_maps import IndexMap, overhangs, restricted
from gcompute.ir.ops.base import Op, chained, identity
from gcompute.ir.ops.elementwise import filled


class IndexMapped(Op):
    INPUTS: ClassVar[tuple[str, ...]] = ("x",)

    x: View  # its axes match out's, by `index_maps`
    index_maps: tuple[IndexMap, ...]

    @property
    def empty_result(self) -> float:
        """The result where there is no input."""
        raise NotImplementedError

    def simplified(self) -> Op:
        if not self.x.size:
            return filled(self, self.empty_result)
        op, left = self._merged([index_map is None for index_map in self.index_maps[:-1]] + [False])
        return op.replace(index_maps=tuple([self.index_maps[axis] for axis in left]))

    def with_outer(self, count: int) -> Self:
        """With unit axes in front, up to this many leading axes."""
        extra = count - self.outer
        if extra <= 0:
            return self
        op = self.map_views(lambda view: view.reshape((1,) * extra + view.shape))
        return op.replace(index_maps=(None,) * extra + self.index_maps)

    def part(self, axis: int, start: int, stop: int) -> Self:
        index_map, low, high = restricted(self.index_maps[axis], start, stop, self.x.shape[axis])
        op = super().part(axis, start, stop)
        return op.replace(x=self.x.slice(axis, low, high), index_maps=with_item(self.index_maps, axis, index_map))


class Sliding(IndexMapped):
    """Windows slide along some leading axes. On those, the weights have the window's length."""

    INPUTS: ClassVar[tuple[str, ...]] = ("x", "w")
    SETTINGS = ("index_maps", "combine")

    w: View | None = None
    combine: str = "add"  # how a window's values are reduced: add, mul, max or min

    @property
    def empty_result(self) -> float:
        return identity(self.combine, self.result is Result.INT)

    @property
    def slides(self) -> dict[int, Slide]:
        return {axis: index_map for axis, index_map in enumerate(self.index_maps) if type(index_map) is Slide}

    @property
    def is_padded(self) -> bool:
        """Whether a window reaches past the input, or would at a slightly different size."""
        x, out = self.x.shape, self.out.shape
        return any(slide.after > 0 or overhangs(slide, x[a], out[a]) for a, slide in self.slides.items())

    @property
    def taps(self) -> int:
        return math.prod([index_map.window for index_map in self.index_maps if type(index_map) is Slide])

    def simplified(self) -> Op:
        x, w, index_maps = self.x, self.w, list(self.index_maps)
        for axis, slide in self.slides.items():  # a window of one that stays inside the input is only a slice
            n = self.out.shape[axis]
            if slide.window == 1 and not overhangs(slide, x.shape[axis], n):
                x = x.slice(axis, -slide.before, (n - 1) * slide.stride + 1 - slide.before, slide.stride)
                w, index_maps[axis] = w and w.broadcast(with_item(w.shape, axis, n)), None
        return IndexMapped.simplified(self.replace(x=x, w=w, index_maps=tuple(index_maps)))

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

    def sequential_parts(self) -> Sequence[Op] | None:
        for axis, (n, *_) in self.slides.items():
            if n > 1:
                return chained(self, self._some_taps(axis, 0, n // 2), self._some_taps(axis, n // 2, n), self.combine)
        return None
