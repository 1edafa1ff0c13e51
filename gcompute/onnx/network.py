"""An ONNX model, checked for what the library cannot run, and traced into a graph for given input shapes."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from gcompute.core.errors import UnsupportedError
from gcompute.core.packing import FLOATS
from gcompute.ir.graph import Graph
from gcompute.onnx import folding
from gcompute.onnx.loading import load
from gcompute.onnx.operators import OPERATORS
from gcompute.onnx.registry import EVERYTHING, Node, Value, attributes

NEWEST_OPSET = 29  # operators revised after this are refused
# What may be done on the host to an input that decides a shape. Anything heavier belongs on the device.
_SHAPE_ARITHMETIC = frozenset(
    [
        "Abs",
        "Add",
        "Cast",
        "Ceil",
        "Concat",
        "ConstantOfShape",
        "Div",
        "Equal",
        "Expand",
        "Floor",
        "Gather",
        "Identity",
        "Max",
        "Min",
        "Mod",
        "Mul",
        "Neg",
        "Range",
        "ReduceProd",
        "Reshape",
        "Round",
        "Slice",
        "Split",
        "Squeeze",
        "Sub",
        "Transpose",
        "Unsqueeze",
        "Where",
    ]
)


@dataclass(frozen=True)
class Input:
    dtype: np.dtype
    shape: tuple[int | str, ...] | None  # a name stands for any size; None for any rank
    static: bool  # its values, such as axes or pads, are part of the plan
    channels_last: bool


def _describe(node: onnx.NodeProto) -> str:
    return f"{node.op_type} {node.name or next(iter(node.output), '')!r}"


def _refuse(reasons: Sequence[str]) -> None:
    if reasons:
        raise UnsupportedError("the model has parts that are not supported:" + "".join(f"\n  {r}" for r in reasons))


class Network:
    def __init__(self, source: str | os.PathLike[str] | onnx.ModelProto) -> None:
        self.model, self.weights = load(source)
        graph = self.model.graph
        self.opset = max((o.version for o in self.model.opset_import if o.domain in ("", "ai.onnx")), default=1)
        if self.opset > onnx.defs.onnx_opset_version():
            _refuse([f"opset {self.opset} is newer than the installed onnx package knows; upgrade that"])
        self.outputs = [value.name for value in graph.output]
        self.producers = {name: node.op_type for node in graph.node for name in node.output if name}
        typed = (
            value for value in (*graph.value_info, *graph.input, *graph.output) if value.type.tensor_type.elem_type
        )
        self.dtypes = {v.name: onnx.helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type) for v in typed}

        fed = [value for value in graph.input if value.name not in self.weights]
        deciding = self._deciding_shapes()
        static = {value.name for value in fed if value.name in deciding and self._may_be_static(value.name)}
        self.on_host = self._known_on_host(static, deciding)
        reasons = [
            f"input {value.name!r}: its type must be a tensor of {', '.join(EVERYTHING)}"
            for value in fed
            if value.name not in static and self._dtype_name(value.name) not in EVERYTHING
        ]
        for node in self.nodes_for(self.outputs):
            if not self._folds(node) and (faults := list(dict.fromkeys(self._faults(node)))):
                reasons.append(f"{_describe(node)}: {'; '.join(faults)}")
        _refuse(reasons)
        self.inputs = {value.name: self._input(value, value.name in static) for value in fed}

    def _dtype_name(self, name: str) -> str:
        return self.dtypes[name].name if name in self.dtypes else ""

    def _input(self, value: onnx.ValueInfoProto, static: bool) -> Input:
        tensor = value.type.tensor_type
        shape = tuple(
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or "?"
            for d in tensor.shape.dim
        )
        last = len(shape) > 3 and shape[-1] in (1, 3, 4) and shape[1] not in (1, 3, 4)
        return Input(self.dtypes[value.name], shape if tensor.HasField("shape") else None, static, last)

    def _static_slots(self, node: onnx.NodeProto) -> list[str]:
        slots = OPERATORS[node.op_type].static if node.op_type in OPERATORS else ()
        return [name for i, name in enumerate(node.input) if name and i in slots]

    def _deciding_shapes(self) -> set[str]:
        """The values that operators need at planning time, and those that they are computed from."""
        deciding: set[str] = set()
        for node in reversed(self.model.graph.node):
            if node.op_type in _SHAPE_ARITHMETIC and deciding.intersection(node.output):
                deciding.update(node.input)
            deciding.update(self._static_slots(node))
        return deciding

    def _may_be_static(self, name: str) -> bool:
        """Integers may decide shapes; floats only as a parameter itself, such as Resize's scales."""
        users = (node for node in self.model.graph.node if name in node.input)
        return self._dtype_name(name) not in FLOATS or all(name in self._static_slots(node) for node in users)

    def _known_on_host(self, static: set[str], deciding: set[str]) -> set[str]:
        constant, varying = {"", *self.weights}, set(static)
        for node in filter(folding.can_fold, self.model.graph.node):
            if node.op_type in folding.MEASURING or constant.issuperset(node.input):
                constant.update(node.output)
            elif node.op_type in _SHAPE_ARITHMETIC and deciding.intersection(node.output):
                varying.update(node.output if all(name in constant or name in varying for name in node.input) else ())
        return constant | varying

    def _folds(self, node: onnx.NodeProto) -> bool:
        return self.on_host.issuperset(node.output)

    def _faults(self, node: onnx.NodeProto) -> Iterator[str]:
        if node.domain not in ("", "ai.onnx") or node.op_type not in OPERATORS:
            yield "the operator is not supported" + (f" (domain {node.domain!r})" if node.domain else "")
            return
        operator = OPERATORS[node.op_type]
        if (version := onnx.defs.get_schema(node.op_type, self.opset).since_version) > NEWEST_OPSET:
            yield f"its version {version} is newer than opset {NEWEST_OPSET}"
        for name, value in attributes(node).items():
            if name not in operator.attributes:
                yield f"attribute {name} is not supported"
            elif (allowed := operator.attributes[name]) is not None and value not in allowed:
                yield f"{name}={value!r} is not supported"
        if operator.outputs and any(node.output[operator.outputs :]):
            yield f"only its first {'output is' if operator.outputs == 1 else 'outputs are'} supported"
        for i, name in enumerate(node.input):
            if i in operator.static and name not in self.on_host:
                yield f"its input {name!r} must be a constant, a shape or an integer input, not computed on the device"
            elif i not in operator.static and self._dtype_name(name) not in ("", *operator.types):
                yield f"{self._dtype_name(name)} inputs are not supported"

    def nodes_for(self, names: Collection[str]) -> list[onnx.NodeProto]:
        """The nodes that some values depend on, in order."""
        needed, nodes = set(names), []
        for node in reversed(self.model.graph.node):
            if needed.intersection(node.output):
                needed.update(filter(None, node.input))
                nodes.append(node)
        return nodes[::-1]

    def trace(self, graph: Graph, inputs: Mapping[str, Value], wanted: Collection[str]) -> dict[str, Value]:
        """Add the work for the wanted values to a graph. Returns every value on the way to them."""
        values: dict[str, Value] = {**self.weights, **inputs}
        reasons = []
        sources: dict[str, Node] = {}
        for node in self.nodes_for(wanted):
            if all(name in values for name in node.input if name):  # else it follows a refused node
                try:
                    results = self._apply(graph, node, [values.get(name) for name in node.input], sources)
                    values |= {name: result for name, result in zip(node.output, results, strict=False) if name}
                except UnsupportedError as error:
                    reasons.append(f"{_describe(node)}: {error}")
                except (ValueError, TypeError) as error:
                    shapes = {name: value.shape for name, value in inputs.items()}
                    raise ValueError(f"{_describe(node)} fails for inputs of shapes {shapes}: {error}") from error
        _refuse(reasons)
        return values

    def _apply(
        self, graph: Graph, node: onnx.NodeProto, inputs: list[Value | None], sources: dict[str, Node]
    ) -> Sequence[Value]:
        if self._folds(node):
            return folding.fold(node, inputs, self.opset)
        if faults := list(self._faults(node)):  # of a node that no output of the model needs
            raise UnsupportedError("; ".join(faults))
        graph.label = (node.output[0],)
        dtypes = [self._dtype_name(name) for name in node.input]
        sources[node.output[0]] = use = Node(
            graph,
            self.opset,
            inputs,
            attributes(node),
            dtypes,
            len(node.output),
            node.op_type,
            sources.get(node.input[0]),
        )
        results = OPERATORS[node.op_type].translate(use)
        return [graph.map(result) for result in (results if isinstance(results, Sequence) else [results])]
