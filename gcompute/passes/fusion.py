"""Passes that remove work: dead steps, elementwise steps that a producer can do, and scales that weights can hold."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from gcompute.core import expressions as ex
from gcompute.core.expressions import Expr, Op, Result
from gcompute.core.packing import FLOAT32
from gcompute.core.views import Storage, View
from gcompute.ir.graph import inverse
from gcompute.ir.problems import Conv, Map, Problem, Window

_MOST_NODES = 48  # in one fused expression, which a kernel may repeat for every output of its block


def optimise(steps: Sequence[Problem], kept: Collection[Storage]) -> list[Problem]:
    """The same results in the `kept` storages, in fewer steps."""
    return [_fold_scale(step) for step in _Fuser(_live(steps, kept), kept).run()]


def _inputs(step: Problem) -> set[Storage]:
    return {view.storage for view in step.reads}


def _live(steps: Sequence[Problem], kept: Collection[Storage]) -> list[Problem]:
    needed, live = set(kept), []
    for step in reversed(steps):
        if step.out.storage in needed:
            needed |= _inputs(step)
            live.append(step)
    return live[::-1]


class _Fuser:
    """Merges each Map with the steps that feed it alone. The merged step runs where the Map did."""

    def __init__(self, steps: list[Problem], kept: Collection[Storage]) -> None:
        self.slots = dict(enumerate(steps))
        self.kept = kept
        self.readers = Counter(storage for step in steps for storage in _inputs(step))
        self.writers: dict[Storage, list[int]] = {}

    def run(self) -> list[Problem]:
        for position in list(self.slots):
            while isinstance(step := self.slots.get(position), Map) and self._absorb(position, step):
                pass
            if step:
                self.writers.setdefault(step.out.storage, []).append(position)
        return list(self.slots.values())

    def _absorb(self, position: int, step: Map) -> bool:
        slots, writers = self.slots, self.writers
        private = [s for s in _inputs(step) if self.readers[s] == 1 and s in writers and s not in self.kept]
        # Other Maps first, as that leaves a Map that can go on merging; then the latest producer.
        private.sort(key=lambda s: (isinstance(slots[writers[s][0]], Map), writers[s][-1]), reverse=True)
        for storage in private:
            first, *more = writers[storage]
            if not more and (merged := _merge(slots[first], step)):
                self.readers.subtract([*_inputs(step), *_inputs(slots.pop(first))])
                self.readers.update(_inputs(merged))
                slots[position] = merged
                return True
            if _copies_whole(step, storage):
                for i in writers[storage]:
                    slots[i] = replace(slots[i], out=replace(slots[i].out, storage=step.out.storage))
                writers[step.out.storage] = writers[storage]
                del slots[position]
                return True
        return False


def _copies_whole(step: Map, storage: Storage) -> bool:
    """Whether the step only moves a storage, as it lies, into another: its writers can write there instead."""
    out = step.out
    whole = out.storage.size == storage.size == View.new(out.shape, out.dtype).storage.size
    return whole and step.tail == replace(out, storage=storage)


def _merge(producer: Problem, consumer: Map) -> Problem | None:
    """One step that does both, if the consumer reads each of the producer's results exactly once."""
    read, *others = [view for view in consumer.reads if view.storage is producer.out.storage]
    if others or len(ex.nodes(producer.tail, consumer.tail)) > _MOST_NODES or read.size != producer.out.size:
        return None
    order = producer.out.order
    moved = {}
    for view in (consumer.out, *ex.views(consumer.tail)):  # into the producer's coordinates
        if not (reshaped := view.permute(read.order).try_reshape(producer.out.permute(order).shape)):
            return None
        moved[view] = reshaped.permute(inverse(order))
    if moved[read] != producer.out:
        return None
    if moved[consumer.out].is_packed and _owns_padding(moved[consumer.out], consumer.out):
        tail = ex.map_views(consumer.tail, lambda view: producer.tail if view == read else moved[view])
        return replace(producer, out=moved[consumer.out], tail=tail, label=producer.label + consumer.label)
    return None


def _owns_padding(new: View, old: View) -> bool:
    """Whether writing whole texels through `new` clobbers no more than it would through `old`."""
    return not new.shape[-1] % 4 or new.shape[-1] == old.shape[-1]


def _channel_constant(expr: Expr, problem: Problem) -> np.ndarray | None:
    """A number, or a constant that is the same for every pixel, in a shape that broadcasts against the output."""
    if isinstance(expr, float):
        return np.full((1,) * problem.out.rank, expr)
    if isinstance(expr, View) and expr.is_constant:
        groups = problem.group_axes if isinstance(problem, Conv) else ()
        if all(a in groups or not stride for a, stride in enumerate(expr.strides[:-1])):
            return expr.unbroadcast().array().astype(np.float64)
    return None


def _fold_scale(step: Problem) -> Problem:
    """Move constant scales that follow a convolution, such as a batch norm's, into its weights."""
    weights = ex.views(*step.sources[1:]) if isinstance(step, Conv | Window) else []
    if not weights or not weights[0].is_constant or step.result is not Result.FLOAT:
        return step
    nodes = [node for node in ex.nodes(step.tail) if isinstance(node, Op)]
    top: Op | Result = Result.FLOAT
    scale = np.ones((1,) * step.out.rank)
    shift = 0 * scale
    while len(users := [node for node in nodes for arg in node.args if arg is top]) == 1:
        user, (first, second) = users[0], (*users[0].args, None)[:2]
        other = second if first is top else first if user.name in ("add", "mul") else None
        value = None if other is None else _channel_constant(other, step)
        if value is None or user.name not in ("add", "sub", "mul") or not np.isfinite(value).all():
            break
        if user.name == "mul":
            scale, shift = scale * value, shift * value
        else:
            shift = shift + (value if user.name == "add" else -value)
        top = user
    if (scale == 1).all():
        return step
    w = weights[0]
    scaled = w.unbroadcast().array() * (scale[..., None, :] if isinstance(step, Conv) else scale).astype(FLOAT32)
    bias = View.constant(shift.astype(FLOAT32)).broadcast(step.out.shape)
    tail = ex.substitute(step.tail, {top: ex.op("add", Result.FLOAT, bias)})
    return replace(step, tail=tail, sources=(step.x, View.constant(scaled).broadcast(w.shape)))
