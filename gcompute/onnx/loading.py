"""Reads and checks an ONNX file."""

import graphlib
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from gcompute.core.views import check_size
from gcompute.onnx import wire

_INVALID = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, TypeError, KeyError)
_RUNTIME_DOMAIN = "com.microsoft"  # which ONNX Runtime knows whether or not a file imports it
_UNCHECKED = "gcompute.unchecked"  # a domain whose nodes the checker lets through


class Loaded(NamedTuple):
    model: onnx.ModelProto  # checked, in running order, with inferred types, and without its large weights
    weights: dict[str, np.ndarray]  # the initializers, and the tensors of Constant nodes
    files: tuple[Path, ...] = ()  # the model's own, and those that hold its initializers


Source = str | os.PathLike[str] | bytes | onnx.ModelProto  # or PyTorch's ONNXProgram


def _opened(source: Source) -> tuple[onnx.ModelProto, Path | None]:
    if isinstance(source, str | os.PathLike):
        return wire.outline(Path(source)), Path(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return onnx.load_model_from_string(bytes(source)), None
    if isinstance(model := getattr(source, "model_proto", source), onnx.ModelProto):
        return model, None
    kinds = "a path, bytes, an onnx.ModelProto or an ONNXProgram"
    raise TypeError(f"model must be {kinds}; got {type(source).__name__}. For a PyTorch module, use Model.from_torch")


def load(source: Source | Loaded) -> Loaded:
    if isinstance(source, Loaded):
        return source
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the model"
    try:
        model, path = _opened(source)
    except DecodeError as error:
        raise ValueError(f"{name} is not an ONNX model, or is cut short ({error})") from error
    if not model.graph.output or not model.opset_import:
        raise ValueError(f"{name} is not an ONNX model, or is cut short (it has no outputs or no opset)")
    try:
        weights = dict(constants_of(model.graph, path))
        light = _without_weights(model, weights, path)
        _check(light)
        if light.functions:
            from onnx import inliner

            light = inliner.inline_local_functions(light)
        places = {entry.value for t in model.graph.initializer for entry in t.external_data if entry.key == "location"}
        files = (path, *(_weights_file(place, path) for place in places)) if path else ()
        return Loaded(onnx.shape_inference.infer_shapes(light), weights, files)
    except _INVALID as error:
        raise ValueError(f"{name} is not a valid ONNX model: {error}") from error


def is_constant(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and not node.domain and len(node.attribute) == len(node.output) == 1


def constants_of(graph: onnx.GraphProto, path: Path | None) -> Iterator[tuple[str, np.ndarray]]:
    for tensor in graph.initializer:
        yield tensor.name, _array(tensor, path)
    for sparse in graph.sparse_initializer:
        yield sparse.values.name, _dense(sparse, path)
    for node in filter(is_constant, graph.node):
        yield node.output[0], _constant(node.attribute[0], path)


def _constant(given: onnx.AttributeProto, path: Path | None) -> np.ndarray:
    if given.name in ("value", "sparse_value"):
        return _array(given.t, path) if given.name == "value" else _dense(given.sparse_tensor, path)
    dtype = np.float32 if "float" in given.name else np.int64 if "int" in given.name else object
    return np.array(helper.get_attribute_value(given), dtype)


def _dense(sparse: onnx.SparseTensorProto, path: Path | None) -> np.ndarray:
    values, indices = _array(sparse.values, path), _array(sparse.indices, path)
    check_size([math.prod(sparse.dims)])
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    try:
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)] = values
    except IndexError as error:
        raise ValueError(f"its sparse tensor {sparse.values.name!r} is damaged ({error})") from error
    return dense


def _array(tensor: onnx.TensorProto, path: Path | None) -> np.ndarray:
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return numpy_helper.to_array(tensor)
    where = {entry.key: entry.value for entry in tensor.external_data}
    file = _weights_file(where["location"], path)
    dtype, offset = helper.tensor_dtype_to_np_dtype(tensor.data_type), int(where.get("offset", 0))
    available = file.stat().st_size - offset
    length = int(where.get("length", min(math.prod(tensor.dims) * dtype.itemsize, available)))
    if offset < 0 or not 0 <= length <= available:
        raise ValueError(f"its weights file {file.name!r} is cut short")
    data = np.fromfile(file, np.uint8, length, offset=offset)
    if dtype.kind in "biuf" or dtype.name == "bfloat16":
        return data.view(dtype).reshape(tuple(tensor.dims))
    return numpy_helper.to_array(
        onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
    )


def _weights_file(location: str, path: Path | None) -> Path:
    """Links are followed, as caches of models are made of them. A location outside the model's folder is refused."""
    if path is None:
        raise ValueError(f"its weights are in {location!r}; pass the model's path instead")
    if location == wire.OWN_FILE:
        return path
    plain = os.path.normpath(location)
    if os.path.isabs(plain) or plain.split(os.sep)[0] == os.pardir:
        raise ValueError(f"its weights path {location!r} leaves the model's folder")
    for folder in (path.parent, path.resolve().parent):
        if (folder / plain).is_file():
            return folder / plain
    raise ValueError(f"its weights file {location!r} is missing; it belongs beside the model")


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {value.name for value in (*body.input, *body.initializer)}
        own.update(name for inner in body.node for name in inner.output)
        read = [name for inner in body.node for name in _names_read(inner)] + [value.name for value in body.output]
        yield from (name for name in read if name not in own)


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """As they stand, but for those that come before what they read."""
    made_by = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    needs = [{made_by[name] for name in _names_read(node) if name in made_by} for node in nodes]
    if all(j < i for i, earlier in enumerate(needs) for j in earlier):
        return list(nodes)
    due = list(range(len(nodes)))  # the position of the last node that each has to wait for
    try:
        order = list(graphlib.TopologicalSorter(dict(enumerate(needs))).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"its node {nodes[error.args[1][0]].output[0]!r} depends on itself") from error
    for i in order:
        due[i] = max([i, *(due[j] for j in needs[i])])
    return [nodes[i] for i in sorted(order, key=due.__getitem__)]


def _without_weights(model: onnx.ModelProto, weights: dict[str, np.ndarray], path: Path | None) -> onnx.ModelProto:
    """The model with its large weights turned into inputs, so that checking it does not copy them."""
    graph = model.graph
    inputs = [value for value in graph.input if value.name not in weights]
    inputs += [_value_info(name, array.dtype, array.shape) for name, array in weights.items()]
    nodes = in_order([node for node in graph.node if not is_constant(node)])
    light = helper.make_model(
        helper.make_graph(nodes, graph.name or "model", inputs, graph.output, possible_shapes(weights)),
        ir_version=min(model.ir_version, onnx.IR_VERSION),
        opset_imports=model.opset_import,
        functions=model.functions,
    )
    helper.set_model_props(light, {entry.key: entry.value for entry in model.metadata_props})
    for named in (*light.opset_import, *light.graph.node):
        if named.domain == "ai.onnx":
            named.domain = ""
    imported = {entry.domain for entry in light.opset_import}
    if _RUNTIME_DOMAIN not in imported:
        light.opset_import.add(domain=_RUNTIME_DOMAIN, version=1)
    for tensor in _tensors_in(light.graph):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.CopyFrom(numpy_helper.from_array(_array(tensor, path), tensor.name))
    return light


def _tensors_in(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from _tensors_in(attribute.g) if attribute.HasField("g") else [attribute.t]


def possible_shapes(arrays: Mapping[str, np.ndarray]) -> list[onnx.TensorProto]:
    """Those small enough to be shapes, whose values inference wants to see."""
    return [numpy_helper.from_array(array, name) for name, array in arrays.items() if array.size <= 64]


def one_node_model(
    node: onnx.NodeProto, inputs: Mapping[str, np.ndarray], opsets: Mapping[str, int], any_shape: bool = False
) -> onnx.ModelProto:
    typed = [_value_info(name, array.dtype, None if any_shape else array.shape) for name, array in inputs.items()]
    graph = helper.make_graph([node], "node", typed, [onnx.ValueInfoProto(name=name) for name in node.output if name])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()])


def _value_info(name: str, dtype: np.dtype, shape: Sequence[int] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def opset_of(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if not entry.domain), default=1)


@cache
def version_of(op_type: str, opset: int) -> int | None:
    """The opset in which a standard operator was last revised, if it is there at all."""
    return onnx.defs.get_schema(op_type, opset).since_version if onnx.defs.has(op_type, opset) else None


def _check(model: onnx.ModelProto) -> None:
    """The checker is stricter than runtimes are, so it gets a copy without what only it would object to."""
    copy, opset = onnx.ModelProto(), opset_of(model)
    copy.CopyFrom(model)
    for value in copy.graph.output:
        if not value.type.WhichOneof("value"):
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT  # any will do: it does not compare types
    for value in (*copy.graph.input, *copy.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.shape.SetInParent()
    copy.opset_import.add(domain=_UNCHECKED, version=1)
    for node in copy.graph.node:
        if not node.domain and (not version_of(node.op_type, opset) or _is_deprecated(node.op_type, opset)):
            node.domain = _UNCHECKED
    onnx.checker.check_model(copy)


@cache
def _is_deprecated(op_type: str, opset: int) -> bool:
    return onnx.defs.get_schema(op_type, opset).deprecated
