"""Scaled dot-product attention."""

import math

import numpy as np

from gcompute.core import Expr, Result, View, call, dtypes
from gcompute.core import expressions as ex
from gcompute.core.checks import real
from gcompute.functions.base import Function, Operand, Setup
from gcompute.ir.lowering import attention
from gcompute.runtime.device import Tensor


def _mask(setup: Setup, mask: Operand) -> View:
    """Booleans are held as integers, so a Tensor of integers stands for them. An array must say which it is."""
    if isinstance(mask, Tensor):
        return setup.operand("mask", mask, mask.dtype)
    values = dtypes.as_numbers(mask, "mask")
    if values.dtype != np.bool and dtypes.is_integer(values.dtype):
        raise TypeError(f"mask must hold booleans, True where a key counts, or floats to add; got {values.dtype}")
    return setup.operand("mask", values, dtypes.UINT8 if values.dtype == np.bool else dtypes.FLOAT32)


class Attention(Function):
    """`softmax(scale * q @ k.T + mask) @ v`, on (N, heads, length, depth). k and v may have fewer heads."""

    def configure(
        self,
        q: Tensor,
        k: Operand,
        v: Operand,
        mask: Operand | None = None,
        *,
        causal: bool = False,
        scale: float | None = None,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        setup = Setup(q, "q")
        setup.need_floats()
        keys, values = setup.operand("k", k, setup.dtype), setup.operand("v", v, setup.dtype)
        attention.check_shapes(setup.x, keys, values)
        factor = max(q.shape[3], 1) ** -0.5 if scale is None else real("scale", scale)
        score: Expr = call("mul", Result.FLOAT, factor)
        if mask is not None:
            given = _mask(setup, mask)
            score = call("where", given, score, -math.inf) if ex.is_integer(given) else call("add", score, given)
        if causal:
            distance = View.counter((q.shape[2], keys.shape[2]), (1, -1))  # from the key to the query
            score = call("where", call("less_equal", 0, distance), score, -math.inf)
        return self._install(setup, attention.grouped(setup, setup.x, keys, values, score), out, variant)
