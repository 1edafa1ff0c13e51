"""The operators that are folded in NumPy: shape arithmetic, and what exporters commonly do to weights."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np

from gcompute.core import FLOAT32, UINT8, UnsupportedError, View, dtypes
from gcompute.core.geometry import axis_index, common_shape, with_item
from gcompute.core.views import check_size
from gcompute.engine.operators.shapes import arange, checked_indices
from gcompute.engine.registry import OLDEST_OPSET, OPERATORS, Context
from gcompute.engine.support import unsupported_features
from gcompute.ir.graph import Graph
from gcompute.ir.index_maps import Table
from gcompute.ir.lowering import int64
from gcompute.ir.nodes import Node

# Their own translations make only views and gathers, so those serve on the host too.
_BY_TRANSLATION = (
    *("Expand", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze", "Resize", "Upsample"),
)


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b if dtypes.is_integer(a.dtype) else a / b


_BROADCASTING: dict[str, Callable[..., Any]] = {
    **{"Abs": np.abs, "Ceil": np.ceil, "Floor": np.floor, "Neg": np.negative, "Not": np.logical_not, "Sqrt": np.sqrt},
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Where": np.where},
    **{"Equal": np.equal, "Greater": np.greater, "Less": np.less, "And": np.logical_and, "Or": np.logical_or},
    **{"GreaterOrEqual": np.greater_equal, "LessOrEqual": np.less_equal, "Identity": np.asarray},
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Erf": np.vectorize(math.erf, [np.float64]),  # ONNX's reference rounds it to float32
}


def in_numpy(node: Node, inputs: list[Any]) -> list[Any] | None:
    """A node's outputs; None if it is not one of these operators."""
    op_type, given = node.op_type, node.attributes
    if op_type in ("Div", "Mod") and dtypes.is_integer(inputs[1].dtype) and not inputs[1].all():
        raise ValueError("it divides an integer by zero")
    if op_type in _BROADCASTING:
        _limit(common_shape(*(array.shape for array in inputs)))
        result = _BROADCASTING[op_type](*inputs)
        # ONNX's definition of MeanVarianceNormalization adds a float32 to floats of any type.
        return [result.astype(inputs[0].dtype, copy=False) if op_type in ("Add", "Erf") else result]
    if op_type in _BY_TRANSLATION:
        return _translated(node, inputs)
    if op_type == "Cast" and is_plain(given["to"]):
        return [inputs[0].astype(given["to"])]
    if op_type == "CastLike":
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
        return [np.broadcast_to(np.reshape(given.get("value", np.float32(0)), ()), inputs[0].tolist())]
    return [arange(*inputs)] if op_type == "Range" else None


def is_plain(dtype: np.dtype) -> bool:
    """Whether NumPy's arithmetic and casts in it mean what ONNX's do."""
    name = dtypes.name_of(dtype)
    return (dtype.kind in "biuf" and not name.startswith("float8")) or name == "bfloat16"


def _limit(shape: Iterable[Any]) -> None:
    check_size([math.prod(map(int, shape))])


class _HostGraph(Graph):
    def gather(self, x: View, tables: dict[int, Table], fill: float = 0) -> View:
        values = x.array()
        for axis, table in tables.items():
            last, index, weights = np.moveaxis(values, axis, -1), table.index, table.weights
            taps = np.where(index < 0, np.array(fill).astype(last.dtype), last[..., index])
            values = np.moveaxis(taps[..., 0] if weights is None else (taps * weights).sum(-1), -1, axis)
        return View.constant(values)


def _translated(node: Node, inputs: list[Any]) -> list[np.ndarray]:
    operator = OPERATORS[node.op_type]
    if reason := next(unsupported_features(node, operator, {}), None):
        raise UnsupportedError(reason)
    made = operator.translate(Context(_HostGraph(), node, inputs, {}, lambda _, x: View.constant(x)))
    views: list[View] = made if isinstance(made, list) else [made]
    _limit(views[0].shape)
    dtype = inputs[0].dtype
    return [view.array().astype(dtype, copy=False) if view.size else np.empty(view.shape, dtype) for view in views]


def validate(node: Node, inputs: list[Any]) -> None:
    """Raise the ValueError that tracing would, for inputs whose shapes do not fit."""
    operator, given = OPERATORS.get(node.op_type), {n: x.dtype for n, x in zip(node.inputs, inputs, strict=True) if n}
    if operator and node.opset >= OLDEST_OPSET and not any(unsupported_features(node, operator, given)):
        with suppress(UnsupportedError):
            operator.translate(Context(Graph(), node, inputs, given, lambda _, x: int64.constant(x)))


def _quantised(node: Node, x: np.ndarray, scale: np.ndarray, zero: np.ndarray | None = None) -> np.ndarray:
    """ONNX's reference wraps a large value around where it should saturate."""
    dtype = node.attributes.get("output_dtype", UINT8) if zero is None else zero.dtype
    precision = node.attributes.get("precision", scale.dtype if node.opset >= 23 else FLOAT32)
    precision = precision if precision.itemsize == 2 else FLOAT32
    spread = partial(_per_element, node, x)
    steps = (x.astype(precision) / spread(scale).astype(precision)).astype(FLOAT32)
    offset = 0 if zero is None else spread(zero).astype(FLOAT32)
    if dtypes.is_integer(dtype):
        return (np.rint(steps) + offset).clip(*dtypes.limits_of(dtype)).astype(dtype)
    import ml_dtypes  # slow to import

    largest = float(ml_dtypes.finfo(dtype).max) if node.attributes.get("saturate", 1) else math.inf
    return (steps + offset).clip(-largest, largest).astype(dtype)


def _dequantised(node: Node, x: np.ndarray, scale: np.ndarray, zero: np.ndarray | None = None) -> np.ndarray:
    """ONNX's reference has no version before 19."""
    centred = x.astype(float) - (0 if zero is None else _per_element(node, x, zero).astype(float))
    real = centred.astype(FLOAT32) * _per_element(node, x, scale).astype(FLOAT32)
    return real.astype(node.attributes.get("output_dtype", scale.dtype))


def _per_element(node: Node, x: np.ndarray, parameter: np.ndarray) -> np.ndarray:
    """A scale or a zero point, shaped to broadcast against x."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = axis_index(node.attributes.get("axis", 1), x.ndim)
    if block := node.attributes.get("block_size"):
        return parameter.take(np.arange(x.shape[axis]) // block, axis, mode="clip")  # `validate` has checked the count
    return parameter.reshape(with_item((1,) * x.ndim, axis, x.shape[axis]))


OF_ANY_TYPE: dict[str, Callable[..., np.ndarray]] = {"QuantizeLinear": _quantised, "DequantizeLinear": _dequantised}
