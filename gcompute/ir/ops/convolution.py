"""Convolutions and matrix products."""

import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, ClassVar, Self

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
    exact: bool = False  # its floats are whole numbers, and no fast math may round their sums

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

    def plain(self, **changes: Any) -> "Convolution":
        """An ordinary convolution with the same axes, from one of the special kinds."""
        return Convolution(**{field.name: getattr(self, field.name) for field in fields(Convolution)} | changes)

    @property
    def _channel_alignment(self) -> int:
        """The input channels can be split at its multiples."""
        return 4

    def _some_channels(self, start: int, stop: int) -> Self:
        return self.replace(x=self.x.slice(-1, start, stop), w=self.w.slice(-2, start, stop))

    def sequential_parts(self) -> Sequence[Op] | None:
        if self.taps > 1 or self.in_channels <= self._channel_alignment:
            return super().sequential_parts()
        middle = round_up(self.in_channels // 2, self._channel_alignment)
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
        repeated = self.map_views(lambda view: view.broadcast((whole, *view.shape)))
        ops: list[Op] = [repeated.replace(out=out, epilogue=self.result, x=x, w=w, index_maps=(None, *self.index_maps))]
        if rest:
            out = partials.slice(0, whole, None).resplit(0)
            ops.append(self._some_channels(whole * length, self.in_channels).replace(out=out, epilogue=self.result))
        return [*ops, Reduction(out=self.out, epilogue=self.epilogue, source=partials.move(0, -2), combine="add")]


class ByteConvolution(Convolution):
    """Of `x - zero`, where x is bytes, with constant int8 weights. `zero` may vary along the leading axes only."""

    INPUTS = ("x", "w", "zero")
    SLICED = ("zero",)

    zero: View | int


class StridedProduct(Convolution):
    """A matrix product whose x is not packed: each of its channels is the first lane of a texel."""


class BlockedProduct(Convolution):
    """A product of floats with `(integers - zero) * scale`, where each `block` of channels has a scale for each filter.

    w is (*leading, words, K): constant unsigned integers of `bits` bits, with the earlier channels in the lower bits.
    """

    INPUTS = ("x", "w", "scales")
    SLICED = ("scales",)
    SETTINGS = ("bits", "block")
    BLOCK_UNIT: ClassVar[int] = 16  # a block is a multiple of this, so no word lies in two

    scales: View  # (*leading, blocks, K)
    zero: float | None  # if it is None, each row of scales is followed by a row of zero points
    bits: int
    block: int
    peak: float  # about the largest magnitude of a weight

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def _channel_alignment(self) -> int:
        return self.block if self.block < self.in_channels else self.BLOCK_UNIT

    def _some_channels(self, start: int, stop: int) -> Self:
        rows = 2 if self.zero is None else 1
        return self.replace(
            x=self.x.slice(-1, start, stop),
            w=self.w.slice(-2, start // self.per_word, ceil_div(stop, self.per_word)),
            scales=self.scales.slice(-2, rows * (start // self.block), rows * ceil_div(stop, self.block)),
        )
