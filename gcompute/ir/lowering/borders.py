"""Border fill."""

import numpy as np

from gcompute.core import View
from gcompute.core.geometry import Pads
from gcompute.core.views import check_size
from gcompute.ir.graph import Graph
from gcompute.ir.index_maps import Table


def pad(graph: Graph, x: View, pads: Pads, mode: str, value: float = 0) -> View:
    """`numpy.pad`, with one (before, after) pair for every axis."""
    check_size([n + sum(pair) for n, pair in zip(x.shape, pads, strict=True)], x.order, tileable=True)
    tables = {}
    for axis, (before, after) in enumerate(pads):
        if before or after:
            n = x.shape[axis]
            if not n and mode != "constant":
                raise ValueError(f"axis {axis} is empty, so only the constant mode can pad it; got {mode!r}")
            tables[axis] = Table(_sources(np.arange(-before, n + after, dtype=np.int32), n, mode)[:, None])
    return graph.gather(x, tables, value)


def _sources(positions: np.ndarray, n: int, mode: str) -> np.ndarray:
    if mode == "constant":
        return np.where((positions >= 0) & (positions < n), positions, -1)
    if mode == "edge" or n == 1:
        return positions.clip(0, n - 1)
    if mode == "wrap":
        return positions % n
    period = 2 * n - 2 if mode == "reflect" else 2 * n
    phase = positions % period
    return np.where(phase < n, phase, period - phase - (mode == "symmetric"))
