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
from gcompute.engine.registry import EVERYTHING, Node, operator
from gcompute.engine.values import exactly, map_views, sizes_in
from gcompute.ir.lowering import int64
from gcompute.ir.nodes import Body, Layer

MOST_TURNS = 10_000
structural = partial(operator, types=EVERYTHING, structural=True)


@dataclass
class Jump:
    """What comes of a layer that has bodies: values to set, and what to trace next."""

    values: dict[str, Any]
    steps: Sequence[Body | Layer]


def _copies(sources: Sequence[str], targets: Sequence[str]) -> list[Layer]:
    return [Layer("Identity", (source,), (target,)) for source, target in zip(sources, targets, strict=False) if target]


@structural("If", static=(0,), outputs=None)
def _if(node: Node) -> Jump:
    body = node.layer.bodies["then_branch" if node.number("", None, 0) else "else_branch"]
    return Jump({}, [body, *_copies(body.outputs, node.layer.outputs)])


class _Turns:
    """A loop between two turns. It comes back as a layer whose inputs end with what is collected: the latest turn's
    values, and then the sequences of the earlier ones."""

    def __init__(self, node: Node, carried: int, skipped: int = 0) -> None:
        self.node, self.body, self.turn = node, node.layer.bodies["body"], node.get("turn", 0)
        self._carried, self._latest = carried, self.body.outputs[skipped + carried :]
        self._names = [f"{name} of every turn" for name in self._latest]
        count, self._own = len(self._names), len(node.inputs) - 2 * len(self._names) * bool(self.turn)
        latest, earlier = node.inputs[self._own : self._own + count], node.inputs[self._own + count :]
        self._collected = [[*items, item] for items, item in zip(earlier, latest, strict=True)] or [[]] * count

    def another(self, arguments: Sequence[Any], first: int, steps: Sequence[Layer] = ()) -> Jump:
        """The body's leading outputs take the place of the loop's inputs from `first` on."""
        if self.turn >= MOST_TURNS:
            raise UnsupportedError(f"a loop may take at most {MOST_TURNS:,} turns")
        layer, fed = self.node.layer, self.body.outputs[: len(self.body.outputs) - len(self._latest)]
        inputs = *layer.inputs[:first], *fed, *layer.inputs[first + len(fed) : self._own], *self._latest, *self._names
        again = replace(layer, inputs=inputs, attributes={**layer.attributes, "turn": self.turn + 1})
        values = dict(zip(self.body.inputs, arguments, strict=False)) | dict(
            zip(self._names, self._collected, strict=True)
        )
        return Jump(values, [*steps, self.body, again])

    def done(self, carried: Sequence[Any], axes: Sequence[int], backward: Sequence[int]) -> Jump:
        outputs, steps = self.node.layer.outputs, []
        values = dict(zip(outputs, carried, strict=False))
        for i, (name, output, items) in enumerate(
            zip(self._names, outputs[self._carried :], self._collected, strict=False)
        ):
            axis = sum(axes[i : i + 1])
            if items:
                values[name] = items[::-1] if any(backward[i : i + 1]) else items
                steps.append(Layer("ConcatFromSequence", (name,), (output,), {"axis": axis, "new_axis": 1}))
            else:
                shape = list(self.body.shapes[i - len(self._names)])
                shape.insert(axis_index(axis, len(shape) + 1), 0)
                values[output] = np.empty(shape, self.node.dtypes.get(output, FLOAT32))
        values.pop("", None)
        return Jump(values, steps)


@structural("Loop", static=(0, 1), outputs=None, note=f"At most {MOST_TURNS:,} turns")
def _loop(node: Node) -> Jump:
    count = len(node.layer.bodies["body"].inputs) - 2
    turns, carried = _Turns(node, count, skipped=1), node.inputs[2 : 2 + count]
    if not node.number("", True, 1) or turns.turn >= node.number("", MOST_TURNS + 1, 0):
        return turns.done(carried, (), ())
    return turns.another([np.array(turns.turn, np.int64), np.array(True), *carried], first=1)


@structural(
    "Scan",
    "num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
    outputs=None,
    note=f"From opset 9; at most {MOST_TURNS:,} turns",
)
def _scan(node: Node) -> Jump:
    body, scanned = node.layer.bodies["body"], node.get("num_scan_inputs")
    count = len(body.inputs) - scanned
    turns, carried, sources = _Turns(node, count), node.inputs[:count], node.inputs[count : count + scanned]
    if any(sizes_in(sources)):
        raise exactly(*sources)
    axes = [
        axis_index(a, len(x.shape)) for a, x in zip(node.get("scan_input_axes", [0] * scanned), sources, strict=True)
    ]
    length, *others = {x.shape[axis] for x, axis in zip(sources, axes, strict=True)}
    if others:
        raise ValueError("its inputs differ in length")
    if turns.turn == length:
        return turns.done(carried, node.get("scan_output_axes", ()), node.get("scan_output_directions", ()))
    items = [
        map_views(
            node.value(count + i), partial(View.at, axis=axis, index=length - 1 - turns.turn if back else turns.turn)
        )
        for i, (axis, back) in enumerate(zip(axes, node.get("scan_input_directions", [0] * scanned), strict=True))
    ]
    return turns.another([*carried, *items], first=0)


for _name in ("Identity", "OptionalGetElement"):
    structural(_name)(lambda node: node.inputs[:1])
structural("Optional", "type")(lambda node: [node.given(0)])
structural("OptionalHasElement")(lambda node: np.array(node.given(0) is not None))
structural("SequenceEmpty", "dtype")(lambda node: [[]])
structural("SequenceConstruct")(lambda node: [list(node.inputs)])
structural("SequenceLength")(lambda node: np.array(len(node.inputs[0]), np.int64))


def _position(node: Node, index: int, past_end: bool = False) -> int:
    count = len(node.inputs[0])
    position = node.number("", count if past_end else -1, index)
    if not -count <= position < count + past_end:
        raise ValueError(f"position {position} is outside a sequence of {count}")
    return position + count * (position < 0)


structural("SequenceAt", static=(1,))(lambda node: [node.inputs[0][_position(node, 1)]])


@structural("SequenceInsert", static=(2,))
def _sequence_insert(node: Node) -> list[Any]:
    items, at = node.inputs[0], _position(node, 2, past_end=True)
    return [[*items[:at], node.inputs[1], *items[at:]]]


@structural("SequenceErase", static=(1,))
def _sequence_erase(node: Node) -> list[Any]:
    items, at = node.inputs[0], _position(node, 1)
    return [items[:at] + items[at + 1 :]]


@operator("ConcatFromSequence", "axis new_axis", types=EVERYTHING)
def _concat_from_sequence(node: Node) -> Any:
    items, stacking = node.inputs[0], node.get("new_axis", 0)
    if not items:
        raise ValueError("the sequence is empty")
    axis = axis_index(node.get("axis"), len(items[0].shape) + stacking)
    if all(isinstance(item, np.ndarray) for item in items):
        return np.stack(items, axis) if stacking else np.concatenate(items, axis)

    def joined(*parts: View) -> View:
        return node.graph.concat(
            [p.reshape((*p.shape[:axis], 1, *p.shape[axis:])) if stacking else p for p in parts], axis
        )

    return int64.by_halves(node.graph, joined, *(int64.constant(x) if isinstance(x, np.ndarray) else x for x in items))


@operator("SplitToSequence", "axis keepdims", static=(1,), types=EVERYTHING)
def _split_to_sequence(node: Node) -> list[Any]:
    x, axis, split = node.value(), node.axis(0), node.get("", None, 1)
    n = x.shape[axis]
    if split is None and not node.get("keepdims", 1):
        return [[map_views(x, partial(View.at, axis=axis, index=i)) for i in range(n)]]
    edges = (
        list(accumulate(split, initial=0))
        if isinstance(split, list)
        else [*range(0, n, 1 if split is None else split), n]
    )
    if edges[-1] != n or edges != sorted(edges):
        raise ValueError(f"{n} elements cannot be split as {split}")
    return [[map_views(x, partial(View.slice, axis=axis, start=a, stop=b)) for a, b in pairwise(edges)]]
