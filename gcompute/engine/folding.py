"""Evaluates, on the host, the nodes that depend only on constants and shapes.

Shape arithmetic is done in NumPy, and moving elements by the operator's own translation. Everything else goes to
ONNX Runtime at the model's opset, so a folded operator means what it would with its input fed.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from functools import reduce as fold_left
from types import ModuleType
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gcompute.core import dtypes
from gcompute.core.errors import UnsupportedError, require
from gcompute.core.geometry import axis_index, common_shape, with_item
from gcompute.core.views import View, check_size
from gcompute.engine.operators.shapes import arange, checked_indices
from gcompute.engine.registry import OLDEST_OPSET, OPERATORS, Context
from gcompute.ir.graph import Graph
from gcompute.ir.nodes import Node
from gcompute.onnx.loading import version_of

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


def fold(node: Node, inputs: list[Any]) -> list[np.ndarray]:
    if node.op_type in MEASURING:
        shape = np.array(inputs[0].shape, np.int64)
        part = shape[node.attributes.get("start") : node.attributes.get("end")]
        return [part if node.op_type == "Shape" else np.array(shape.prod())]
    plain = all(array is None or _is_plain(array.dtype) for array in inputs)
    results = _in_numpy(node, inputs) if plain and node.opset >= OLDEST_OPSET else None
    return _in_onnx_runtime(node, inputs) if results is None else [np.asarray(result) for result in results]


def _limit(shape: Iterable[Any]) -> None:
    check_size([math.prod(map(int, shape))])


def _in_numpy(node: Node, inputs: list[Any]) -> list[Any] | None:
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
    if op_type == "Cast" and _is_plain(target := helper.tensor_dtype_to_np_dtype(given["to"])):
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
        value = numpy_helper.to_array(given["value"]) if "value" in given else np.float32(0)
        return [np.broadcast_to(np.reshape(value, ()), inputs[0].tolist())]
    return [arange(*inputs)] if op_type == "Range" else None


@cache
def _is_plain(dtype: np.dtype) -> bool:
    return (dtype.kind in "biuf" and not dtype.name.startswith("float8")) or dtype.name == "bfloat16"


def _in_onnx_runtime(node: Node, inputs: list[Any]) -> list[np.ndarray]:
    runtime, opset = require("onnxruntime", "onnx"), min(node.opset, onnx.defs.onnx_opset_version())
    given = {name: array for name, array in zip(node.inputs, inputs, strict=True) if name}
    ctx = helper.make_node(node.op_type, node.inputs, node.outputs)
    ctx.attribute.extend(helper.make_attribute(key, value) for key, value in node.attributes.items() if value != [])
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.outputs if name]
    graph = helper.make_graph([ctx], "fold", [], outputs, [numpy_helper.from_array(a, k) for k, a in given.items()])
    imports = [helper.make_opsetid("", max(version_of(node.op_type, opset) or opset, min(opset, OLDEST_OPSET)))]
    model = helper.make_model(graph, opset_imports=imports, ir_version=_ir_version(imports))
    declared = [value.type.tensor_type for value in onnx.shape_inference.infer_shapes(model).graph.output]
    for tensor in declared:
        _limit(dim.dim_value for dim in tensor.shape.dim)
    try:
        results = plain_session(runtime, model).run(None, {})
    except Exception as error:  # its exceptions share no narrower base
        raise UnsupportedError(f"it cannot be evaluated as a constant ({error})") from error
    if not all(isinstance(result, np.ndarray) for result in results):
        raise UnsupportedError("its result is not a tensor")
    kinds = [helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None for tensor in declared]
    found = map(as_declared, results, kinds)
    return [next(found) if name else np.empty(0) for name in node.outputs]


def as_declared(result: np.ndarray, dtype: np.dtype | None) -> np.ndarray:
    """ONNX Runtime returns an 8-bit float as the integer that has its bits."""
    if dtype is not None and dtypes.name_of(dtype) in dtypes.SMALL_FLOATS and result.dtype == dtypes.UINT8:
        return result.view(dtype)
    return result


def _ir_version(imports: Sequence[onnx.OperatorSetIdProto]) -> int:
    return max(helper.find_min_ir_version_for(imports), 4)  # the first whose initializers need not be inputs


def plain_session(runtime: ModuleType, model: onnx.ModelProto) -> Any:
    """An ONNX Runtime session that runs each node as it stands, quietly."""
    settings = runtime.SessionOptions()
    settings.graph_optimization_level, settings.log_severity_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    settings.intra_op_num_threads = 1
    return runtime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])
