"""An ONNX model as nodes: its inputs, what of it the host works out, and what the library cannot run."""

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
from gcompute.ir.nodes import Node, needed_for, with_inner
from gcompute.onnx.loading import Loaded, opset_of, version_of
from gcompute.onnx.reading import Reading


class Network:
    def __init__(self, loaded: Loaded, own: Mapping[str, Definition] | None = None, narrows: bool = False) -> None:
        """With `narrows`, the user has agreed that float64 is computed in float32."""
        self.own = {name: as_operator(definition) for name, definition in (own or {}).items()}
        self.operators = OPERATORS | self.own
        self._judged: weakref.WeakKeyDictionary[Node, str] = weakref.WeakKeyDictionary()
        self.loaded, graph = loaded, loaded.model.graph
        self.opset = opset_of(loaded.model)
        if self.opset > onnx.defs.onnx_opset_version():
            raise UnsupportedError(f"opset {self.opset} is newer than the installed onnx package knows; upgrade that")
        reading = Reading(loaded, self.operators)
        self.nodes, self.weights, self.dtypes, self.protos = (
            reading.nodes,
            reading.weights,
            reading.dtypes,
            reading.protos,
        )
        self.outputs = list(dict.fromkeys(value.name for value in graph.output))
        self._every = list(with_inner(self.nodes))
        self.producers = {name: node for node in self._every for name in node.outputs if name}

        fed = [value for value in graph.input if value.name not in self.weights]
        deciding = self._deciding_shapes()
        static = {value.name for value in fed if value.name in deciding and self._may_be_static(value.name)}
        self.on_host = self._known_on_host(static, deciding)
        edges = {*self.outputs, *(value.name for value in fed)} - static
        self.doubles = Doubles([] if narrows else self._every, self._dtype_name, edges)
        for_the_cpu = {name for node in self.doubles.inexact for name in node.inputs}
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
        for node in reversed(self._every):
            if node.op_type in folding.SHAPE_ARITHMETIC and deciding.intersection(node.outputs):
                deciding.update(node.inputs)
            deciding.update(_static_slots(node))
        return deciding

    def _may_be_static(self, name: str) -> bool:
        """Integers may decide shapes; floats only as a parameter itself, such as Resize's scales."""
        users = (node for node in self._every if name in node.inputs and not node.bodies)
        is_integer = name in self.dtypes and dtypes.is_integer(self.dtypes[name])
        return is_integer or all(name in _static_slots(node) for node in users)

    def _known_on_host(self, static: set[str], deciding: set[str]) -> set[str]:
        """But for shapes that turn out to depend on data, and what is computed from them."""
        constant, varying = {"", *self.weights}, set(static)
        for node in self._every:
            if not folding.can_fold(node) or node.op_type in self.own or self._unpacks_weights(node):
                continue
            if node.op_type in folding.MEASURING or constant.issuperset(node.inputs):
                constant.update(node.outputs)
            elif node.op_type in folding.SHAPE_ARITHMETIC and deciding.intersection(node.outputs):
                varying.update(node.outputs if all(n in constant or n in varying for n in node.inputs) else ())
        return constant | varying

    def _unpacks_weights(self, node: Node) -> bool:
        """Quantised weights stay small on the device, so they are not dequantised ahead. A bias is."""
        if node.op_type != "DequantizeLinear" or self._dtype_name(node.inputs[0]) == "int32":
            return False
        return node.inputs[0] not in self.weights or self.weights[node.inputs[0]].ndim > 1

    def folds(self, node: Node) -> bool:
        return self.on_host.issuperset(node.outputs)

    def unsupported(self, names: Iterable[str]) -> dict[Node, str]:
        """The nodes that these values need and the device cannot run, and why."""
        needed = with_inner(needed_for(self.nodes, names))
        return {node: faults for node in needed if not self.folds(node) and (faults := self.faults(node))}

    def require_something(self) -> None:
        """Refuse a model of which no part can be asked for."""
        faults = self.unsupported(self.outputs)
        lost: set[str] = set()
        for node in needed_for(self.nodes, self.outputs) if faults else ():
            if lost.intersection(node.inputs) or any(inner in faults for inner in with_inner([node])):
                lost.update(node.outputs)
            elif not self.folds(node):
                return
        refuse(faults)

    def faults(self, node: Node) -> str:
        """Why the device cannot run a node; empty if it can."""
        if node not in self._judged:
            self._judged[node] = "; ".join(dict.fromkeys(self._faults(node)))
        return self._judged[node]

    def _faults(self, node: Node) -> Iterator[str]:
        if node.op_type not in self.operators:
            yield "the operator is not supported"
            return
        operator = self.operators[node.op_type]
        yield from () if node.op_type in self.own else _version_faults(node)
        for name, value in node.attributes.items():
            if name not in operator.attributes:
                yield f"attribute {name} is not supported"
            elif (allowed := operator.attributes[name]) is not None and value not in allowed:
                yield f"{name}={value!r} is not supported"
        if operator.outputs and any(node.outputs[operator.outputs :]):
            yield f"only its first {'output is' if operator.outputs == 1 else 'outputs are'} supported"
        for i, name in enumerate(() if node.bodies else node.inputs):
            if i not in operator.static and self._dtype_name(name) not in ("", *operator.types):
                yield f"{in_words(self._dtype_name(name))} inputs are not supported"
        for name in node.outputs:
            if self._dtype_name(name) not in ("", *EVERYTHING):
                yield f"{in_words(self._dtype_name(name))} results are not supported"
        if node in self.doubles.inexact:
            yield REFUSAL


def _version_faults(node: Node) -> Iterator[str]:
    if "::" in node.op_type or node.opset > onnx.defs.onnx_opset_version():
        return
    version = version_of(node.op_type, node.opset)
    if version is None and node.op_type not in (
        "LayerNormalization",
        "SimplifiedLayerNormalization",
    ):  # ONNX Runtime's too
        yield f"opset {node.opset} does not have it"
    elif version and version > NEWEST_OPSET:
        yield f"its version {version} is newer than opset {NEWEST_OPSET}"
    elif (node.opset < OLDEST_OPSET and version != version_of(node.op_type, OLDEST_OPSET)) or (
        node.op_type,
        version,
    ) == (
        "Scan",
        8,
    ):
        yield f"its version {version} is older than is supported; onnx.version_converter can update it"


def _static_slots(node: Node) -> list[str]:
    slots = OPERATORS[node.op_type].static if node.op_type in OPERATORS else ()
    return [name for i, name in enumerate(node.inputs) if name and i in slots]
