"""A variant is one way to solve a kind of problem."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from gcompute.backends.base import ALIGNMENT, DeviceInfo
from gcompute.core.geometry import ceil_div
from gcompute.core.views import View
from gcompute.ir.problems import Problem, working_dtype
from gcompute.kernels.launch import Launch

GROUP = 64  # invocations a group, where they do not cooperate
SOFTWARE_GROUP = 8  # one SIMD batch, so that a few long invocations still spread over the cores
SOFTWARE_LANES = 16  # invocations that a small CPU runs at once
BUSY_THREADS = {"integrated": 1 << 11, "discrete": 1 << 15}  # about what it takes to fill a GPU


class Variant(ABC):
    @property
    @abstractmethod
    def name(self) -> str: ...

    def refusal(self, problem: Any, device: DeviceInfo) -> str | None:
        """Why this variant cannot run the problem, if it cannot."""
        return None

    def excess(self, problem: Any, device: DeviceInfo) -> float:
        """How many times too large its own buffers would be. Above 1, it gets the problem in parts."""
        return 0

    @abstractmethod
    def build(self, problem: Any, device: DeviceInfo) -> Sequence[Launch | Problem]:
        """Launches, and simpler problems, that do the work in this order."""


def binding_room(device: DeviceInfo) -> int:
    """The bytes that fit one binding wherever they start."""
    return device.limits.binding_bytes - ALIGNMENT - 16


def texels(view: View) -> int:
    """How many texels the last axis touches."""
    return ceil_div(view.offset % 4 + view.shape[-1], 4)


def group_refusal(invocations: int, shared_bytes: int, device: DeviceInfo) -> str | None:
    limits = device.limits
    if invocations > limits.invocations:
        return f"it needs {invocations} invocations a group, and the device allows {limits.invocations}"
    if shared_bytes > limits.shared_bytes:
        return f"it needs {shared_bytes} bytes of shared memory, and the device has {limits.shared_bytes}"
    return None


def packed_weights(w: View, device: DeviceInfo) -> View:
    """Constant weights in the kernels' layout. A CPU gets 32 bits, as unpacking costs it more than loading."""
    if not w.is_constant:
        return w
    dtype = working_dtype(w) if device.is_software else w.dtype
    ready = w.is_packed and w.dtype == dtype and w.storage.size == w.unbroadcast().size
    return w if ready else w.packed_constant(dtype)
