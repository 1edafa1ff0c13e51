"""Rewrites a problem that exceeds a device's limits as smaller ones that do not."""

from collections.abc import Sequence

from gcompute.core import expressions as ex
from gcompute.core.errors import UnsupportedError
from gcompute.core.expressions import Expr
from gcompute.core.geometry import Shape
from gcompute.core.views import View, padded_layout
from gcompute.ir.ops.base import Problem
from gcompute.ir.ops.custom import Custom
from gcompute.ir.ops.elementwise import Map
from gcompute.ir.ops.fused import Fused
from gcompute.ir.ops.gather import Gather
from gcompute.ir.ops.reduction import Reduction
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant

LONGEST_LOOP = 16384  # llvmpipe silently ends an invocation's loops after 65,535 turns in all
_HELPFUL = 1.6  # a cut whose halves are together less than so many times as far over the limits


def fit(problem: Problem, variant: Variant, profile: Profile) -> Sequence[Problem]:
    """Problems that together do this one, each nearer to fitting; none if it fits already."""
    if isinstance(problem, Custom | Fused):
        return ()
    reads, room = problem.reads, profile.binding_room
    whole = [view.storage.nbytes for view in (problem.out, *reads)]
    tables = isinstance(problem, Gather)
    if len(reads) + len(problem.writes) + tables > profile.limits.storage_buffers:
        return _with_fewer_operands(problem, profile.limits.storage_buffers - 1)
    plainly_small = max(whole) <= room and problem.flops + 4 * sum(whole) <= profile.most_work
    if plainly_small and problem.turns <= LONGEST_LOOP and variant.excess(problem, profile) <= 1:
        return ()
    if (excess := _excess(problem, variant, profile)) > 1:
        return _cut(problem, variant, profile, excess)
    for view in reads:
        if _span_bytes(view) > room:
            return _staged(problem, view)
    return ()


def _cut(problem: Problem, variant: Variant, profile: Profile, excess: float) -> Sequence[Problem]:
    """The first cut that helps, trying the outermost axes first and the sum itself last."""
    axes = sorted(range(problem.outer), key=lambda a: -abs(problem.out.strides[a]))
    cuts = [cut for cut in (*map(problem.halves, (*axes, -1)), problem.in_sequence()) if cut]
    if not cuts:
        limit = profile.limits.binding_bytes
        raise UnsupportedError(f"this work cannot be cut to fit the device's {limit:,}-byte bindings")
    for cut in cuts:
        if sum(_excess(half, variant, profile) for half in cut) < _HELPFUL * excess:
            return cut
    return cuts[0]


def _excess(problem: Problem, variant: Variant, profile: Profile) -> float:
    """How many times over its tightest limit a problem is."""
    bindings = _largest_binding(problem, profile.binding_room) / profile.binding_room
    loops = problem.turns / LONGEST_LOOP
    work = problem.cost / profile.most_work
    return max(bindings, loops, work, variant.excess(problem, profile))


def _largest_binding(problem: Problem, room: int) -> int:
    """In bytes. An input whose elements are too scattered counts as the copy that would gather them."""
    may_gather = not (isinstance(problem, Map) and problem.staging)
    largest = _span_bytes(problem.out)
    for view in problem.reads:
        nbytes = _span_bytes(view)
        if may_gather and nbytes > room:
            gathered = padded_layout(view.unbroadcast().shape, _compact_order(view))[1] * view.dtype.itemsize
            nbytes = min(nbytes, gathered)
        largest = max(largest, nbytes)
    return largest


def _span_bytes(view: View) -> int:
    first, stop = view.span
    return (stop - first) * view.storage.dtype.itemsize if 0 not in view.shape else 0


def _compact_order(view: View) -> Shape:
    return (*(a for a in view.order if a != view.rank - 1), view.rank - 1) if view.is_packed else view.order


def _staged(problem: Problem, view: View) -> list[Problem]:
    """Gather an operand whose few elements lie too far apart for one binding."""
    order, source = _compact_order(view), view.unbroadcast()
    if view.is_constant:
        return [problem.reading(view, view.packed_constant(order=order))]
    near = View.new(source.shape, view.dtype, order)
    gather = Map(out=near.permute(order), tail=source.permute(order), staging=True)
    return [gather, problem.reading(view, near.broadcast(view.shape))]


def _with_fewer_operands(problem: Problem, most: int) -> list[Problem]:
    """Move the tail, or else part of the problem's one expression, into a pass of its own."""
    if isinstance(problem, Reduction) and not ex.views(problem.tail):
        earlier, source = _largest_piece(problem.source, most)
        return [earlier, problem.but(source=source)]
    if isinstance(problem, Map):
        earlier, tail = _largest_piece(problem.tail, most)
        return [earlier, problem.but(tail=tail)]
    bare = View.new(problem.out.shape, ex.computed_in(problem.result))
    return [problem.but(out=bare, tail=problem.result), Map(out=problem.out, tail=ex.with_result(problem.tail, bare))]


def _largest_piece(root: Expr, most: int) -> tuple[Map, Expr]:
    """A step for the largest part of an expression that has at most so many operands, and what is left."""
    pieces = [node for node in ex.operations(root) if len(node.views) <= most]
    piece = max(pieces, key=lambda node: (len(node.views), node.weight))
    value = View.new(piece.views[0].shape, ex.computed_in(piece))
    return Map(out=value, tail=piece), ex.substitute(root, {piece: value})
