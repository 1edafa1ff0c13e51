"""A device and its tensors. The one makes the other, which refers back to it, so they share a module."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from gcompute.backends import open_backend, parse_device
from gcompute.backends.base import Backend
from gcompute.backends.commands import Block
from gcompute.backends.info import DeviceInfo, Limits
from gcompute.core import Shape, Storage, UnsupportedError, View, dtypes, packing
from gcompute.core.checks import integers
from gcompute.core.geometry import MAX_ELEMENTS, MAX_RANK, Ints
from gcompute.core.views import channel_order, check_size
from gcompute.kernels.figures import Figures
from gcompute.runtime.deferred import DeferredCheck, RunLog
from gcompute.runtime.pipelines import Pipelines
from gcompute.runtime.profiling import Report

if TYPE_CHECKING:
    from gcompute.backends.gles import GlesBackend


class Device:
    """An open GPU, or software driver. Threads may share it.

    Left out, `backend` and `index` come from GCOMPUTE_DEVICE (as in `vulkan:0`), or else pick the best device.
    `limits="minimum"` holds it to what OpenGL ES 3.1 guarantees; a `Limits` holds it to those.
    """

    info: DeviceInfo

    def __init__(
        self, backend: str | None = None, index: int | None = None, *, limits: str | Limits | None = None
    ) -> None:
        if not (limits is None or limits == "minimum" or isinstance(limits, Limits)):
            raise ValueError(f"limits must be None, 'minimum' or a Limits; got {limits!r}")
        self._set_up(open_backend(backend, index))
        if limits:
            self.info = replace(
                self.info, limits=self.info.limits.within(limits if isinstance(limits, Limits) else Limits())
            )

    @classmethod
    def named(cls, name: str | None) -> Self:
        """From a name such as "vulkan:0"; with none, the default."""
        return cls(*parse_device(name)) if name else cls()

    @classmethod
    def from_context(cls, context: Any = None) -> Self:
        """A device on the GL context that is current on this thread: OpenGL ES 3.1 or OpenGL 4.3, or later.

        Pass your `moderngl.Context` if you have one. The context stays yours to keep current and to destroy.
        """
        from gcompute.backends.gles import GlesBackend, egl

        device = cls.__new__(cls)
        Device._set_up(device, GlesBackend(egl.BorrowedContext(), context=context))
        return device

    def _set_up(self, backend: Backend) -> None:
        self.backend, self.info = backend, backend.info
        self.pipelines = Pipelines(backend)
        self.log = RunLog()
        self.report: Report | None = None  # while profiling
        self.flushes_halves: bool | None = None  # found out when float16 is first used
        self.figures: dict[DeviceInfo, Figures | None] = {}  # from calibration, once it is first used
        self.unsaved_tuning: dict[str, dict[str, str]] = {}  # what the disk cache could not take
        self._constants: weakref.WeakValueDictionary[Storage, Block] = weakref.WeakValueDictionary()
        weakref.finalize(self, backend.close)

    @property
    def context(self) -> Any:
        """The `moderngl.Context` of an OpenGL ES device."""
        return self.gl_backend.context

    @property
    def gl_backend(self) -> GlesBackend:
        if self.info.backend != "gles":
            raise UnsupportedError(f"only a gles device has a GL context; this is {self.info}")
        return cast("GlesBackend", self.backend)

    @property
    def allocated_bytes(self) -> int:
        """The device memory that live tensors, functions and models hold."""
        if self.backend.allocated_bytes:
            with self.backend.active():
                self.backend.collect()
        return self.backend.allocated_bytes

    def empty(self, shape: Ints, dtype: Any = "float32", *, channels_last: bool = False) -> Tensor:
        """A tensor whose contents are unspecified."""
        sizes = integers("shape", shape, 0)
        if len(sizes) > MAX_RANK:
            raise ValueError(f"a tensor's rank must be 0 to {MAX_RANK}; got shape {sizes}")
        order = channel_order(len(sizes), channels_last)
        view = View.new(sizes, dtypes.as_dtype("float32" if dtype is None else dtype), order)
        return Tensor(self, view, bool(channels_last))

    def tensor(self, array: ArrayLike, dtype: Any = None, *, channels_last: bool = False) -> Tensor:
        """A copy of an array on the device. Left out, the dtype follows the array."""
        values = dtypes.as_numbers(array)
        dtype = dtypes.natural_dtype(values.dtype) if dtype is None else dtype
        tensor = self.empty(values.shape, dtype, channels_last=channels_last)
        tensor.write(values)
        return tensor

    def constant(self, storage: Storage) -> Block:
        """Device memory that holds a constant. It is uploaded once for all the programs that are alive."""
        block = self._constants.get(storage)
        if block is None:
            assert storage.load
            block = self._constants[storage] = self.backend.upload(storage.load())
        return block

    @contextmanager
    def profile(self) -> Iterator[Report]:
        """Time each function, and each layer of a model, that runs inside the block. Runs wait for their end."""
        outer, self.report = self.report, Report()
        try:
            yield self.report
        finally:
            self.report = outer

    def finish(self) -> None:
        """Wait for all enqueued work."""
        with self.backend.active():
            self.backend.finish()

    def close(self) -> None:
        """Free everything on the device. Its tensors and functions can no longer be used."""
        self.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Device cannot be pickled or copied; open one in each process")

    def __repr__(self) -> str:
        return f"Device({self.info})"


class Tensor:
    """Made by `Device.tensor`, `Device.empty` and functions. Its memory is freed when it is dropped."""

    def __init__(self, device: Device, view: View, channels_last: bool = False, block: Block | None = None) -> None:
        self.device, self.channels_last, self.view = device, channels_last, view
        self.checks: frozenset[DeferredCheck] = frozenset()  # these must pass for its contents to be right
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
            self.device.log.note_write(self)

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

    def settle(self) -> None:
        """Make sure that the contents are right, before they go where no check follows. It waits only for a check."""
        while self.checks and self.device.log.repeat_if_wrong(self):
            pass

    def _read(self, block: Block, view: View) -> np.ndarray:
        result, backend = np.empty(view.shape, self.dtype), self.device.backend
        with backend.active():
            while True:
                with backend.mapped(block, write=False) as memory:
                    packing.transfer(result, view.array(memory.view(self.dtype)))
                if not self.checks or not self.device.log.repeat_if_wrong(self):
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
        layout = ", channels_last=True" if self.channels_last else ""
        return f"Tensor(shape={self.shape}, dtype={self.dtype.name}{layout})"
