"""Depthwise convolution and pooling."""

from gcompute.ir.index_maps import Repeat
from gcompute.ir.ops.index_mapped import Sliding


class Window(Sliding):
    """A window over each channel alone: x is (*leading, C) and, unless pooling, w is (*leading, K)."""

    PRIORITY = 2

    @property
    def multiplier(self) -> int:
        """How many output channels each input channel feeds."""
        return repeat.times if isinstance(repeat := self.index_maps[-1], Repeat) else 1

    @property
    def flops(self) -> int:
        return self.out.size * self.taps * (2 if self.w else 1)

    @property
    def iterations(self) -> int:
        return self.taps

    def _split_alignment(self, axis: int) -> int:
        return 4 * self.multiplier if axis == -1 else super()._split_alignment(axis)
