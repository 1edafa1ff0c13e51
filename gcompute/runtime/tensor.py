"""Tensors: arrays that live in a device's storage buffers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from gcompute.backends.commands import Block
from gcompute.core import dtypes, packing
from gcompute.core.geometry import MAX_ELEMENTS, Shape
from gcompute.core.views import View, check_size

if TYPE_CHECKING:
    from gcompute.runtime.deferred import Doubt
    from gcompute.runtime.device import Device


class Tensor:
    """Made by `Device.tensor`, `Device.empty` and functions. Its memory is freed when it is dropped."""

    def __init__(self, device: Device, view: View, channels_last: bool = False, block: Block | None = None) -> None:
        self.device, self.channels_last, self.view = device, channels_last, view
        self.doubts: frozenset[Doubt] = frozenset()  # what must turn out well for its contents to be right
        if view.storage.size > MAX_ELEMENTS:
            check_size(view.shape, view.order)
        with device.backend.active():
            self.block = block or device.backend.allocate(view.storage.nbytes)

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def dtype(self) -> np.dtype:
        return self.view.dtype

    def write(self, array: ArrayLike) -> None:
        """Replace the contents with an array of the same shape. Work already enqueued sees the old ones."""
        values, backend = dtypes.convert(array, self.dtype), self.device.backend
        if values.shape != self.shape:
            raise ValueError(f"array must have the tensor's shape, {self.shape}; got {values.shape}")
        with backend.active():
            with backend.mapped(self.block, write=True) as memory:
                if self.view.size < self.view.storage.size:
                    memory.fill(0)  # padding is never used, but stray subnormals in it would slow a CPU
                packing.transfer(self.view.array(memory.view(self.dtype)), values)
            self.device.ledger.note_write(self)

    def numpy(self) -> np.ndarray:
        """A copy of the contents, once pending work is done."""
        return self._read(self.block, self.view)

    def item(self, *index: int) -> float:
        """One element, read without the rest."""
        if len(index) != len(self.shape) or not all(-n <= i < n for i, n in zip(index, self.shape, strict=True)):
            raise ValueError(f"index must name one element of shape {self.shape}; got {index}")
        view, size = self.view, self.dtype.itemsize
        at = view.offset + sum(i % n * stride for i, n, stride in zip(index, view.shape, view.strides, strict=True))
        return self._read(self.block.part(at * size, size), View(view.storage, (), ())).item()

    def _read(self, block: Block, view: View) -> np.ndarray:
        result, backend = np.empty(view.shape, self.dtype), self.device.backend
        with backend.active():
            while True:
                with backend.mapped(block, write=False) as memory:
                    packing.transfer(result, view.array(memory.view(self.dtype)))
                if not self.doubts or not self.device.ledger.redo_if_wrong(self):
                    return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a tensor's contents cannot be read without a copy")
        return self.numpy().astype(dtype or self.dtype, copy=False)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """A copy on the host. bfloat16 comes as float32, which holds it exactly and which every consumer knows."""
        if copy is False:
            raise BufferError("a tensor's contents cannot be read without a copy")
        return dtypes.portable(self.numpy()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Tensor belongs to its device and cannot be pickled or copied; use its numpy()")

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype.name}{', channels_last=True' * self.channels_last})"
