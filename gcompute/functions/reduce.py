"""Reductions."""

from gcompute.core import dtypes
from gcompute.core.checks import one_of
from gcompute.core.geometry import Ints, axis_indices
from gcompute.functions.base import Function, Setup
from gcompute.ir.lowering import reduction, rows
from gcompute.runtime.device import Tensor


class Reduce(Function):
    """sum, mean, max, min, prod, argmax or argmin over any axes, as in NumPy."""

    def configure(
        self,
        x: Tensor,
        op: str,
        axis: Ints | None = None,
        *,
        keepdims: bool = False,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        """Over several axes, argmax and argmin give a flat index into those axes, in C order."""
        setup = Setup(x)
        axes = axis_indices(axis, len(x.shape))
        if one_of("op", op, reduction.OPS) not in ("sum", "mean", "prod") and not all(x.shape[a] for a in axes):
            raise ValueError(f"op {op!r} has no value over an empty axis; x has shape {x.shape}")
        result = reduction.reduce(setup, setup.x, op, axes)
        if not keepdims:
            result = result.reshape([n for a, n in enumerate(x.shape) if a not in axes])
        dtype = x.dtype
        if op.startswith("arg") or (setup.is_integer and op not in ("max", "min")):
            dtype = dtypes.FLOAT32 if op == "mean" else dtypes.INT32
        return self._install(setup, result, out, variant, dtype)


class Softmax(Function):
    """Softmax, or its logarithm, over one or more axes."""

    def configure(
        self, x: Tensor, axis: Ints = -1, *, log: bool = False, out: Tensor | None = None, variant: str | None = None
    ) -> Tensor:
        setup = Setup(x)
        setup.need_floats()
        result = rows.normalised(setup, setup.x, axis_indices(axis, len(x.shape)), "log_softmax" if log else "softmax")
        return self._install(setup, result, out, variant)
