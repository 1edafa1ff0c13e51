"""Runs the nodes that the device cannot through ONNX Runtime, for a model that was given `fallback=True`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from gcompute.core.errors import UnsupportedError, require
from gcompute.ir.nodes import Node
from gcompute.onnx.evaluation import as_declared, plain_session


class CpuFallback:
    def __init__(self, whole: onnx.ModelProto, dtypes: Mapping[str, np.dtype]) -> None:
        self._whole, self._dtypes, self._runtime = whole, dtypes, require("onnxruntime", "onnx")
        self._sessions: dict[Node, Any] = {}

    def __call__(self, node: Node, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        names = [name for name in node.outputs if name]
        if not all(isinstance(value, np.ndarray) for value in inputs.values()):
            raise UnsupportedError(f"{node} takes something other than tensors, which cannot go to the CPU")
        if node not in self._sessions:
            self._sessions[node] = self._session(node, inputs, names)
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

    def _session(self, node: Node, inputs: Mapping[str, np.ndarray], names: list[str]) -> Any:
        proto, whole = node.source, self._whole
        typed = [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(a.dtype), None) for k, a in inputs.items()
        ]
        graph = helper.make_graph([proto], "fallback", typed, [helper.make_empty_tensor_value_info(k) for k in names])
        opsets = {entry.domain: entry.version for entry in whole.opset_import} | {proto.domain: node.opset}
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        try:
            return plain_session(
                self._runtime, helper.make_model(graph, opset_imports=imports, ir_version=whole.ir_version)
            )
        except Exception as error:  # its exceptions share no narrower base
            raise UnsupportedError(f"neither the device nor ONNX Runtime can run {node}: {error}") from error
