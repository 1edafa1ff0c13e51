"""Activations and arithmetic."""

import math
from functools import partial
from functools import reduce as fold_left
from typing import Any

import numpy as np

from gcompute.core.activations import Activation, Elu, HardSigmoid, LeakyRelu, activate
from gcompute.core.dtypes import FLOAT32, is_integer
from gcompute.core.expressions import Expr, op
from gcompute.core.views import View
from gcompute.engine.registry import NUMBERS, REALS, Node, operator
from gcompute.ir.lowering import int64, semantics
from gcompute.ir.lowering.int64 import Data, Wide

pointwise = partial(operator, pointwise=True)


def _activate(activation: Activation, node: Node) -> Expr:
    return activate(node.view(), activation)


def _unary(name: str, node: Node) -> Expr:
    return op(name, node.view())


for _name in (
    *("Sigmoid", "Tanh", "HardSwish", "Mish", "Softplus", "Erf", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Reciprocal"),
    *("Floor", "Ceil", "Round", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"),
):
    pointwise(_name)(partial(_unary, _name.lower()))
pointwise("LeakyRelu", "alpha")(lambda node: _activate(LeakyRelu(node.get("alpha", 0.01)), node))
pointwise("Elu", "alpha")(lambda node: _activate(Elu(node.get("alpha", 1.0)), node))


@pointwise("Selu", "alpha gamma")
def _selu(node: Node) -> Expr:
    return op("mul", _activate(Elu(node.get("alpha", 1.6732632)), node), node.get("gamma", 1.050701))


@pointwise("HardSigmoid", "alpha beta")
def _hard_sigmoid(node: Node) -> Expr:
    return _activate(HardSigmoid(node.get("alpha", 0.2), node.get("beta", 0.5)), node)


@pointwise("Gelu", approximate=("none", "tanh"))
def _gelu(node: Node) -> Expr:
    return _activate("gelu_tanh" if node.get("approximate") == "tanh" else "gelu", node)


def _signed(name: str, node: Node) -> Expr | Data:
    graph, x, dtype = node.graph, node.value(), node.dtype()
    if not is_integer(dtype):
        return op("sign", node.view()) if name == "sign" else _activate(name, node)
    if name == "relu":
        return semantics.combined(graph, "max", x, 0, dtype)
    if name == "sign":
        above, below = semantics.compared(graph, "less", 0, x, dtype), semantics.compared(graph, "less", x, 0, dtype)
        return graph.bounded(op("sub", above, below), -1, 1)
    negated = semantics.combined(graph, "sub", 0, x, dtype)
    return (
        negated if name == "neg" else semantics.where(graph, semantics.compared(graph, "less", x, 0, dtype), negated, x)
    )


for _name in ("Relu", "Abs", "Neg", "Sign"):
    pointwise(_name, types=NUMBERS)(partial(_signed, _name.lower()))


@pointwise("Clip", "min max", types=NUMBERS)
def _clip(node: Node) -> Expr | Data:
    x: Any = node.value()
    bounds: list[Any] = [None if node.given(i) is None else node.term(i) for i in (1, 2)]
    if not is_integer(node.dtype()):
        defaults = node.get("min", -math.inf), node.get("max", math.inf)
        return op(
            "clip", x, *(default if bound is None else bound for bound, default in zip(bounds, defaults, strict=True))
        )
    for name, bound in zip(("max", "min"), bounds, strict=True):
        x = x if bound is None else semantics.combined(node.graph, name, x, bound, node.dtype())
    return x


def combine(name: str, node: Node) -> Data:
    """One step for each input; fusion joins as many as suit a kernel."""
    first, *others = node.terms()
    if len(others) > 1 and not isinstance(first, View | Wide):
        first = node.value()
    return fold_left(lambda a, b: semantics.combined(node.graph, name, a, b, node.dtype()), others, first)


def _divide(name: str, node: Node) -> Data:
    given = node.given(1)
    if is_integer(node.dtype()) and not (isinstance(given, np.ndarray) and given.all()):
        zero = semantics.compared(node.graph, "equal", node.value(1), 0, node.dtype())
        node.graph.forbid(zero, f"{node.layer} divides an integer by zero")
    return combine(name, node)


for _name in ("Add", "Sub", "Mul", "Min", "Max"):
    pointwise(_name, types=NUMBERS)(partial(combine, _name.lower()))
pointwise("Div", types=NUMBERS)(partial(_divide, "div"))
pointwise("Sum")(partial(combine, "add"))
pointwise("Mean")(lambda node: op("div", combine("add", node), float(len(node.inputs))))  # type: ignore[arg-type]
pointwise("PRelu", types=(*REALS, "int32"))(partial(combine, "leaky_relu"))
pointwise("Mod", types=NUMBERS, fmod=(0, 1))(lambda node: _divide("fmod" if node.get("fmod") else "mod", node))


def _as_float(node: Node, term: Any, index: int) -> Any:
    return (
        semantics.cast(node.graph, term, node.dtype(index), FLOAT32) if isinstance(term, View | Wide) else float(term)
    )


@pointwise("Shrink", "bias lambd", types=NUMBERS)
def _shrink(node: Node) -> Data:
    """In floats, as ONNX Runtime has it: ONNX's own definition wraps a negated `lambd` around in an unsigned type."""
    x, bias, lambd = _as_float(node, node.value(), 0), node.get("bias", 0.0), node.get("lambd", 0.5)
    above = op("where", op("less", lambd, x), op("sub", x, bias), 0.0)
    shrunk = node.graph.map(op("where", op("less", x, -lambd), op("add", x, bias), above))
    return semantics.cast(node.graph, shrunk, FLOAT32, node.dtype()) if is_integer(node.dtype()) else shrunk


@pointwise("Pow", types=NUMBERS)
def _pow(node: Node) -> Expr | Data:
    graph, (base, exponent), dtype = node.graph, node.terms(), node.dtype()
    if is_integer(dtype) and is_integer(node.dtype(1)):
        base = base if isinstance(base, View | Wide) else node.value()
        return semantics.power(
            graph, base, exponent if isinstance(exponent, int) else int64.saturated(graph, exponent), dtype
        )
    if is_integer(node.dtype(1)):
        exponent = _as_float(node, exponent, 1)
    if is_integer(dtype):
        return semantics.cast(graph, graph.map(op("pow", _as_float(node, base, 0), exponent)), FLOAT32, dtype)
    return op("square", base) if exponent == 2 else op("pow", base, exponent)
