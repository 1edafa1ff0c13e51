"""The layouts that constant weights are packed into. Each is made once for a constant, and only when it is uploaded."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gcompute.core import Shape, View
from gcompute.core import expressions as ex
from gcompute.core.geometry import ceil_div, round_up
from gcompute.kernels.profile import Profile


class WeightLayout(ABC):
    @property
    @abstractmethod
    def alignment(self) -> int:
        """Filters are padded with zeros to a multiple of this."""

    def max_bytes(self, w: View) -> int:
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


@dataclass(frozen=True)
class _GemmLayout(WeightLayout):
    """For the tiled kernels: a matrix for each group, in which the taps and input channels are one axis."""

    group_axes: Shape
    taps: int

    channel_alignment: ClassVar[int] = 4

    def _matrices(self, values: np.ndarray, full: Shape, dtype: np.dtype, rows: int, columns: int) -> np.ndarray:
        """(..., C, K) as (*groups, rows, columns): a row for each tap and channel, C padded to texels, then zeros."""
        (*_, channels, filters), groups = full, len(self.group_axes)
        values, padded = np.moveaxis(values, self.group_axes, range(groups)), round_up(channels, self.channel_alignment)
        result = np.zeros((*values.shape[:groups], rows, columns), dtype)
        used = result[..., : math.prod(values.shape[groups:-2]) * padded, :]
        used.reshape(*values.shape[:-2], padded, columns)[..., :channels, :filters] = values
        return result


class ReductionRows(_GemmLayout):
    """(*groups, taps x channels, filters), and then a row of zeros that the last iteration reads past the end."""

    alignment = 4

    def max_bytes(self, w: View) -> int:
        return 4 * math.prod(self._shape(w))

    def _shape(self, w: View) -> Shape:
        rows = self.taps * round_up(w.shape[-2], self.channel_alignment) + 1
        return *(w.shape[a] for a in self.group_axes), rows, round_up(w.shape[-1], 4)

    def _pack(self, w: View, dtype: np.dtype) -> View:
        full, shape = w.shape, self._shape(w)
        return w.unbroadcast().transformed(self, shape, dtype, lambda x: self._matrices(x, full, dtype, *shape[-2:]))


class WordRows(ReductionRows):
    """The same, of words that each hold a texel's channels."""

    channel_alignment = 1


@dataclass(frozen=True)
class Panels(_GemmLayout):
    """(*groups, panel, taps x channels x the `width` texels of a panel): a workgroup reads one run, at fixed offsets.

    If `by_lane`, a row has the first filter of each texel, then the second, and so on: a CPU's four vectors. The values
    are then 32 bits wide, and each panel ends with a pixel's worth of zeros.
    Panels `of_words` are given several channels to a value, or their scales, and are not widened for a CPU's sake.
    """

    width: int
    by_lane: bool = False
    of_words: bool = False

    @property
    def alignment(self) -> int:
        return 4 * self.width

    def max_bytes(self, w: View) -> int:
        return 4 * math.prod(self._shape(w))

    def _shape(self, w: View) -> Shape:
        channels, panels = round_up(w.shape[-2], 4), ceil_div(w.shape[-1], self.alignment)
        zeros = channels if self.by_lane else 0
        return *(w.shape[a] for a in self.group_axes), panels, self.taps * channels * self.alignment + zeros

    def packed(self, w: View, profile: Profile) -> View:
        if self.by_lane:
            return self._pack(w, ex.computed_in(w))
        return self._pack(w, w.dtype) if self.of_words else super().packed(w, profile)

    def _pack(self, w: View, dtype: np.dtype) -> View:
        full, shape = w.shape, self._shape(w)
        (*groups, panels, _), rows = shape, self.taps * round_up(w.shape[-2], 4)

        def arranged(values: np.ndarray) -> np.ndarray:
            matrices = self._matrices(values, full, dtype, rows, panels * self.alignment)
            source = matrices.reshape(*groups, rows, panels, self.width, 4).swapaxes(-4, -3)
            source = source.swapaxes(-2, -1) if self.by_lane else source
            result = np.zeros(shape, dtype)
            result[..., : rows * self.alignment].reshape(source.shape)[...] = source
            return result

        return w.unbroadcast().transformed(self, shape, dtype, arranged)


class FilterRows(_GemmLayout):
    """(*groups, filter, taps x channels), padded to whole matrix fragments, and then zeros for the last iteration."""

    ZERO_BYTES = 128  # the most of a row that a subgroup takes in an iteration
    alignment = 16

    def max_bytes(self, w: View) -> int:
        return w.dtype.itemsize * math.prod(self._shape(w))

    def _shape(self, w: View) -> Shape:
        length = round_up(self.taps * round_up(w.shape[-2], 4), 32) + self.ZERO_BYTES // w.dtype.itemsize
        return *(w.shape[a] for a in self.group_axes), round_up(w.shape[-1], self.alignment), length

    def packed(self, w: View, profile: Profile) -> View:
        return self._pack(w, w.dtype) if w.is_constant else w

    def _pack(self, w: View, dtype: np.dtype) -> View:
        full, shape = w.shape, self._shape(w)

        def arranged(values: np.ndarray) -> np.ndarray:
            return self._matrices(values, full, dtype, shape[-1], shape[-2]).swapaxes(-1, -2)

        return w.unbroadcast().transformed(self, shape, dtype, arranged)
