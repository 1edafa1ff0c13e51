"""Epilogue fusion: elementwise ops move into the op that produces their input. Dead ops are removed."""

from collections.abc import Collection, Sequence

from gcompute.core import Call, Expr, Storage, View
from gcompute.core import expressions as ex
from gcompute.core.views import in_coordinates_of, padded_layout
from gcompute.ir.ops import Custom, Map, Op
from gcompute.ir.ops.base import live
from gcompute.passes.ops.attention import with_attention
from gcompute.passes.ops.factors import with_factors_inlined
from gcompute.passes.ops.halves import with_halves_joined
from gcompute.passes.ops.scales import with_scale_folded
from gcompute.passes.ops.use_def import UseDefIndex

_MAX_OPERATIONS = 40  # in one fused expression, which a kernel may repeat for every output of its block


def optimise(ops: Sequence[Op], kept: Collection[Storage], finds_attention: bool = True) -> list[Op]:
    """The same results in the `kept` storages, in fewer ops, each on as few axes as it can be."""
    fused = _fuse_maps(with_factors_inlined(live(ops, kept), kept), kept)
    if len(joined := with_halves_joined(fused)) < len(fused):
        fused = _fuse_maps(joined, kept)
    fused = [with_scale_folded(op) for op in fused]
    opened = [op.replace(epilogue=ex.inlined(op.epilogue)) for op in fused]
    return [op.simplified() for op in (with_attention(opened, kept) if finds_attention else opened)]


def _fuse_maps(ops: Sequence[Op], kept: Collection[Storage]) -> list[Op]:
    """Merge each Map with the ops that feed it alone. The merged op runs where the Map did."""
    index = UseDefIndex(ops, kept)
    for position in range(len(ops)):
        while isinstance(index.ops.get(position), Map) and _fuse_one_input(index, position):
            pass
    return [index.ops[position] for position in sorted(index.ops)]


def _fuse_one_input(index: UseDefIndex, position: int) -> bool:
    """Inputs from other Maps are tried first, as that leaves a Map that can go on merging; then the latest."""
    candidates = []
    for storage in set(filter(index.has_one_reader, index.inputs[position])):
        if writers := sorted([writer for writer in index.writers[storage] if writer < position]):
            candidates.append((isinstance(index.ops[writers[-1]], Map), writers, storage))
    candidates.sort(key=lambda candidate: (candidate[0], candidate[1][-1]), reverse=True)
    for _, writers, storage in candidates:
        if len(writers) == 1 and (merged := _merged(index.ops[writers[0]], index.ops[position])):
            index.pop(writers[0])
            index.pop(position)
            index.add(position, merged)
            return True
        if _is_removable_copy(index, position, storage):
            target = index.pop(position).out.storage
            for writer in writers:
                index.add(writer, index.pop(writer).on_storages({storage: target}))
            return True
    return False


def _is_removable_copy(index: UseDefIndex, position: int, source: Storage) -> bool:
    """Whether the op copies all of `source` in the same layout, so that its writers could write the copy directly."""
    op = index.ops[position]
    out = op.out
    if op.epilogue != out.on(source) or not out.storage.size == source.size == padded_layout(out.shape)[1]:
        return False
    if out.offset or min(index.writers[out.storage]) < position:  # a short concat's parts share a texel
        return False
    return not any(isinstance(index.ops[writer], Custom) for writer in index.writers[source])


def _merged(producer: Op, consumer: Op) -> Op | None:
    """One op that does both, if the consumer reads each of the producer's results exactly once."""
    if len(producer.writes) > 1:  # it would move past the readers of its other results
        return None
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
    """The consumer with an elementwise producer in its expression, for when the two have different memory layouts."""
    moved = in_coordinates_of(read, producer.out, (producer.out, *ex.views(producer.epilogue)))
    if not moved or moved[producer.out] != read:
        return None
    epilogue = ex.substitute(consumer.epilogue, {read: ex.map_views(producer.epilogue, moved.__getitem__)})
    return consumer.replace(epilogue=epilogue, label=producer.label + consumer.label)


def _too_long(*epilogues: Expr) -> bool:
    if sum([epilogue.weight for epilogue in epilogues if isinstance(epilogue, Call)]) <= _MAX_OPERATIONS:
        return False
    return sum(len(ex.operations(ex.inlined(epilogue))) for epilogue in epilogues) > _MAX_OPERATIONS


def _owns_padding(new: View, old: View) -> bool:
    """Whether writing whole texels through `new` clobbers no more than it would through `old`."""
    return not new.shape[-1] % 4 or new.shape[-1] == old.shape[-1]
