"""Evaluates, on the host, the nodes that depend only on constants and shapes.

What `host_operators.py` does not have goes to the evaluator that came with the model's file format.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gcompute.core import Storage, UnsupportedError, View
from gcompute.engine.host_operators import OF_ANY_TYPE, in_numpy, is_plain, validate
from gcompute.engine.registry import OLDEST_OPSET
from gcompute.engine.values import views_in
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
# ONNX's reference implementation of these is slow, or differs from the runtimes in some versions or corners. On
# constants they run on the device, as they would with their inputs fed.
_NOT_FOLDED = frozenset(
    (
        *("Conv", "ConvTranspose", "DeformConv", "Col2Im", "ConvInteger", "QLinearConv", "QLinearMatMul"),
        *("MaxPool", "AveragePool", "LpPool", "MaxUnpool", "GlobalMaxPool", "GlobalLpPool"),
        *("BatchNormalization", "LRN", "RNN", "GRU", "LSTM", "Attention", "MatMulInteger", "DFT", "STFT"),
        *("GridSample", "RoiAlign", "NonMaxSuppression", "Bernoulli", "Multinomial"),
    )
)
_FOLDED_SINCE = {"Softmax": 13, "LogSoftmax": 13, "Hardmax": 13, "OneHot": 11, "LayerNormalization": 17}  # opsets


def can_fold(node: Node) -> bool:
    name = node.op_type
    if "::" in name or node.bodies or name.startswith(("Random", "Optional")) or "Sequence" in name:
        return False
    return name not in _NOT_FOLDED and node.opset >= _FOLDED_SINCE.get(name, 0)


class Constants:
    """A model's weights, and what has been folded from them. All its plans share these, on the device too."""

    def __init__(self, weights: Mapping[str, np.ndarray], evaluate: Evaluator) -> None:
        self.arrays = dict(weights)
        self._evaluate = evaluate
        self._on_device: dict[str, Data] = {}
        self._transposes: dict[str, str] = {}  # matrices of floats that are others turned, as tied weights are

    def fold(self, node: Node, inputs: list[Any]) -> list[np.ndarray]:
        plain = node.opset >= OLDEST_OPSET and all(array is None or is_plain(array.dtype) for array in inputs)
        with np.errstate(all="ignore"):
            if plain and (results := in_numpy(node, inputs)) is not None:
                return [np.asarray(result) for result in results]
            validate(node, inputs)
            if node.op_type in OF_ANY_TYPE:
                return [np.asarray(OF_ANY_TYPE[node.op_type](node, *inputs))]
        return self._evaluate(node, inputs)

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
        if node.op_type == "Transpose" and results[0].dtype.kind == "f" and node.attributes.get("perm") == [1, 0]:
            self._transposes[node.outputs[0]] = node.inputs[0]
        return True

    def on_device(self, name: str, array: np.ndarray) -> Data:
        if self.arrays.get(name) is not array:  # folded for one plan alone
            return int64.constant(array)
        if (source := self._transposes.get(name)) and isinstance(
            view := self.on_device(source, self.arrays[source]), View
        ):
            return view.move(0, 1)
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
