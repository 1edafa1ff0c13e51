"""Functions that rearrange elements. Each makes a new tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gcompute.core.geometry import Ints, axis_index, axis_indices, integer, reshaped
from gcompute.functions.base import Function, Operand, Setup
from gcompute.runtime.tensor import Tensor


class Concat(Function):
    """`numpy.concatenate`. The first Tensor gives the result its dtype and layout."""

    def configure(
        self, tensors: Sequence[Operand], axis: int = 1, *, out: Tensor | None = None, variant: str | None = None
    ) -> Tensor:
        setup = Setup.of_first(tensors, "one of tensors")
        parts = [setup.operand(f"tensors[{i}]", part, setup.dtype) for i, part in enumerate(tensors)]
        if any(part.dtype != setup.dtype for part in parts):
            raise TypeError(f"tensors must share one dtype; got {[part.dtype.name for part in parts]}")
        return self._install(setup, setup.concat(parts, axis_index(axis, setup.x.rank)), out, variant)


class Slice(Function):
    """`x[index]`, for an index of integers, slices, None and `...`, as `numpy.s_` writes one."""

    def configure(self, x: Tensor, index: Any, *, out: Tensor | None = None, variant: str | None = None) -> Tensor:
        setup = Setup(x)
        items = index if isinstance(index, tuple) else (index,)
        plain = [
            item if item is None or item is ... or isinstance(item, slice) else integer("index", item) for item in items
        ]
        try:
            shape = np.broadcast_to(0, x.shape)[(*plain,)].shape
        except IndexError as error:
            raise ValueError(f"index {index!r} does not fit shape {x.shape}: {error}") from None
        view, axis = setup.x, 0
        plain = [item for item in plain if item is not None]
        for item in plain:
            if isinstance(item, slice):
                view = view.slice(axis, item.start, item.stop, item.step)
            elif isinstance(item, int):
                view = view.slice(axis, item, item + 1 or None)
            axis += view.rank - len(plain) + 1 if item is ... else 1
        return self._install(setup, view.reshape(shape), out, variant)


class Transpose(Function):
    """`numpy.transpose`."""

    def configure(
        self, x: Tensor, axes: Ints | None = None, *, out: Tensor | None = None, variant: str | None = None
    ) -> Tensor:
        setup = Setup(x)
        order = axis_indices(axes, setup.x.rank, "axes")[:: -1 if axes is None else 1]
        if len(order) != setup.x.rank:
            raise ValueError(f"axes must name each of x's {setup.x.rank} axes once; got {axes!r}")
        return self._install(setup, setup.x.permute(order), out, variant)


class Reshape(Function):
    """`numpy.reshape`."""

    def configure(self, x: Tensor, shape: Ints, *, out: Tensor | None = None, variant: str | None = None) -> Tensor:
        setup = Setup(x)
        return self._install(setup, setup.reshape(setup.x, reshaped(x.shape, shape)), out, variant)
