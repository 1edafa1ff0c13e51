"""Rewrites an op that exceeds a device's limits as smaller ones that do not."""

from collections.abc import Sequence

from gcompute.core import Expr, Shape, UnsupportedError, View
from gcompute.core import expressions as ex
from gcompute.core.views import padded_layout
from gcompute.ir.ops import Custom, Fused, Gather, Map, Op, Reduction
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant

MAX_LOOP_ITERATIONS = 16384  # llvmpipe silently ends an invocation's loops after 65,535 iterations in all
_MAX_SPLIT_USAGE = 1.6  # a split helps if its halves' usages add up to less than this times the whole's


def split_to_limits(op: Op, variant: Variant, profile: Profile) -> Sequence[Op]:
    """Ops that together do this one, each nearer to the limits; none if it is within them already."""
    if isinstance(op, Custom | Fused):
        return ()
    reads, capacity = op.reads, profile.binding_capacity
    whole = [view.storage.nbytes for view in (op.out, *reads)]
    tables = 1 if isinstance(op, Gather) else 0
    if len(reads) + len(op.writes) + tables > profile.limits.storage_buffers:
        return _with_fewer_operands(op, profile.limits.storage_buffers - 1)
    plainly_small = max(whole) <= capacity and op.flops + 4 * sum(whole) <= profile.max_dispatch_cost
    if plainly_small and op.iterations <= MAX_LOOP_ITERATIONS and variant.buffer_usage(op, profile) <= 1:
        return ()
    if (usage := _usage(op, variant, profile)) > 1:
        return _split(op, variant, profile, usage)
    for view in reads:
        if _span_bytes(view) > capacity:
            return _staged(op, view)
    return ()


def _split(op: Op, variant: Variant, profile: Profile, usage: float) -> Sequence[Op]:
    """The first split that helps, trying the outermost axes first and the sum itself last."""
    axes = sorted(range(op.outer), key=lambda a: -abs(op.out.strides[a]))
    splits = [split for split in (*map(op.halves, (*axes, -1)), op.sequential_parts()) if split]
    if not splits:
        limit = profile.limits.binding_bytes
        raise UnsupportedError(f"this work cannot be cut to fit the device's {limit:,}-byte bindings")
    for split in splits:
        if sum(_usage(half, variant, profile) for half in split) < _MAX_SPLIT_USAGE * usage:
            return split
    return splits[0]


def _usage(op: Op, variant: Variant, profile: Profile) -> float:
    """What an op needs, as a multiple of its tightest limit."""
    bindings = _largest_binding(op, profile.binding_capacity) / profile.binding_capacity
    loops = op.iterations / MAX_LOOP_ITERATIONS
    work = op.cost / profile.max_dispatch_cost
    return max(bindings, loops, work, variant.buffer_usage(op, profile))


def _largest_binding(op: Op, capacity: int) -> int:
    """In bytes. An input whose elements are too scattered counts as the copy that would gather them."""
    may_gather = not (isinstance(op, Map) and op.staging)
    largest = _span_bytes(op.out)
    for view in op.reads:
        nbytes = _span_bytes(view)
        if may_gather and nbytes > capacity:
            gathered = padded_layout(view.unbroadcast().shape, _compact_order(view))[1] * view.dtype.itemsize
            nbytes = min(nbytes, gathered)
        largest = max(largest, nbytes)
    return largest


def _span_bytes(view: View) -> int:
    first, stop = view.span
    return (stop - first) * view.storage.dtype.itemsize if 0 not in view.shape else 0


def _compact_order(view: View) -> Shape:
    return (*(a for a in view.order if a != view.rank - 1), view.rank - 1) if view.is_packed else view.order


def _staged(op: Op, view: View) -> list[Op]:
    """Gather an operand whose few elements lie too far apart for one binding."""
    order, source = _compact_order(view), view.unbroadcast()
    if view.is_constant:
        return [op.reading(view, view.packed_constant(order=order))]
    near = View.new(source.shape, view.dtype, order)
    gather = Map(out=near.permute(order), epilogue=source.permute(order), staging=True)
    return [gather, op.reading(view, near.broadcast(view.shape))]


def _with_fewer_operands(op: Op, max_operands: int) -> list[Op]:
    """Move the epilogue, or else part of the op's one expression, into a pass of its own."""
    if isinstance(op, Reduction) and not ex.views(op.epilogue):
        earlier, source = _largest_piece(op.source, max_operands)
        return [earlier, op.replace(source=source)]
    if isinstance(op, Map):
        earlier, epilogue = _largest_piece(op.epilogue, max_operands)
        return [earlier, op.replace(epilogue=epilogue)]
    bare = View.new(op.out.shape, ex.computed_in(op.result))
    return [op.replace(out=bare, epilogue=op.result), Map(out=op.out, epilogue=ex.with_result(op.epilogue, bare))]


def _largest_piece(root: Expr, max_operands: int) -> tuple[Map, Expr]:
    """An op for the largest part of an expression that has at most `max_operands`, and what is left."""
    pieces = [node for node in ex.operations(root) if len(node.views) <= max_operands]
    piece = max(pieces, key=lambda node: (len(node.views), node.weight))
    value = View.new(piece.views[0].shape, ex.computed_in(piece))
    return Map(out=value, epilogue=piece), ex.substitute(root, {piece: value})
