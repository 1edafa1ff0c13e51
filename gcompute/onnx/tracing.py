"""Turns a network's layers into problems, for given inputs. What does not depend on those is done only once."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from cachetools import LRUCache

from gcompute.core import expressions as ex
from gcompute.core.dtypes import FLOAT32
from gcompute.core.errors import UnsupportedError
from gcompute.core.expressions import Expr, Result
from gcompute.core.storage import Storage
from gcompute.core.views import View
from gcompute.ir.graph import Graph
from gcompute.ir.layer_graph import Layer, LayerGraph, needed_for
from gcompute.ir.layers import wide
from gcompute.ir.layers.wide import Wide
from gcompute.onnx import folding
from gcompute.onnx.network import Network, refuse
from gcompute.onnx.operators import OPERATORS, PATTERN_OPERATORS
from gcompute.onnx.registry import Node, Operator, Value, on_device
from gcompute.passes import patterns

_MOST_SCHEDULES = 16


class Tracer:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.constants: dict[str, np.ndarray] = dict(network.weights)
        self._on_device: dict[str, View | Wide] = {}
        self._schedules: LRUCache[tuple[str, ...], list[Layer]] = LRUCache(_MOST_SCHEDULES)
        self._chains: weakref.WeakKeyDictionary[Layer, tuple[Any, int]] = weakref.WeakKeyDictionary()
        self._sound: set[Layer] = set()  # of the network's own

    def trace(self, graph: Graph, inputs: Mapping[str, Value], wanted: tuple[str, ...]) -> dict[str, Value]:
        """Add the work for the wanted values to a graph. Returns those, and the others that it did not fuse away."""
        values = dict(inputs)
        reasons: list[str] = []
        for layer in self._schedule(wanted):
            if reasons and not all(name in values or name in self.constants for name in layer.inputs if name):
                continue  # it follows a refused layer
            try:
                self._apply(graph, layer, values)
            except UnsupportedError as error:
                reasons.append(f"{layer}: {error}")
            except (ValueError, TypeError) as error:
                shapes = {name: value.shape for name, value in inputs.items()}
                raise ValueError(f"{layer} fails for inputs of shapes {shapes}: {error}") from error
        refuse(reasons)
        return {name: self.constants[name] for name in wanted if name not in values} | values

    def _schedule(self, wanted: tuple[str, ...]) -> list[Layer]:
        """The layers that are left once constants are folded and patterns matched."""
        if wanted not in self._schedules:
            left = [layer for layer in needed_for(self.network.layers, wanted) if not self._fold_constant(layer)]
            self._schedules[wanted] = patterns.rewritten(LayerGraph(left, self.constants, wanted)).layers
        return self._schedules[wanted]

    def _fold_constant(self, layer: Layer) -> bool:
        known = self.constants
        if all(name in known for name in layer.outputs if name):
            return True
        if not self.network.folds(layer) or not all(name in known for name in layer.inputs if name):
            return False
        try:
            results = folding.fold(layer, [known.get(name) for name in layer.inputs], self.network.opset)
        except (UnsupportedError, ValueError, TypeError):
            return False  # tracing tries the device, or names the fault
        known |= {name: result for name, result in zip(layer.outputs, results, strict=False) if name}
        return True

    def on_device(self, name: str, array: np.ndarray) -> View | Wide:
        if self.constants.get(name) is not array:
            return on_device(array)
        if name not in self._on_device:
            self._on_device[name] = on_device(array)
        return self._on_device[name]

    def _apply(self, graph: Graph, layer: Layer, values: dict[str, Value]) -> None:
        inputs = [values[name] if name in values else self.constants.get(name) for name in layer.inputs]
        if layer.op == "Chain" and not (isinstance(inputs[0], View) and inputs[0].dtype.kind not in "iu"):
            for part in layer.parts:
                self._apply(graph, part, values)
            return
        graph.label = tuple([part.outputs[0] for part in layer.parts]) or layer.outputs[:1]
        results = self._folded(layer, inputs) if self.network.folds(layer) else None
        if results is None:
            made = self._translated(graph, layer, inputs)
            results = [result if isinstance(result, Wide) else graph.map(result) for result in made]
        values.update([(name, result) for name, result in zip(layer.outputs, results, strict=False) if name])

    def _folded(self, layer: Layer, inputs: list[Value | None]) -> Sequence[Value] | None:
        """None if it is left to the device, as the host has no way to do it."""
        known = layer.op in folding.MEASURING or not any(isinstance(value, View | Wide) for value in inputs)
        if not known or layer.parts:
            return None
        try:
            return folding.fold(layer, inputs, self.network.opset)
        except UnsupportedError:
            if self.network.faults(layer):
                raise
            return None

    def _translated(self, graph: Graph, layer: Layer, inputs: list[Value | None]) -> Sequence[Expr | Wide]:
        if layer.op == "Chain":
            return [self._chained(layer, inputs[0])]
        checked = layer.parts[0] if layer.parts else layer
        if checked not in self._sound:  # the outputs' layers were checked on loading; others may be asked for by name
            if faults := self.network.faults(checked):
                raise UnsupportedError(faults)
            self._sound.add(checked)
        operator = OPERATORS.get(layer.op) or PATTERN_OPERATORS[layer.op]
        if any(isinstance(inputs[i], View | Wide) for i in operator.static if i < len(inputs)):
            raise UnsupportedError("one of its static inputs cannot be evaluated as a constant")
        node = Node(graph, self.network.opset, layer, inputs, self.network.dtypes, self.on_device)
        if operator.moves and node.input_dtype in ("int64", "") and (by_halves := _by_halves(operator, node)):
            return by_halves
        made = operator.translate(node)
        return made if isinstance(made, list) else [made]

    def _chained(self, layer: Layer, x: Any) -> Expr:
        if layer not in self._chains:
            graph, start = Graph(), View.new((), FLOAT32)
            values: dict[str, Any] = {layer.inputs[0]: start}
            for part in layer.parts:
                self._apply(graph, part, values)
            formulas: dict[Storage, Expr] = {start.storage: Result.FLOAT}
            for step in graph.steps:
                formulas[step.out.storage] = ex.map_views(step.tail, lambda view: formulas[view.storage])
            end = values[layer.outputs[0]]
            self._chains[layer] = formulas[end.storage], end.rank
        formula, least_rank = self._chains[layer]
        return ex.applied(formula, x.broadcast((1,) * (least_rank - x.rank) + x.shape))


def _by_halves(operator: Operator, node: Node) -> list[Wide] | None:
    """An operator that moves 64-bit integers, as two that move 32. None if its elements all fit in those."""
    carried = [i for i, value in enumerate(node.inputs) if value is not None and i not in operator.static]
    carried += [2] * (node.layer.op == "Pad" and node.get("value", None, 2) is not None)
    if not any(isinstance(node.value(i), Wide) for i in carried):
        return None
    pairs: dict[int, Any] = {}
    for i in carried:
        value = node.inputs[i]
        pairs[i] = wide.halves(value) if isinstance(value, np.ndarray) else wide.widened(node.graph, value)  # type: ignore[arg-type]
    results = []
    for half in range(2):
        inputs = [pairs[i][half] if i in pairs else value for i, value in enumerate(node.inputs)]
        made = operator.translate(replace(node, inputs=inputs))
        results.append([node.graph.map(result) for result in (made if isinstance(made, list) else [made])])  # type: ignore[arg-type]
    return [Wide(low, high) for low, high in zip(*results, strict=True)]
