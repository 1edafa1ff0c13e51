"""Changing a tensor's dtype."""

import numpy as np
from numpy.typing import DTypeLike

from gcompute.core import FLOAT32, INT32, Expr, call, dtypes
from gcompute.core import expressions as ex
from gcompute.functions.base import Function, Operand, Setup
from gcompute.ir.lowering.normalisation import per_channel
from gcompute.runtime.device import Tensor


class Cast(Function):
    """`x * scale + offset` in another dtype. To an integer one it rounds to nearest even and saturates; NaN is 0."""

    def configure(
        self,
        x: Tensor,
        dtype: DTypeLike,
        *,
        scale: Operand = 1,
        offset: Operand = 0,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        """`scale` and `offset` are each one number, or one for each channel."""
        setup, target = Setup(x), dtypes.as_dtype(dtype)
        to_integers = dtypes.is_integer(target)
        if setup.is_integer and to_integers and _is_whole(scale) and _is_whole(offset):  # floats would lose low bits
            terms = _term(setup, "scale", scale, INT32), _term(setup, "offset", offset, INT32)
            return self._install(setup, call("scale_saturating", setup.x, *terms), out, variant, target)

        result = ex.as_float(setup.x)
        for operation, name, value, neutral in (("mul", "scale", scale, 1), ("add", "offset", offset, 0)):
            term = _term(setup, name, value, FLOAT32)
            result = result if term == neutral else call(operation, result, term)
        return self._install(setup, call("round_to_int", result) if to_integers else result, out, variant, target)


def _is_whole(value: Operand) -> bool:
    if isinstance(value, Tensor):
        return dtypes.is_integer(value.dtype)
    numbers = dtypes.as_numbers(value, "scale and offset").astype(float)
    return bool(((numbers == np.rint(numbers)) & (np.abs(numbers) < 2**31)).all())


def _term(setup: Setup, name: str, value: Operand, dtype: np.dtype) -> Expr:
    view = setup.operand(name, value, dtype)
    if view.size == 1:
        return view.array().item() if view.is_constant else view.reshape(())
    rank = setup.x.rank
    return per_channel(name, view, setup.x, rank - 1 if setup.channels_last or rank < 2 else 1)
