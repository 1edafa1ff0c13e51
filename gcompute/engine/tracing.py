"""Traces a network's nodes for one set of input shapes: each node adds its ops to a graph."""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gcompute.core import FLOAT32, Call, Expr, Result, Storage, UnsupportedError, View, dtypes
from gcompute.core import expressions as ex
from gcompute.engine import dynamic, float64, folding
from gcompute.engine.network import Network
from gcompute.engine.operators import PATTERN_OPERATORS
from gcompute.engine.operators.control import Jump
from gcompute.engine.registry import Context, Operator
from gcompute.engine.support import refuse
from gcompute.engine.values import GraphBreak, Padded, Sizes, Value, graph_break_for, sizes_in
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import int64
from gcompute.ir.lowering.int64 import Int64
from gcompute.ir.nodes import Node, Subgraph


class Unfinished(NamedTuple):
    cause: GraphBreak
    nodes: tuple[Node, ...]  # those that are still to be traced


class Tracer:
    """`values` starts with the inputs, and gains each node's outputs."""

    def __init__(
        self, network: Network, graph: Graph, values: dict[str, Any], failed_guards: Collection[str] = ()
    ) -> None:
        self._network, self._graph, self._values, self._failed_guards = network, graph, values, failed_guards
        self._constants = network.constants

    def trace(self, nodes: Sequence[Node]) -> Unfinished | None:
        """Go as far as is possible without reading anything back from the device."""
        left = deque(nodes)
        refused: dict[Node, str] = {}
        while left:
            node = left.popleft()
            if refused and not all(n in self._values or n in self._constants.arrays for n in node.inputs if n):
                continue  # it follows a refused node
            try:
                left.extendleft(reversed(self._apply(node)))
            except GraphBreak as cause:
                refuse(refused)
                return Unfinished(cause.with_traceback(None), (node, *left))
            except UnsupportedError as error:
                if self._network.may_fall_back(node):
                    self._network.on_cpu[node] = None
                    names = tuple(dict.fromkeys(filter(None, node.inputs)))
                    return Unfinished(GraphBreak(names=names, on_cpu=node), tuple(left))
                refused[node] = str(error)
            except (ValueError, TypeError) as error:
                raise ValueError(f"{node} fails{self._input_shapes()}: {error}") from error
        refuse(refused)
        return None

    def _input_shapes(self) -> str:
        shapes = {name: self._values[name].shape for name in self._network.inputs if name in self._values}
        return f" for inputs of shapes {shapes}" if shapes else ""

    def _apply(self, node: Node) -> Sequence[Node]:
        """Returns the nodes that are to be traced in its place, if any."""
        values, constants = self._values, self._constants.arrays
        inputs = [values[name] if name in values else constants.get(name) for name in node.inputs]
        self._graph.label = tuple([part.outputs[0] for part in node.parts]) or node.outputs[:1]
        if node.op_type == "Chain":
            if not isinstance(inputs[0], View) or ex.is_integer(inputs[0]):
                return node.parts
            results: Sequence[Any] = [self._graph.map(self._chained(node, inputs[0]))]
        else:
            results = self._folded(node, inputs) or self._translated(node, inputs)
        if isinstance(jump := results[0], Jump):
            values.update(jump.values)
            return [inner for step in jump.steps for inner in self._nodes_of(step)]
        values.update([(name, result) for name, result in zip(node.outputs, results, strict=False) if name])
        return ()

    def _nodes_of(self, step: Subgraph | Node) -> list[Node]:
        return self._network.schedule_of(step) if isinstance(step, Subgraph) else [step]

    def _folded(self, node: Node, inputs: list[Any]) -> Sequence[Value] | None:
        """None if it is left to the device."""
        network = self._network
        if node.op_type in folding.MEASURING:
            return None if isinstance(inputs[0], Padded) else [folding.measured(node, inputs[0])]
        if node.parts or node.op_type in network.custom:
            return None
        if node.op_type not in folding.SHAPE_ARITHMETIC and not network.folds(node):
            return None
        if not all(isinstance(value, np.ndarray) for name, value in zip(node.inputs, inputs, strict=True) if name):
            return None
        try:
            return self._constants.fold(node, inputs)
        except UnsupportedError:
            if node in network.refusals:
                raise
            return None

    def _translated(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        network = self._network
        if reason := network.refusals.get(node.parts[0] if node.parts else node):
            raise UnsupportedError(reason)
        operator = network.operators.get(node.op_type) or PATTERN_OPERATORS[node.op_type]
        static = {i: inputs[i] for i in operator.static if i < len(inputs)}
        if on_device := [node.inputs[i] for i, value in static.items() if isinstance(value, View | Int64 | Padded)]:
            raise GraphBreak(names=tuple(dict.fromkeys(on_device)))
        ctx = Context(self._graph, node, inputs, network.dtypes, self._constants.on_device)

        if operator.structural:
            if any(isinstance(value, Sizes) for value in static.values()):
                raise graph_break_for(*static.values())
            return _results(operator, ctx)
        if node in network.float64.touching:
            operands = [value for i, value in enumerate(inputs) if isinstance(value, np.ndarray) and i not in static]
            if not all(map(float64.fits_float32, operands)):
                raise UnsupportedError(float64.REFUSAL)
        if not any(isinstance(value, Padded | Sizes | list) and any(sizes_in(value)) for value in inputs):
            return _results(operator, ctx)
        if node.outputs[0] in self._failed_guards:
            raise graph_break_for(*inputs)
        return dynamic.results(ctx, operator, partial(_results, operator))

    def _chained(self, chain: Node, x: View) -> Expr:
        """A chain of elementwise nodes is the same expression at every shape, so it is traced only once."""
        if chain not in self._network.chains:
            graph, start = Graph(), View.new((), FLOAT32)
            values = {chain.inputs[0]: start}
            tracer = Tracer(self._network, graph, values)
            for part in chain.parts:
                tracer._apply(part)
            formulas: dict[Storage, Expr] = {start.storage: Result.FLOAT}
            for op in graph.ops:
                formulas[op.out.storage] = ex.map_views(op.epilogue, lambda view: formulas[view.storage])
            end = values[chain.outputs[0]]
            self._network.chains[chain] = formulas[end.storage], end.rank
        formula, least_rank = self._network.chains[chain]
        assert isinstance(formula, Call)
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
    if ctx.node.op_type == "Pad" and ctx.input(2) is not None:
        carried.append(2)  # its fill value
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
