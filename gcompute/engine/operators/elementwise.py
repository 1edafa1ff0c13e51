"""Activations and arithmetic."""

import math
from functools import partial
from functools import reduce as fold_left
from typing import Any

import numpy as np

from gcompute.core import FLOAT32, Expr, call
from gcompute.core.activations import Elu, HardSigmoid, LeakyRelu, activate
from gcompute.core.dtypes import is_integer
from gcompute.engine.registry import NUMBERS, REALS, Context, operator
from gcompute.ir.lowering import int64, semantics
from gcompute.ir.lowering.int64 import Data, Operand

pointwise = partial(operator, pointwise=True)


for _name in (
    *("Sigmoid", "Tanh", "HardSwish", "Mish", "Softplus", "Erf", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Reciprocal"),
    *("Floor", "Ceil", "Round", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"),
):
    pointwise(_name)(lambda ctx: call(ctx.node.op_type.lower(), ctx.view()))
pointwise("LeakyRelu", "alpha")(lambda ctx: activate(ctx.view(), LeakyRelu(ctx.attr("alpha", 0.01))))
pointwise("Elu", "alpha")(lambda ctx: activate(ctx.view(), Elu(ctx.attr("alpha", 1.0))))


@pointwise("Selu", "alpha gamma")
def _selu(ctx: Context) -> Expr:
    return call("mul", activate(ctx.view(), Elu(ctx.attr("alpha", 1.6732632))), ctx.attr("gamma", 1.050701))


@pointwise("HardSigmoid", "alpha beta")
def _hard_sigmoid(ctx: Context) -> Expr:
    return activate(ctx.view(), HardSigmoid(ctx.attr("alpha", 0.2), ctx.attr("beta", 0.5)))


@pointwise("Gelu", approximate=("none", "tanh"))
def _gelu(ctx: Context) -> Expr:
    return activate(ctx.view(), "gelu_tanh" if ctx.attr("approximate") == "tanh" else "gelu")


def _signed(name: str, ctx: Context) -> Expr | Data:
    graph, x, dtype = ctx.graph, ctx.value(), ctx.dtype()
    if not is_integer(dtype):
        return call("sign", ctx.view()) if name == "sign" else activate(ctx.view(), name)
    if name == "relu":
        return semantics.binary(graph, "max", x, 0, dtype)
    if name == "sign":
        above, below = semantics.compare(graph, "less", 0, x, dtype), semantics.compare(graph, "less", x, 0, dtype)
        return graph.bounded(call("sub", above, below), -1, 1)
    negated = semantics.binary(graph, "sub", 0, x, dtype)
    if name == "neg":
        return negated
    return semantics.where(graph, semantics.compare(graph, "less", x, 0, dtype), negated, x)


for _name in ("Relu", "Abs", "Neg", "Sign"):
    pointwise(_name, types=NUMBERS)(partial(_signed, _name.lower()))


@pointwise("Clip", "min max", types=NUMBERS)
def _clip(ctx: Context) -> Expr | Data:
    x: Any = ctx.value()
    if not is_integer(ctx.dtype()):
        low: Any = ctx.operand(1) if ctx.has_input(1) else ctx.attr("min", -math.inf)
        high: Any = ctx.operand(2) if ctx.has_input(2) else ctx.attr("max", math.inf)
        return call("clip", x, low, high)
    for index, name in ((1, "max"), (2, "min")):
        if ctx.has_input(index):
            x = semantics.binary(ctx.graph, name, x, ctx.operand(index), ctx.dtype())
    return x


def variadic(name: str, ctx: Context) -> Data:
    """A binary operation folded over all the inputs. Fusion later joins as many of its ops as suit a kernel."""
    first, *others = ctx.operands()
    if len(others) > 1 and not isinstance(first, Data):
        first = ctx.value()
    return fold_left(lambda a, b: semantics.binary(ctx.graph, name, a, b, ctx.dtype()), others, first)


def _divide(name: str, ctx: Context) -> Data:
    given = ctx.input(1)
    if is_integer(ctx.dtype()) and not (isinstance(given, np.ndarray) and given.all()):
        zero = semantics.compare(ctx.graph, "equal", ctx.value(1), 0, ctx.dtype())
        ctx.graph.assert_zero(zero, f"{ctx.node} divides an integer by zero")
    return variadic(name, ctx)


for _name in ("Add", "Sub", "Mul", "Min", "Max"):
    pointwise(_name, types=NUMBERS)(partial(variadic, _name.lower()))
pointwise("Div", types=NUMBERS)(partial(_divide, "div"))
pointwise("Sum")(partial(variadic, "add"))
pointwise("Mean")(lambda ctx: call("div", variadic("add", ctx), float(len(ctx.inputs))))  # type: ignore[arg-type]
pointwise("PRelu", types=(*REALS, "int32"))(partial(variadic, "leaky_relu"))
pointwise("Mod", types=NUMBERS, fmod=(0, 1))(lambda ctx: _divide("fmod" if ctx.attr("fmod") else "mod", ctx))


def _as_float(ctx: Context, x: Operand, index: int) -> Any:
    return semantics.cast(ctx.graph, x, ctx.dtype(index), FLOAT32) if isinstance(x, Data) else float(x)


@pointwise("Shrink", "bias lambd", types=NUMBERS)
def _shrink(ctx: Context) -> Data:
    """In floats, as ONNX Runtime has it: ONNX's own definition wraps a negated `lambd` around in an unsigned type."""
    x, bias, lambd = _as_float(ctx, ctx.value(), 0), ctx.attr("bias", 0.0), ctx.attr("lambd", 0.5)
    above = call("where", call("less", lambd, x), call("sub", x, bias), 0.0)
    shrunk = ctx.graph.map(call("where", call("less", x, -lambd), call("add", x, bias), above))
    return semantics.cast(ctx.graph, shrunk, FLOAT32, ctx.dtype()) if is_integer(ctx.dtype()) else shrunk


@pointwise("Pow", types=NUMBERS)
def _pow(ctx: Context) -> Expr | Data:
    graph, (base, exponent), dtype = ctx.graph, ctx.operands(), ctx.dtype()
    if is_integer(dtype) and is_integer(ctx.dtype(1)):
        base = base if isinstance(base, Data) else ctx.value()
        exponent = exponent if isinstance(exponent, int) else int64.saturated(graph, exponent)
        return semantics.power(graph, base, exponent, dtype)
    if is_integer(ctx.dtype(1)):
        exponent = _as_float(ctx, exponent, 1)
    if is_integer(dtype):
        return semantics.cast(graph, graph.map(call("pow", _as_float(ctx, base, 0), exponent)), FLOAT32, dtype)
    return call("square", base) if exponent == 2 else call("pow", base, exponent)
