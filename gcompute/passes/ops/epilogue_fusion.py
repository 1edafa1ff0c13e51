"""Passes that remove ops: dead ones, and elementwise ones that a producer can do."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from gcompute.core import expressions as ex
from gcompute.core.expressions import Call, Expr
from gcompute.core.storage import Storage
from gcompute.core.views import View, in_coordinates_of, padded_layout
from gcompute.ir.ops.base import Op, live, storages_read
from gcompute.ir.ops.custom import Custom
from gcompute.ir.ops.elementwise import Map
from gcompute.passes.ops.attention import with_attention
from gcompute.passes.ops.scales import with_scale_folded

_MOST_OPERATIONS = 40  # in one fused expression, which a kernel may repeat for every output of its block


def optimise(ops: Sequence[Op], kept: Collection[Storage], finds_attention: bool = True) -> list[Op]:
    """The same results in the `kept` storages, in fewer ops, each on as few axes as it can be."""
    fused = [with_scale_folded(op) for op in _Fuser(live(ops, kept), kept).run()]
    opened = [op.replace(epilogue=ex.inlined(op.epilogue)) for op in fused]
    return [op.simplified() for op in (with_attention(opened, kept) if finds_attention else opened)]


class _Fuser:
    """Merges each Map with the ops that feed it alone. The merged op runs where the Map did."""

    def __init__(self, ops: list[Op], kept: Collection[Storage]) -> None:
        self.ops = dict(enumerate(ops))  # by position
        self.inputs = {position: storages_read(op) for position, op in self.ops.items()}
        self.kept = kept
        self.readers: dict[Storage, set[int]] = defaultdict(set)
        self.writers: dict[Storage, list[int]] = defaultdict(list)  # among the ops passed so far
        for position, storages in self.inputs.items():
            for storage in storages:
                self.readers[storage].add(position)

    def run(self) -> list[Op]:
        for position in list(self.ops):
            while isinstance(self.ops.get(position), Map) and self._absorb_one(position):
                pass
            for view in self.ops[position].writes if position in self.ops else ():
                self.writers[view.storage].append(position)
        return list(self.ops.values())

    def _private_inputs(self, position: int) -> list[Storage]:
        """What was computed for this op alone, in the order in which merging is worth trying."""
        private = [
            storage
            for storage in self.inputs[position]
            if storage in self.writers and len(self.readers[storage]) == 1 and storage not in self.kept
        ]

        def promise(storage: Storage) -> tuple[bool, int]:
            """Other Maps first, as that leaves a Map that can go on merging; then the latest producer."""
            latest = self.writers[storage][-1]
            return isinstance(self.ops[latest], Map), latest

        return sorted(private, key=promise, reverse=True) if len(private) > 1 else private

    def _absorb_one(self, position: int) -> bool:
        for storage in self._private_inputs(position):
            if self._merge_with_writer(position, storage) or self._redirect_writers(position, storage):
                return True
        return False

    def _merge_with_writer(self, position: int, storage: Storage) -> bool:
        writer, *others = self.writers[storage]
        merged = None if others else _merged(self.ops[writer], self.ops[position])
        if merged is None:
            return False
        del self.ops[writer]
        self.ops[position] = merged
        self.inputs[position].remove(storage)
        for inherited in self.inputs.pop(writer):
            self.readers[inherited].remove(writer)
            self.readers[inherited].add(position)
            self.inputs[position].add(inherited)
        return True

    def _redirect_writers(self, position: int, storage: Storage) -> bool:
        """If the op only moves the storage, as it lies, into another, have its writers write there instead."""
        op = self.ops[position]
        out = op.out
        if op.epilogue != out.on(storage) or not out.storage.size == storage.size == padded_layout(out.shape)[1]:
            return False
        if out.offset or out.storage in self.writers:  # a short concat's parts share a texel
            return False
        if any(isinstance(self.ops[writer], Custom) for writer in self.writers[storage]):
            return False
        for writer in self.writers[storage]:
            self.ops[writer] = self.ops[writer].on_storages({storage: out.storage})
        self.writers[out.storage] = self.writers[storage]
        del self.ops[position]
        return True


def _merged(producer: Op, consumer: Op) -> Op | None:
    """One op that does both, if the consumer reads each of the producer's results exactly once."""
    read, *others = [view for view in ex.views(consumer.epilogue) if view.storage is producer.out.storage]
    if others or isinstance(producer, Custom) or read.size != producer.out.size:
        return None
    if _too_long(producer.epilogue, consumer.epilogue):
        return None
    moved = in_coordinates_of(producer.out, read, (consumer.out, *ex.views(consumer.epilogue)))
    if not moved or moved[read] != producer.out:
        return None
    out = moved[consumer.out]
    if not out.is_packed or not _owns_padding(out, consumer.out):
        return _inlined(producer, consumer, read) if isinstance(producer, Map) else None
    epilogue = ex.map_views(consumer.epilogue, lambda view: producer.epilogue if view == read else moved[view])
    return producer.replace(out=out, epilogue=epilogue, label=producer.label + consumer.label)


def _inlined(producer: Map, consumer: Op, read: View) -> Op | None:
    """The consumer with an elementwise producer in its expression, for when the two lie differently in memory."""
    moved = in_coordinates_of(read, producer.out, (producer.out, *ex.views(producer.epilogue)))
    if not moved or moved[producer.out] != read:
        return None
    epilogue = ex.substitute(consumer.epilogue, {read: ex.map_views(producer.epilogue, moved.__getitem__)})
    return consumer.replace(epilogue=epilogue, label=producer.label + consumer.label)


def _too_long(*epilogues: Expr) -> bool:
    if sum([epilogue.weight for epilogue in epilogues if isinstance(epilogue, Call)]) <= _MOST_OPERATIONS:
        return False
    return sum(len(ex.operations(ex.inlined(epilogue))) for epilogue in epilogues) > _MOST_OPERATIONS


def _owns_padding(new: View, old: View) -> bool:
    """Whether writing whole texels through `new` clobbers no more than it would through `old`."""
    return not new.shape[-1] % 4 or new.shape[-1] == old.shape[-1]
