"""Turns a network's nodes into ops, for given inputs. What does not depend on those is done only once."""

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
from gcompute.core.expressions import Call, Expr, Result
from gcompute.core.storage import Storage
from gcompute.core.views import View
from gcompute.engine import dynamic, float64, folding
from gcompute.engine.network import Network
from gcompute.engine.operators import PATTERN_OPERATORS
from gcompute.engine.operators.control import Jump
from gcompute.engine.refusals import refuse
from gcompute.engine.registry import Context, Operator
from gcompute.engine.values import GraphBreak, Padded, Sizes, Value, exactly, sizes_in, views_in
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import int64
from gcompute.ir.lowering.int64 import Data, Int64
from gcompute.ir.nodes import Node, NodeGraph, Subgraph, just_in_time, needed_for
from gcompute.onnx.fallback import Fallback
from gcompute.passes.nodes import rewritten

_MOST_SCHEDULES = 16


class Trace(NamedTuple):
    values: dict[str, Any]  # those that were wanted, and the others that were not fused away
    wait: GraphBreak | None = None  # what stopped it early
    left: tuple[Node, ...] = ()


class Tracer:
    def __init__(self, network: Network, fallback: bool = False) -> None:
        self.network = network
        self.fallback = Fallback(network) if fallback else None
        self.constants: dict[str, np.ndarray] = dict(network.weights)
        self.unruly: set[str] = set()  # values whose nodes were wrongly assumed to suit sizes that depend on data
        self._on_device: dict[str, Data] = {}
        self._schedules: LRUCache[tuple[str, ...], list[Node]] = LRUCache(_MOST_SCHEDULES)
        self._bodies: dict[Subgraph, list[Node]] = {}
        self._chains: weakref.WeakKeyDictionary[Node, tuple[Any, int]] = weakref.WeakKeyDictionary()

    def schedule(self, wanted: tuple[str, ...]) -> list[Node]:
        """The nodes that are left once constants are folded and patterns matched."""
        if wanted not in self._schedules:
            if not self.fallback:
                refuse(self.network.unsupported(wanted))
            if rounded := self.network.doubles.rounded.intersection(wanted):
                raise UnsupportedError(f"{min(rounded)!r} cannot be asked for: {float64.REFUSAL}")
            self._schedules[wanted] = self._rewritten(self.network.nodes, wanted)
        return self._schedules[wanted]

    def _rewritten(self, nodes: Sequence[Node], wanted: tuple[str, ...]) -> list[Node]:
        left = [node for node in needed_for(nodes, wanted) if not self._fold_constant(node)]
        # What the user's own kernels or the CPU will do has to stay as the file has it.
        apart = {
            node for node in left if node.op_type in self.network.own or (self.fallback and self.network.faults(node))
        }
        apart |= self.network.doubles.touching
        return just_in_time(rewritten(NodeGraph(left, self.constants, wanted), apart).nodes, self.constants)

    def _fold_constant(self, node: Node) -> bool:
        known = self.constants
        if all(name in known for name in node.outputs if name):
            return True
        if not self.network.folds(node) or not all(name in known for name in node.inputs if name):
            return False
        try:
            results = folding.fold(node, [known.get(name) for name in node.inputs])
        except (UnsupportedError, ValueError, TypeError):
            return False  # tracing tries the device, or names the fault
        known |= {name: result for name, result in zip(node.outputs, results, strict=False) if name}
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

    def trace(self, graph: Graph, inputs: Mapping[str, Value], nodes: Sequence[Node]) -> Trace:
        """Add the nodes' work to a graph, as far as can be done without reading anything back."""
        values, left = dict(inputs), deque(nodes)
        faults: dict[Node, str] = {}
        while left:
            node = left.popleft()
            if faults and not all(name in values or name in self.constants for name in node.inputs if name):
                continue  # it follows a refused node
            try:
                left.extendleft(reversed(self._apply(graph, node, values)))
            except GraphBreak as wait:
                refuse(faults)
                return Trace(values, wait.with_traceback(None), (node, *left))
            except UnsupportedError as error:
                if not self.fallback or node.bodies or node not in self.network.protos:
                    faults[node] = str(error)
                    continue
                self.fallback.nodes[node] = None
                return Trace(
                    values, GraphBreak(names=tuple(dict.fromkeys(filter(None, node.inputs))), on_cpu=node), tuple(left)
                )
            except (ValueError, TypeError) as error:
                shapes = {name: getattr(inputs[name], "shape", ()) for name in self.network.inputs if name in inputs}
                given = f" for inputs of shapes {shapes}" if shapes else ""
                raise ValueError(f"{node} fails{given}: {error}") from error
        refuse(faults)
        return Trace(values)

    def _apply(self, graph: Graph, node: Node, values: dict[str, Value]) -> Sequence[Node]:
        """Returns the nodes that are to come next in its place, if any."""
        inputs = [values[name] if name in values else self.constants.get(name) for name in node.inputs]
        if node.op_type == "Chain" and not (isinstance(inputs[0], View) and not ex.is_integer(inputs[0])):
            return node.parts
        graph.label = tuple([part.outputs[0] for part in node.parts]) or node.outputs[:1]
        results = self._folded(node, inputs) or self._translated(graph, node, inputs)
        if isinstance(jump := results[0], Jump):
            values.update(jump.values)
            return [
                inner for step in jump.steps for inner in (self._body(step) if isinstance(step, Subgraph) else [step])
            ]
        values.update([(name, result) for name, result in zip(node.outputs, results, strict=False) if name])
        return ()

    def _body(self, body: Subgraph) -> list[Node]:
        if body not in self._bodies:
            self._bodies[body] = self._rewritten(body.nodes, body.outputs)
        return self._bodies[body]

    def _folded(self, node: Node, inputs: list[Any]) -> Sequence[Value] | None:
        """None if it is left to the device."""
        if node.op_type in folding.MEASURING:
            return None if isinstance(inputs[0], Padded) else folding.fold(node, inputs)
        if (
            node.parts
            or node.op_type in self.network.own
            or not (node.op_type in folding.SHAPE_ARITHMETIC or self.network.folds(node))
        ):
            return None
        if not all(isinstance(value, np.ndarray) for name, value in zip(node.inputs, inputs, strict=True) if name):
            return None
        try:
            return folding.fold(node, inputs)
        except UnsupportedError:
            if self.network.faults(node):
                raise
            return None

    def _translated(self, graph: Graph, node: Node, inputs: list[Any]) -> Sequence[Any]:
        if node.op_type == "Chain":
            return [graph.map(self._chained(node, inputs[0]))]
        checked = node.parts[0] if node.parts else node
        if checked in self.network.protos and (faults := self.network.faults(checked)):
            raise UnsupportedError(faults)
        operator = self.network.operators.get(node.op_type) or PATTERN_OPERATORS[node.op_type]
        static = [i for i in operator.static if i < len(inputs)]
        if unknown := [node.inputs[i] for i in static if isinstance(inputs[i], View | Int64 | Padded)]:
            raise GraphBreak(names=tuple(dict.fromkeys(unknown)))
        if node in self.network.doubles.touching and not operator.structural:
            constants = [value for i, value in enumerate(inputs) if isinstance(value, np.ndarray) and i not in static]
            if not all(map(float64.fits_float32, constants)):
                raise UnsupportedError(float64.REFUSAL)
        ctx = Context(graph, node, inputs, self.network.dtypes, self.on_device)
        if operator.structural and not any(isinstance(inputs[i], Sizes) for i in static):
            return _results(operator, ctx)
        if not any(isinstance(value, Padded | Sizes | list) and any(sizes_in(value)) for value in inputs):
            return _results(operator, ctx)
        if node.outputs[0] in self.unruly or operator.structural:
            raise exactly(*(inputs[i] for i in static) if operator.structural else inputs)
        return dynamic.results(ctx, operator, partial(_results, operator))

    def _chained(self, node: Node, x: Any) -> Expr:
        if node not in self._chains:
            graph, start = Graph(), View.new((), FLOAT32)
            values: dict[str, Any] = {node.inputs[0]: start}
            for part in node.parts:
                self._apply(graph, part, values)
            formulas: dict[Storage, Expr] = {start.storage: Result.FLOAT}
            for step in graph.ops:
                formulas[step.out.storage] = ex.map_views(step.epilogue, lambda view: formulas[view.storage])
            end = values[node.outputs[0]]
            self._chains[node] = formulas[end.storage], end.rank
        formula, least_rank = self._chains[node]
        return ex.applied(formula, x.broadcast((1,) * (least_rank - x.rank) + x.shape))


def _results(operator: Operator, ctx: Context) -> list[Any]:
    if operator.moves and dtypes.is_integer(ctx.dtype()):
        return _moved_integers(operator, ctx)
    return _stored(ctx.graph, operator.translate(ctx))


def _stored(graph: Graph, made: Any) -> list[Any]:
    return [
        graph.map(result) if isinstance(result, Call) else result
        for result in (made if isinstance(made, list) else [made])
    ]


def _moved_integers(operator: Operator, ctx: Context) -> list[Any]:
    """They keep their bounds. An operator that moves 64 bits is two that move 32."""
    graph = ctx.graph
    carried = [i for i, value in enumerate(ctx.inputs) if value is not None and i not in operator.static]
    carried += [2] * (ctx.node.op_type == "Pad" and ctx.given(2) is not None)
    values: dict[int, Any] = {i: ctx.value(i) for i in carried}
    if not any(isinstance(value, Int64) for value in values.values()):
        results, sources = _stored(graph, operator.translate(ctx)), {value.storage for value in values.values()}
        for result in (result for result in results if result.storage not in sources):
            limits = [0, *(limit for value in values.values() for limit in graph.bounds(value))]
            graph.bounded(result, min(limits), max(limits))
        return results
    pairs = {
        i: int64.halves(ctx.inputs[i]) if isinstance(ctx.inputs[i], np.ndarray) else int64.widened(graph, value)
        for i, value in values.items()
    }
    halves = []
    for half in range(2):
        inputs = [pairs[i][half] if i in pairs else value for i, value in enumerate(ctx.inputs)]
        halves.append(_stored(graph, operator.translate(replace(ctx, inputs=inputs))))
    return [Int64(low, high) for low, high in zip(*halves, strict=True)]
