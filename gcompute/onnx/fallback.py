"""Runs the nodes that the device cannot through ONNX Runtime, for a model that was given `fallback=True`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from gcompute.core import UINT8, UnsupportedError
from gcompute.core.dtypes import SMALL_FLOATS, name_of
from gcompute.core.errors import require
from gcompute.ir.nodes import Node
from gcompute.onnx.loading import one_node_model


def as_declared(result: np.ndarray, dtype: np.dtype | None) -> np.ndarray:
    """ONNX Runtime returns an 8-bit float as the integer that has its bits."""
    if dtype is not None and name_of(dtype) in SMALL_FLOATS and result.dtype == UINT8:
        return result.view(dtype)
    return result


def plain_session(model: onnx.ModelProto) -> Any:
    """An ONNX Runtime session that runs each node as it stands, quietly."""
    runtime = require("onnxruntime", "onnxruntime")
    settings = runtime.SessionOptions()
    settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level, settings.intra_op_num_threads = 4, 1
    return runtime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])


class CpuFallback:
    def __init__(self, whole: onnx.ModelProto, dtypes: Mapping[str, np.dtype]) -> None:
        require("onnxruntime", "onnxruntime")
        self._whole, self._dtypes = whole, dtypes
        self._sessions: dict[Node, Any] = {}

    def __call__(self, node: Node, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        names = [name for name in node.outputs if name]
        if not all(isinstance(value, np.ndarray) for value in inputs.values()):
            raise UnsupportedError(f"{node} takes something other than tensors, which cannot go to the CPU")
        if node not in self._sessions:
            self._sessions[node] = self._session(node, inputs)
        try:
            results = self._sessions[node].run(
                names, {name: np.asarray(array, order="C") for name, array in inputs.items()}
            )
        except Exception as error:  # its exceptions share no narrower base
            raise ValueError(f"{node} fails in ONNX Runtime: {error}") from error
        if not all(isinstance(result, np.ndarray) and result.dtype != object for result in results):
            raise UnsupportedError(
                f"{node} gives something other than tensors of numbers, which cannot come back from the CPU"
            )
        return {name: as_declared(x, self._dtypes.get(name)) for name, x in zip(names, results, strict=True)}

    def _session(self, node: Node, inputs: Mapping[str, np.ndarray]) -> Any:
        opsets = {entry.domain: entry.version for entry in self._whole.opset_import} | {node.source.domain: node.opset}
        model = one_node_model(node.source, inputs, opsets, any_shape=True)
        model.ir_version = self._whole.ir_version
        try:
            return plain_session(model)
        except Exception as error:  # its exceptions share no narrower base
            raise UnsupportedError(f"neither the device nor ONNX Runtime can run {node}: {error}") from error
