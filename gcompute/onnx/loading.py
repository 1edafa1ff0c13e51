"""Reads and checks an ONNX file."""

import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, numpy_helper

from gcompute.core.errors import UnsupportedError

_INVALID = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, TypeError, KeyError)
_SMALL = 64  # initializers up to this size may be shapes, which inference wants to see


def load(source: str | os.PathLike[str] | onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """A checked model with inferred types and without its large initializers; and all the initializers."""
    if isinstance(source, onnx.ModelProto):
        model, name, folder = source, "the model", None
    elif isinstance(source, str | os.PathLike):
        name, folder = os.fspath(source), Path(source).parent
        try:
            model = onnx.load_model_from_string(Path(source).read_bytes())
        except DecodeError as error:
            raise ValueError(f"{name} is not an ONNX model, or is cut short ({error})") from error
    else:
        raise TypeError(f"model must be a path or an onnx.ModelProto; got {type(source).__name__}")
    if not model.graph.output:
        raise ValueError(f"{name} is not an ONNX model, or is cut short (it has no graph with outputs)")
    if model.graph.sparse_initializer:
        raise UnsupportedError(f"{name} has sparse initializers, which are not supported")
    try:
        weights = {tensor.name: _array(tensor, folder) for tensor in model.graph.initializer}
        light = _outline(model, weights, folder)
        _check(light)
        if light.functions:
            from onnx import inliner

            light = inliner.inline_local_functions(light)
        return onnx.shape_inference.infer_shapes(light), weights
    except _INVALID as error:
        raise ValueError(f"{name} is not a valid ONNX model: {error}") from error


def _array(tensor: onnx.TensorProto, folder: Path | None) -> np.ndarray:
    if not external_data_helper.uses_external_data(tensor):
        return numpy_helper.to_array(tensor)
    location = external_data_helper.ExternalDataInfo(tensor).location
    if folder is None:
        raise ValueError(f"its weights are in {location!r}; pass the model's path instead of a ModelProto")
    if os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir:
        raise ValueError(f"its weights path {location!r} leaves the model's folder")
    if not (folder / location).exists():
        raise ValueError(f"its weights file {location!r} is missing; it belongs beside the model")
    try:
        return numpy_helper.to_array(tensor, os.fspath(folder))
    except (*_INVALID, OSError) as error:
        raise ValueError(f"its weights file {location!r} cannot be used: {error}") from error


def _outline(model: onnx.ModelProto, weights: dict[str, np.ndarray], folder: Path | None) -> onnx.ModelProto:
    """The model with its large weights turned into inputs, so that checking it does not copy them."""
    graph = model.graph
    inputs = [value for value in graph.input if value.name not in weights]
    inputs += [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer]
    small = [numpy_helper.from_array(array, name) for name, array in weights.items() if array.size <= _SMALL]
    outline = helper.make_graph(graph.node, graph.name or "model", inputs, graph.output, small)
    for attribute in (attribute for node in outline.node for attribute in node.attribute):
        if external_data_helper.uses_external_data(attribute.t):
            attribute.t.CopyFrom(numpy_helper.from_array(_array(attribute.t, folder)))
    return helper.make_model(
        outline, ir_version=model.ir_version, opset_imports=model.opset_import, functions=model.functions
    )


def _check(model: onnx.ModelProto) -> None:
    """The checker wants a shape on every input and output, which runtimes do not, so it gets a copy with them."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for value in (*copy.graph.input, *copy.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(copy)
