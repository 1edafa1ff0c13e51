"""How far a model's results are from ONNX Runtime's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from gcompute import Model, reference

TOLERANCE = 1e-3  # of each output's largest magnitude
_LEVELS = onnxruntime.GraphOptimizationLevel
Arrays = Sequence[np.ndarray]


def native(path: Path | bytes, inputs: Arrays, level: int) -> Arrays:
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level, settings.log_severity_level = level, 3
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return session.run(None, {spec.name: array for spec, array in zip(session.get_inputs(), inputs, strict=True)})


def _as_rows(outputs: Arrays, like: Arrays) -> np.ndarray:
    """A row for each detection, with each output as a share of its largest magnitude."""
    tables = [
        (x[0] if x.ndim > 2 and len(x) == 1 else x) / (np.abs(y).max() or 1) for x, y in zip(outputs, like, strict=True)
    ]
    return np.concatenate([x.reshape(len(x), -1) for x in tables], 1)


def error(found: Arrays, expected: Arrays) -> float:
    """Detections whose scores tie may come in either order, and bytes may round either way."""
    if [(x.shape, x.dtype) for x in found] != [(x.shape, x.dtype) for x in expected]:
        return np.inf
    if expected[0].dtype == np.uint8:
        return steps_off(found, expected)
    in_order = max(reference.error(x.astype(float), y.astype(float)) for x, y in zip(found, expected, strict=True))
    counts = {x.shape[x.ndim > 2 and len(x) == 1] if x.ndim else 0 for x in expected}
    if in_order <= TOLERANCE or len(counts) > 1 or expected[0].shape[-1] not in (4, 6, 84) or max(counts) > 1000:
        return in_order
    distances = np.abs(_as_rows(found, expected)[:, None] - _as_rows(expected, expected)).max(-1)
    return max(distances.min(0).max(), distances.min(1).max())


def steps_off(found: Arrays, expected: Arrays) -> float:
    """The share of some quantised values that were rounded the other way. Any larger difference is infinite."""
    steps = np.concatenate([np.abs(x.astype(int) - y).ravel() for x, y in zip(found, expected, strict=True)])
    return steps.mean() if steps.max() <= 1 else np.inf


def layer_by_layer(path: Path, inputs: Arrays, found: Arrays, quantised: dict[str, np.ndarray]) -> float:
    """One value that rounds the other way changes all that follow it, in any runtime.

    So each layer of a quantised model gets gcompute's own integers as its inputs, and is compared by itself.
    """
    model = onnx.load(path)
    for node in model.graph.node:
        node.input[:] = [f"{name} given" if name in quantised else name for name in node.input]
    for name, array in quantised.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(f"{name} given", kind, array.shape))
        model.graph.output.append(onnx.ValueInfoProto(name=name))
    expected = native(model.SerializeToString(), [*inputs, *quantised.values()], _LEVELS.ORT_DISABLE_ALL)
    return max(error(found, expected[: len(found)]), steps_off([*quantised.values()], expected[len(found) :]))


def distance(path: Path, model: Model, given: dict[str, np.ndarray], found: Arrays) -> float:
    """To ONNX Runtime's results with or without its optimisations, which can break a tie differently."""
    inputs, kinds = [*given.values()], model.network.dtypes
    if any(layer.op_type.endswith("QuantizeLinear") for layer in model.network.nodes):
        names = [name for name in model.values if kinds.get(name) in (np.dtype("int8"), np.dtype("uint8"))]
        return layer_by_layer(path, inputs, found, model.run(given, names))
    return min(error(found, native(path, inputs, level)) for level in (_LEVELS.ORT_DISABLE_ALL, _LEVELS.ORT_ENABLE_ALL))
