"""A layer's tensor as a stack of 2-D maps, with statistics that are computed on the device."""

import math
from functools import cache

import numpy as np

from gcompute.apps.viewer.patches import Tokens
from gcompute.apps.viewer.subjects import ShownLayer
from gcompute.core import FLOAT32
from gcompute.core import expressions as ex
from gcompute.functions.base import Function, Setup
from gcompute.ir.lowering.reduction import reduce
from gcompute.runtime.device import Tensor

SEQUENTIAL, DIVERGING = ("viridis", "inferno", "gray"), ("coolwarm", "PuOr")


@cache
def colours(name: str) -> np.ndarray:
    """256 RGB bytes."""
    import matplotlib

    return matplotlib.colormaps[name](np.linspace(0, 1, 256), bytes=True)[:, :3]


class _Statistics(Function):
    def configure(self, maps: Tensor) -> Tensor:
        """For each map: the least, greatest and mean finite value, and whether any value is not finite."""
        setup = Setup(maps)

        def finite_or(other: float) -> ex.Expr:
            return ex.call("finite_or", ex.as_float(setup.x), other)

        invalid = ex.call("sub", finite_or(1.0), finite_or(0.0))
        figures = ("min", finite_or(math.inf)), ("max", finite_or(-math.inf)), ("mean", finite_or(0.0))
        rows = [reduce(setup, x, op, (1, 2)) for op, x in (*figures, ("max", invalid))]
        return self._install(setup, setup.concat([row.reshape((1, row.size)) for row in rows], 0), None, None, FLOAT32)


class _OnGrid(Function):
    def configure(self, x: Tensor, tokens: Tokens) -> Tensor:
        """A map of the patches for each place along the other axes."""
        setup = Setup(x)
        patches = setup.x.slice(tokens.axis, tokens.special, None).move(tokens.axis, -1)
        count = math.prod(patches.shape[:-1])
        return self._install(setup, setup.reshape(patches, (1, count, *tokens.grid)), None, None)


class Maps:
    """`tensor` is (C, H, W): tokens on their grid, the first of a batch, the middle of a volume, or single pixels."""

    def __init__(self, layer: ShownLayer) -> None:
        self._on_grid = _OnGrid()
        source = self._on_grid.configure(layer.tensor, layer.tokens) if layer.tokens else layer.tensor
        view = source.view.move(-1, 1) if layer.channels_last else source.view
        view = view.slice(0, 0, 1).resplit(0) if view.rank > 1 else view.reshape((view.size,))
        while view.rank > 3:
            view = view.slice(1, view.shape[1] // 2, view.shape[1] // 2 + 1).resplit(1)
        view = view.reshape({1: (view.size, 1, 1), 2: (1, *view.shape), 3: view.shape}[view.rank])
        self.layer, self.tensor = layer, Tensor(source.device, view, block=source.block)
        self.count, self.height, self.width = view.shape
        self.noun, self.updates = "head" if layer.attention else "channel", 0
        self._statistics = _Statistics()
        self._figures = self._statistics.configure(self.tensor)
        self.update()

    def update(self) -> None:
        if self.layer.tokens:
            self._on_grid.run()
        self._statistics.run()
        self.updates += 1
        low, high, self.mean, invalid = self._figures.numpy()
        self.low, self.high = (np.where(low <= high, bound, 0) for bound in (low, high))
        self.invalid = invalid > 0
        self.dead = (self.low == 0) & (self.high == 0) & ~self.invalid

    def ranges(self, per_channel: bool, diverging: bool) -> np.ndarray:
        """For each channel, the values at the two ends of the colour map. A diverging one has zero in the middle."""
        low, high = self.low, self.high
        if not per_channel or self.height * self.width == 1:
            low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
        if diverging:
            high = np.maximum(abs(low), abs(high))
            low = -(high := np.where(high > 0, high, 1))
        return np.stack([low, high], 1)
