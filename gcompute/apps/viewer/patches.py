"""Finds where a layer's values lie in the picture: a transformer's tokens are its patches."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from gcompute.core import Shape
from gcompute.core.geometry import ceil_div

_MOST_SPECIAL = 9  # tokens that are no patch: a class token, and up to eight registers
_PATCH_SIDES = 16, 14, 8, 32, 4, 7  # for a network that cuts its patches without a convolution


class Tokens(NamedTuple):
    axis: int
    special: int  # how many come before the patches
    grid: tuple[int, int]  # rows and columns


class Grids:
    """The sizes at which a network looks at its input."""

    def __init__(self, convolved: Iterable[Shape], size: tuple[int, int]) -> None:
        """`convolved` are the shapes that its convolutions give, and `size` the input's height and width."""
        self._own = [(shape[2], shape[3]) for shape in convolved if len(shape) == 4]
        self._own = self._own or [(size[0] // side, size[1] // side) for side in _PATCH_SIDES]
        # Swin merges neighbouring patches.
        merged = [(ceil_div(rows, n), ceil_div(columns, n)) for rows, columns in self._own for n in (2, 4, 8)]
        self._all = [grid for grid in dict.fromkeys([*self._own, *merged, size]) if min(grid) > 1]

    def is_channels_last(self, shape: Shape) -> bool:
        return len(shape) == 4 and shape[1:3] in self._all and shape[2:] not in self._all

    def tokens(self, shape: Shape) -> Tokens | None:
        """Along the first axis that would do. Of equal ones it is the last, so that a row of attention is a map."""
        if len(shape) < 2 or (len(shape) == 4 and (shape[2:] in (*self._own, (1, 1)) or self.is_channels_last(shape))):
            return None
        found = [
            Tokens(axis, special, grid)
            for grid in self._all
            for axis in range(len(shape))
            if 0 <= (special := shape[axis] - math.prod(grid)) <= _MOST_SPECIAL
            if grid in self._own or (special == 0 and shape[0] == 1 and shape[2:] not in self._all)  # not a window
            if len(shape) > 2 or 1 not in shape  # not a row of scores
        ]
        return min(found, key=lambda t: (t.grid not in self._own, shape.index(shape[t.axis]), -t.axis), default=None)
