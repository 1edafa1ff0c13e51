"""RNN, GRU and LSTM, with their gates in ONNX's order. Both directions take each step together.

A step is one product and its epilogue, because a hidden unit's gates are the lanes of one texel. Its state is a texel
too: the hidden value, and then an LSTM's cell.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gcompute.core import FLOAT32, Expr, Result, View, call
from gcompute.ir.graph import Graph
from gcompute.ir.index_maps import Mixed
from gcompute.ir.lowering import indexing
from gcompute.ir.lowering.convolution import matmul
from gcompute.ir.ops import StridedProduct

Activation = Callable[[Expr], Expr]
State = list[View]  # the hidden values, and then an LSTM's cells; each is (directions, batch, hidden)
Step = Callable[[View, View], Expr]  # the next state, from the input's part of the gates and the last state


class Cell(NamedTuple):
    """Arrays have the directions as their first axis."""

    kind: str
    w: View  # (directions, gates * hidden, inputs)
    r: View  # (directions, gates * hidden, hidden)
    bias: View | None  # w's, and then r's
    peepholes: View | None
    activations: Sequence[Activation]
    linear_before_reset: bool = False
    input_forget: bool = False


def _by_unit(graph: Graph, x: View, hidden: int, gates: Sequence[int | None]) -> View:
    """(..., gates * hidden) as (..., hidden * len(gates)): some of each unit's gates side by side, with 0 for None."""
    by_gate, shape = x.resplit(-1, x.shape[-1] // hidden, hidden), (*x.shape[:-1], hidden * len(gates))
    if len(gates) == 1 and gates[0] is not None:
        return by_gate.at(-2, gates[0])
    if not x.is_constant:
        zeros = View.full((*x.shape[:-1], hidden), 0.0)
        return graph.reshape(graph.stack([zeros if gate is None else by_gate.at(-2, gate) for gate in gates]), shape)

    def interleave(values: np.ndarray) -> np.ndarray:
        zeros = np.zeros_like(values[..., 0, :])
        return np.stack([zeros if gate is None else values[..., gate, :] for gate in gates], -1)

    return by_gate.transformed(tuple(gates), shape, x.dtype, interleave)


def _lanes(record: Expr) -> list[Expr]:
    """Each lane of a texel, in all four."""
    return [call(f"lane{lane}", record) for lane in range(4)]


def _product(graph: Graph, state: View, r: View) -> View:
    """The hidden values in a state of texels, times (directions, hidden, K)."""
    (directions, batch, _), (_, hidden, width) = state.shape, r.shape
    out, w = View.new((directions, batch, width), FLOAT32), r.resplit(0, directions, 1)
    x, w = state.slice(2, None, None, 4), w.broadcast((directions, batch, hidden, width))
    graph.add(StridedProduct(out=out, epilogue=Result.FLOAT, x=x, w=w, index_maps=(None, None, Mixed())))
    return out


class _Layer(NamedTuple):
    """A cell, arranged for its steps."""

    step: Step
    input_gates: Sequence[int | None]  # that the input's product gives each unit
    recurrent_biases: Sequence[int | None]  # that are added to those beforehand
    lanes: int  # of a unit's state


def _rnn(graph: Graph, cell: Cell) -> _Layer:
    def step(given: View, h: View) -> Expr:
        return cell.activations[0](call("add", matmul(graph, h, cell.r.move(1, 2)), given))

    return _Layer(step, [0], [0], lanes=1)


def _lstm(graph: Graph, cell: Cell) -> _Layer:
    (f, g, last), hidden = cell.activations, cell.r.shape[-1]
    r = _by_unit(graph, cell.r.move(1, 2), hidden, range(4))
    peepholes = cell.peepholes and _by_unit(graph, cell.peepholes, hidden, (0, 1, 2, None)).resplit(1, 1, 4 * hidden)

    def step(given: View, state: View) -> Expr:
        sums = call("add", _product(graph, state, r), given)

        def gates(cells: Expr) -> list[Expr]:
            return _lanes(f(call("add", sums, call("mul", peepholes, cells)) if peepholes else sums))

        before = _lanes(state)[1]
        admit, output, forget, _ = gates(before)
        forget = call("sub", 1.0, admit) if cell.input_forget else forget
        cells = call("add", call("mul", forget, before), call("mul", admit, g(_lanes(sums)[3])))
        output = gates(cells)[1] if peepholes else output
        return call("first_lane_of", call("mul", output, last(cells)), cells)

    return _Layer(step, range(4), range(4), lanes=4)


def _updated(update: Expr, candidate: Expr, h: Expr) -> Expr:
    return call("add", call("mul", call("sub", 1.0, update), candidate), call("mul", update, h))


def _gru(graph: Graph, cell: Cell) -> _Layer:
    """The reset gate scales only the recurrent part of the third gate, so the input's part has a lane of its own."""
    (f, g), recurrent_gates = cell.activations, (0, 1, 2, None)
    r = _by_unit(graph, cell.r.move(1, 2), cell.r.shape[-1], recurrent_gates)

    def step(given: View, state: View) -> Expr:
        sums = call("add", _product(graph, state, r), given)
        (update, reset, *_), (*_, recurrent, from_input) = _lanes(f(sums)), _lanes(sums)
        return _updated(update, g(call("add", from_input, call("mul", reset, recurrent))), _lanes(state)[0])

    return _Layer(step, (0, 1, None, 2), recurrent_gates, lanes=4)


def _gru_that_resets_first(graph: Graph, cell: Cell) -> _Layer:
    """Its third gate is a product of all the reset gates' results, so a step takes two products."""
    (f, g), hidden = cell.activations, cell.r.shape[-1]
    r = cell.r.resplit(1, 3, hidden).permute((1, 0, 3, 2))

    def step(given: View, h: View) -> Expr:
        given = given.resplit(2, hidden, 3).move(3, 0)
        gates = f(call("add", matmul(graph, h, r.slice(0, 0, 2)), given.slice(0, 0, 2)))
        both = graph.map(call("where", View.counter((2, 1, 1, 1)), call("mul", gates, h), gates))
        candidate = g(call("add", matmul(graph, both.at(0, 1), r.at(0, 2)), given.at(0, 2)))
        return _updated(both.at(0, 0), candidate, h)

    return _Layer(step, range(3), range(3), lanes=1)


def _in_step_order(graph: Graph, x: View, backward: Sequence[bool], lengths: View | None) -> View:
    """(steps, directions, batch, C), with the sequences of the backward directions reversed."""
    parts = []
    for direction, back in enumerate(backward):
        part = x.slice(1, direction, direction + 1)
        if back and lengths:
            part = indexing.reverse_sequence(graph, part, 0, lengths.spread(2, 4))
        parts.append(part.slice(0, None, None, -1) if back and not lengths else part)
    return parts[0] if len(parts) == 1 else graph.concat(parts, 1, range(4))


def _projected(graph: Graph, cell: Cell, layer: _Layer, x: View) -> View:
    """The input's part of every step's gates, with the biases: (steps, directions, batch, gates of each unit)."""
    (steps, batch, inputs), (_, width, hidden) = x.shape, cell.r.shape
    w = _by_unit(graph, cell.w.move(1, 2), hidden, layer.input_gates)
    projected: Expr = matmul(graph, graph.reshape(x, (steps * batch, inputs)), w)
    if cell.bias:
        for start, gates in ((0, layer.input_gates), (width, layer.recurrent_biases)):
            bias = _by_unit(graph, cell.bias.slice(1, start, start + width), hidden, gates)
            projected = call("add", projected, bias.resplit(1, 1, bias.shape[1]))
    return graph.map(projected).resplit(1, steps, batch).move(1, 0)


def run(graph: Graph, cell: Cell, x: View, start: State, backward: Sequence[bool], lengths: View | None) -> list[View]:
    """For (steps, batch, inputs): all the hidden values, (steps, directions, batch, hidden), and the last state."""
    (steps, batch, _), (directions, _, hidden) = x.shape, cell.r.shape
    kinds = {"RNN": _rnn, "LSTM": _lstm, "GRU": _gru if cell.linear_before_reset else _gru_that_resets_first}
    layer = kinds[cell.kind](graph, cell)
    projected = _in_step_order(graph, _projected(graph, cell, layer, x), backward, lengths)

    states = View.new((1 + steps, directions, batch, hidden * layer.lanes), FLOAT32)
    by_lane = states.resplit(3, hidden, layer.lanes)
    h, c = (view.spread(0, 4) for view in (start[0], start[-1]))
    graph.write(by_lane.at(0, 0), call("where", View.counter((layer.lanes,)), c, h))
    for step in range(steps):
        state = states.at(0, step)
        new = layer.step(projected.at(0, step), state)
        new = call("where", call("less", step, lengths.spread(1, 3)), new, state) if lengths else new
        graph.write(states.at(0, step + 1), new)

    outputs = by_lane.slice(0, 1, None).at(4, 0)
    if lengths:
        is_active = call("less", View.counter((steps, 1, 1, 1)), lengths.spread(2, 4))
        outputs = graph.copy(call("where", is_active, outputs, 0.0), View.new(outputs.shape, FLOAT32))
    last = [by_lane.at(0, -1).at(3, lane) for lane in range(len(start))]
    return [_in_step_order(graph, outputs, backward, lengths), *last]
