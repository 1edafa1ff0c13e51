"""Copying on the host between a user's array and the device's layout."""

import numpy as np

_TILE = 1 << 16  # elements of a transposing copy that stay in the cache together


def transfer(target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source`, quick even when one is channels-first in memory and the other channels-last."""
    if target.size > 1024 and target.dtype == source.dtype:
        bits = f"u{target.itemsize}"  # NumPy's strided loops for plain integers are its quickest
        target, source = target.view(bits).squeeze(), source.view(bits).squeeze()
        inner = int(np.argmin(np.abs(target.strides)))
        if target.shape[inner] < 8:  # a short inner loop costs more than a pass for each channel
            for plane, values in zip(np.moveaxis(target, inner, 0), np.moveaxis(source, inner, 0), strict=True):
                plane[...] = values
            return
        if abs(source.strides[inner]) > source.itemsize:
            _tiled(target, source)
            return
    target[...] = source


def _tiled(target: np.ndarray, source: np.ndarray) -> None:
    """Copy in slabs of the source, so that each of its cache lines is fetched once."""
    outer = int(np.argmax(np.abs(source.strides)))
    if source.size <= _TILE or outer == int(np.argmax(np.abs(target.strides))) == source.ndim - 1:
        target[...] = source
    elif outer == int(np.argmax(np.abs(target.strides))) and source.size > _TILE * source.shape[outer]:
        for part, values in zip(np.moveaxis(target, outer, 0), np.moveaxis(source, outer, 0), strict=True):
            _tiled(part, values)
    else:
        target, source = np.moveaxis(target, outer, 0), np.moveaxis(source, outer, 0)
        step = max(_TILE * len(source) // source.size, 1)
        for start in range(0, len(source), step):
            target[start : start + step] = source[start : start + step]
