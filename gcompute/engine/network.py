"""An imported model: all that can be worked out before its inputs' shapes are known, once for all its plans."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from cachetools import LRUCache

from gcompute.core import Expr, UnsupportedError, dtypes
from gcompute.core.dtypes import name_of
from gcompute.core.views import channel_order, check_size
from gcompute.engine import float64, folding
from gcompute.engine.folding import Constants, Evaluator
from gcompute.engine.inputs import Input
from gcompute.engine.operators import OPERATORS
from gcompute.engine.registry import EVERYTHING, Operator
from gcompute.engine.support import dtype_in_words, refuse, unsupported_features
from gcompute.ir.model_graph import ModelGraph
from gcompute.ir.nodes import Node, NodeGraph, Subgraph, just_in_time, needed_for, with_inner
from gcompute.passes.nodes import rewritten

Fallback = Callable[[Node, Mapping[str, np.ndarray]], dict[str, np.ndarray]]  # runs a node on the CPU
_MAX_SCHEDULES = 16


class Network:
    """`custom` are the user's own operators. With `narrows`, the user has agreed that float64 becomes float32."""

    def __init__(
        self,
        model: ModelGraph,
        evaluate: Evaluator,
        custom: Mapping[str, Operator] | None = None,
        narrows: bool = False,
        fallback: Fallback | None = None,
    ) -> None:
        self.model, self.custom, self.fallback = model, custom or {}, fallback
        self.nodes, self.weights, self.dtypes = model.nodes, model.weights, model.dtypes
        self.outputs = tuple(model.outputs)
        self.operators = {**OPERATORS, **self.custom}
        self.constants = Constants(model.weights, evaluate)
        self._all_nodes = list(with_inner(self.nodes))
        self.producers = {name: node for node in self._all_nodes for name in node.outputs if name}

        deciding = self._deciding_shapes()
        static = {name for name in model.inputs if name in deciding and self._may_be_static(name)}
        self.on_host = self._known_on_host(static, deciding)
        edges = {*model.outputs, *model.inputs} - static
        self.float64 = float64.Float64Uses([] if narrows else self._all_nodes, self._dtype_name, edges)
        for_the_cpu = {name for node in self.float64.inexact for name in node.inputs}
        static |= {name for name in for_the_cpu if self._dtype_name(name) == "float64"}  # so they keep their digits
        self.inputs = {name: self._input(name, name in static) for name in model.inputs}

        self.refusals = {node: reason for node in self._all_nodes if (reason := self._refusal(node))}
        self.on_cpu = dict.fromkeys(self.unsupported(self.outputs) if fallback else ())  # tracing may add more
        self.chains: weakref.WeakKeyDictionary[Node, tuple[Expr, int]] = weakref.WeakKeyDictionary()  # once traced
        self._schedules: LRUCache[tuple[str, ...], list[Node]] = LRUCache(_MAX_SCHEDULES)
        self._subgraphs: dict[Subgraph, list[Node]] = {}

    def _dtype_name(self, name: str) -> str:
        return name_of(self.dtypes[name]) if name in self.dtypes else ""

    def _input(self, name: str, static: bool) -> Input:
        kind, shape = self.model.inputs[name]
        is_typed_tensor = kind == "tensor" and name in self.dtypes
        if not is_typed_tensor or self._dtype_name(name) not in EVERYTHING:
            held = dtype_in_words(self.dtypes[name]) if is_typed_tensor else f"a {kind}"
            raise UnsupportedError(f"input {name!r} must be a tensor of real numbers or truth values; it is {held}")
        dims = shape or ()
        channels_last = len(dims) > 3 and dims[-1] in (1, 3, 4) and dims[1] not in (1, 3, 4)
        check_size([n if isinstance(n, int) else 1 for n in dims], channel_order(len(dims), channels_last))
        return Input(self.dtypes[name], shape, static, channels_last)

    def _deciding_shapes(self) -> set[str]:
        """The values that operators need while they are traced, and those that they are computed from."""
        deciding: set[str] = set()
        for node in reversed(self._all_nodes):
            if node.op_type in folding.SHAPE_ARITHMETIC and deciding.intersection(node.outputs):
                deciding.update(node.inputs)
            deciding.update(_static_inputs(node))
        return deciding

    def _may_be_static(self, name: str) -> bool:
        """Integers may decide shapes. Floats may only be a parameter themselves, such as Resize's scales."""
        readers = (node for node in self._all_nodes if name in node.inputs and not node.bodies)
        is_integer = name in self.dtypes and dtypes.is_integer(self.dtypes[name])
        return is_integer or all(name in _static_inputs(node) for node in readers)

    def _known_on_host(self, static: set[str], deciding: set[str]) -> set[str]:
        """The values that folding is expected to give. A shape that turns out to be dynamic goes to the device."""
        constant = {"", *self.weights}
        known = constant | static
        for node in self._all_nodes:
            if not folding.can_fold(node) or node.op_type in self.custom or self._dequantises_weights(node):
                continue
            decides = node.op_type in folding.SHAPE_ARITHMETIC and deciding.intersection(node.outputs)
            if node.op_type in folding.MEASURING or constant.issuperset(node.inputs):
                constant.update(node.outputs)
                known.update(node.outputs)
            elif decides and known.issuperset(node.inputs):
                known.update(node.outputs)
        return known

    def _dequantises_weights(self, node: Node) -> bool:
        """Quantised weights stay small on the device, so they are not folded. A bias is."""
        if node.op_type != "DequantizeLinear" or self._dtype_name(node.inputs[0]) == "int32":
            return False
        return node.inputs[0] not in self.weights or self.weights[node.inputs[0]].ndim > 1

    def _refusal(self, node: Node) -> str:
        """Why the device cannot run a node; empty if it can."""
        if node.op_type not in self.operators:
            return "the operator is not supported"
        reasons = list(unsupported_features(node, self.operators[node.op_type], self.dtypes))
        if node in self.model.unsupported_versions and node.op_type not in self.custom:
            reasons.insert(0, self.model.unsupported_versions[node])
        if node in self.float64.inexact:
            reasons.append(float64.REFUSAL)
        return "; ".join(dict.fromkeys(reasons))

    def operators_of(self, values: Iterable[str]) -> str:
        """Those that compute some values, as in "Conv+Add+Relu"."""
        return "+".join(self.producers[name].op_type if name in self.producers else "Input" for name in values)

    def folds(self, node: Node) -> bool:
        return self.on_host.issuperset(node.outputs)

    def may_fall_back(self, node: Node) -> bool:
        """Only the file's own nodes can go to the CPU, and not what a pass has made of them."""
        from_file = any(self.producers.get(name) is node for name in node.outputs)
        return bool(self.fallback) and from_file and not node.bodies

    def unsupported(self, names: Iterable[str]) -> dict[Node, str]:
        """The nodes that these values need and the device cannot run, and why."""
        needed = with_inner(needed_for(self.nodes, names))
        return {node: self.refusals[node] for node in needed if node in self.refusals and not self.folds(node)}

    def require_something(self) -> None:
        """Refuse a model of which no part can be asked for."""
        unsupported, lost = self.unsupported(self.outputs), set[str]()
        for node in needed_for(self.nodes, self.outputs):
            if lost.intersection(node.inputs) or any(inner in unsupported for inner in with_inner([node])):
                lost.update(node.outputs)
            elif not self.folds(node):
                return
        refuse(unsupported)

    def schedule(self, wanted: tuple[str, ...]) -> list[Node]:
        """The nodes to trace for some values, once constants are folded and patterns matched."""
        if wanted not in self._schedules:
            if not self.fallback:
                refuse(self.unsupported(wanted))
            if rounded := self.float64.rounded.intersection(wanted):
                raise UnsupportedError(f"{min(rounded)!r} cannot be asked for: {float64.REFUSAL}")
            self._schedules[wanted] = self._optimised(self.nodes, wanted)
        return self._schedules[wanted]

    def schedule_of(self, subgraph: Subgraph) -> list[Node]:
        if subgraph not in self._subgraphs:
            self._subgraphs[subgraph] = self._optimised(subgraph.nodes, subgraph.outputs)
        return self._subgraphs[subgraph]

    def _optimised(self, nodes: Sequence[Node], wanted: tuple[str, ...]) -> list[Node]:
        left = [node for node in needed_for(nodes, wanted) if not (self.folds(node) and self.constants.add(node))]
        # What the user's own kernels or the CPU will do has to stay as the file has it.
        apart = {node for node in left if node.op_type in self.custom or (self.fallback and node in self.refusals)}
        graph = rewritten(NodeGraph(left, self.constants.arrays, wanted), apart | self.float64.touching)
        return just_in_time(graph.nodes, self.constants.arrays)


def _static_inputs(node: Node) -> list[str]:
    static = OPERATORS[node.op_type].static if node.op_type in OPERATORS else ()
    return [name for i, name in enumerate(node.inputs) if name and i in static]
