"""Border fill."""

from itertools import permutations

import numpy as np

from gcompute.core.geometry import Pads
from gcompute.core.views import View
from gcompute.ir.graph import Graph
from gcompute.ir.rules import Table


def pad(graph: Graph, x: View, pads: Pads, mode: str, value: float = 0) -> View:
    """`numpy.pad`, with one (before, after) pair for every axis."""
    View.new([n + sum(pair) for n, pair in zip(x.shape, pads, strict=True)], x.dtype)  # refuses what is too large
    tables = {}
    for axis, (before, after) in enumerate(pads):
        if before or after:
            n = x.shape[axis]
            if not n and mode != "constant":
                raise ValueError(f"axis {axis} is empty, so only the constant mode can pad it; got {mode!r}")
            tables[axis] = Table(_sources(np.arange(-before, n + after, dtype=np.int32), n, mode)[:, None])
    out = graph.gather(x, tables, value)
    if tables and mode == "constant" and value == 0:
        graph.zero_padded[out.storage] = out, x, pads
    return out


def unpadded(graph: Graph, x: View) -> tuple[View, Pads]:
    """If x, perhaps transposed, is zeros around an (N, C, *spatial) tensor: that tensor, and the spatial widths."""
    if x.storage in graph.zero_padded:
        padded, source, pads = graph.zero_padded[x.storage]
        for order in permutations(range(x.rank)) if x.rank == padded.rank else ():
            if padded.permute(order) == x and pads[order[0]] == pads[order[1]] == (0, 0):
                return source.permute(order), tuple(pads[axis] for axis in order[2:])
    return x, ((0, 0),) * (x.rank - 2)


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
