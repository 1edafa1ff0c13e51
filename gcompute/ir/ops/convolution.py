"""Convolutions and matrix products."""

import math
from collections.abc import Sequence
from typing import Self

from gcompute.core import Shape, View
from gcompute.core import expressions as ex
from gcompute.core.geometry import ceil_div, round_up
from gcompute.ir.ops.base import Op, chained
from gcompute.ir.ops.index_mapped import Sliding
from gcompute.ir.ops.reduction import Reduction


class Convolution(Sliding):
    """x is (*leading, C) and w is (*leading, C, K).

    An axis along which w is broadcast counts pixels; any other counts groups.
    """

    PRIORITY = 3

    w: View

    @property
    def group_axes(self) -> Shape:
        strides = self.w.strides
        return tuple([a for a, index_map in enumerate(self.index_maps) if index_map is None and strides[a]])

    @property
    def pixel_axes(self) -> Shape:
        groups = self.group_axes
        return tuple([a for a in range(self.outer) if a not in groups])

    @property
    def groups(self) -> int:
        return math.prod([self.out.shape[a] for a in self.group_axes])

    @property
    def pixels(self) -> int:
        return math.prod(self.out.shape[:-1]) // self.groups

    @property
    def in_channels(self) -> int:
        """The input channels of a group."""
        return self.x.shape[-1]

    @property
    def flops(self) -> int:
        return 2 * self.out.size * self.taps * self.in_channels

    @property
    def iterations(self) -> int:
        return self.taps * (ceil_div(self.in_channels, 4) + 1)

    def _some_channels(self, start: int, stop: int) -> Self:
        return self.replace(x=self.x.slice(-1, start, stop), w=self.w.slice(-2, start, stop))

    def sequential_parts(self) -> Sequence[Op] | None:
        if self.taps > 1 or self.in_channels <= 4:
            return super().sequential_parts()
        middle = round_up(self.in_channels // 2, 4)
        first, second = self._some_channels(0, middle), self._some_channels(middle, self.in_channels)
        return chained(self, first, second, self.combine)

    def split_k(self, wanted: int) -> list[Op]:
        """About `wanted` partial sums over the input channels, in parallel, and then the reduction that adds them."""
        length = round_up(ceil_div(self.in_channels, wanted), 4)
        whole, rest = divmod(self.in_channels, length)
        partials = View.new((ceil_div(self.in_channels, length), *self.out.shape), ex.computed_in(self.result))

        def stacked(view: View, axis: int) -> View:
            return view.slice(axis, 0, whole * length).resplit(axis, whole, length).move(axis % view.rank, 0)

        x, w, out = stacked(self.x, -1), stacked(self.w, -2), partials.slice(0, 0, whole)
        ops: list[Op] = [self.replace(out=out, epilogue=self.result, x=x, w=w, index_maps=(None, *self.index_maps))]
        if rest:
            out = partials.slice(0, whole, None).resplit(0)
            ops.append(self._some_channels(whole * length, self.in_channels).replace(out=out, epilogue=self.result))
        return [*ops, Reduction(out=self.out, epilogue=self.epilogue, source=partials.move(0, -2), combine="add")]


class ByteConvolution(Convolution):
    """Of `x - zero`, where x is bytes, with constant int8 weights. `zero` may vary along the leading axes only."""

    INPUTS = ("x", "w", "zero")
    SLICED = ("zero",)

    zero: View | int
