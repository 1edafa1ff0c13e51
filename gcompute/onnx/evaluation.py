"""Evaluates one node on the host, for constant folding."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gcompute.core import dtypes
from gcompute.core.errors import UnsupportedError, require
from gcompute.core.views import check_size
from gcompute.engine.registry import OLDEST_OPSET
from gcompute.ir.nodes import Node
from gcompute.onnx.loading import version_of


def evaluate(node: Node, inputs: list[Any]) -> list[np.ndarray]:
    runtime, opset = require("onnxruntime", "onnx"), min(node.opset, onnx.defs.onnx_opset_version())
    given = {name: array for name, array in zip(node.inputs, inputs, strict=True) if name}
    proto = helper.make_node(node.op_type, node.inputs, node.outputs)
    proto.attribute.extend(node.source.attribute if node.source else ())
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.outputs if name]
    graph = helper.make_graph([proto], "fold", [], outputs, [numpy_helper.from_array(a, k) for k, a in given.items()])
    imports = [helper.make_opsetid("", max(version_of(node.op_type, opset) or opset, min(opset, OLDEST_OPSET)))]
    model = helper.make_model(graph, opset_imports=imports, ir_version=_ir_version(imports))
    declared = [value.type.tensor_type for value in onnx.shape_inference.infer_shapes(model).graph.output]
    for tensor in declared:
        check_size([math.prod(dim.dim_value for dim in tensor.shape.dim)])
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
