"""Normalisation layers. Statistics are kept in float32."""

from gcompute.core import View
from gcompute.core.activations import Activation, activate
from gcompute.core.checks import integer, real
from gcompute.core.geometry import Ints, axis_indices
from gcompute.functions.base import Function, Operand, Setup
from gcompute.ir.lowering import normalisation as layers
from gcompute.ir.lowering import rows
from gcompute.runtime.device import Tensor


def _floats(x: Tensor) -> tuple[Setup, View]:
    setup = Setup(x)
    setup.need_floats()
    return setup, setup.image(range(2, 7))


def _scaled(setup: Setup, image: View, scale: Operand | None, bias: Operand | None) -> View:
    """Each channel scaled and shifted, in the user's axis order."""
    operands = [
        None if value is None else layers.per_channel(name, setup.operand(name, value), image)
        for name, value in (("scale", scale), ("bias", bias))
    ]
    return setup.user_order(setup.map(layers.affine(image, *operands)))


class BatchNorm(Function):
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, with one of each for every channel."""

    def configure(
        self,
        x: Tensor,
        scale: Operand,
        bias: Operand,
        mean: Operand,
        variance: Operand,
        *,
        epsilon: float = 1e-5,
        activation: Activation = None,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        setup, image = _floats(x)
        given = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}
        operands = {name: setup.operand(name, value) for name, value in given.items()}
        result = layers.batch_norm(setup, image, epsilon=real("epsilon", epsilon), **operands)
        return self._install(setup, activate(setup.user_order(result), activation), out, variant)


class GroupNorm(Function):
    """Standardises each sample's groups of channels, then scales and shifts each channel."""

    def configure(
        self,
        x: Tensor,
        groups: int,
        scale: Operand | None = None,
        bias: Operand | None = None,
        *,
        epsilon: float = 1e-5,
        activation: Activation = None,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        setup, image = _floats(x)
        result = layers.group_norm(setup, image, integer("groups", groups, 1), real("epsilon", epsilon))
        return self._install(setup, activate(_scaled(setup, result, scale, bias), activation), out, variant)


class InstanceNorm(Function):
    """Standardises each map, then scales and shifts each channel."""

    def configure(
        self,
        x: Tensor,
        scale: Operand | None = None,
        bias: Operand | None = None,
        *,
        epsilon: float = 1e-5,
        activation: Activation = None,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        setup, image = _floats(x)
        result = layers.standardise(setup, image, range(2, image.rank), real("epsilon", epsilon))[0]
        return self._install(setup, activate(_scaled(setup, result, scale, bias), activation), out, variant)


class LayerNorm(Function):
    """Standardises over some axes, then scales and shifts by arrays that have the shape of those axes."""

    def configure(
        self,
        x: Tensor,
        scale: Operand | None = None,
        bias: Operand | None = None,
        *,
        axis: Ints = -1,
        epsilon: float = 1e-5,
        activation: Activation = None,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        setup = Setup(x)
        setup.need_floats()
        axes = sorted(axis_indices(axis, len(x.shape)))

        def along_axes(name: str, value: Operand | None) -> View | None:
            if value is None:
                return None
            view, shape = setup.operand(name, value), tuple(x.shape[a] for a in axes)
            if view.shape != shape:
                raise ValueError(f"{name} must have the shape of the normalised axes, {shape}; got {view.shape}")
            return view.reshape([n if a in axes else 1 for a, n in enumerate(x.shape)])

        result = rows.normalised(setup, setup.x, axes, "layer", real("epsilon", epsilon))
        shifted = layers.affine(result, along_axes("scale", scale), along_axes("bias", bias))
        return self._install(setup, activate(shifted, activation), out, variant)


class LocalResponseNorm(Function):
    """`x / (bias + alpha / size * sum(x ** 2 over size neighbouring channels)) ** beta`"""

    def configure(
        self,
        x: Tensor,
        size: int,
        *,
        alpha: float = 1e-4,
        beta: float = 0.75,
        bias: float = 1.0,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        setup, image = _floats(x)
        numbers = real("alpha", alpha), real("beta", beta), real("bias", bias)
        result = layers.local_response_norm(setup, image, integer("size", size, 1), *numbers)
        return self._install(setup, setup.user_order(result), out, variant)
