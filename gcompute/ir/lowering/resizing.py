"""Resizing, by ONNX's definitions. The host works out which inputs each output reads, and with what weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gcompute.core import UnsupportedError, View
from gcompute.core import expressions as ex
from gcompute.ir.graph import Graph
from gcompute.ir.index_maps import Table

MODES = ("nearest", "linear", "cubic")
COORDINATES = ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "half_pixel_symmetric")
# Each takes positions as whole numerators and their one denominator.
ROUNDINGS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "round_prefer_floor": lambda n, d: -((d - 2 * n) // (2 * d)),
    "round_prefer_ceil": lambda n, d: (2 * n + d) // (2 * d),
    "floor": lambda n, d: n // d,
    "ceil": lambda n, d: -(-n // d),
}
_HALF = Fraction(1, 2)


def as_fraction(number: float, dtype: np.dtype) -> Fraction:
    """A plain fraction that rounds to this float, if there is one: 3/10 for 0.3, so that ties stay ties."""
    for limit in (1000, 100_000):
        fraction = Fraction(float(number)).limit_denominator(limit)
        if dtype.type(float(fraction)) == number:
            return fraction
    return Fraction(float(number))


class Stretch(NamedTuple):
    """How one axis is resized."""

    size: int
    scale: Fraction
    crop: tuple[Fraction, Fraction] = (Fraction(0), Fraction(1))

    @staticmethod
    def to_size(old: int, new: int) -> Stretch:
        return Stretch(new, Fraction(new, max(old, 1)))


@dataclass(frozen=True)
class Sampling:
    mode: str = "nearest"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    antialias: bool = False
    exclude_outside: bool = False
    cubic_a: float = -0.75
    outside: float = 0.0  # what a crop reads beyond the input

    def _line(self, n: int, stretch: Stretch) -> tuple[Fraction, Fraction]:
        """Output i lies at `first + i * step` in the input."""
        m, scale, (start, end) = stretch
        step = 1 / scale
        match self.coordinates:
            case "asymmetric":
                return Fraction(0), step
            case "tf_half_pixel_for_nn":
                return step / 2, step
            case "align_corners":
                return Fraction(0), Fraction(n - 1, max(m - 1, 1))
            case "tf_crop_and_resize" if m == 1:
                return (start + end) * (n - 1) / 2, step
            case "tf_crop_and_resize":
                return start * (n - 1), (end - start) * (n - 1) / (m - 1)
            case "half_pixel_symmetric":
                return (n - m * step) / 2 + step / 2 - _HALF, step
            case "pytorch_half_pixel" if m == 1:
                return Fraction(0), step
            case "half_pixel" | "pytorch_half_pixel":
                return step / 2 - _HALF, step
        raise UnsupportedError(f"the coordinate mode {self.coordinates!r} is not supported")

    def _positions(self, n: int, stretch: Stretch) -> tuple[np.ndarray, int]:
        """A column of numerators, and their denominator."""
        first, step = self._line(n, stretch)
        denominator = math.lcm(first.denominator, step.denominator)
        start, gap = int(first * denominator), int(step * denominator)
        small = abs(start) + abs(gap) * stretch.size + n * denominator < 2**60
        return start + gap * np.arange(stretch.size, dtype=np.int64 if small else object)[:, None], denominator

    def _weights(self, distance: np.ndarray) -> np.ndarray:
        if self.mode == "linear":
            return np.maximum(1 - distance, 0)
        a, d = self.cubic_a, np.minimum(distance, 2)
        return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2)

    def table(self, n: int, stretch: Stretch) -> Table:
        numerators, denominator = self._positions(n, stretch)
        beyond = (self.coordinates == "tf_crop_and_resize") & ((numerators < 0) | (numerators > (n - 1) * denominator))
        if self.mode == "nearest":
            nearest = ROUNDINGS[self.rounding](numerators, denominator).clip(0, n - 1)
            return Table(np.where(beyond, -1, nearest).astype(np.int32))
        positions = (numerators / denominator).astype(np.float64)
        squeeze = min(float(stretch.scale), 1) if self.antialias else 1
        reach = math.ceil((1 if self.mode == "linear" else 2) / squeeze)
        index = np.floor(positions).astype(np.int32) + np.arange(1 - reach, reach + 1, dtype=np.int32)
        weights = self._weights(np.abs(index - positions) * squeeze)
        if self.exclude_outside:
            weights *= beyond | ((index >= 0) & (index < n))
        return Table(np.where(beyond, -1, index.clip(0, n - 1)), weights / weights.sum(1, keepdims=True))


def resize(graph: Graph, x: View, stretches: dict[int, Stretch], sampling: Sampling) -> View:
    shape = [stretches[a].size if a in stretches else n for a, n in enumerate(x.shape)]
    empty = View.new(shape, x.dtype, x.order)  # also refuses what is too large
    if not empty.size:
        return empty
    if not x.size:
        raise ValueError(f"an empty tensor, {x.shape}, cannot be resized to {tuple(shape)}")
    changing = [axis for axis, stretch in stretches.items() if stretch != (x.shape[axis], 1, (0, 1))]
    changing.sort(key=lambda axis: stretches[axis].scale)  # shrinking first leaves less work
    tables = {axis: sampling.table(x.shape[axis], stretches[axis]) for axis in changing}
    if sampling.mode == "nearest":
        return graph.gather(x, tables, sampling.outside)
    x = graph.map(ex.as_float(x))
    for axis, table in tables.items():
        x = graph.gather(x, {axis: table}, sampling.outside)
    return x
