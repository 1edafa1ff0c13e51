"""Evaluates, on the host, the nodes that depend only on constants and shapes.

Shape arithmetic is done in NumPy, and moving elements by the operator's own translation. Everything else goes to
the evaluator that came with the model's file format.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from functools import reduce as fold_left
from typing import Any

import numpy as np

from gcompute.core import dtypes
from gcompute.core.errors import UnsupportedError
from gcompute.core.geometry import axis_index, common_shape, with_item
from gcompute.core.storage import Storage
from gcompute.core.views import View, check_size
from gcompute.engine.operators.shapes import arange, checked_indices
from gcompute.engine.registry import OLDEST_OPSET, OPERATORS, Context
from gcompute.engine.values import views_in
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import int64
from gcompute.ir.lowering.int64 import Data
from gcompute.ir.nodes import Node

# Computes a node's outputs from constant inputs. It raises UnsupportedError if it cannot.
Evaluator = Callable[[Node, list[Any]], list[np.ndarray]]

MEASURING = ("Shape", "Size")  # need only the shape of their input
# What may be done on the host to a value that decides a shape. Anything heavier belongs on the device.
SHAPE_ARITHMETIC = frozenset(
    (
        *("Abs", "Add", "Cast", "Ceil", "Concat", "ConstantOfShape", "Div", "Equal", "Expand", "Floor", "Gather"),
        *("Identity", "Max", "Min", "Mod", "Mul", "Neg", "Range", "ReduceProd", "Reshape", "Round", "Slice", "Split"),
        *("Squeeze", "Sub", "Transpose", "Unsqueeze", "Where", "And", "Or", "Not", "Greater", "Less", "CastLike"),
    )
)
_VIEWING = ("Expand", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
# On a CPU without VNNI, ONNX Runtime's sums of products of bytes saturate. The device's are exact.
_PRODUCTS_OF_BYTES = ("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul")


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not dtypes.is_integer(a.dtype):
        return a / b
    if not b.all():
        raise ValueError("it divides an integer by zero")
    return (a - np.fmod(a, b)) // b


_BROADCASTING: dict[str, Callable[..., Any]] = {
    **{"Abs": np.abs, "Ceil": np.ceil, "Floor": np.floor, "Neg": np.negative, "Not": np.logical_not, "Sqrt": np.sqrt},
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Where": np.where},
    **{"Equal": np.equal, "Greater": np.greater, "Less": np.less, "And": np.logical_and, "Or": np.logical_or},
    **{"GreaterOrEqual": np.greater_equal, "LessOrEqual": np.less_equal, "Identity": np.asarray},
    "Max": lambda *arrays: fold_left(np.maximum, arrays),
    "Min": lambda *arrays: fold_left(np.minimum, arrays),
}


def can_fold(node: Node) -> bool:
    random = node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Multinomial")
    of_sequences = "Sequence" in node.op_type or "Optional" in node.op_type
    return not ("::" in node.op_type or random or node.bodies or of_sequences or node.op_type in _PRODUCTS_OF_BYTES)


class Constants:
    """A model's weights, and what has been folded from them. All its plans share these, on the device too."""

    def __init__(self, weights: Mapping[str, np.ndarray], evaluate: Evaluator) -> None:
        self.arrays = dict(weights)
        self._evaluate = evaluate
        self._on_device: dict[str, Data] = {}

    def fold(self, node: Node, inputs: list[Any]) -> list[np.ndarray]:
        plain = node.opset >= OLDEST_OPSET and all(array is None or _is_plain(array.dtype) for array in inputs)
        results = in_numpy(node, inputs) if plain else None
        return self._evaluate(node, inputs) if results is None else [np.asarray(result) for result in results]

    def add(self, node: Node) -> bool:
        """Fold a node, if its inputs are all here. Returns whether its outputs now are."""
        if all(name in self.arrays for name in node.outputs if name):
            return True
        if not all(name in self.arrays for name in node.inputs if name):
            return False
        inputs = [self.arrays.get(name) for name in node.inputs]
        try:
            results = [measured(node, inputs[0])] if node.op_type in MEASURING else self.fold(node, inputs)
        except (UnsupportedError, ValueError, TypeError):
            return False  # tracing tries the device, or reports the error
        self.arrays |= {name: result for name, result in zip(node.outputs, results, strict=False) if name}
        return True

    def on_device(self, name: str, array: np.ndarray) -> Data:
        if self.arrays.get(name) is not array:  # folded for one plan alone
            return int64.constant(array)
        if name not in self._on_device:
            self._on_device[name] = int64.constant(array)
        return self._on_device[name]

    def shared_storages(self) -> dict[Storage, Storage]:
        """The storages that every plan may use, each with the weight that it is, or is derived from."""
        found: dict[Storage, Storage] = {}
        left = [(view.storage, view.storage) for data in self._on_device.values() for view in views_in(data)]
        while left:
            storage, weight = left.pop()
            if storage not in found:
                found[storage] = weight
                left += [(derived.storage, weight) for derived in views_in(storage.derivatives)]
        return found


def measured(node: Node, x: Any) -> np.ndarray:
    """Shape or Size, of any value that has a static shape."""
    shape = np.array(x.shape, np.int64)
    if node.op_type == "Size":
        return np.array(shape.prod())
    return shape[node.attributes.get("start") : node.attributes.get("end")]


def _limit(shape: Iterable[Any]) -> None:
    check_size([math.prod(map(int, shape))])


def in_numpy(node: Node, inputs: list[Any]) -> list[Any] | None:
    """None if it is not shape arithmetic."""
    op_type, given = node.op_type, node.attributes
    if op_type in _BROADCASTING:
        _limit(common_shape(*(array.shape for array in inputs)))
        with np.errstate(all="ignore"):
            result = _BROADCASTING[op_type](*inputs)
        # ONNX's definition of MeanVarianceNormalization adds a float32 to floats of any type.
        return [result.astype(inputs[0].dtype, copy=False) if op_type == "Add" else result]
    if op_type in _VIEWING:
        ctx = Context(Graph(), node, inputs, {}, lambda name, array: View.constant(array))
        made = OPERATORS[op_type].translate(ctx)
        views: Any = made if isinstance(made, list) else [made]
        _limit(views[0].shape)
        return [view.array() for view in views]
    if op_type == "Cast" and _is_plain(target := given["to"]):
        with np.errstate(all="ignore"):
            return [inputs[0].astype(target)]
    if op_type == "CastLike":
        with np.errstate(all="ignore"):
            return [inputs[0].astype(inputs[1].dtype)]
    if op_type == "Concat":
        _limit([sum(array.size for array in inputs)])
        return [np.concatenate(inputs, given["axis"])]
    if op_type == "Gather":
        x, axis = inputs[0], axis_index(given.get("axis", 0), inputs[0].ndim)
        _limit([inputs[1].size, *with_item(x.shape, axis, 1)])
        return [x.take(checked_indices(inputs[1], x.shape[axis]), axis)]
    if op_type == "ConstantOfShape":
        _limit(inputs[0])
        value = given.get("value", np.float32(0))
        return [np.broadcast_to(np.reshape(value, ()), inputs[0].tolist())]
    return [arange(*inputs)] if op_type == "Range" else None


@cache
def _is_plain(dtype: np.dtype) -> bool:
    return (dtype.kind in "biuf" and not dtype.name.startswith("float8")) or dtype.name == "bfloat16"
