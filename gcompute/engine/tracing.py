"""Turns a network's layers into problems, for given inputs. What does not depend on those is done only once."""

import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from gcompute.core import dtypes
from gcompute.core import expressions as ex
from gcompute.core.dtypes import FLOAT32
from gcompute.core.errors import UnsupportedError
from gcompute.core.expressions import Expr, Op, Result
from gcompute.core.storage import Storage
from gcompute.core.views import View
from gcompute.engine import dynamic, float64, folding
from gcompute.engine.network import Network
from gcompute.engine.operators import PATTERN_OPERATORS
from gcompute.engine.operators.control import Jump
from gcompute.engine.refusals import refuse
from gcompute.engine.registry import Node, Operator
from gcompute.engine.values import Ragged, Sizes, Value, Wait, exactly, sizes_in, views_in
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import int64
from gcompute.ir.lowering.int64 import Data, Wide
from gcompute.ir.nodes import Body, Layer, LayerGraph, just_in_time, needed_for
from gcompute.onnx.fallback import Fallback
from gcompute.passes import nodes

_MOST_SCHEDULES = 16


class Trace(NamedTuple):
    values: dict[str, Any]  # those that were wanted, and the others that were not fused away
    wait: Wait | None = None  # what stopped it early
    left: tuple[Layer, ...] = ()


class Tracer:
    def __init__(self, network: Network, fallback: bool = False) -> None:
        self.network = network
        self.fallback = Fallback(network) if fallback else None
        self.constants: dict[str, np.ndarray] = dict(network.weights)
        self.unruly: set[str] = set()  # values whose layers were wrongly assumed to suit sizes that depend on data
        self._on_device: dict[str, Data] = {}
        self._schedules: LRUCache[tuple[str, ...], list[Layer]] = LRUCache(_MOST_SCHEDULES)
        self._bodies: dict[Body, list[Layer]] = {}
        self._chains: weakref.WeakKeyDictionary[Layer, tuple[Any, int]] = weakref.WeakKeyDictionary()

    def schedule(self, wanted: tuple[str, ...]) -> list[Layer]:
        """The layers that are left once constants are folded and patterns matched."""
        if wanted not in self._schedules:
            if not self.fallback:
                refuse(self.network.unsupported(wanted))
            if rounded := self.network.doubles.rounded.intersection(wanted):
                raise UnsupportedError(f"{min(rounded)!r} cannot be asked for: {float64.REFUSAL}")
            self._schedules[wanted] = self._rewritten(self.network.layers, wanted)
        return self._schedules[wanted]

    def _rewritten(self, layers: Sequence[Layer], wanted: tuple[str, ...]) -> list[Layer]:
        left = [layer for layer in needed_for(layers, wanted) if not self._fold_constant(layer)]
        # What the user's own kernels or the CPU will do has to stay as the file has it.
        apart = {
            layer for layer in left if layer.op in self.network.own or (self.fallback and self.network.faults(layer))
        }
        apart |= self.network.doubles.touching
        return just_in_time(nodes.rewritten(LayerGraph(left, self.constants, wanted), apart).layers, self.constants)

    def _fold_constant(self, layer: Layer) -> bool:
        known = self.constants
        if all(name in known for name in layer.outputs if name):
            return True
        if not self.network.folds(layer) or not all(name in known for name in layer.inputs if name):
            return False
        try:
            results = folding.fold(layer, [known.get(name) for name in layer.inputs])
        except (UnsupportedError, ValueError, TypeError):
            return False  # tracing tries the device, or names the fault
        known |= {name: result for name, result in zip(layer.outputs, results, strict=False) if name}
        return True

    def on_device(self, name: str, array: np.ndarray) -> Data:
        if self.constants.get(name) is not array:
            return int64.constant(array)
        if name not in self._on_device:
            self._on_device[name] = int64.constant(array)
        return self._on_device[name]

    def shared_constants(self) -> dict[Storage, Storage]:
        """The storages that every plan may use, each with the weight that it is, or has been made of."""
        found: dict[Storage, Storage] = {}
        left = [(view.storage, view.storage) for data in self._on_device.values() for view in views_in(data)]
        while left:
            storage, weight = left.pop()
            if storage not in found:
                found[storage] = weight
                left += [(made.storage, weight) for made in views_in(storage.derivatives)]
        return found

    def trace(self, graph: Graph, inputs: Mapping[str, Value], layers: Sequence[Layer]) -> Trace:
        """Add the layers' work to a graph, as far as can be done without reading anything back."""
        values, left = dict(inputs), deque(layers)
        faults: dict[Layer, str] = {}
        while left:
            layer = left.popleft()
            if faults and not all(name in values or name in self.constants for name in layer.inputs if name):
                continue  # it follows a refused layer
            try:
                left.extendleft(reversed(self._apply(graph, layer, values)))
            except Wait as wait:
                refuse(faults)
                return Trace(values, wait.with_traceback(None), (layer, *left))
            except UnsupportedError as error:
                if not self.fallback or layer.bodies or layer not in self.network.nodes:
                    faults[layer] = str(error)
                    continue
                self.fallback.layers[layer] = None
                return Trace(
                    values, Wait(names=tuple(dict.fromkeys(filter(None, layer.inputs))), on_cpu=layer), tuple(left)
                )
            except (ValueError, TypeError) as error:
                shapes = {name: getattr(inputs[name], "shape", ()) for name in self.network.inputs if name in inputs}
                given = f" for inputs of shapes {shapes}" if shapes else ""
                raise ValueError(f"{layer} fails{given}: {error}") from error
        refuse(faults)
        return Trace(values)

    def _apply(self, graph: Graph, layer: Layer, values: dict[str, Value]) -> Sequence[Layer]:
        """Returns the layers that are to come next in its place, if any."""
        inputs = [values[name] if name in values else self.constants.get(name) for name in layer.inputs]
        if layer.op == "Chain" and not (isinstance(inputs[0], View) and not ex.is_integer(inputs[0])):
            return layer.parts
        graph.label = tuple([part.outputs[0] for part in layer.parts]) or layer.outputs[:1]
        results = self._folded(layer, inputs) or self._translated(graph, layer, inputs)
        if isinstance(jump := results[0], Jump):
            values.update(jump.values)
            return [inner for step in jump.steps for inner in (self._body(step) if isinstance(step, Body) else [step])]
        values.update([(name, result) for name, result in zip(layer.outputs, results, strict=False) if name])
        return ()

    def _body(self, body: Body) -> list[Layer]:
        if body not in self._bodies:
            self._bodies[body] = self._rewritten(body.layers, body.outputs)
        return self._bodies[body]

    def _folded(self, layer: Layer, inputs: list[Any]) -> Sequence[Value] | None:
        """None if it is left to the device."""
        if layer.op in folding.MEASURING:
            return None if isinstance(inputs[0], Ragged) else folding.fold(layer, inputs)
        if (
            layer.parts
            or layer.op in self.network.own
            or not (layer.op in folding.SHAPE_ARITHMETIC or self.network.folds(layer))
        ):
            return None
        if not all(isinstance(value, np.ndarray) for name, value in zip(layer.inputs, inputs, strict=True) if name):
            return None
        try:
            return folding.fold(layer, inputs)
        except UnsupportedError:
            if self.network.faults(layer):
                raise
            return None

    def _translated(self, graph: Graph, layer: Layer, inputs: list[Any]) -> Sequence[Any]:
        if layer.op == "Chain":
            return [graph.map(self._chained(layer, inputs[0]))]
        checked = layer.parts[0] if layer.parts else layer
        if checked in self.network.nodes and (faults := self.network.faults(checked)):
            raise UnsupportedError(faults)
        operator = self.network.operators.get(layer.op) or PATTERN_OPERATORS[layer.op]
        static = [i for i in operator.static if i < len(inputs)]
        if unknown := [layer.inputs[i] for i in static if isinstance(inputs[i], View | Wide | Ragged)]:
            raise Wait(names=tuple(dict.fromkeys(unknown)))
        if layer in self.network.doubles.touching and not operator.structural:
            constants = [value for i, value in enumerate(inputs) if isinstance(value, np.ndarray) and i not in static]
            if not all(map(float64.fits_float32, constants)):
                raise UnsupportedError(float64.REFUSAL)
        node = Node(graph, layer, inputs, self.network.dtypes, self.on_device)
        if operator.structural and not any(isinstance(inputs[i], Sizes) for i in static):
            return _results(operator, node)
        if not any(isinstance(value, Ragged | Sizes | list) and any(sizes_in(value)) for value in inputs):
            return _results(operator, node)
        if layer.outputs[0] in self.unruly or operator.structural:
            raise exactly(*(inputs[i] for i in static) if operator.structural else inputs)
        return dynamic.results(node, operator, partial(_results, operator))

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


def _results(operator: Operator, node: Node) -> list[Any]:
    if operator.moves and dtypes.is_integer(node.dtype()):
        return _moved_integers(operator, node)
    return _stored(node.graph, operator.translate(node))


def _stored(graph: Graph, made: Any) -> list[Any]:
    return [
        graph.map(result) if isinstance(result, Op) else result
        for result in (made if isinstance(made, list) else [made])
    ]


def _moved_integers(operator: Operator, node: Node) -> list[Any]:
    """They keep their bounds. An operator that moves 64 bits is two that move 32."""
    graph = node.graph
    carried = [i for i, value in enumerate(node.inputs) if value is not None and i not in operator.static]
    carried += [2] * (node.layer.op == "Pad" and node.given(2) is not None)
    values: dict[int, Any] = {i: node.value(i) for i in carried}
    if not any(isinstance(value, Wide) for value in values.values()):
        results, sources = _stored(graph, operator.translate(node)), {value.storage for value in values.values()}
        for result in (result for result in results if result.storage not in sources):
            limits = [0, *(limit for value in values.values() for limit in graph.bounds(value))]
            graph.bounded(result, min(limits), max(limits))
        return results
    pairs = {
        i: int64.halves(node.inputs[i]) if isinstance(node.inputs[i], np.ndarray) else int64.widened(graph, value)
        for i, value in values.items()
    }
    halves = []
    for half in range(2):
        inputs = [pairs[i][half] if i in pairs else value for i, value in enumerate(node.inputs)]
        halves.append(_stored(graph, operator.translate(replace(node, inputs=inputs))))
    return [Wide(low, high) for low, high in zip(*halves, strict=True)]
