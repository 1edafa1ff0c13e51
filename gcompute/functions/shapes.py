"""Functions that rearrange elements. Each makes a new tensor."""

from collections.abc import Sequence

import numpy as np

from gcompute.core.checks import integer
from gcompute.core.geometry import Ints, axis_index, axis_indices, reshaped
from gcompute.functions.base import Function, Operand, Setup
from gcompute.runtime.device import Tensor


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

    def configure(self, x: Tensor, index: object, *, out: Tensor | None = None, variant: str | None = None) -> Tensor:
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


def _result_layout(asked: bool | None, out: Tensor | None, natural: bool) -> bool:
    if asked is not None:
        return bool(asked)
    return out.channels_last if isinstance(out, Tensor) else natural


class Transpose(Function):
    """`numpy.transpose`."""

    def configure(
        self,
        x: Tensor,
        axes: Ints | None = None,
        *,
        channels_last: bool | None = None,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        """Left out, the result's layout follows x's channel axis to second or last place; elsewhere it is x's."""
        setup = Setup(x)
        rank = setup.x.rank
        order = axis_indices(axes, rank, "axes")[:: -1 if axes is None else 1]
        if len(order) != rank:
            raise ValueError(f"axes must name each of x's {rank} axes once; got {axes!r}")
        natural = x.channels_last
        if rank > 2:
            place = order.index(rank - 1 if x.channels_last else 1)
            natural = {1: False, rank - 1: True}.get(place, natural)
        setup.result_channels_last = _result_layout(channels_last, out, natural)
        return self._install(setup, setup.x.permute(order), out, variant)


class Reshape(Function):
    """`numpy.reshape`."""

    def configure(
        self,
        x: Tensor,
        shape: Ints,
        *,
        channels_last: bool | None = None,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        """Left out, the result's layout is x's."""
        setup = Setup(x)
        setup.result_channels_last = _result_layout(channels_last, out, x.channels_last)
        return self._install(setup, setup.reshape(setup.x, reshaped(x.shape, shape)), out, variant)
