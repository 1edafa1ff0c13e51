"""Tensors: arrays that live in a device's storage buffers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from gcompute.backends.base import Block
from gcompute.core import packing
from gcompute.core.geometry import Shape
from gcompute.core.views import View

if TYPE_CHECKING:
    from gcompute.runtime.device import Device


class Tensor:
    """Made by `Device.tensor`, `Device.empty` and functions. Its memory is freed when it is dropped."""

    def __init__(self, device: Device, view: View, channels_last: bool = False, block: Block | None = None) -> None:
        self.device, self.channels_last, self._view = device, channels_last, view
        with device._backend.active():
            self._block = block or device._backend.allocate(view.storage.nbytes)

    @property
    def shape(self) -> Shape:
        return self._view.shape

    @property
    def dtype(self) -> np.dtype:
        return self._view.dtype

    def write(self, array: ArrayLike) -> None:
        """Replace the contents with an array of the same shape. Work already enqueued sees the old ones."""
        values = packing.convert(array, self.dtype)
        if values.shape != self.shape:
            raise ValueError(f"array must have the tensor's shape, {self.shape}; got {values.shape}")
        with self.device._backend.active(), self.device._backend.mapped(self._block, write=True) as memory:
            if self._view.size < self._view.storage.size:
                memory.fill(0)  # padding is never used, but stray subnormals in it would slow a CPU
            packing.transfer(self._view.array(memory.view(self.dtype)), values)

    def numpy(self) -> np.ndarray:
        """A copy of the contents, once pending work is done."""
        result = np.empty(self.shape, self.dtype)
        with self.device._backend.active(), self.device._backend.mapped(self._block, write=False) as memory:
            packing.transfer(result, self._view.array(memory.view(self.dtype)))
        return result

    def item(self, *index: int) -> float:
        """One element, read without the rest."""
        if len(index) != len(self.shape) or not all(-n <= i < n for i, n in zip(index, self.shape, strict=True)):
            raise ValueError(f"index must name one element of shape {self.shape}; got {index}")
        view, block, size = self._view, self._block, self.dtype.itemsize
        at = view.offset + sum(i % n * stride for i, n, stride in zip(index, view.shape, view.strides, strict=True))
        element = Block(block.buffer, block.offset + at * size, size, block)
        with self.device._backend.active(), self.device._backend.mapped(element, write=False) as memory:
            return memory.view(self.dtype).item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a tensor's contents cannot be read without a copy")
        return self.numpy().astype(dtype or self.dtype, copy=False)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Tensor belongs to its device and cannot be pickled or copied; use its numpy()")

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype.name}{', channels_last=True' * self.channels_last})"
