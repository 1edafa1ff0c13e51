"""Convolutions."""

import numpy as np

from gcompute.core import Expr, View, call, dtypes, geometry
from gcompute.core.activations import Activation, activate
from gcompute.core.checks import integer, one_of
from gcompute.core.geometry import BORDERS, Ints, Padding
from gcompute.functions.base import Function, Operand, Setup
from gcompute.ir.lowering import convolution
from gcompute.ir.lowering.borders import pad
from gcompute.ir.lowering.normalisation import per_channel
from gcompute.runtime.device import Tensor


class Weighted(Function):
    """A function that ends with `activation(sums + bias + add)`, requantised if there is a `scale`."""

    _channels_are_last = False  # whatever x's layout

    @staticmethod
    def _weights(setup: Setup, name: str, weights: Operand) -> View:
        if setup.dtype == dtypes.INT32:
            raise TypeError("x must be float32, float16, bfloat16, int8 or uint8; got int32")
        w = setup.operand(name, weights, dtypes.INT8 if setup.is_integer else setup.dtype)
        if setup.is_integer and w.dtype != dtypes.INT8:
            raise TypeError(f"{name} must be int8; got {w.dtype.name}")
        return w

    def _finish(
        self,
        setup: Setup,
        sums: View,
        bias: Operand | None,
        add: Operand | None,
        activation: Activation,
        scale: Operand | None,
        out: Tensor | None,
        variant: str | None,
    ) -> Tensor:
        """`sums` is in the user's axis order."""
        axis = sums.rank - 1 if setup.channels_last or self._channels_are_last else 1

        result: Expr = sums
        if bias is not None:
            result = call("add", result, per_channel("bias", setup.operand("bias", bias), sums, axis))
        if add is not None:
            residual = setup.operand("add", add)
            if residual.shape != sums.shape:
                raise ValueError(f"add must have the result's shape, {sums.shape}; got {residual.shape}")
            result = call("add", result, residual)
        result = activate(result, activation)
        if scale is None:
            return self._install(setup, result, out, variant, dtypes.INT32 if setup.is_integer else None)
        if not setup.is_integer:
            raise ValueError(f"scale is for int8 inputs; x is {setup.dtype.name}")
        factor = setup.operand("scale", scale, dtypes.FLOAT32)
        if factor.is_constant and not np.isfinite(factor.array()).all():
            raise ValueError(f"scale must be finite; got {scale!r}")
        factor = factor.reshape(()) if factor.size == 1 else per_channel("scale", factor, sums, axis)
        return self._install(setup, call("requantize", factor, result), out, variant, dtypes.INT8)


def _operands(setup: Setup, w: View) -> tuple[View, View]:
    """x and the weights, channels-first."""
    x = setup.image(range(3, 6))
    if w.rank != x.rank:
        raise ValueError(f"weights must have rank {x.rank}, like x; got shape {w.shape}")
    return x, setup.channels_first(w)


def _convolve(setup: Setup, w: View, stride: Ints, padding: Padding, dilation: Ints, groups: int, border: str) -> View:
    x, w = _operands(setup, w)
    slides = geometry.slides(x.shape[2:], w.shape[2:], stride, padding, dilation)
    if one_of("border", border, BORDERS) != "constant":
        x = pad(setup, x, ((0, 0), (0, 0), *((slide.before, slide.after) for slide in slides)), border)
        slides = tuple(slide._replace(before=0, after=0) for slide in slides)
    return setup.user_order(convolution.conv(setup, x, w, slides, groups))


class Conv(Weighted):
    """Cross-correlation over 1, 2 or 3 spatial axes: `activation(conv + bias + add)`."""

    def configure(
        self,
        x: Tensor,
        weights: Operand,
        bias: Operand | None = None,
        *,
        stride: Ints = 1,
        padding: Padding = "valid",
        dilation: Ints = 1,
        groups: int = 1,
        border: str = "constant",
        add: Operand | None = None,
        activation: Activation = None,
        scale: Operand | None = None,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        """Weights are (K, C/groups, *window), or (K, *window, C/groups) if x is channels-last."""
        setup = Setup(x)
        w = self._weights(setup, "weights", weights)
        sums = _convolve(setup, w, stride, padding, dilation, integer("groups", groups, 1), border)
        return self._finish(setup, sums, bias, add, activation, scale, out, variant)


class DepthwiseConv3x3(Weighted):
    """A 3x3 filter on each channel alone. With M filters a channel, output k reads input k // M."""

    def configure(
        self,
        x: Tensor,
        weights: Operand,
        bias: Operand | None = None,
        *,
        stride: Ints = 1,
        padding: Padding = "valid",
        dilation: Ints = 1,
        border: str = "constant",
        add: Operand | None = None,
        activation: Activation = None,
        scale: Operand | None = None,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        """Weights are (C*M, 3, 3) or (C*M, 1, 3, 3); the latter is (C*M, 3, 3, 1) if x is channels-last."""
        setup = Setup(x)
        channels, w = setup.image(range(4, 5)).shape[1], self._weights(setup, "weights", weights)
        full = (3, 3, 1) if setup.channels_last else (1, 3, 3)
        if w.shape[1:] not in ((3, 3), full) or w.shape[0] % max(channels, 1):
            raise ValueError(
                f"weights must be (K, 3, 3) or (K, {str(full)[1:]}, "
                f"with K a multiple of x's {channels} channels; got {w.shape}"
            )
        sums = _convolve(setup, w.reshape((w.shape[0], *full)), stride, padding, dilation, max(channels, 1), border)
        return self._finish(setup, sums, bias, add, activation, scale, out, variant)


class ConvTranspose(Weighted):
    """The transpose of `Conv`, which enlarges by the stride."""

    def configure(
        self,
        x: Tensor,
        weights: Operand,
        bias: Operand | None = None,
        *,
        stride: Ints = 1,
        padding: Padding = "valid",
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        add: Operand | None = None,
        activation: Activation = None,
        scale: Operand | None = None,
        out: Tensor | None = None,
        variant: str | None = None,
    ) -> Tensor:
        """Weights are (C, K/groups, *window), or (C, *window, K/groups) if x is channels-last.

        `padding` is cut from the full result and `output_padding` is added to its end. The "same" kinds give
        `size * stride + output_padding` outputs.
        """
        setup = Setup(x)
        image, w = _operands(setup, self._weights(setup, "weights", weights))
        slides = geometry.transposed_slides(image.shape[2:], w.shape[2:], stride, padding, dilation, output_padding)
        sums = convolution.conv_transpose(setup, image, w, slides, integer("groups", groups, 1))
        return self._finish(setup, setup.user_order(sums), bias, add, activation, scale, out, variant)
