"""An ONNX model as layers, checked for what the library cannot run."""

from collections.abc import Iterator, Sequence

import onnx
from onnx import helper

from gcompute.core.dtypes import FLOATS, name_of
from gcompute.core.errors import UnsupportedError
from gcompute.core.views import channel_order, check_size
from gcompute.ir.layer_graph import Layer, needed_for
from gcompute.onnx import folding
from gcompute.onnx.inputs import Input
from gcompute.onnx.loading import Loaded, opset_of, version_of
from gcompute.onnx.operators import OPERATORS
from gcompute.onnx.registry import EVERYTHING, NEWEST_OPSET, OLDEST_OPSET

# What may be done on the host to an input that decides a shape. Anything heavier belongs on the device.
_SHAPE_ARITHMETIC = frozenset(
    (
        *("Abs", "Add", "Cast", "Ceil", "Concat", "ConstantOfShape", "Div", "Equal", "Expand", "Floor", "Gather"),
        *("Identity", "Max", "Min", "Mod", "Mul", "Neg", "Range", "ReduceProd", "Reshape", "Round", "Slice", "Split"),
        *("Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"),
    )
)


def refuse(reasons: Sequence[str]) -> None:
    if reasons:
        raise UnsupportedError("the model has parts that are not supported:" + "".join(f"\n  {r}" for r in reasons))


def _layer(node: onnx.NodeProto) -> Layer:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    attributes = {name: v.decode(errors="replace") if isinstance(v, bytes) else v for name, v in values.items()}
    op = f"{node.domain}::{node.op_type}" if node.domain else node.op_type
    return Layer(op, tuple(node.input), tuple(node.output), attributes, node.name)


class Network:
    def __init__(self, loaded: Loaded) -> None:
        self.loaded, self.weights, graph = loaded, loaded.weights, loaded.model.graph
        self.opset = opset_of(loaded.model)
        if self.opset > onnx.defs.onnx_opset_version():
            refuse([f"opset {self.opset} is newer than the installed onnx package knows; upgrade that"])
        self.layers = [_layer(node) for node in graph.node]
        self.outputs = list(dict.fromkeys(value.name for value in graph.output))
        self.producers = {name: layer for layer in self.layers for name in layer.outputs if name}
        typed = [v for v in (*graph.value_info, *graph.input, *graph.output) if v.type.tensor_type.elem_type]
        self.dtypes = {v.name: helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type) for v in typed}

        fed = [value for value in graph.input if value.name not in self.weights]
        deciding = self._deciding_shapes()
        static = {value.name for value in fed if value.name in deciding and self._may_be_static(value.name)}
        self.on_host = self._known_on_host(static, deciding)
        reasons = [
            f"input {value.name!r}: its type must be a tensor of {', '.join(EVERYTHING)}"
            for value in fed
            if value.name not in static and self._dtype_name(value.name) not in EVERYTHING
        ]
        for layer in needed_for(self.layers, self.outputs):
            if not self.folds(layer) and (faults := self.faults(layer)):
                reasons.append(f"{layer}: {faults}")
        refuse(reasons)
        self.inputs = {value.name: self._input(value, value.name in static) for value in fed}

    def _dtype_name(self, name: str) -> str:
        return name_of(self.dtypes[name]) if name in self.dtypes else ""

    def _input(self, value: onnx.ValueInfoProto, static: bool) -> Input:
        tensor = value.type.tensor_type
        shape = tuple(
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or "?"
            for d in tensor.shape.dim
        )
        last = len(shape) > 3 and shape[-1] in (1, 3, 4) and shape[1] not in (1, 3, 4)
        check_size([n if isinstance(n, int) else 1 for n in shape], channel_order(len(shape), last))
        return Input(self.dtypes[value.name], shape if tensor.HasField("shape") else None, static, last)

    def _deciding_shapes(self) -> set[str]:
        """The values that operators need at planning time, and those that they are computed from."""
        deciding: set[str] = set()
        for layer in reversed(self.layers):
            if layer.op in _SHAPE_ARITHMETIC and deciding.intersection(layer.outputs):
                deciding.update(layer.inputs)
            deciding.update(_static_slots(layer))
        return deciding

    def _may_be_static(self, name: str) -> bool:
        """Integers may decide shapes; floats only as a parameter itself, such as Resize's scales."""
        users = (layer for layer in self.layers if name in layer.inputs)
        return self._dtype_name(name) not in FLOATS or all(name in _static_slots(layer) for layer in users)

    def _known_on_host(self, static: set[str], deciding: set[str]) -> set[str]:
        constant, varying = {"", *self.weights}, set(static)
        for layer in filter(folding.can_fold, self.layers):
            if layer.op in folding.MEASURING or constant.issuperset(layer.inputs):
                constant.update(layer.outputs)
            elif layer.op in _SHAPE_ARITHMETIC and deciding.intersection(layer.outputs):
                varying.update(layer.outputs if all(n in constant or n in varying for n in layer.inputs) else ())
        return constant | varying

    def folds(self, layer: Layer) -> bool:
        return self.on_host.issuperset(layer.outputs)

    def faults(self, layer: Layer) -> str:
        """Why the device cannot run a layer; empty if it can."""
        return "; ".join(dict.fromkeys(self._faults(layer)))

    def _faults(self, layer: Layer) -> Iterator[str]:
        if layer.op not in OPERATORS:
            yield "the operator is not supported"
            return
        operator, version = OPERATORS[layer.op], version_of(layer.op, self.opset)
        if version is None and layer.op != "LayerNormalization":  # which ONNX Runtime has in every opset
            yield f"opset {self.opset} does not have it"
        elif version and version > NEWEST_OPSET:
            yield f"its version {version} is newer than opset {NEWEST_OPSET}"
        elif self.opset < OLDEST_OPSET and version != version_of(layer.op, OLDEST_OPSET):
            yield f"its version {version} is older than opset {OLDEST_OPSET}'s; onnx.version_converter can update it"
        for name, value in layer.attributes.items():
            if name not in operator.attributes:
                yield f"attribute {name} is not supported"
            elif (allowed := operator.attributes[name]) is not None and value not in allowed:
                yield f"{name}={value!r} is not supported"
        if operator.outputs and any(layer.outputs[operator.outputs :]):
            yield f"only its first {'output is' if operator.outputs == 1 else 'outputs are'} supported"
        for i, name in enumerate(layer.inputs):
            if i in operator.static and name not in self.on_host:
                yield f"its input {name!r} must be a constant, a shape or an integer input, not computed on the device"
            elif i not in operator.static and self._dtype_name(name) not in ("", *operator.types):
                yield f"{self._dtype_name(name)} inputs are not supported"


def _static_slots(layer: Layer) -> list[str]:
    slots = OPERATORS[layer.op].static if layer.op in OPERATORS else ()
    return [name for i, name in enumerate(layer.inputs) if name and i in slots]
