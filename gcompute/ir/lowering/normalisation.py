"""Normalisation. Tensors are (N, C, *spatial) here."""

from collections.abc import Sequence

import numpy as np

from gcompute.core import FLOAT32, Expr, View, call
from gcompute.ir.graph import Graph
from gcompute.ir.index_maps import Table
from gcompute.ir.lowering.reduction import reduce


def per_channel(name: str, values: View, x: View, axis: int = 1) -> View:
    """One value for each channel, shaped to broadcast against x."""
    channels = x.shape[axis:][:1]
    if not channels or values.shape != channels:
        raise ValueError(f"{name} must have one value for each channel, shape {channels}; got {values.shape}")
    return values.reshape(channels + (1,) * (x.rank - 1 - axis))


def channel_bias(bias: View | None, x: View) -> View | None:
    return bias and per_channel("the bias", bias, x)


def affine(x: Expr, scale: View | None, bias: View | None) -> Expr:
    x = call("mul", x, scale) if scale else x
    return call("add", x, bias) if bias else x


def standardise(graph: Graph, x: View, axes: Sequence[int], epsilon: float) -> tuple[View, View, View]:
    """x with zero mean and unit variance over some axes; and that mean, and the inverse standard deviation."""
    mean = reduce(graph, x, "mean", axes)
    centred = call("sub", x, mean)
    variance = reduce(graph, call("square", centred), "mean", axes)
    inverse = graph.map(call("reciprocal", call("sqrt", call("add", variance, epsilon))))
    return graph.map(call("mul", centred, inverse)), mean, inverse


def group_norm(graph: Graph, x: View, groups: int, epsilon: float) -> View:
    if x.rank < 2 or x.shape[1] % groups:
        raise ValueError(f"groups must divide the channels of {x.shape}; got {groups}")
    grouped = x.resplit(1, groups, x.shape[1] // groups)
    return graph.reshape(standardise(graph, grouped, range(2, grouped.rank), epsilon)[0], x.shape)


def _constant_factor(scale: View, variance: View, epsilon: float) -> View:
    load_variance = variance.loader()

    def divided(values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return (values / np.sqrt(load_variance().astype(float) + epsilon)).astype(FLOAT32)

    return scale.transformed(("normalised", variance, epsilon), scale.shape, FLOAT32, divided)


def batch_norm(graph: Graph, x: View, scale: View, bias: View, mean: View, variance: View, epsilon: float) -> View:
    named = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}
    scale, bias, mean, variance = (per_channel(name, values, x) for name, values in named.items())
    if scale.is_constant and variance.is_constant:
        factor = _constant_factor(scale, variance, epsilon)
    else:
        factor = graph.map(call("div", scale, call("sqrt", call("add", variance, epsilon))))
    return graph.map(affine(call("sub", x, mean), factor, bias))


def local_response_norm(graph: Graph, x: View, size: int, alpha: float, beta: float, bias: float) -> View:
    channels, before = x.shape[1], min((size - 1) // 2, x.shape[1])
    index = np.arange(channels)[:, None] + np.arange(-before, min(size // 2, channels) + 1)
    table = Table(np.where((index >= 0) & (index < channels), index, -1), np.full(index.shape, alpha / size))
    energy = graph.gather(graph.map(call("square", x)), {1: table})
    return graph.map(call("mul", x, call("pow", call("add", energy, bias), -beta)))
