"""A model's inputs: what the file asks for, and what a plan is specialised to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gcompute.core import INT32, INT64, Shape, Storage, View
from gcompute.ir.lowering.int64 import Int64


@dataclass(frozen=True)
class Input:
    dtype: np.dtype
    shape: tuple[int | str, ...] | None  # a name stands for any size; None for any rank
    static: bool  # its values, such as axes or pads, are part of the plan
    channels_last: bool

    @staticmethod
    def like(array: np.ndarray) -> Input:
        """For what the CPU has computed. float64 stays on the host, where it keeps its digits."""
        return Input(array.dtype, None, array.dtype == np.float64, False)


class Feed(NamedTuple):
    """All that a plan knows of an input."""

    shape: Shape
    dtype: np.dtype
    layout: tuple[Shape, int, int] | None = None  # a tensor's strides, offset and storage size
    values: bytes | None = None  # a static input's

    @staticmethod
    def of_array(array: np.ndarray, static: bool) -> Feed:
        return Feed(array.shape, array.dtype, None, array.tobytes() if static else None)

    @staticmethod
    def of_tensor(view: View) -> Feed:
        return Feed(view.shape, view.dtype, (view.strides, view.offset, view.storage.size))

    def source(self) -> View | Int64 | np.ndarray:
        """Fresh storage that its bytes can be copied to; or its values."""
        if self.values is not None:
            return np.frombuffer(self.values, self.dtype).reshape(self.shape)
        if self.layout:
            strides, offset, size = self.layout
            return View(Storage(self.dtype, size), self.shape, strides, offset)
        if self.dtype == INT64:
            return Int64.from_pairs(View.dense((*self.shape, 2), INT32))
        return View.dense(self.shape, self.dtype)
