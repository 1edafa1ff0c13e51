"""The layouts that constant weights are packed into. Each is made once for a constant, and only when it is uploaded."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from gcompute.core import expressions as ex
from gcompute.core.geometry import ceil_div, round_up
from gcompute.core.views import View
from gcompute.kernels.profile import Profile


class WeightLayout(ABC):
    @property
    @abstractmethod
    def alignment(self) -> int:
        """Filters are padded with zeros to a multiple of this."""

    def most_bytes(self, w: View) -> int:
        *rows, filters = w.unbroadcast().shape
        return 4 * math.prod(rows) * round_up(filters, self.alignment)

    def packed(self, w: View, profile: Profile) -> View:
        """Weights that are tensors stay as they are."""
        return self._pack(w, ex.computed_in(w) if profile.wide_weights else w.dtype) if w.is_constant else w

    @abstractmethod
    def _pack(self, w: View, dtype: np.dtype) -> View: ...


@dataclass(frozen=True)
class Rows(WeightLayout):
    """(..., filters), as a tensor's would be: neighbouring invocations read neighbouring texels."""

    alignment = 4

    def _pack(self, w: View, dtype: np.dtype) -> View:
        ready = w.is_packed and w.dtype == dtype and w.storage.size == w.unbroadcast().size
        return w if ready else w.packed_constant(dtype)


@dataclass(frozen=True)
class Columns(WeightLayout):
    """In columns of `width` texels, one after another, so that a CPU's invocation reads one run.

    The view is (..., C, column, filters of a column).
    """

    width: int

    @property
    def alignment(self) -> int:
        return 4 * self.width

    def _pack(self, w: View, dtype: np.dtype) -> View:
        source, filters, step = w.unbroadcast(), w.shape[-1], self.alignment
        shape = ceil_div(filters, step), *source.shape[:-1], step

        def in_columns(values: np.ndarray) -> np.ndarray:
            values, columns = np.broadcast_to(values, (*shape[1:-1], filters)), np.zeros(shape, dtype)
            whole, rest = divmod(filters, step)
            if whole:
                columns[:whole] = np.moveaxis(values[..., : whole * step].reshape(*shape[1:-1], whole, step), -2, 0)
            columns[whole:, ..., :rest] = values[..., whole * step :]
            return columns

        return source.transformed((self, filters), shape, dtype, in_columns).move(0, -2)
