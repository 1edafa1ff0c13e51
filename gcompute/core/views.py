"""Strided views of device memory, in elements, like NumPy's.

Shaders move four elements at a time (a *texel*). New storage therefore has one axis innermost, padded to a
multiple of four: the channel axis, for tensors. What the padding holds is unspecified.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from gcompute.core.dtypes import FLOAT32, INT32
from gcompute.core.errors import UnsupportedError
from gcompute.core.geometry import MAX_ELEMENTS, Shape, c_steps, inverse, round_up, with_item
from gcompute.core.packing import transfer
from gcompute.core.storage import Storage

_MAX_TILED_SIDE, _MAX_TILED_ELEMENTS = 1 << 14, 1 << 35
_memoised = lru_cache(maxsize=4096)  # a network asks the same questions of the same few shapes


class View(NamedTuple):
    """An axis of size 1 always has stride 0, so that views of the same elements compare equal."""

    storage: Storage
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def new(shape: Sequence[int], dtype: np.dtype, order: Sequence[int] | None = None) -> View:
        """Fresh storage with its axes in `order`, outermost first; the innermost is padded."""
        shape = tuple(shape)
        strides, size = padded_layout(shape, None if order is None else tuple(order))
        if size > MAX_ELEMENTS or not size:
            check_size(shape, order, tileable=True)
        return View(Storage(dtype, size), shape, strides)

    @staticmethod
    def dense(shape: Shape, dtype: np.dtype) -> View:
        """Fresh storage in C order with no padding, as the host has its arrays."""
        return View(Storage(dtype, math.prod(shape)), shape, _dense_strides(shape))

    @staticmethod
    def constant(array: np.ndarray) -> View:
        """A view of an array that nobody will change."""
        return View.lazy(array.shape, array.dtype, partial(np.asarray, np.asarray(array, order="C")))

    @staticmethod
    def lazy(shape: Shape, dtype: np.dtype, compute: Callable[[], np.ndarray]) -> View:
        """A constant that is computed when it is needed, and not kept on the host."""
        storage = Storage(dtype, math.prod(shape), lambda: np.ravel(compute()).astype(dtype, copy=False))
        return View(storage, shape, _dense_strides(shape))

    @staticmethod
    def counter(shape: Shape, steps: Sequence[int] | None = None, start: int = 0) -> View:
        """`arange(size).reshape(shape)`, in no memory; or `start`, plus each coordinate times its step."""
        steps = c_steps(shape) if steps is None else steps
        strides = tuple([0 if n == 1 else int(step) for n, step in zip(shape, steps, strict=True)])
        return View(Storage(INT32, math.prod(shape), counting=True), shape, strides, start)

    @staticmethod
    def coordinate(shape: Shape, axis: int) -> View:
        """Each element's index along one axis, in no memory."""
        return View.counter(shape, [a == axis % len(shape) for a in range(len(shape))])

    @staticmethod
    def full(shape: Shape, value: float) -> View:
        return View.constant(np.array(value, INT32 if isinstance(value, int) else FLOAT32)).broadcast(shape)

    @property
    def dtype(self) -> np.dtype:
        return self.storage.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.storage.load is not None

    @property
    def span(self) -> tuple[int, int]:
        """The first element reached, and one past the last."""
        low, high = _reach(self.shape, self.strides)
        return self.offset + low, self.offset + high

    @property
    def is_packed(self) -> bool:
        """Whether the last axis can be moved as whole texels."""
        return self.is_aligned(4)

    def is_aligned(self, elements: int) -> bool:
        """Whether the last axis is contiguous, and each row starts at a multiple of this many elements."""
        contiguous = self.strides[-1] == 1 or self.shape[-1] == 1
        return contiguous and not math.gcd(self.offset, *self.strides[:-1]) % elements

    @property
    def order(self) -> Shape:
        """The axes from outermost to innermost in memory. A single padded channel counts as innermost."""
        return _order(self.shape, self.strides)

    def on(self, storage: Storage) -> View:
        """The same elements of another storage."""
        return View(storage, self.shape, self.strides, self.offset)

    def array(self, elements: np.ndarray | None = None) -> np.ndarray:
        """This view as a NumPy view of its storage's elements (a constant's own, by default)."""
        return self.loader()() if elements is None else _strided(elements, self.shape, self.strides, self.offset)

    def loader(self) -> Callable[[], np.ndarray]:
        """Gives a constant's `array()` later. It does not hold the storage, so what is derived makes no cycle."""
        load, (_, shape, strides, offset) = self.storage.load, self
        assert load is not None
        return lambda: _strided(load(), shape, strides, offset)

    def derived[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """Something worked out from a constant, once for each key."""
        return self.storage.derived((self.shape, self.strides, self.offset, key), make)

    def transformed(
        self, key: Hashable, shape: Shape, dtype: np.dtype, change: Callable[[np.ndarray], np.ndarray]
    ) -> View:
        """The lazy constant `change(self.array())`. The same key gives the same storage."""

        def make() -> View:
            load = self.loader()
            return View.lazy(shape, dtype, lambda: change(load()))

        return self.derived((key, shape, dtype), make)

    def permute(self, axes: Sequence[int]) -> View:
        storage, shape, strides, offset = self
        return View(storage, *_permuted(shape, strides, tuple(axes)), offset)

    def move(self, source: int, target: int) -> View:
        storage, shape, strides, offset = self
        return View(storage, *_permuted(shape, strides, _moving(len(shape), source, target)), offset)

    def slice(self, axis: int, start: int | None, stop: int | None, step: int | None = None) -> View:
        picked = range(self.shape[axis])[start:stop:step]
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(picked), 0 if len(picked) == 1 else strides[axis] * picked.step
        offset = self.offset + (picked.start * self.strides[axis] if picked else 0)
        return View(self.storage, tuple(shape), tuple(strides), offset)

    def broadcast(self, shape: Sequence[int]) -> View:
        shape = tuple(shape)
        if shape == self.shape:
            return self
        if not _broadcasts(self.shape, shape):
            raise ValueError(f"shape {self.shape} does not broadcast to {shape}")
        return View(self.storage, shape, (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset)

    def unbroadcast(self) -> View:
        return View(self.storage, _unbroadcast(self.shape, self.strides), self.strides, self.offset)

    def try_reshape(self, shape: Sequence[int]) -> View | None:
        """The same elements in another shape, if strides can express that."""
        shape = tuple(shape)
        strides = _reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else View(self.storage, shape, strides, self.offset)

    def reshape(self, shape: Sequence[int]) -> View:
        """A reshape that strides can always express: splitting axes, and adding or dropping unit axes."""
        view = self.try_reshape(shape)
        assert view is not None
        return view

    def resplit(self, axis: int, *sizes: int) -> View:
        """One axis as several; as none, if it has a single element."""
        axis %= len(self.shape)
        return self.reshape(self.shape[:axis] + sizes + self.shape[axis + 1 :])

    def spread(self, axis: int, rank: int) -> View:
        """With unit axes before and after its own, so that they start at `axis` among `rank`."""
        return self.reshape((1,) * axis + self.shape + (1,) * (rank - axis - self.rank))

    def at(self, axis: int, index: int) -> View:
        """One position along an axis, which is dropped."""
        return self.slice(axis, index, index + 1 or None).resplit(axis)

    def packed_constant(self, dtype: np.dtype | None = None, order: Sequence[int] | None = None) -> View:
        """A copy of a constant, made on the host, that is laid out as `new` would."""
        source, dtype, order = self.unbroadcast(), dtype or self.dtype, None if order is None else tuple(order)
        innermost = order[-1] if order else -1
        if source.rank:  # a texel has all its lanes, even if they are equal
            source = source.broadcast(with_item(source.shape, innermost, self.shape[innermost]))
        shape, (strides, size) = source.shape, padded_layout(source.shape, order)

        def pack(values: np.ndarray) -> np.ndarray:
            elements = np.zeros(size, dtype)
            transfer(_strided(elements, shape, strides, 0), values)
            return elements

        storage = source.transformed(("packed", order), (size,), dtype, pack).storage
        return View(storage, shape, strides).broadcast(self.shape)


def in_coordinates_of(written: View, read: View, views: Sequence[View]) -> dict[View, View] | None:
    """Each of `views`, which have `read`'s axes, with `written`'s axes instead. Axes are matched in memory order."""
    read_order, written_order = read.order, written.order
    shape, back = written.permute(written_order).shape, inverse(written_order)
    moved = {}
    for view in views:
        if not (reshaped := view.permute(read_order).try_reshape(shape)):
            return None
        moved[view] = reshaped.permute(back)
    return moved


def check_size(shape: Sequence[int], order: Sequence[int] | None = None, tileable: bool = False) -> None:
    """Refuse a shape that is too large. A `tileable` feature map may be larger, as spatial tiling splits it."""
    size = padded_layout(tuple(shape), None if order is None else tuple(order))[1]
    can_tile = tileable and len(shape) > 3 and max(shape) <= _MAX_TILED_SIDE and size <= _MAX_TILED_ELEMENTS
    if max([size, *shape]) > MAX_ELEMENTS and not can_tile:
        raise UnsupportedError(
            f"shape {tuple(shape)} is too large: a tensor holds at most {MAX_ELEMENTS:,} elements, "
            "counting its channels in fours"
        )


def channel_order(rank: int, channels_last: bool = False) -> Shape:
    """The order in memory of a tensor's axes: channels are innermost either way."""
    return tuple(range(rank)) if channels_last or rank < 3 else (0, *range(2, rank), 1)


@_memoised
def padded_layout(shape: Shape, order: Shape | None = None) -> tuple[Shape, int]:
    """The strides and the size of new storage."""
    strides, size = [0] * len(shape), 1
    for position, axis in enumerate(reversed(range(len(shape)) if order is None else order)):
        strides[axis] = 0 if shape[axis] == 1 else size
        size *= shape[axis] if position else round_up(shape[axis], 4)
    return tuple(strides), size


def _strided(elements: np.ndarray, shape: Shape, strides: Shape, offset: int) -> np.ndarray:
    if 0 in shape:
        return np.empty(shape, elements.dtype)
    size = elements.itemsize
    return np.ndarray(shape, elements.dtype, elements, offset * size, [stride * size for stride in strides])


@_memoised
def _dense_strides(shape: Shape) -> Shape:
    return tuple(0 if n == 1 else step for n, step in zip(shape, c_steps(shape), strict=True))


@_memoised
def _reach(shape: Shape, strides: Shape) -> tuple[int, int]:
    reaches = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
    return sum([r for r in reaches if r < 0]), sum([r for r in reaches if r > 0]) + 1


@_memoised
def _order(shape: Shape, strides: Shape) -> Shape:
    axes = sorted(range(len(shape)), key=lambda a: (strides[a] != 0, -abs(strides[a])))
    if 1 in shape and not math.gcd(*strides) % 4:
        unit = 1 if shape[1:2] == (1,) else shape.index(1)
        axes.append(axes.pop(axes.index(unit)))
    return tuple(axes)


@_memoised
def _permuted(shape: Shape, strides: Shape, axes: Shape) -> tuple[Shape, Shape]:
    return tuple([shape[a] for a in axes]), tuple([strides[a] for a in axes])


@_memoised
def _moving(rank: int, source: int, target: int) -> Shape:
    axes = list(range(rank))
    axes.insert(target % rank, axes.pop(source))
    return tuple(axes)


@_memoised
def _broadcasts(shape: Shape, target: Shape) -> bool:
    extra = len(target) - len(shape)
    return extra >= 0 and all(n in (1, m) for n, m in zip(shape, target[extra:], strict=True))


@_memoised
def _unbroadcast(shape: Shape, strides: Shape) -> Shape:
    return tuple([n if stride or not n else 1 for n, stride in zip(shape, strides, strict=True)])


@_memoised
def _reshaped_strides(old: Shape, old_strides: Shape, shape: Shape) -> Shape | None:
    if 0 in old:
        return (0,) * len(shape)
    strides = [0] * len(shape)
    runs = [(n, stride) for n, stride in zip(old, old_strides, strict=True) if n != 1]
    left, stride = 1, 0
    for axis in reversed(range(len(shape))):
        while left % shape[axis]:
            n, outer = runs.pop()
            if left > 1 and outer != stride * left:
                return None
            left, stride = left * n, stride if left > 1 else outer
        strides[axis] = 0 if shape[axis] == 1 else stride
        left, stride = left // shape[axis], stride * shape[axis]
    return tuple(strides)
