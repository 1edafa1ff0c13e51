"""Activations, as names or, for those with parameters, as objects."""

import math
from dataclasses import astuple, dataclass, fields
from typing import ClassVar

from gcompute.core.checks import one_of, real
from gcompute.core.expressions import Expr, call, is_integer
from gcompute.core.user_code import Elementwise


@dataclass(frozen=True)
class _Parametric:
    name: ClassVar[str]

    def __post_init__(self) -> None:
        for field in fields(self):
            real(field.name, getattr(self, field.name))


@dataclass(frozen=True)
class Clip(_Parametric):
    """`min(max(x, low), high)`"""

    name = "clip"
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True)
class LeakyRelu(_Parametric):
    """`x if x >= 0 else alpha * x`"""

    name = "leaky_relu"
    alpha: float = 0.01


@dataclass(frozen=True)
class Elu(_Parametric):
    """`x if x >= 0 else alpha * (exp(x) - 1)`"""

    name = "elu"
    alpha: float = 1.0


@dataclass(frozen=True)
class HardSigmoid(_Parametric):
    """`clip(alpha * x + beta, 0, 1)`"""

    name = "hardsigmoid"
    alpha: float = 1 / 6
    beta: float = 0.5


Activation = str | Clip | LeakyRelu | Elu | HardSigmoid | type | None  # a type is made by custom_elementwise

_PRESETS: dict[str, _Parametric] = {
    "relu": Clip(0),
    "relu6": Clip(0, 6),
    "leaky_relu": LeakyRelu(),
    "elu": Elu(),
    "hardsigmoid": HardSigmoid(),
}
_PLAIN = (
    *("sigmoid", "tanh", "silu", "hardswish", "gelu", "gelu_tanh", "mish", "softplus"),
    *("erf", "abs", "neg", "square", "sqrt", "exp", "log", "reciprocal"),
)
NAMES = (*_PRESETS, *_PLAIN)


def resolve(activation: Activation) -> tuple[str, tuple[float, ...]]:
    """The operation's name and its parameters."""
    if isinstance(activation, _Parametric):
        chosen: _Parametric = activation
    elif (name := one_of("activation", activation, NAMES)) in _PLAIN:
        return name, ()
    else:
        chosen = _PRESETS[name]
    return chosen.name, tuple(map(float, astuple(chosen)))


def activate(x: Expr, activation: Activation) -> Expr:
    if activation is None:
        return x
    if isinstance(own := getattr(activation, "definition", None), Elementwise):
        if len(own.inputs) > 1:
            raise ValueError(f"an activation takes one input; this takes {', '.join(own.inputs)}")
        return own.applied([x])
    name, parameters = resolve(activation)
    if not is_integer(x):
        return call(name, x, *parameters)
    bounds = [min(max(value, -(2.0**31)), 2.0**31 - 1) for value in parameters]
    if name not in ("clip", "abs", "neg", "square") or not all(bound.is_integer() for bound in bounds):
        raise ValueError(
            f"activation {activation!r} needs floats; integers take relu, relu6, abs, neg, square "
            "or a Clip with whole bounds"
        )
    return call(name, x, *map(int, bounds))
