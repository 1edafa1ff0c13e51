"""Strided views of device memory, in elements, like NumPy's.

Shaders move four elements at a time (a *texel*). New storage therefore has one axis innermost, padded to a
multiple of four: the channel axis, for tensors. What the padding holds is unspecified.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gcompute.core.errors import UnsupportedError
from gcompute.core.geometry import MAX_ELEMENTS, Shape, round_up
from gcompute.core.packing import INT32, transfer


@dataclass(eq=False)
class Storage:
    """A run of elements. It gets device memory when a program is built."""

    dtype: np.dtype
    size: int
    data: np.ndarray | None = None  # a constant's elements, perhaps in a wider dtype
    counting: bool = False  # takes no memory: element i is the number i
    peak: View | None = None  # where writers record the largest finite magnitude that they store

    @property
    def nbytes(self) -> int:
        return round_up(self.size, 4) * self.dtype.itemsize


@dataclass(frozen=True)
class View:
    storage: Storage
    shape: Shape
    strides: Shape
    offset: int = 0

    def __post_init__(self) -> None:
        if 1 in self.shape:  # so that views of the same elements compare equal
            strides = tuple(0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True))
            object.__setattr__(self, "strides", strides)

    @staticmethod
    def new(shape: Sequence[int], dtype: np.dtype, order: Sequence[int] | None = None) -> View:
        """Fresh storage with its axes in `order`, outermost first; the innermost is padded."""
        strides, size = [0] * len(shape), 1
        for position, axis in enumerate(reversed(range(len(shape)) if order is None else order)):
            strides[axis] = size
            size *= shape[axis] if position else round_up(shape[axis], 4)
        if max([size, *shape]) > MAX_ELEMENTS:
            raise UnsupportedError(
                f"shape {tuple(shape)} is too large: a tensor holds at most {MAX_ELEMENTS:,} elements, "
                "counting its channels in fours"
            )
        return View(Storage(dtype, size), tuple(shape), tuple(strides))

    @staticmethod
    def constant(array: np.ndarray) -> View:
        """A view of an array that nobody will change."""
        return View(Storage(array.dtype, array.size, array.reshape(-1)), array.shape, _dense(array.shape))

    @staticmethod
    def counter(shape: Shape) -> View:
        """`arange(size).reshape(shape)`, in no memory."""
        return View(Storage(INT32, math.prod(shape), counting=True), shape, _dense(shape))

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
        return self.storage.data is not None

    @property
    def span(self) -> tuple[int, int]:
        """The first element reached, and one past the last."""
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return self.offset + sum(r for r in reaches if r < 0), self.offset + sum(r for r in reaches if r > 0) + 1

    @property
    def is_packed(self) -> bool:
        """Whether the last axis can be moved as whole texels."""
        aligned = not any(n % 4 for n in (self.offset, *self.strides[:-1]))
        return aligned and (self.strides[-1] == 1 or self.shape[-1] == 1)

    @property
    def order(self) -> Shape:
        """The axes from outermost to innermost in memory. A lone padded channel counts as innermost."""
        axes = sorted(range(self.rank), key=lambda a: (self.strides[a] != 0, -abs(self.strides[a])))
        if 1 in self.shape and not any(stride % 4 for stride in self.strides):
            unit = 1 if self.shape[1:2] == (1,) else self.shape.index(1)
            axes.append(axes.pop(axes.index(unit)))
        return tuple(axes)

    def array(self, elements: np.ndarray | None = None) -> np.ndarray:
        """This view as a NumPy view of its storage's elements (a constant's own, by default)."""
        elements = self.storage.data if elements is None else elements
        assert elements is not None
        step = elements.strides[0]
        bits = elements[self.offset :].view(f"u{elements.itemsize}")  # as_strided does not know bfloat16
        strided = np.lib.stride_tricks.as_strided(bits, self.shape, [s * step for s in self.strides])
        return strided.view(elements.dtype)

    def permute(self, axes: Sequence[int]) -> View:
        shape, strides = tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes)
        return View(self.storage, shape, strides, self.offset)

    def move(self, source: int, target: int) -> View:
        axes = list(range(self.rank))
        axes.insert(target % self.rank, axes.pop(source))
        return self.permute(axes)

    def slice(self, axis: int, start: int | None, stop: int | None, step: int | None = None) -> View:
        picked = range(self.shape[axis])[start:stop:step]
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(picked), strides[axis] * picked.step
        offset = self.offset + (picked.start * self.strides[axis] if picked else 0)
        return View(self.storage, tuple(shape), tuple(strides), offset)

    def broadcast(self, shape: Sequence[int]) -> View:
        extra = len(shape) - self.rank
        if extra < 0 or any(n not in (1, m) for n, m in zip(self.shape, shape[extra:], strict=True)):
            raise ValueError(f"shape {self.shape} does not broadcast to {tuple(shape)}")
        return View(self.storage, tuple(shape), (0,) * extra + self.strides, self.offset)

    def unbroadcast(self) -> View:
        shape = tuple(n if stride else min(n, 1) for n, stride in zip(self.shape, self.strides, strict=True))
        return View(self.storage, shape, self.strides, self.offset)

    def try_reshape(self, shape: Sequence[int]) -> View | None:
        """The same elements in another shape, if strides can express that."""
        strides = [0] * len(shape)
        runs = [(n, stride) for n, stride in zip(self.shape, self.strides, strict=True) if n != 1]
        left, stride = 1, 0
        for axis in reversed(range(len(shape)) if self.size else ()):
            while left % shape[axis]:
                n, outer = runs.pop()
                if left > 1 and outer != stride * left:
                    return None
                left, stride = left * n, stride if left > 1 else outer
            strides[axis] = stride
            left, stride = left // shape[axis], stride * shape[axis]
        return View(self.storage, tuple(shape), tuple(strides), self.offset)

    def reshape(self, shape: Sequence[int]) -> View:
        """A reshape that strides can always express: splitting axes, and adding or dropping unit axes."""
        view = self.try_reshape(shape)
        assert view is not None
        return view

    def resplit(self, axis: int, *sizes: int) -> View:
        """One axis as several; as none, if it has a single element."""
        axis %= self.rank
        return self.reshape(self.shape[:axis] + sizes + self.shape[axis + 1 :])

    def packed_constant(self, dtype: np.dtype | None = None, order: Sequence[int] | None = None) -> View:
        """A copy of a constant, made on the host, that is laid out as `new` would."""
        source = self.unbroadcast()
        copy = View.new(source.shape, dtype or self.dtype, order)
        copy.storage.data = np.zeros(copy.storage.size, copy.dtype)
        transfer(copy.array(), source.array())
        return copy.broadcast(self.shape)


def _dense(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def channel_order(rank: int, channels_last: bool = False) -> Shape:
    """The order in memory of a tensor's axes: channels are innermost either way."""
    return tuple(range(rank)) if channels_last or rank < 3 else (0, *range(2, rank), 1)
