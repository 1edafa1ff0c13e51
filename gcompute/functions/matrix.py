"""Matrix products."""

import math

from gcompute.core.activations import Activation
from gcompute.functions.base import Operand, Setup
from gcompute.functions.conv import Weighted
from gcompute.ir.lowering.convolution import matmul
from gcompute.runtime.device import Tensor


class MatMul(Weighted):
    """`activation(x @ y + bias + add)`, with `numpy.matmul`'s shapes. The bias runs along the last axis."""

    _channels_are_last = True

    def configure(
        self,
        x: Tensor,
        y: Operand,
        bias: Operand | None = None,
        *,
        add: Operand | None = None,
        activation: Activation = None,
        scale: Operand | None = None,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        setup = Setup(x)
        sums = matmul(setup, setup.x, self._weights(setup, "y", y))
        return self._finish(setup, sums, bias, add, activation, scale, out, variant)


class FullyConnected(Weighted):
    """`activation(x.reshape(N, -1) @ weights.T + bias + add)`, with weights (K, features)."""

    def configure(
        self,
        x: Tensor,
        weights: Operand,
        bias: Operand | None = None,
        *,
        add: Operand | None = None,
        activation: Activation = None,
        scale: Operand | None = None,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        setup = Setup(x)
        setup.image(range(2, 7))
        w, features = self._weights(setup, "weights", weights), math.prod(x.shape[1:])
        if w.shape[1:] != (features,):
            raise ValueError(f"weights must be (K, {features}) for x of shape {x.shape}; got {w.shape}")
        sums = matmul(setup, setup.reshape(setup.x, (x.shape[0], features)), w.permute((1, 0)))
        return self._finish(setup, sums, bias, add, activation, scale, out, variant)
