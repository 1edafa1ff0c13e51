"""Evaluates one node on the host, for constant folding, with ONNX's reference implementation in NumPy."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper

from gcompute.core import FLOAT32, UnsupportedError
from gcompute.core.dtypes import name_of
from gcompute.core.views import check_size
from gcompute.engine.registry import OLDEST_OPSET
from gcompute.ir.nodes import Node
from gcompute.onnx.loading import one_node_model, possible_shapes, version_of

_REAL_REDUCTIONS = "ReduceL2", "ReduceMean", "ReduceLogSum", "ReduceLogSumExp"


def evaluate(node: Node, inputs: list[Any]) -> list[np.ndarray]:
    from onnx.reference import ReferenceEvaluator  # most models never need it

    if "broadcast" in node.attributes or (node.op_type == "PRelu" and node.opset < 7):
        raise UnsupportedError("the reference does not broadcast as opsets before 7 do")
    given = {name: array for name, array in zip(node.inputs, _as_expected(node, inputs), strict=True) if name}
    model = _alone(node, given)
    declared = [value.type.tensor_type for value in onnx.shape_inference.infer_shapes(model).graph.output]
    for tensor in declared:
        check_size([math.prod(dim.dim_value for dim in tensor.shape.dim)])
    given = {name: _widened(node.op_type, array) for name, array in given.items()}
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(model).run(None, given)
    except Exception as error:  # its exceptions share no narrower base
        raise UnsupportedError(f"it cannot be evaluated as a constant ({error})") from error
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        raise UnsupportedError("its result is not a tensor")
    kinds = [helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None for tensor in declared]
    with np.errstate(all="ignore"):
        typed = iter([np.asarray(result, kind) for result, kind in zip(results, kinds, strict=True)])
    return [next(typed) if name else np.empty(0) for name in node.outputs]


def _as_expected(node: Node, inputs: list[Any]) -> list[Any]:
    """The reference is stricter than runtimes are about scalars, and casts any text to True."""
    if node.op_type in ("Clip", "CumSum", "CumProd"):
        return [inputs[0], *(x if x is None else x.reshape(()) for x in inputs[1:])]
    if node.op_type == "Cast" and inputs[0].dtype == object and node.attributes["to"].kind == "b":
        return [inputs[0].astype(float)]
    return [np.atleast_1d(inputs[0])] if node.op_type == "NonZero" else inputs


def _widened(op_type: str, array: np.ndarray) -> np.ndarray:
    """NumPy would sum 16-bit floats in 16 bits, and let the squares and sums of integers wrap around."""
    if op_type in _REAL_REDUCTIONS and name_of(array.dtype) in ("int32", "uint32"):
        return array.astype(np.float64)
    is_half = name_of(array.dtype) in ("float16", "bfloat16")
    return array.astype(FLOAT32) if is_half and op_type not in ("Cast", "CastLike", "BitCast") else array


def _alone(node: Node, given: dict[str, np.ndarray]) -> onnx.ModelProto:
    proto = helper.make_node(node.op_type, node.inputs, node.outputs)
    proto.attribute.extend(node.source.attribute if node.source else ())
    opset = min(node.opset, onnx.defs.onnx_opset_version())
    model = one_node_model(proto, given, {"": max(version_of(node.op_type, opset) or opset, min(opset, OLDEST_OPSET))})
    model.graph.initializer.extend(possible_shapes(given))
    return model
