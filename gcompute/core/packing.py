"""Copying on the host between a user's array and the device's layout."""

import numpy as np

_SMALL = 1 << 15  # elements of a transposing copy that stay in the cache without help
_SLAB = 1 << 13  # elements of a larger one that are copied together
_PAGE = 4096  # bytes; rows that lie a multiple of this apart compete for the same few cache lines


def transfer(target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source`, quick even when one is channels-first in memory and the other channels-last."""
    if target.size > 1024 and target.dtype == source.dtype:
        bits = f"u{target.itemsize}"  # NumPy's strided loops for plain integers are its quickest
        target, source = target.view(bits).squeeze(), source.view(bits).squeeze()
        inner = _axes(target)[0]
        if target.shape[inner] < 8:  # a short inner loop costs more than a pass for each channel
            for plane, values in zip(np.moveaxis(target, inner, 0), np.moveaxis(source, inner, 0), strict=True):
                plane[...] = values
            return
        if abs(source.strides[inner]) > source.itemsize:
            _tiled(target, source)
            return
    target[...] = source


def _axes(array: np.ndarray) -> list[int]:
    """From the innermost in memory to the outermost."""
    strides = array.strides
    return sorted(range(array.ndim), key=lambda axis: abs(strides[axis]))


def _tiled(target: np.ndarray, source: np.ndarray) -> None:
    """Copy in slabs of the source, so that each of its cache lines is fetched once."""
    if source.size <= _SMALL or source.ndim == 1:
        target[...] = source
        return
    outer, target_axes = _axes(source)[-1], _axes(target)
    target, source = np.moveaxis(target, outer, 0), np.moveaxis(source, outer, 0)
    if outer == target_axes[-1] and source.size > _SMALL * len(source):
        for part, values in zip(target, source, strict=True):
            _tiled(part, values)
        return
    step = max(_SLAB * len(source) // source.size, 1)
    if outer == target_axes[0]:  # the slab is NumPy's inner loop, which is slow to start
        step = 64 if source.strides[0] % _PAGE else max(8 * _SLAB * len(source) // source.size, 1)
    for start in range(0, len(source), step):
        target[start : start + step] = source[start : start + step]
