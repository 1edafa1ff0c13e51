"""Checks the caller's inputs, and converts them to what the device can read."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gcompute.core import FLOAT32, INT64, UINT8, Shape, dtypes
from gcompute.core.dtypes import DTYPES, FLOATS, as_numbers, name_of
from gcompute.core.views import channel_order, check_size
from gcompute.engine.inputs import Feed, Input
from gcompute.ir.lowering import int64
from gcompute.runtime.device import Device, Tensor

Given = np.ndarray | Tensor
Inputs = Mapping[str, ArrayLike | Tensor] | ArrayLike | Tensor
_AS_THEY_ARE = frozenset(DTYPES)  # arrays that the device can read with no conversion on the host


def by_name(specs: Mapping[str, Input], inputs: Inputs) -> Mapping[str, Any]:
    if type(inputs) is np.ndarray or not isinstance(inputs, Mapping):
        if len(specs) != 1:
            raise ValueError(f"inputs must be a dict with the keys {list(specs)}; got a lone array")
        return dict.fromkeys(specs, inputs)
    if inputs.keys() != specs.keys():
        raise ValueError(f"the model's inputs are named {list(specs)}; got {list(inputs)}")
    return inputs


def accepted(name: str, spec: Input, value: Any, device: Device | None) -> Given:
    """A tensor as it is, or an array in a dtype that the device can read."""
    if isinstance(value, Tensor):
        if value.device is not device:
            raise ValueError(f"input {name!r} is on another Device than the model; pass its numpy()")
        if not spec.static:
            _check(name, spec, value.shape, value.dtype)
            return value
    matches = type(value) is np.ndarray and value.dtype == spec.dtype
    array = value if matches else as_numbers(value, f"input {name!r}")
    _check(name, spec, array.shape, array.dtype)
    if matches and array.dtype == FLOAT32:
        return array
    if spec.static:
        return dtypes.convert(array, spec.dtype, f"input {name!r}")
    if not dtypes.is_integer(spec.dtype):
        ready = name_of(array.dtype) in FLOATS and array.dtype.isnative
        return array if ready else dtypes.convert(array, FLOAT32, f"input {name!r}")
    array = dtypes.convert(array, spec.dtype, f"input {name!r}")
    if array.dtype == bool:
        return array.view(UINT8)
    if name_of(array.dtype) in _AS_THEY_ARE:
        return array
    return array.astype(dtypes.held_in(array.dtype) if int64.fits_int32(array) else INT64)


def as_before(inputs: Inputs, feeds: Mapping[str, Feed]) -> Mapping[str, Any] | None:
    """The inputs by name, if they are arrays just like those that an earlier run took with no conversion."""
    named: Any = dict.fromkeys(feeds, inputs) if len(feeds) == 1 and type(inputs) is np.ndarray else inputs
    if type(named) is not dict or len(named) != len(feeds):
        return None
    for name, feed in feeds.items():
        value = named.get(name)
        if type(value) is not np.ndarray or value.shape != feed.shape or value.dtype != feed.dtype:
            return None
    return named


def takes_no_conversion(spec: Input, feed: Feed) -> bool:
    """Whether every array with the feed's shape and dtype is accepted as it is, whatever its values."""
    is_same_kind = feed.dtype == spec.dtype or not dtypes.is_integer(spec.dtype)
    return is_same_kind and name_of(feed.dtype) in _AS_THEY_ARE and not spec.static and not feed.layout


def feed_of(value: Given, static: bool) -> Feed:
    return Feed.of_tensor(value.view) if isinstance(value, Tensor) else Feed.of_array(value, static)


@lru_cache(maxsize=256)
def _check(name: str, spec: Input, shape: Shape, dtype: np.dtype) -> None:
    if dtypes.is_integer(dtype) != dtypes.is_integer(spec.dtype) and all(shape):
        raise TypeError(f"input {name!r} must have dtype {spec.dtype.name}; got {dtype.name}")
    if spec.shape is not None:
        pairs = zip(spec.shape, shape, strict=False)
        if len(shape) != len(spec.shape) or any(isinstance(n, int) and n != m for n, m in pairs):
            raise ValueError(f"input {name!r} must have shape {spec.shape}; got {shape}")
    check_size(shape, channel_order(len(shape), spec.channels_last))
