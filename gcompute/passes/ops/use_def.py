"""Which ops read and write each storage: the index that the fusion passes share."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from gcompute.core import Storage
from gcompute.ir.ops import Op


class UseDefIndex:
    """Ops are known by their position in the running order. The `kept` storages are read from outside the graph."""

    def __init__(self, ops: Sequence[Op], kept: Collection[Storage]) -> None:
        self.kept = kept
        self.ops: dict[int, Op] = {}
        self.inputs: dict[int, list[Storage]] = {}  # once for each operand
        self.readers: dict[Storage, set[int]] = defaultdict(set)
        self.writers: dict[Storage, set[int]] = defaultdict(set)
        for position, op in enumerate(ops):
            self.add(position, op)

    def add(self, position: int, op: Op) -> None:
        self.ops[position], self.inputs[position] = op, [view.storage for view in op.reads]
        for storage in self.inputs[position]:
            self.readers[storage].add(position)
        for view in op.writes:
            self.writers[view.storage].add(position)

    def pop(self, position: int) -> Op:
        for storage in self.inputs.pop(position):
            self.readers[storage].discard(position)
        for view in self.ops[position].writes:
            self.writers[view.storage].discard(position)
        return self.ops.pop(position)

    def has_one_reader(self, storage: Storage) -> bool:
        return len(self.readers[storage]) == 1 and storage not in self.kept

    def sole_producer(self, storage: Storage) -> Op | None:
        """The op that writes a storage, if no other does and its only use is as one operand of one op."""
        if len(self.writers[storage]) != 1 or not self.has_one_reader(storage):
            return None
        (writer,), (reader,) = self.writers[storage], self.readers[storage]
        return self.ops[writer] if self.inputs[reader].count(storage) == 1 else None
