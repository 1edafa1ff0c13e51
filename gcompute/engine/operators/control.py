"""Branches, loops, sequences and optionals. They are followed while tracing, so none of them reaches the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gcompute.core.dtypes import FLOAT32
from gcompute.core.errors import UnsupportedError
from gcompute.core.geometry import axis_index
from gcompute.core.views import View
from gcompute.engine.registry import EVERYTHING, Context, operator
from gcompute.engine.values import graph_break_for, map_views, sizes_in
from gcompute.ir.lowering import int64
from gcompute.ir.nodes import Node, Subgraph

MAX_ITERATIONS = 10_000
structural = partial(operator, types=EVERYTHING, structural=True)


@dataclass
class Jump:
    """What comes of a node that has bodies: values to set, and what to trace next."""

    values: dict[str, Any]
    steps: Sequence[Subgraph | Node]


def _copies(sources: Sequence[str], targets: Sequence[str]) -> list[Node]:
    return [Node("Identity", (source,), (target,)) for source, target in zip(sources, targets, strict=False) if target]


@structural("If", static=(0,), outputs=None)
def _if(ctx: Context) -> Jump:
    body = ctx.node.bodies["then_branch" if ctx.number("", None, 0) else "else_branch"]
    return Jump({}, [body, *_copies(body.outputs, ctx.node.outputs)])


class _Turns:
    """A loop between two iterations. It comes back as a node whose inputs end with what is collected: the latest turn's
    values, and then the sequences of the earlier ones."""

    def __init__(self, ctx: Context, carried: int, skipped: int = 0) -> None:
        self.ctx, self.body, self.iteration = ctx, ctx.node.bodies["body"], ctx.get("turn", 0)
        self._carried, self._latest = carried, self.body.outputs[skipped + carried :]
        self._names = [f"{name} of every turn" for name in self._latest]
        count, self._own = len(self._names), len(ctx.inputs) - 2 * len(self._names) * bool(self.iteration)
        latest, earlier = ctx.inputs[self._own : self._own + count], ctx.inputs[self._own + count :]
        self._collected = [[*items, item] for items, item in zip(earlier, latest, strict=True)] or [[]] * count

    def another(self, arguments: Sequence[Any], first: int, steps: Sequence[Node] = ()) -> Jump:
        """The body's leading outputs take the place of the loop's inputs from `first` on."""
        if self.iteration >= MAX_ITERATIONS:
            raise UnsupportedError(f"a loop may take at most {MAX_ITERATIONS:,} turns")
        node, fed = self.ctx.node, self.body.outputs[: len(self.body.outputs) - len(self._latest)]
        inputs = *node.inputs[:first], *fed, *node.inputs[first + len(fed) : self._own], *self._latest, *self._names
        again = replace(node, inputs=inputs, attributes={**node.attributes, "turn": self.iteration + 1})
        values = dict(zip(self.body.inputs, arguments, strict=False)) | dict(
            zip(self._names, self._collected, strict=True)
        )
        return Jump(values, [*steps, self.body, again])

    def done(self, carried: Sequence[Any], axes: Sequence[int], backward: Sequence[int]) -> Jump:
        outputs, steps = self.ctx.node.outputs, []
        values = dict(zip(outputs, carried, strict=False))
        for i, (name, output, items) in enumerate(
            zip(self._names, outputs[self._carried :], self._collected, strict=False)
        ):
            axis = sum(axes[i : i + 1])
            if items:
                values[name] = items[::-1] if any(backward[i : i + 1]) else items
                steps.append(Node("ConcatFromSequence", (name,), (output,), {"axis": axis, "new_axis": 1}))
            else:
                shape = list(self.body.shapes[i - len(self._names)])
                shape.insert(axis_index(axis, len(shape) + 1), 0)
                values[output] = np.empty(shape, self.ctx.dtypes.get(output, FLOAT32))
        values.pop("", None)
        return Jump(values, steps)


@structural("Loop", static=(0, 1), outputs=None, note=f"At most {MAX_ITERATIONS:,} turns")
def _loop(ctx: Context) -> Jump:
    count = len(ctx.node.bodies["body"].inputs) - 2
    iterations, carried = _Turns(ctx, count, skipped=1), ctx.inputs[2 : 2 + count]
    if not ctx.number("", True, 1) or iterations.iteration >= ctx.number("", MAX_ITERATIONS + 1, 0):
        return iterations.done(carried, (), ())
    return iterations.another([np.array(iterations.iteration, np.int64), np.array(True), *carried], first=1)


@structural(
    "Scan",
    "num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
    outputs=None,
    note=f"From opset 9; at most {MAX_ITERATIONS:,} turns",
)
def _scan(ctx: Context) -> Jump:
    body, scanned = ctx.node.bodies["body"], ctx.get("num_scan_inputs")
    count = len(body.inputs) - scanned
    iterations, carried, sources = _Turns(ctx, count), ctx.inputs[:count], ctx.inputs[count : count + scanned]
    if any(sizes_in(sources)):
        raise graph_break_for(*sources)
    axes = [
        axis_index(a, len(x.shape)) for a, x in zip(ctx.get("scan_input_axes", [0] * scanned), sources, strict=True)
    ]
    length, *others = {x.shape[axis] for x, axis in zip(sources, axes, strict=True)}
    if others:
        raise ValueError("its inputs differ in length")
    if iterations.iteration == length:
        return iterations.done(carried, ctx.get("scan_output_axes", ()), ctx.get("scan_output_directions", ()))
    items = [
        map_views(
            ctx.value(count + i),
            partial(View.at, axis=axis, index=length - 1 - iterations.iteration if back else iterations.iteration),
        )
        for i, (axis, back) in enumerate(zip(axes, ctx.get("scan_input_directions", [0] * scanned), strict=True))
    ]
    return iterations.another([*carried, *items], first=0)


for _name in ("Identity", "OptionalGetElement"):
    structural(_name)(lambda ctx: ctx.inputs[:1])
structural("Optional", "type")(lambda ctx: [ctx.input(0)])
structural("OptionalHasElement")(lambda ctx: np.array(ctx.input(0) is not None))
structural("SequenceEmpty", "dtype")(lambda ctx: [[]])
structural("SequenceConstruct")(lambda ctx: [list(ctx.inputs)])
structural("SequenceLength")(lambda ctx: np.array(len(ctx.inputs[0]), np.int64))


def _position(ctx: Context, index: int, past_end: bool = False) -> int:
    count = len(ctx.inputs[0])
    position = ctx.number("", count if past_end else -1, index)
    if not -count <= position < count + past_end:
        raise ValueError(f"position {position} is outside a sequence of {count}")
    return position + count * (position < 0)


structural("SequenceAt", static=(1,))(lambda ctx: [ctx.inputs[0][_position(ctx, 1)]])


@structural("SequenceInsert", static=(2,))
def _sequence_insert(ctx: Context) -> list[Any]:
    items, at = ctx.inputs[0], _position(ctx, 2, past_end=True)
    return [[*items[:at], ctx.inputs[1], *items[at:]]]


@structural("SequenceErase", static=(1,))
def _sequence_erase(ctx: Context) -> list[Any]:
    items, at = ctx.inputs[0], _position(ctx, 1)
    return [items[:at] + items[at + 1 :]]


@operator("ConcatFromSequence", "axis new_axis", types=EVERYTHING)
def _concat_from_sequence(ctx: Context) -> Any:
    items, stacking = ctx.inputs[0], ctx.get("new_axis", 0)
    if not items:
        raise ValueError("the sequence is empty")
    axis = axis_index(ctx.get("axis"), len(items[0].shape) + stacking)
    if all(isinstance(item, np.ndarray) for item in items):
        return np.stack(items, axis) if stacking else np.concatenate(items, axis)

    def joined(*parts: View) -> View:
        return ctx.graph.concat(
            [p.reshape((*p.shape[:axis], 1, *p.shape[axis:])) if stacking else p for p in parts], axis
        )

    return int64.per_half(ctx.graph, joined, *(int64.constant(x) if isinstance(x, np.ndarray) else x for x in items))


@operator("SplitToSequence", "axis keepdims", static=(1,), types=EVERYTHING)
def _split_to_sequence(ctx: Context) -> list[Any]:
    x, axis, split = ctx.value(), ctx.axis(0), ctx.get("", None, 1)
    n = x.shape[axis]
    if split is None and not ctx.get("keepdims", 1):
        return [[map_views(x, partial(View.at, axis=axis, index=i)) for i in range(n)]]
    edges = (
        list(accumulate(split, initial=0))
        if isinstance(split, list)
        else [*range(0, n, 1 if split is None else split), n]
    )
    if edges[-1] != n or edges != sorted(edges):
        raise ValueError(f"{n} elements cannot be split as {split}")
    return [[map_views(x, partial(View.slice, axis=axis, start=a, stop=b)) for a, b in pairwise(edges)]]
