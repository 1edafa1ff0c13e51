"""Branches, loops, sequences and optionals. The tracer resolves them, so none of them reaches the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from gcompute.core import FLOAT32, UnsupportedError, View
from gcompute.core.geometry import axis_index
from gcompute.engine.registry import EVERYTHING, Context, operator
from gcompute.engine.values import Value, graph_break_for, sizes_in
from gcompute.ir.lowering import int64
from gcompute.ir.nodes import Node, Subgraph

MAX_ITERATIONS = 10_000
structural = partial(operator, types=EVERYTHING, structural=True)


@dataclass
class Jump:
    """What a control-flow operator returns: values for the tracer to set, and the steps to trace in its place."""

    values: dict[str, Value]
    steps: Sequence[Subgraph | Node]


@structural("If", static=(0,), outputs=None)
def _if(ctx: Context) -> Jump:
    body = ctx.node.bodies["then_branch" if ctx.scalar(0) else "else_branch"]
    pairs = zip(body.outputs, ctx.node.outputs, strict=False)
    return Jump({}, [body, *(Node("Identity", (inner,), (outer,)) for inner, outer in pairs if outer)])


class _Unroller:
    """Unrolls a Loop or a Scan by one iteration each time that its node is traced.

    An iteration is the body, followed by a copy of the node whose "iteration" attribute is one higher. For each scan
    output, the copy has two more inputs: its latest value, and the sequence of its earlier ones.
    """

    def __init__(self, ctx: Context, state_count: int) -> None:
        """The body's first `state_count` outputs feed the next iteration. The rest are scan outputs."""
        self.iteration: int = ctx.attr("iteration", 0)
        self._ctx, self._body = ctx, ctx.node.bodies["body"]
        self._state, self._scanned = self._body.outputs[:state_count], self._body.outputs[state_count:]
        self._names = [f"{name} of every iteration" for name in self._scanned]  # of the sequences
        self._sequences: dict[str, list[Value]] = {name: [] for name in self._names}
        self._own_inputs = len(ctx.inputs)
        if self.iteration:
            self._own_inputs -= 2 * len(self._names)
            extra = ctx.inputs[self._own_inputs :]  # all the latest values, and then all the sequences
            for name, latest, earlier in zip(self._names, extra, extra[len(self._names) :], strict=False):
                self._sequences[name] = [*earlier, latest]

    def step(self, body_inputs: Sequence[Value], first_state: int) -> Jump:
        """Run the body once more. Its state outputs then replace the node's inputs from `first_state` on."""
        if self.iteration >= MAX_ITERATIONS:
            raise UnsupportedError(f"a loop may take at most {MAX_ITERATIONS:,} iterations")
        node = self._ctx.node
        inputs = [*node.inputs[: self._own_inputs], *self._scanned, *self._names]
        inputs[first_state : first_state + len(self._state)] = self._state
        again = replace(node, inputs=tuple(inputs), attributes={**node.attributes, "iteration": self.iteration + 1})
        return Jump(dict(zip(self._body.inputs, body_inputs, strict=False)) | self._sequences, [self._body, again])

    def finish(self, carried: Sequence[Value], axes: Sequence[int] = (), backward: Sequence[int] = ()) -> Jump:
        """Set the node's outputs: the carried values, and then each scan output, stacked along its axis."""
        outputs, steps = self._ctx.node.outputs, []
        values = dict(zip(outputs, carried, strict=False))
        for i, (sequence, output) in enumerate(zip(self._names, outputs[len(carried) :], strict=False)):
            axis = axes[i] if i < len(axes) else 0
            if items := self._sequences[sequence]:
                values[sequence] = items[::-1] if i < len(backward) and backward[i] else items
                steps.append(Node("ConcatFromSequence", (sequence,), (output,), {"axis": axis, "new_axis": 1}))
            else:
                shape = list(self._body.shapes[len(self._state) + i])
                shape.insert(axis_index(axis, len(shape) + 1), 0)
                values[output] = np.empty(shape, self._ctx.dtypes.get(output, FLOAT32))
        values.pop("", None)
        return Jump(values, steps)


@structural("Loop", static=(0, 1), outputs=None, note=f"At most {MAX_ITERATIONS:,} iterations")
def _loop(ctx: Context) -> Jump:
    count = len(ctx.node.bodies["body"].inputs) - 2
    carried = ctx.inputs[2 : 2 + count]
    loop = _Unroller(ctx, 1 + count)  # the condition comes first
    if not ctx.scalar(1, True) or loop.iteration >= ctx.scalar(0, MAX_ITERATIONS + 1):
        return loop.finish(carried)
    return loop.step([np.array(loop.iteration, np.int64), np.array(True), *carried], first_state=1)


@structural(
    "Scan",
    "num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
    outputs=None,
    note=f"From opset 9; at most {MAX_ITERATIONS:,} iterations",
)
def _scan(ctx: Context) -> Jump:
    scanned = ctx.attr("num_scan_inputs")
    count = len(ctx.node.bodies["body"].inputs) - scanned
    carried, sources = ctx.inputs[:count], ctx.inputs[count : count + scanned]
    if any(sizes_in(sources)):
        raise graph_break_for(*sources)
    axes, backward = ctx.attr("scan_input_axes", [0] * scanned), ctx.attr("scan_input_directions", [0] * scanned)
    length, *others = {x.shape[axis_index(axis, len(x.shape))] for x, axis in zip(sources, axes, strict=True)}
    if others:
        raise ValueError("its inputs differ in length")
    loop = _Unroller(ctx, count)
    if loop.iteration == length:
        return loop.finish(carried, ctx.attr("scan_output_axes", ()), ctx.attr("scan_output_directions", ()))
    items = [
        ctx.value(count + i).at(axis, length - 1 - loop.iteration if back else loop.iteration)
        for i, (axis, back) in enumerate(zip(axes, backward, strict=True))
    ]
    return loop.step([*carried, *items], first_state=0)


for _name in ("Identity", "OptionalGetElement"):
    structural(_name)(lambda ctx: ctx.inputs[:1])
structural("Optional", "type")(lambda ctx: [ctx.input(0)])
structural("OptionalHasElement")(lambda ctx: np.array(ctx.has_input(0)))
structural("SequenceEmpty", "dtype")(lambda ctx: [[]])
structural("SequenceConstruct")(lambda ctx: [list(ctx.inputs)])
structural("SequenceLength")(lambda ctx: np.array(len(ctx.inputs[0]), np.int64))


def _position(ctx: Context, index: int, past_end: bool = False) -> int:
    count = len(ctx.inputs[0])
    position = ctx.scalar(index, count if past_end else -1)
    if not -count <= position <= (count if past_end else count - 1):
        raise ValueError(f"position {position} is outside a sequence of {count}")
    return position + count if position < 0 else position


structural("SequenceAt", static=(1,))(lambda ctx: [ctx.inputs[0][_position(ctx, 1)]])


@structural("SequenceInsert", static=(2,))
def _sequence_insert(ctx: Context) -> list[Value]:
    items, at = ctx.inputs[0], _position(ctx, 2, past_end=True)
    return [[*items[:at], ctx.inputs[1], *items[at:]]]


@structural("SequenceErase", static=(1,))
def _sequence_erase(ctx: Context) -> list[Value]:
    items, at = ctx.inputs[0], _position(ctx, 1)
    return [items[:at] + items[at + 1 :]]


@operator("ConcatFromSequence", "axis new_axis", types=EVERYTHING)
def _concat_from_sequence(ctx: Context) -> Value:
    items, stacking = ctx.inputs[0], ctx.attr("new_axis", 0)
    if not items:
        raise ValueError("the sequence is empty")
    axis = axis_index(ctx.attr("axis"), len(items[0].shape) + stacking)
    if all(isinstance(item, np.ndarray) for item in items):
        return np.stack(items, axis) if stacking else np.concatenate(items, axis)

    def joined(*parts: View) -> View:
        with_axis = [x.reshape((*x.shape[:axis], 1, *x.shape[axis:])) if stacking else x for x in parts]
        return ctx.graph.concat(with_axis, axis)

    return int64.per_half(ctx.graph, joined, *(int64.constant(x) if isinstance(x, np.ndarray) else x for x in items))


@operator("SplitToSequence", "axis keepdims", static=(1,), types=EVERYTHING)
def _split_to_sequence(ctx: Context) -> list[Value]:
    x, axis, split = ctx.value(), ctx.axis(0), ctx.static(1)
    n = x.shape[axis]
    if split is None and not ctx.attr("keepdims", 1):
        return [[x.at(axis, i) for i in range(n)]]
    step = 1 if split is None else split
    edges = list(accumulate(step, initial=0)) if isinstance(step, list) else [*range(0, n, step), n]
    if edges[-1] != n or edges != sorted(edges):
        raise ValueError(f"{n} elements cannot be split as {split}")
    return [[x.slice(axis, start, stop) for start, stop in pairwise(edges)]]
