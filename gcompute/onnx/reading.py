"""Turns ONNX's nodes into layers, with a type for every value and no name used twice.

An operator that has no translation, but that ONNX defines by others, is replaced by those.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TypeProto, helper

from gcompute.engine.registry import Operator
from gcompute.ir.nodes import Body, Layer
from gcompute.onnx.loading import Loaded, constants_of, in_order, is_constant


class _Scope(NamedTuple):
    names: MutableMapping[str, str]  # what each of the file's is called among the layers
    opsets: Mapping[str, int]
    arguments: Mapping[str, AttributeProto]  # of the function that the nodes are in
    caller: str = ""


def schema_of(op: str, opset: int) -> Any:
    domain, _, name = op.rpartition("::")
    return onnx.defs.get_schema(name, opset, domain) if onnx.defs.has(name, opset, domain) else None


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _element(kind: TypeProto) -> int:
    """Of a tensor, or of those in a sequence or an optional; 0 if it is not known."""
    for holder in ("sequence_type", "optional_type"):
        if kind.HasField(holder):
            return _element(getattr(kind, holder).elem_type)
    return kind.tensor_type.elem_type


class Reading:
    def __init__(self, loaded: Loaded, operators: Mapping[str, Operator]) -> None:
        graph, self._operators = loaded.model.graph, operators
        self.weights = dict(loaded.weights)
        self.types: dict[str, TypeProto] = {}
        self.nodes: dict[Layer, NodeProto] = {}  # each as it would be written, under the layers' names
        names = {
            name: name
            for name in ("", *(v.name for v in graph.input), *(n for node in graph.node for n in node.output))
        }
        self._taken = set(names)
        scope = _Scope(names, {entry.domain: entry.version for entry in loaded.model.opset_import}, {})
        self._note_types(graph, scope)
        self.layers = self._layers(graph.node, scope)
        self.dtypes = {name: helper.tensor_dtype_to_np_dtype(_element(kind)) for name, kind in self.types.items()}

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

    def _layers(self, nodes: Iterable[NodeProto], scope: _Scope) -> list[Layer]:
        layers = []
        for given in nodes:
            node = _resolved(given, scope)
            op, opset = f"{node.domain}::{node.op_type}".removeprefix("::"), scope.opsets.get(node.domain, 1)
            if is_constant(node):
                self._add_weight(*next(constants_of(onnx.GraphProto(node=[node]), None)))
            elif op not in self._operators and (function := self._function(node, schema_of(op, opset), opset)):
                layers += self._called(node, function, schema_of(op, opset), scope)
            else:
                layers.append(self._layer(node, op, opset, scope))
        return layers

    def _layer(self, node: NodeProto, op: str, opset: int, scope: _Scope) -> Layer:
        attributes = {a.name: _plain(helper.get_attribute_value(a)) for a in node.attribute if not a.HasField("g")}
        bodies = {a.name: self._body(a.g, node, scope) for a in node.attribute if a.HasField("g")}
        captured = dict.fromkeys(name for body in bodies.values() for name in body.captured)
        layer = Layer(op, (*node.input, *captured), tuple(node.output), attributes, node.name, (), opset, bodies)
        self.nodes[layer] = node
        if any(name and name not in self.types for name in node.output):
            for name, kind in self._inferred(layer, node).items():
                if _element(kind):
                    self.types.setdefault(name, kind)
        return layer

    def _inferred(self, layer: Layer, node: NodeProto) -> Mapping[str, TypeProto]:
        """For what inference on the whole model did not reach."""
        if layer.bodies:
            inner = next(iter(layer.bodies.values())).outputs[layer.op == "Loop" :]
            return {name: self.types.get(own, TypeProto()) for name, own in zip(layer.outputs, inner, strict=False)}
        operator = self._operators.get(layer.op)
        if operator and operator.typed_like is not None:
            name = "".join(layer.inputs[operator.typed_like :][:1])
            element = _element(self.types.get(name, TypeProto())) if name else onnx.TensorProto.FLOAT
            results = layer.outputs[:1] if layer.op == "LayerNormalization" else layer.outputs  # not its statistics
            return dict.fromkeys(results, helper.make_tensor_type_proto(element, None))
        if (schema := schema_of(layer.op, layer.opset)) and all(name in self.types for name in node.input if name):
            with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
                kinds = {name: self.types.get(name, TypeProto()) for name in node.input}
                return onnx.shape_inference.infer_node_outputs(
                    schema, node, kinds, opset_imports=[helper.make_opsetid(node.domain, layer.opset)]
                )
        return {}

    def _body(self, graph: onnx.GraphProto, holder: NodeProto, outer: _Scope) -> Body:
        scope, constants = (
            outer._replace(names=ChainMap({}, outer.names)),
            dict(constants_of(onnx.GraphProto(initializer=graph.initializer), None)),
        )
        inputs = [value.name for value in graph.input if value.name not in constants]
        self._define([*inputs, *constants, *(name for node in graph.node for name in node.output)], scope)
        for name, array in constants.items():
            self._add_weight(scope.names[name], array)
        self._note_types(graph, scope)
        for name, given in zip(inputs, holder.input, strict=False):
            if given in self.types and scope.names[name] not in self.types:
                self.types[scope.names[name]] = helper.make_tensor_type_proto(_element(self.types[given]), None)
        layers = tuple(self._layers(in_order(graph.node), scope))
        outputs = tuple(scope.names[value.name] for value in graph.output)
        shapes = tuple(tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim) for value in graph.output)
        return Body(tuple(scope.names[name] for name in inputs), outputs, layers, shapes)

    def _function(self, node: NodeProto, schema: Any, opset: int) -> onnx.FunctionProto | None:
        """ONNX's definition of an operator by others, if it has one."""
        if schema is None:
            return None
        dependent = schema.has_context_dependent_function
        versions = schema.context_dependent_function_opset_versions if dependent else schema.function_opset_versions
        if not versions:
            return None
        version = max((v for v in versions if v <= opset), default=min(versions))
        if dependent:
            kinds = [self.types.get(name, TypeProto()).SerializeToString() for name in node.input]
            data = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), kinds)
        else:
            data = schema.get_function_with_opset_version(version)
        function = onnx.FunctionProto.FromString(data)
        return function if function.node else None

    def _called(self, node: NodeProto, function: onnx.FunctionProto, schema: Any, outer: _Scope) -> list[Layer]:
        defaults = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
        opsets = {**outer.opsets, **{entry.domain: entry.version for entry in function.opset_import}}
        names = dict.fromkeys(("", *function.input), "") | dict(zip(function.input, node.input, strict=False))
        results = {own: name for own, name in zip(function.output, node.output, strict=False) if name}
        scope = _Scope(
            names | results, opsets, defaults | {a.name: a for a in node.attribute}, node.name or node.output[0]
        )
        self._define([name for inner in function.node for name in inner.output if name not in results], scope)
        return self._layers(function.node, scope)


def _resolved(node: NodeProto, scope: _Scope) -> NodeProto:
    """The node under the layers' names, with the attributes that it takes from its function filled in."""
    inputs, outputs = ([scope.names[name] for name in names] for names in (node.input, node.output))
    if (inputs, outputs) == (node.input, node.output) and not scope.caller:
        return node
    domain = "" if node.domain == "ai.onnx" else node.domain
    copy = helper.make_node(node.op_type, inputs, outputs, node.name or scope.caller, domain=domain)
    for attribute in node.attribute:
        if given := scope.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            copy.attribute.add().CopyFrom(given)
            copy.attribute[-1].name = attribute.name
    return copy
