"""The dtypes that tensors have, and conversion of arrays to them."""

import sys
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

FLOAT32, FLOAT16 = np.dtype("float32"), np.dtype("float16")
INT8, UINT8, INT32, INT64 = np.dtype("int8"), np.dtype("uint8"), np.dtype("int32"), np.dtype("int64")
FLOATS = ("float32", "float16", "bfloat16")
DTYPES = (*FLOATS, "int8", "int32", "uint8")
# Models have these too. Their values are held in wider dtypes.
SMALL_INTEGERS = ("int4", "uint4", "int2", "uint2")
SMALL_FLOATS = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn")
_SAFE = {"float32": 3.4e38, "float16": 65504, "bfloat16": 3.38e38}  # magnitudes that are sure to fit


@cache
def name_of(dtype: np.dtype) -> str:
    """`dtype.name`, which NumPy works out slowly each time."""
    return dtype.name


def as_dtype(dtype: Any, names: tuple[str, ...] = DTYPES) -> np.dtype:
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes  # slow to import

        return np.dtype(ml_dtypes.bfloat16)
    with suppress(TypeError):
        if np.dtype(dtype).name in names:
            return np.dtype(np.dtype(dtype).type)  # in the machine's byte order
    raise ValueError(f"dtype must be one of {', '.join(names)}; got {dtype!r}")


def is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "biu" or name_of(dtype) in SMALL_INTEGERS


def limits_of(dtype: np.dtype) -> tuple[int, int]:
    """The lowest and the highest value of an integer dtype."""
    name = name_of(dtype)
    bits = 1 if name == "bool" else int(name.rpartition("t")[2])
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if name.startswith("int") else (0, (1 << bits) - 1)


def held_in(dtype: np.dtype) -> np.dtype:
    """The tensor dtype for a model's integers, if they fit 32 bits."""
    return INT32 if dtype.itemsize > 1 else INT8 if limits_of(dtype)[0] else UINT8


def _from_torch(tensor: Any) -> np.ndarray:
    """On any device, and whether or not it has a gradient. NumPy cannot take bfloat16 but as bits."""
    if str(tensor.dtype) != "torch.bfloat16":
        return tensor.numpy(force=True)
    return tensor.detach().view(sys.modules["torch"].int16).numpy(force=True).view(as_dtype("bfloat16"))


def as_numbers(array: ArrayLike, name: str = "array") -> np.ndarray:
    if type(array) is np.ndarray and array.dtype.kind in "biuf":
        return array
    if np.ma.is_masked(array):
        raise TypeError(f"{name} has masked values, which a tensor cannot hold; use its filled() method")
    if hasattr(array, "requires_grad") and hasattr(array, "detach"):
        array = _from_torch(array)
    only_dlpack = hasattr(array, "__dlpack__") and not hasattr(array, "__array__")
    values = np.from_dlpack(array) if only_dlpack else np.asarray(array)  # type: ignore[call-overload]
    if values.dtype.kind not in "biuf" and values.dtype.name not in ("bfloat16", *SMALL_INTEGERS, *SMALL_FLOATS):
        raise TypeError(f"{name} must hold real numbers; got dtype {values.dtype}")
    return values


def natural_dtype(dtype: np.dtype) -> np.dtype:
    """The tensor dtype that an array gets when none is asked for."""
    if dtype.name in DTYPES and dtype != UINT8:
        return as_dtype(dtype)
    return working_dtype(dtype)


def working_dtype(dtype: np.dtype) -> np.dtype:
    """What shaders compute such values in."""
    return INT32 if is_integer(dtype) else FLOAT32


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
