"""Activations, arithmetic and casts."""

import math
from functools import partial

import numpy as np
from onnx import TensorProto, helper

from gcompute.core import expressions as ex
from gcompute.core.activations import Activation, Clip, Elu, HardSigmoid, LeakyRelu, activate
from gcompute.core.errors import UnsupportedError
from gcompute.core.expressions import Expr, op
from gcompute.core.packing import FLOATS
from gcompute.onnx.registry import EVERYTHING, NUMBERS, Node, operator


def _activate(activation: Activation, node: Node) -> Expr:
    return activate(node.view(), activation)


for _name in ("Sigmoid", "Tanh", "HardSwish", "Mish", "Softplus", "Erf", "Sqrt", "Exp", "Reciprocal"):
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


@operator("Clip", "min max", types=EVERYTHING)
def _clip(node: Node) -> Expr:
    whole = _activate(Clip(node.get("min", -math.inf), node.get("max", math.inf)), node)
    assert isinstance(whole, ex.Op)
    bounds = (whole.args[i] if (term := node.term(i)) is None else term for i in (1, 2))
    return op("clip", whole.args[0], *bounds)


def _terms(node: Node) -> list[Expr]:
    """The inputs, broadcast together. At least one stays a view, to carry the shape."""
    views = [node.view(i) for i in range(len(node.inputs))]
    shape = np.broadcast_shapes(*(view.shape for view in views))
    terms = [term for i in range(len(views)) if (term := node.term(i)) is not None]
    return [ex.map_views(term, lambda view: view.broadcast(shape)) for term in (terms if ex.views(*terms) else views)]


def _combine(name: str, node: Node) -> Expr:
    total, *others = _terms(node)
    for term in others:  # one step each; fusion joins as many as suit a kernel
        total = op(name, node.graph.map(total) if ex.views(total) else total, term)
    return total


for _name in ("Add", "Sub", "Mul", "Div"):
    operator(_name, types=NUMBERS)(partial(_combine, _name.lower()))
for _name in ("Min", "Max"):
    operator(_name, types=EVERYTHING)(partial(_combine, _name.lower()))
operator("Sum")(partial(_combine, "add"))
operator("PRelu")(partial(_combine, "leaky_relu"))


@operator("Pow", types=(*FLOATS, "int32", "int64"), note="The base must be a float")
def _pow(node: Node) -> Expr:
    base, exponent = _terms(node)
    if ex.is_integer(base):
        raise UnsupportedError("its base is an integer")
    return op("square", base) if exponent == 2 else op("pow", base, ex.as_float(exponent))


_TARGETS = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.INT32, TensorProto.INT64


# `saturate` and `round_mode` only concern 8-bit floats, which `to` rules out.
@operator(
    "Cast", "saturate round_mode", types=EVERYTHING, note="To float32, float16, bfloat16, int32 or int64", to=_TARGETS
)
def _cast(node: Node) -> Expr:
    x, target = node.view(), helper.tensor_dtype_to_np_dtype(node.get("to")).name
    if target not in FLOATS:
        return x if ex.is_integer(x) else op("to_int", x)
    return ex.as_float(x) if target in ("float32", node.dtypes[0]) else op(f"round_{target}", ex.as_float(x))
