"""RNN, GRU and LSTM, with their gates in ONNX's order. Both directions take each step together."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gcompute.core import FLOAT32, Expr, View, call
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import indexing
from gcompute.ir.lowering.convolution import matmul

Activation = Callable[[Expr], Expr]
State = list[View]  # the hidden values, and then an LSTM's cells; each is (directions, batch, hidden)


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


def _gates(view: View, hidden: int) -> list[View]:
    return [view.slice(-1, start, start + hidden) for start in range(0, view.shape[-1], hidden)]


def _rnn(graph: Graph, cell: Cell, projected: View, state: State) -> list[Expr]:
    return [cell.activations[0](call("add", matmul(graph, state[0], cell.r.move(1, 2)), projected))]


def _gru(graph: Graph, cell: Cell, projected: View, state: State) -> list[Expr]:
    (h,), (f, g), r = state, cell.activations, cell.r.move(1, 2)
    hidden = h.shape[-1]
    used = r if cell.linear_before_reset else r.slice(-1, 0, 2 * hidden)
    own, given = _gates(matmul(graph, h, used), hidden), _gates(projected, hidden)
    update, reset = (f(call("add", own[i], given[i])) for i in range(2))
    bias = cell.bias.slice(1, 5 * hidden, None).resplit(1, 1, hidden) if cell.bias else 0.0
    if cell.linear_before_reset:
        recurrent = call("mul", reset, call("add", own[2], bias))
    else:
        recurrent = call("add", matmul(graph, graph.map(call("mul", reset, h)), r.slice(-1, 2 * hidden, None)), bias)
    candidate = g(call("add", given[2], recurrent))
    return [call("add", call("mul", call("sub", 1.0, update), candidate), call("mul", update, h))]


def _lstm(graph: Graph, cell: Cell, projected: View, state: State) -> list[Expr]:
    (h, c), (f, g, last) = state, cell.activations
    hidden = h.shape[-1]
    sums = _gates(graph.map(call("add", matmul(graph, h, cell.r.move(1, 2)), projected)), hidden)

    def gate(index: int, cells: View) -> Expr:
        if not cell.peepholes:
            return f(sums[index])
        peephole = _gates(cell.peepholes, hidden)[index].resplit(1, 1, hidden)
        return f(call("add", sums[index], call("mul", peephole, cells)))

    input_gate = gate(0, c)
    forget = call("sub", 1.0, input_gate) if cell.input_forget else gate(2, c)
    c = graph.map(call("add", call("mul", forget, c), call("mul", input_gate, g(sums[3]))))
    return [call("mul", gate(1, c), last(c)), c]


def _in_step_order(graph: Graph, x: View, backward: Sequence[bool], lengths: View | None) -> View:
    """(steps, directions, batch, C), with the sequences of the backward directions reversed."""
    parts = []
    for direction, back in enumerate(backward):
        part = x.slice(1, direction, direction + 1)
        if back and lengths:
            part = indexing.reverse_sequence(graph, part, 0, lengths.spread(2, 4))
        parts.append(part.slice(0, None, None, -1) if back and not lengths else part)
    return parts[0] if len(parts) == 1 else graph.concat(parts, 1, range(4))


def run(graph: Graph, cell: Cell, x: View, state: State, backward: Sequence[bool], lengths: View | None) -> list[View]:
    """For (steps, batch, inputs): all the hidden values, (steps, directions, batch, hidden), and the last state."""
    (steps, batch, inputs), (directions, width, hidden) = x.shape, cell.r.shape
    flat = graph.reshape(x, (steps * batch, inputs))
    projected = matmul(graph, flat, cell.w.move(1, 2))
    if cell.bias:
        own, recurrent = (half.resplit(1, 1, width) for half in _gates(cell.bias, width))
        # The recurrent bias of a GRU's last gate cannot be added here, as the reset gate may scale it.
        shared = call("less", View.counter((width,)), 2 * hidden if cell.kind == "GRU" else width)
        projected = graph.map(call("add", projected, call("add", own, call("where", shared, recurrent, 0.0))))
    projected = _in_step_order(graph, projected.resplit(1, steps, batch).move(1, 0), backward, lengths)

    outputs = View.new((steps, directions, batch, hidden), FLOAT32)
    advance = {"RNN": _rnn, "GRU": _gru, "LSTM": _lstm}[cell.kind]
    for step in range(steps):
        new = advance(graph, cell, projected.at(0, step), state)
        if lengths:
            active = call("less", step, lengths.spread(1, 3))
            graph.write(outputs.at(0, step), call("where", active, new[0], 0.0))
            state = [graph.map(call("where", active, *pair)) for pair in zip(new, state, strict=True)]
        else:
            state = [graph.copy(new[0], outputs.at(0, step)), *map(graph.map, new[1:])]
    return [_in_step_order(graph, outputs, backward, lengths), *state]
