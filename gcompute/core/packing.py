"""Copying on the host between a user's array and the device's layout."""

import math
from functools import lru_cache

import numpy as np

from gcompute.core.geometry import Shape

_SMALL = 1 << 15  # elements of a transposing copy that stay in the cache without help
_SLAB = 1 << 13  # elements of a larger one that are copied together
_LINES = 600  # cache lines of the source that may be in use at once
_PAGE = 4096  # bytes; rows that lie a multiple of this apart compete for the same few cache lines


def transfer(target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source`, quick even when one is channels-first in memory and the other channels-last."""
    if target.size <= 1024 or target.dtype != source.dtype:
        target[...] = source
        return
    if target.itemsize == 2:  # NumPy's strided loops for plain integers are its quickest
        target, source = target.view(np.uint16), source.view(np.uint16)
    inner = _axes(target.shape, target.strides)[0]
    if target.shape[inner] < 8:  # a short inner loop costs more than a pass for each channel
        for plane, values in zip(target.swapaxes(inner, 0), source.swapaxes(inner, 0), strict=True):
            plane[...] = values
    elif _stays_cached(target.shape, target.strides, source.strides):
        target[...] = source
    else:
        _tiled(target, source)


@lru_cache(maxsize=256)
def _axes(shape: Shape, strides: Shape) -> list[int]:
    """Those longer than 1, from the innermost in memory to the outermost."""
    return sorted((axis for axis, n in enumerate(shape) if n > 1), key=lambda axis: abs(strides[axis]))


@lru_cache(maxsize=256)
def _stays_cached(shape: Shape, target_strides: Shape, source_strides: Shape) -> bool:
    """Whether a copy in the target's order finds a line of the source still cached when it comes back to it."""
    order = _axes(shape, target_strides)
    between = order[: order.index(_axes(shape, source_strides)[0])]
    compete = any(not source_strides[axis] % _PAGE for axis in between)
    return not compete and math.prod(shape[axis] for axis in between) <= _LINES


def _tiled(target: np.ndarray, source: np.ndarray) -> None:
    """Copy in slabs of the source, so that each of its cache lines is fetched once."""
    if source.size <= _SMALL or source.size == max(source.shape):
        target[...] = source
        return
    outer, target_axes = _axes(source.shape, source.strides)[-1], _axes(target.shape, target.strides)
    target, source = target.swapaxes(outer, 0), source.swapaxes(outer, 0)
    if outer == target_axes[-1] and source.size > _SMALL * len(source):
        for part, values in zip(target, source, strict=True):
            _tiled(part, values)
        return
    step = max(_SLAB * len(source) // source.size, 1)
    if outer == target_axes[0]:  # the slab is NumPy's inner loop, which is slow to start
        step = 64 if source.strides[0] % _PAGE else max(8 * _SLAB * len(source) // source.size, 1)
    for start in range(0, len(source), step):
        target[start : start + step] = source[start : start + step]
