"""Turns an ONNX model into plain data, with a type for every value and no name used twice.

An operator that has no translation, but that ONNX defines as a function of others, is replaced by those. onnx.inliner
cannot do that: it fails where inference has not typed an input, and skips a function whose opset is not the model's.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TypeProto, helper, numpy_helper

from gcompute.core import UnsupportedError
from gcompute.engine.registry import NEWEST_OPSET, OLDEST_OPSET, Operator
from gcompute.ir.model_graph import Declaration, ModelGraph
from gcompute.ir.nodes import Node, Subgraph, with_inner
from gcompute.onnx.loading import Loaded, constants_of, in_order, is_constant, opset_of, version_of

_DTYPE_ATTRIBUTES = "to", "dtype", "output_dtype", "precision"
_IN_EVERY_OPSET = "LayerNormalization", "SimplifiedLayerNormalization"  # as ONNX Runtime has it


class _Scope(NamedTuple):
    names: MutableMapping[str, str]  # what each of the file's is called among the nodes
    opsets: Mapping[str, int]
    arguments: Mapping[str, AttributeProto]  # of the function that the nodes are in
    caller: str = ""


def schema_of(op_type: str, opset: int) -> Any:
    domain, _, name = op_type.rpartition("::")
    return onnx.defs.get_schema(name, opset, domain) if onnx.defs.has(name, opset, domain) else None


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _attributes(proto: NodeProto) -> dict[str, Any]:
    found = {}
    for attribute in proto.attribute:
        if not proto.domain and attribute.name in _DTYPE_ATTRIBUTES and attribute.type == AttributeProto.INT:
            if attribute.i:  # 0 leaves it to the default
                found[attribute.name] = _dtype(attribute.i)
        elif not attribute.HasField("g"):
            found[attribute.name] = _plain(helper.get_attribute_value(attribute))
    return found


def _dtype(number: int) -> np.dtype:
    if number not in helper.get_all_tensor_dtypes():
        raise ValueError(f"ONNX has no data type {number}")
    return helper.tensor_dtype_to_np_dtype(number)


def _declaration(value: onnx.ValueInfoProto) -> Declaration:
    tensor, kind = value.type.tensor_type, str(value.type.WhichOneof("value")).removesuffix("_type")
    dims = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or "?" for d in tensor.shape.dim
    ]
    return Declaration(kind, tuple(dims) if tensor.HasField("shape") else None)


def _unsupported_version(node: Node) -> str:
    if "::" in node.op_type or node.opset > onnx.defs.onnx_opset_version():
        return ""
    version = version_of(node.op_type, node.opset)
    if version is None and node.op_type not in _IN_EVERY_OPSET:
        return f"opset {node.opset} does not have it"
    if version and version > NEWEST_OPSET:
        return f"its version {version} is newer than opset {NEWEST_OPSET}"
    changed_since = node.opset < OLDEST_OPSET and version != version_of(node.op_type, OLDEST_OPSET)
    if changed_since or (node.op_type == "Scan" and version == 8):
        return f"its version {version} is older than is supported; onnx.version_converter can update it"
    return ""


def _element(kind: TypeProto) -> int:
    """Of a tensor, or of those in a sequence or an optional; 0 if it is not known."""
    for holder in ("sequence_type", "optional_type"):
        if kind.HasField(holder):
            return _element(getattr(kind, holder).elem_type)
    return kind.tensor_type.elem_type


def read(loaded: Loaded, operators: Mapping[str, Operator]) -> ModelGraph:
    graph = loaded.model.graph
    if (opset := opset_of(loaded.model)) > onnx.defs.onnx_opset_version():
        raise UnsupportedError(f"opset {opset} is newer than the installed onnx package knows; upgrade that")
    reader = _Reader(loaded, operators)
    return ModelGraph(
        reader.nodes,
        reader.weights,
        inputs={value.name: _declaration(value) for value in graph.input if value.name not in reader.weights},
        outputs={value.name: _declaration(value) for value in graph.output},
        dtypes={name: _dtype(_element(kind)) for name, kind in reader.types.items()},
        metadata={entry.key: entry.value for entry in loaded.model.metadata_props},
        files=loaded.files,
        unsupported_versions={node: why for node in with_inner(reader.nodes) if (why := _unsupported_version(node))},
    )


class _Reader:
    def __init__(self, loaded: Loaded, operators: Mapping[str, Operator]) -> None:
        graph, self._operators = loaded.model.graph, operators
        self.weights = dict(loaded.weights)
        self.types: dict[str, TypeProto] = {}
        self._taken = {"", *(value.name for value in graph.input), *(n for proto in graph.node for n in proto.output)}
        opsets = {entry.domain: entry.version for entry in loaded.model.opset_import}
        scope = _Scope({name: name for name in self._taken}, opsets, {})
        self._note_types(graph, scope)
        self.nodes = self._nodes(graph.node, scope)

    def _define(self, names: Iterable[str], scope: _Scope) -> None:
        for name in filter(None, names):
            fresh, count = f"{scope.caller}/{name}" if scope.caller else name, len(self._taken)
            scope.names[name] = f"{fresh}#{count}" if fresh in self._taken else fresh
            self._taken.add(scope.names[name])

    def _note_types(self, graph: onnx.GraphProto, scope: _Scope) -> None:
        for value in (*graph.value_info, *graph.input, *graph.output):
            if _element(value.type) and value.name in scope.names:
                self.types[scope.names[value.name]] = value.type

    def _add_weight(self, name: str, array: np.ndarray) -> None:
        self.weights[name] = array
        self.types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    def _nodes(self, protos: Iterable[NodeProto], scope: _Scope) -> list[Node]:
        nodes = []
        for given in protos:
            proto = _resolved(given, scope)
            op_type, opset = f"{proto.domain}::{proto.op_type}".removeprefix("::"), scope.opsets.get(proto.domain, 1)
            if is_constant(proto):
                self._add_weight(*next(constants_of(onnx.GraphProto(node=[proto]), None)))
                continue
            schema = None if op_type in self._operators else schema_of(op_type, opset)
            if schema and (function := self._function(proto, schema, opset)):
                nodes += self._called(proto, function, schema, scope)
            else:
                nodes.append(self._node(proto, op_type, opset, scope))
        return nodes

    def _node(self, proto: NodeProto, op_type: str, opset: int, scope: _Scope) -> Node:
        bodies = {a.name: self._body(a.g, proto, scope) for a in proto.attribute if a.HasField("g")}
        captured = dict.fromkeys(name for body in bodies.values() for name in body.captured)
        inputs = *proto.input, *captured
        try:
            node = Node(op_type, inputs, tuple(proto.output), _attributes(proto), proto.name, (), opset, bodies, proto)
        except ValueError as error:
            raise ValueError(f"{op_type} {proto.name or proto.output[0]!r} has a damaged attribute: {error}") from error
        if any(name and name not in self.types for name in proto.output):
            for name, kind in self._inferred(node, proto).items():
                if _element(kind):
                    self.types.setdefault(name, kind)
        return node

    def _inferred(self, node: Node, proto: NodeProto) -> Mapping[str, TypeProto]:
        """For what inference on the whole model did not reach."""
        if node.bodies:
            inner = next(iter(node.bodies.values())).outputs[node.op_type == "Loop" :]
            return {name: self.types.get(own, TypeProto()) for name, own in zip(node.outputs, inner, strict=False)}
        operator = self._operators.get(node.op_type)
        if operator and operator.typed_like is not None:
            name = "".join(node.inputs[operator.typed_like :][:1])
            element = _element(self.types.get(name, TypeProto())) if name else onnx.TensorProto.FLOAT
            results = node.outputs[:1] if node.op_type == "LayerNormalization" else node.outputs  # not its statistics
            return dict.fromkeys(results, helper.make_tensor_type_proto(element, None))
        if (schema := schema_of(node.op_type, node.opset)) and all(name in self.types for name in proto.input if name):
            with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
                kinds = {name: self.types.get(name, TypeProto()) for name in proto.input}
                return onnx.shape_inference.infer_node_outputs(
                    schema, proto, kinds, opset_imports=[helper.make_opsetid(proto.domain, node.opset)]
                )
        return {}

    def _body(self, graph: onnx.GraphProto, holder: NodeProto, outer: _Scope) -> Subgraph:
        scope, constants = (
            outer._replace(names=ChainMap({}, outer.names)),
            dict(constants_of(onnx.GraphProto(initializer=graph.initializer), None)),
        )
        inputs = [value.name for value in graph.input if value.name not in constants]
        self._define([*inputs, *constants, *(name for proto in graph.node for name in proto.output)], scope)
        for name, array in constants.items():
            self._add_weight(scope.names[name], array)
        self._note_types(graph, scope)
        for name, given in zip(inputs, holder.input, strict=False):
            if given in self.types and scope.names[name] not in self.types:
                self.types[scope.names[name]] = helper.make_tensor_type_proto(_element(self.types[given]), None)
        nodes = tuple(self._nodes(in_order(graph.node), scope))
        outputs = tuple(scope.names[value.name] for value in graph.output)
        shapes = tuple(tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim) for value in graph.output)
        return Subgraph(tuple(scope.names[name] for name in inputs), outputs, nodes, shapes)

    def _function(self, proto: NodeProto, schema: Any, opset: int) -> onnx.FunctionProto | None:
        """ONNX's definition of an operator by others, if it has one."""
        dependent = schema.has_context_dependent_function
        versions = schema.context_dependent_function_opset_versions if dependent else schema.function_opset_versions
        if not versions:
            return None
        version = max((v for v in versions if v <= opset), default=min(versions))
        if dependent:
            kinds = [self.types.get(name, TypeProto()).SerializeToString() for name in proto.input]
            data = schema.get_context_dependent_function_with_opset_version(version, proto.SerializeToString(), kinds)
        else:
            data = schema.get_function_with_opset_version(version)
        function = onnx.FunctionProto.FromString(data)
        return function if function.node else None

    def _called(self, proto: NodeProto, function: onnx.FunctionProto, schema: Any, outer: _Scope) -> list[Node]:
        defaults = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
        opsets = {**outer.opsets, **{entry.domain: entry.version for entry in function.opset_import}}
        names = dict.fromkeys(("", *function.input), "") | dict(zip(function.input, proto.input, strict=False))
        results = {own: name for own, name in zip(function.output, proto.output, strict=False) if name}
        scope = _Scope(
            names | results, opsets, defaults | {a.name: a for a in proto.attribute}, proto.name or proto.output[0]
        )
        self._define([name for inner in function.node for name in inner.output if name not in results], scope)
        return self._nodes(function.node, scope)


def _resolved(proto: NodeProto, scope: _Scope) -> NodeProto:
    """The node under the nodes' names, with the attributes that it takes from its function filled in."""
    inputs, outputs = ([scope.names[name] for name in names] for names in (proto.input, proto.output))
    if (inputs, outputs) == (proto.input, proto.output) and not scope.caller:
        return proto
    domain = "" if proto.domain == "ai.onnx" else proto.domain
    copy = helper.make_node(proto.op_type, inputs, outputs, proto.name or scope.caller, domain=domain)
    for attribute in proto.attribute:
        if given := scope.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            copy.attribute.add().CopyFrom(given)
            copy.attribute[-1].name = attribute.name
    return copy
