"""Passes that remove steps: dead ones, and elementwise ones that a producer can do."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from gcompute.core import expressions as ex
from gcompute.core.expressions import Expr, Op
from gcompute.core.storage import Storage
from gcompute.core.views import View, in_coordinates_of, padded_layout
from gcompute.ir.ops.base import Problem, live, storages_read
from gcompute.ir.ops.custom import Custom
from gcompute.ir.ops.elementwise import Map
from gcompute.passes.ops.attention import with_attention
from gcompute.passes.ops.scales import with_scale_folded

_MOST_OPERATIONS = 40  # in one fused expression, which a kernel may repeat for every output of its block


def optimise(steps: Sequence[Problem], kept: Collection[Storage], finds_attention: bool = True) -> list[Problem]:
    """The same results in the `kept` storages, in fewer steps, each on as few axes as it can be."""
    fused = [with_scale_folded(step) for step in _Fuser(live(steps, kept), kept).run()]
    opened = [step.but(tail=ex.spelled_out(step.tail)) for step in fused]
    return [step.simplified() for step in (with_attention(opened, kept) if finds_attention else opened)]


class _Fuser:
    """Merges each Map with the steps that feed it alone. The merged step runs where the Map did."""

    def __init__(self, steps: list[Problem], kept: Collection[Storage]) -> None:
        self.steps = dict(enumerate(steps))  # by position
        self.inputs = {position: storages_read(step) for position, step in self.steps.items()}
        self.kept = kept
        self.readers: dict[Storage, set[int]] = defaultdict(set)
        self.writers: dict[Storage, list[int]] = defaultdict(list)  # among the steps passed so far
        for position, storages in self.inputs.items():
            for storage in storages:
                self.readers[storage].add(position)

    def run(self) -> list[Problem]:
        for position in list(self.steps):
            while isinstance(self.steps.get(position), Map) and self._absorb_one(position):
                pass
            for view in self.steps[position].writes if position in self.steps else ():
                self.writers[view.storage].append(position)
        return list(self.steps.values())

    def _private_inputs(self, position: int) -> list[Storage]:
        """What was computed for this step alone, in the order in which merging is worth trying."""
        private = [
            storage
            for storage in self.inputs[position]
            if storage in self.writers and len(self.readers[storage]) == 1 and storage not in self.kept
        ]

        def promise(storage: Storage) -> tuple[bool, int]:
            """Other Maps first, as that leaves a Map that can go on merging; then the latest producer."""
            latest = self.writers[storage][-1]
            return isinstance(self.steps[latest], Map), latest

        return sorted(private, key=promise, reverse=True) if len(private) > 1 else private

    def _absorb_one(self, position: int) -> bool:
        for storage in self._private_inputs(position):
            if self._merge_with_writer(position, storage) or self._redirect_writers(position, storage):
                return True
        return False

    def _merge_with_writer(self, position: int, storage: Storage) -> bool:
        writer, *others = self.writers[storage]
        merged = None if others else _merged(self.steps[writer], self.steps[position])
        if merged is None:
            return False
        del self.steps[writer]
        self.steps[position] = merged
        self.inputs[position].remove(storage)
        for inherited in self.inputs.pop(writer):
            self.readers[inherited].remove(writer)
            self.readers[inherited].add(position)
            self.inputs[position].add(inherited)
        return True

    def _redirect_writers(self, position: int, storage: Storage) -> bool:
        """If the step only moves the storage, as it lies, into another, have its writers write there instead."""
        step = self.steps[position]
        out = step.out
        if step.tail != out.on(storage) or not out.storage.size == storage.size == padded_layout(out.shape)[1]:
            return False
        if out.offset or out.storage in self.writers:  # a short concat's parts share a texel
            return False
        if any(isinstance(self.steps[writer], Custom) for writer in self.writers[storage]):
            return False
        for writer in self.writers[storage]:
            self.steps[writer] = self.steps[writer].on_storages({storage: out.storage})
        self.writers[out.storage] = self.writers[storage]
        del self.steps[position]
        return True


def _merged(producer: Problem, consumer: Problem) -> Problem | None:
    """One step that does both, if the consumer reads each of the producer's results exactly once."""
    read, *others = [view for view in ex.views(consumer.tail) if view.storage is producer.out.storage]
    if others or isinstance(producer, Custom) or read.size != producer.out.size:
        return None
    if _too_long(producer.tail, consumer.tail):
        return None
    moved = in_coordinates_of(producer.out, read, (consumer.out, *ex.views(consumer.tail)))
    if not moved or moved[read] != producer.out:
        return None
    out = moved[consumer.out]
    if not out.is_packed or not _owns_padding(out, consumer.out):
        return _inlined(producer, consumer, read) if isinstance(producer, Map) else None
    tail = ex.map_views(consumer.tail, lambda view: producer.tail if view == read else moved[view])
    return producer.but(out=out, tail=tail, label=producer.label + consumer.label)


def _inlined(producer: Map, consumer: Problem, read: View) -> Problem | None:
    """The consumer with an elementwise producer in its expression, for when the two lie differently in memory."""
    moved = in_coordinates_of(read, producer.out, (producer.out, *ex.views(producer.tail)))
    if not moved or moved[producer.out] != read:
        return None
    tail = ex.substitute(consumer.tail, {read: ex.map_views(producer.tail, moved.__getitem__)})
    return consumer.but(tail=tail, label=producer.label + consumer.label)


def _too_long(*tails: Expr) -> bool:
    if sum([tail.weight for tail in tails if isinstance(tail, Op)]) <= _MOST_OPERATIONS:
        return False
    return sum(len(ex.operations(ex.spelled_out(tail))) for tail in tails) > _MOST_OPERATIONS


def _owns_padding(new: View, old: View) -> bool:
    """Whether writing whole texels through `new` clobbers no more than it would through `old`."""
    return not new.shape[-1] % 4 or new.shape[-1] == old.shape[-1]
