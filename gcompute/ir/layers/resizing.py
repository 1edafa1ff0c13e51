"""Resizing, by ONNX's definitions. The host works out which inputs each output reads, and with what weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gcompute.core import expressions as ex
from gcompute.core.errors import UnsupportedError
from gcompute.core.views import View
from gcompute.ir.graph import Graph
from gcompute.ir.rules import Table

MODES = ("nearest", "linear", "cubic")
COORDINATES = ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "half_pixel_symmetric")
ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Stretch(NamedTuple):
    """What becomes of one axis. A float32 scale makes the positions float32, as they are in ONNX Runtime."""

    size: int
    scale: float | np.float32
    crop: tuple[float, float] = (0.0, 1.0)


@dataclass(frozen=True)
class Sampling:
    mode: str = "nearest"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    antialias: bool = False
    exclude_outside: bool = False
    cubic_a: float = -0.75
    outside: float = 0.0  # what a crop reads beyond the input

    def positions(self, n: int, stretch: Stretch) -> np.ndarray:
        m, scale, (start, end) = stretch
        i = np.arange(m, dtype=np.result_type(scale))
        match self.coordinates:
            case "asymmetric":
                return i / scale
            case "tf_half_pixel_for_nn":
                return (i + 0.5) / scale
            case "align_corners":
                return i * (n - 1) / max(m - 1, 1)
            case "tf_crop_and_resize":
                return start * (n - 1) + (
                    i * (end - start) * (n - 1) / (m - 1) if m > 1 else i + (end - start) * (n - 1) / 2
                )
            case "half_pixel_symmetric":
                return n / 2 * (1 - m / (n * scale)) + (i + 0.5) / scale - 0.5
            case "pytorch_half_pixel" if m == 1:
                return i
            case "half_pixel" | "pytorch_half_pixel":
                return (i + 0.5) / scale - 0.5
        raise UnsupportedError(f"the coordinate mode {self.coordinates!r} is not supported")

    def _weights(self, distance: np.ndarray) -> np.ndarray:
        if self.mode == "linear":
            return np.maximum(1 - distance, 0)
        a, d = self.cubic_a, np.minimum(distance, 2)
        return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2)

    def table(self, n: int, stretch: Stretch) -> Table:
        positions = self.positions(n, stretch).astype(np.float64).round(9)[:, None]
        beyond = (self.coordinates == "tf_crop_and_resize") & ((positions < 0) | (positions > n - 1))
        if self.mode == "nearest":
            return Table(np.where(beyond, -1, ROUNDINGS[self.rounding](positions).clip(0, n - 1)).astype(np.int32))
        squeeze = min(float(stretch.scale), 1) if self.antialias else 1
        reach = math.ceil((1 if self.mode == "linear" else 2) / squeeze)
        index = np.floor(positions).astype(np.int32) + np.arange(1 - reach, reach + 1, dtype=np.int32)
        weights = self._weights(np.abs(index - positions) * squeeze)
        if self.exclude_outside:
            weights *= beyond | ((index >= 0) & (index < n))
        return Table(np.where(beyond, -1, index.clip(0, n - 1)), weights / weights.sum(1, keepdims=True))


def resize(graph: Graph, x: View, stretches: dict[int, Stretch], sampling: Sampling) -> View:
    shape = [stretches[a].size if a in stretches else n for a, n in enumerate(x.shape)]
    empty = View.new(shape, x.dtype)  # also refuses what is too large
    if not empty.size:
        return empty
    if not x.size:
        raise ValueError(f"an empty tensor, {x.shape}, cannot be resized to {tuple(shape)}")
    changing = sorted(
        (a for a, s in stretches.items() if s != (x.shape[a], 1, (0, 1))), key=lambda a: stretches[a].scale
    )
    tables = {axis: sampling.table(x.shape[axis], stretches[axis]) for axis in changing}
    if sampling.mode == "nearest":
        return graph.gather(x, tables, sampling.outside)
    x = graph.map(ex.as_float(x))
    for axis, table in tables.items():
        x = graph.gather(x, {axis: table}, sampling.outside)
    return x
