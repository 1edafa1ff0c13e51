"""The host side of a tensor: dtype conversion, and copying between a user's array and the blocked layout."""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

FLOAT32, FLOAT16, INT8, INT32 = np.dtype("float32"), np.dtype("float16"), np.dtype("int8"), np.dtype("int32")
FLOATS = ("float32", "float16", "bfloat16")
DTYPES = (*FLOATS, "int8", "int32")
_SAFE = {"float32": 3.4e38, "float16": 65504, "bfloat16": 3.38e38}  # magnitudes that are sure to fit
_TILE = 1 << 16  # elements of a transposing copy that stay in the cache together


def as_dtype(dtype: Any, names: tuple[str, ...] = DTYPES) -> np.dtype:
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes  # slow to import

        return np.dtype(ml_dtypes.bfloat16)
    with suppress(TypeError):
        if np.dtype(dtype).name in names:
            return np.dtype(np.dtype(dtype).type)  # in the machine's byte order
    raise ValueError(f"dtype must be one of {', '.join(names)}; got {dtype!r}")


def is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "biu"


def as_numbers(array: ArrayLike, name: str = "array") -> np.ndarray:
    if np.ma.is_masked(array):
        raise TypeError(f"{name} has masked values, which a tensor cannot hold; use its filled() method")
    values = np.asarray(array)
    if values.dtype.kind not in "biuf" and values.dtype.name != "bfloat16":
        raise TypeError(f"{name} must hold real numbers; got dtype {values.dtype}")
    return values


def natural_dtype(dtype: np.dtype) -> np.dtype:
    """The tensor dtype that an array gets when none is asked for."""
    return as_dtype(dtype) if dtype.name in DTYPES else INT32 if is_integer(dtype) else FLOAT32


def convert(array: ArrayLike, dtype: np.dtype, name: str = "array") -> np.ndarray:
    """The array in a tensor dtype. Floats round to nearest; a finite value that does not fit is an error."""
    values = as_numbers(array, name)
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
        if is_integer(dtype):
            lost = result != values
        elif not values.size or max(float(values.max()), -float(values.min())) <= _SAFE.get(dtype.name, 0):
            return result
        else:
            lost = np.isfinite(values) & ~np.isfinite(result)
    if lost.any():
        raise ValueError(f"{name} holds {values[lost].flat[0]}, which does not fit {dtype.name}")
    return result


def portable(array: np.ndarray) -> np.ndarray:
    """For a .npy file, which cannot say bfloat16."""
    return array.astype(FLOAT32) if array.dtype.name == "bfloat16" else array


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
