"""Activations, arithmetic and casts."""

import math
from functools import partial
from functools import reduce as fold_left
from typing import Any

from onnx import TensorProto, helper

from gcompute.core import expressions as ex
from gcompute.core.activations import Activation, Clip, Elu, HardSigmoid, LeakyRelu, activate
from gcompute.core.dtypes import FLOATS, INT32
from gcompute.core.errors import UnsupportedError
from gcompute.core.expressions import Expr, op
from gcompute.core.geometry import common_shape
from gcompute.core.views import View
from gcompute.ir.layers import wide
from gcompute.ir.layers.wide import Wide
from gcompute.onnx.registry import EVERYTHING, NUMBERS, Node, operator


def _activate(activation: Activation, node: Node) -> Expr:
    return activate(node.view(), activation)


for _name in ("Sigmoid", "Tanh", "HardSwish", "Mish", "Softplus", "Erf", "Sqrt", "Exp", "Log", "Reciprocal"):
    operator(_name)(partial(_activate, _name.lower()))
for _name in ("Relu", "Abs", "Neg"):
    operator(_name, types=NUMBERS)(partial(_activate, _name.lower()))
operator("LeakyRelu", "alpha")(lambda node: _activate(LeakyRelu(node.get("alpha", 0.01)), node))
operator("Elu", "alpha")(lambda node: _activate(Elu(node.get("alpha", 1.0)), node))


@operator("HardSigmoid", "alpha beta")
def _hard_sigmoid(node: Node) -> Expr:
    return _activate(HardSigmoid(node.get("alpha", 0.2), node.get("beta", 0.5)), node)


@operator("Gelu", approximate=("none", "tanh"))
def _gelu(node: Node) -> Expr:
    return _activate("gelu_tanh" if node.get("approximate") == "tanh" else "gelu", node)


def _has_wide(node: Node) -> bool:
    return node.input_dtype in ("int64", "") and any(isinstance(node.value(i), Wide) for i in range(len(node.inputs)))


@operator("Clip", "min max", types=EVERYTHING)
def _clip(node: Node) -> Expr | Wide:
    if _has_wide(node):
        x: Any = node.value()
        for name, index in (("max", 1), ("min", 2)):
            if (bound := node.value(index)) is not None:
                x = wide.extreme(node.graph, name, x, bound)
        return x
    whole = _activate(Clip(node.get("min", -math.inf), node.get("max", math.inf)), node)
    assert isinstance(whole, ex.Op)
    bounds = (whole.args[i] if (term := node.term(i)) is None else term for i in (1, 2))
    return op("clip", whole.args[0], *bounds)


def _terms(node: Node) -> list[Expr]:
    """The inputs, broadcast together. At least one stays a view, to carry the shape."""
    shape = common_shape(*[value.shape for value in node.inputs if value is not None])
    terms = [term for i in range(len(node.inputs)) if (term := node.term(i)) is not None]
    if not any(isinstance(term, View) for term in terms):
        terms[0] = node.view()
    return [term.broadcast(shape) if isinstance(term, View) else term for term in terms]


def _extreme(name: str, node: Node) -> Expr | Wide:
    if not _has_wide(node):
        return _combine(name, node)
    values: list[Any] = [node.value(i) for i in range(len(node.inputs))]
    return fold_left(partial(wide.extreme, node.graph, name), values)


def _combine(name: str, node: Node) -> Expr:
    total, *others = _terms(node)
    for term in others:  # one step each; fusion joins as many as suit a kernel
        total = op(name, node.graph.map(total) if ex.views(total) else total, term)
    return total


for _name in ("Add", "Sub", "Mul", "Div"):
    operator(_name, types=NUMBERS)(partial(_combine, _name.lower()))
for _name in ("Min", "Max"):
    operator(_name, types=EVERYTHING)(partial(_extreme, _name.lower()))
operator("Sum")(partial(_combine, "add"))
operator("PRelu")(partial(_combine, "leaky_relu"))


@operator("Pow", types=(*FLOATS, "int32", "int64"), note="The base must be a float")
def _pow(node: Node) -> Expr:
    base, exponent = _terms(node)
    if ex.is_integer(base):
        raise UnsupportedError("its base is an integer")
    return op("square", base) if exponent == 2 else op("pow", base, _as_float(exponent))


def _as_float(term: Expr) -> Expr:
    return float(term) if isinstance(term, int) else ex.as_float(term)


_TARGETS = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.INT32, TensorProto.INT64


# `saturate` and `round_mode` only concern 8-bit floats, which `to` rules out.
@operator(
    "Cast", "saturate round_mode", types=EVERYTHING, note="To float32, float16, bfloat16, int32 or int64", to=_TARGETS
)
def _cast(node: Node) -> Expr | Wide:
    x, target = node.value(), helper.tensor_dtype_to_np_dtype(node.get("to")).name
    assert x is not None
    if target in FLOATS:
        result = wide.to_float(x) if isinstance(x, Wide) else ex.as_float(x)
        return result if target in ("float32", node.input_dtype) else op(f"round_{target}", result)
    if isinstance(x, Wide):
        return x if target == "int64" else x.low
    if ex.is_integer(x):
        # In 32 bits, so that what follows is not held to a byte's range.
        return x if x.dtype == INT32 else node.graph.copy(x, View.new(x.shape, INT32, x.order))
    return wide.from_float(node.graph, x) if target == "int64" else op("to_int", x)
