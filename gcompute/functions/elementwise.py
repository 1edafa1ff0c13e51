"""Activations and broadcasting arithmetic."""

from gcompute.core import expressions as ex
from gcompute.core.activations import Activation, activate
from gcompute.core.checks import one_of
from gcompute.functions.base import Function, Operand, Setup
from gcompute.runtime.device import Tensor

OPS = {name: name for name in ("add", "sub", "mul", "div", "pow", "min", "max", "absdiff")} | {"prelu": "leaky_relu"}


class Activate(Function):
    """An activation on its own."""

    def configure(
        self, x: Tensor, activation: Activation, *, out: Tensor | None = None, variant: str | None = None
    ) -> Tensor:
        setup = Setup(x)
        return self._install(setup, activate(setup.x, activation), out, variant)


class Arithmetic(Function):
    """`activation(op(x, y))` with NumPy's broadcasting: add, sub, mul, div, pow, min, max, absdiff or prelu."""

    def configure(
        self,
        x: Operand,
        op: str,
        y: Operand,
        *,
        activation: Activation = None,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        """One of x and y must be a Tensor; the first that is gives the result its dtype and layout."""
        setup = Setup.of_first([x, y], "x or y")
        if one_of("op", op, OPS) == "pow":
            setup.need_floats()
        result = ex.call(OPS[op], setup.operand("x", x), setup.operand("y", y))
        return self._install(setup, activate(result, activation), out, variant)
