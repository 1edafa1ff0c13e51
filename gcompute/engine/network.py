"""An ONNX model as layers: its inputs, what of it the host works out, and what the library cannot run."""

import weakref
from collections.abc import Iterable, Iterator, Mapping

import onnx

from gcompute.core import dtypes
from gcompute.core.dtypes import name_of
from gcompute.core.errors import UnsupportedError
from gcompute.core.user_code import Definition
from gcompute.core.views import channel_order, check_size
from gcompute.engine import folding
from gcompute.engine.float64 import REFUSAL, Doubles
from gcompute.engine.inputs import Input
from gcompute.engine.operators import OPERATORS
from gcompute.engine.operators.user import as_operator
from gcompute.engine.refusals import in_words, refuse
from gcompute.engine.registry import EVERYTHING, NEWEST_OPSET, OLDEST_OPSET
from gcompute.ir.nodes import Layer, needed_for, with_inner
from gcompute.onnx.loading import Loaded, opset_of, version_of
from gcompute.onnx.reading import Reading


class Network:
    def __init__(self, loaded: Loaded, own: Mapping[str, Definition] | None = None, narrows: bool = False) -> None:
        """With `narrows`, the user has agreed that float64 is computed in float32."""
        self.own = {name: as_operator(definition) for name, definition in (own or {}).items()}
        self.operators = OPERATORS | self.own
        self._judged: weakref.WeakKeyDictionary[Layer, str] = weakref.WeakKeyDictionary()
        self.loaded, graph = loaded, loaded.model.graph
        self.opset = opset_of(loaded.model)
        if self.opset > onnx.defs.onnx_opset_version():
            raise UnsupportedError(f"opset {self.opset} is newer than the installed onnx package knows; upgrade that")
        reading = Reading(loaded, self.operators)
        self.layers, self.weights, self.dtypes, self.nodes = (
            reading.layers,
            reading.weights,
            reading.dtypes,
            reading.nodes,
        )
        self.outputs = list(dict.fromkeys(value.name for value in graph.output))
        self._every = list(with_inner(self.layers))
        self.producers = {name: layer for layer in self._every for name in layer.outputs if name}

        fed = [value for value in graph.input if value.name not in self.weights]
        deciding = self._deciding_shapes()
        static = {value.name for value in fed if value.name in deciding and self._may_be_static(value.name)}
        self.on_host = self._known_on_host(static, deciding)
        edges = {*self.outputs, *(value.name for value in fed)} - static
        self.doubles = Doubles([] if narrows else self._every, self._dtype_name, edges)
        for_the_cpu = {name for layer in self.doubles.inexact for name in layer.inputs}
        static |= {name for name in for_the_cpu if self._dtype_name(name) == "float64"}  # so they keep their digits
        self.inputs = {value.name: self._input(value, value.name in static) for value in fed}

    def _dtype_name(self, name: str) -> str:
        return name_of(self.dtypes[name]) if name in self.dtypes else ""

    def _input(self, value: onnx.ValueInfoProto, static: bool) -> Input:
        tensor, kind = value.type.tensor_type, self._dtype_name(value.name)
        if not tensor.elem_type or kind not in EVERYTHING:
            held = in_words(kind) if tensor.elem_type else f"a {value.type.WhichOneof('value')}".removesuffix("_type")
            raise UnsupportedError(
                f"input {value.name!r} must be a tensor of real numbers or truth values; it is {held}"
            )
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
        for layer in reversed(self._every):
            if layer.op in folding.SHAPE_ARITHMETIC and deciding.intersection(layer.outputs):
                deciding.update(layer.inputs)
            deciding.update(_static_slots(layer))
        return deciding

    def _may_be_static(self, name: str) -> bool:
        """Integers may decide shapes; floats only as a parameter itself, such as Resize's scales."""
        users = (layer for layer in self._every if name in layer.inputs and not layer.bodies)
        is_integer = name in self.dtypes and dtypes.is_integer(self.dtypes[name])
        return is_integer or all(name in _static_slots(layer) for layer in users)

    def _known_on_host(self, static: set[str], deciding: set[str]) -> set[str]:
        """But for shapes that turn out to depend on data, and what is computed from them."""
        constant, varying = {"", *self.weights}, set(static)
        for layer in self._every:
            if not folding.can_fold(layer) or layer.op in self.own or self._unpacks_weights(layer):
                continue
            if layer.op in folding.MEASURING or constant.issuperset(layer.inputs):
                constant.update(layer.outputs)
            elif layer.op in folding.SHAPE_ARITHMETIC and deciding.intersection(layer.outputs):
                varying.update(layer.outputs if all(n in constant or n in varying for n in layer.inputs) else ())
        return constant | varying

    def _unpacks_weights(self, layer: Layer) -> bool:
        """Quantised weights stay small on the device, so they are not dequantised ahead. A bias is."""
        if layer.op != "DequantizeLinear" or self._dtype_name(layer.inputs[0]) == "int32":
            return False
        return layer.inputs[0] not in self.weights or self.weights[layer.inputs[0]].ndim > 1

    def folds(self, layer: Layer) -> bool:
        return self.on_host.issuperset(layer.outputs)

    def unsupported(self, names: Iterable[str]) -> dict[Layer, str]:
        """The layers that these values need and the device cannot run, and why."""
        needed = with_inner(needed_for(self.layers, names))
        return {layer: faults for layer in needed if not self.folds(layer) and (faults := self.faults(layer))}

    def require_something(self) -> None:
        """Refuse a model of which no part can be asked for."""
        faults = self.unsupported(self.outputs)
        lost: set[str] = set()
        for layer in needed_for(self.layers, self.outputs) if faults else ():
            if lost.intersection(layer.inputs) or any(inner in faults for inner in with_inner([layer])):
                lost.update(layer.outputs)
            elif not self.folds(layer):
                return
        refuse(faults)

    def faults(self, layer: Layer) -> str:
        """Why the device cannot run a layer; empty if it can."""
        if layer not in self._judged:
            self._judged[layer] = "; ".join(dict.fromkeys(self._faults(layer)))
        return self._judged[layer]

    def _faults(self, layer: Layer) -> Iterator[str]:
        if layer.op not in self.operators:
            yield "the operator is not supported"
            return
        operator = self.operators[layer.op]
        yield from () if layer.op in self.own else _version_faults(layer)
        for name, value in layer.attributes.items():
            if name not in operator.attributes:
                yield f"attribute {name} is not supported"
            elif (allowed := operator.attributes[name]) is not None and value not in allowed:
                yield f"{name}={value!r} is not supported"
        if operator.outputs and any(layer.outputs[operator.outputs :]):
            yield f"only its first {'output is' if operator.outputs == 1 else 'outputs are'} supported"
        for i, name in enumerate(() if layer.bodies else layer.inputs):
            if i not in operator.static and self._dtype_name(name) not in ("", *operator.types):
                yield f"{in_words(self._dtype_name(name))} inputs are not supported"
        for name in layer.outputs:
            if self._dtype_name(name) not in ("", *EVERYTHING):
                yield f"{in_words(self._dtype_name(name))} results are not supported"
        if layer in self.doubles.inexact:
            yield REFUSAL


def _version_faults(layer: Layer) -> Iterator[str]:
    if "::" in layer.op or layer.opset > onnx.defs.onnx_opset_version():
        return
    version = version_of(layer.op, layer.opset)
    if version is None and layer.op not in ("LayerNormalization", "SimplifiedLayerNormalization"):  # ONNX Runtime's too
        yield f"opset {layer.opset} does not have it"
    elif version and version > NEWEST_OPSET:
        yield f"its version {version} is newer than opset {NEWEST_OPSET}"
    elif (layer.opset < OLDEST_OPSET and version != version_of(layer.op, OLDEST_OPSET)) or (layer.op, version) == (
        "Scan",
        8,
    ):
        yield f"its version {version} is older than is supported; onnx.version_converter can update it"


def _static_slots(layer: Layer) -> list[str]:
    slots = OPERATORS[layer.op].static if layer.op in OPERATORS else ()
    return [name for i, name in enumerate(layer.inputs) if name and i in slots]
