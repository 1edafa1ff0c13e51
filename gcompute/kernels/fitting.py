"""Rewrites a problem that exceeds a device's limits as smaller ones that do not."""

import math
from collections.abc import Sequence
from dataclasses import replace

from gcompute.backends.base import DeviceInfo
from gcompute.core import expressions as ex
from gcompute.core.errors import UnsupportedError
from gcompute.core.expressions import Op
from gcompute.core.geometry import Shape, round_up
from gcompute.core.views import View
from gcompute.ir.problems import Conv, Gather, Map, Problem, Reduce, Take, Window, working_dtype
from gcompute.kernels.variant import Variant, binding_room, texels

LONGEST_LOOP = 16384  # llvmpipe silently ends an invocation's loops after 65,535 turns in all
# Operations, plus four for each byte moved, in one dispatch. 2**29 is 0.2 s at 2.7 GFLOP/s.
MOST_WORK = {"integrated": 2**29, "discrete": 2**36, "software": 2**34}


def fit(problem: Problem, variant: Variant, device: DeviceInfo) -> Sequence[Problem]:
    """Problems that together do this one, each nearer to fitting; none if it fits already."""
    others = 1 + bool(problem.out.storage.peak) + isinstance(problem, Gather)  # the output, its peak, and tables
    if len(problem.reads) + others > device.limits.storage_buffers:
        return _with_fewer_operands(problem, device.limits.storage_buffers - 1)
    if (excess := _excess(problem, variant, device)) > 1:
        axes = sorted(range(problem.rank), key=lambda a: -abs(problem.out.strides[a]))
        options = [cut for cut in (*map(problem.halves, (*axes, problem.rank)), problem.in_sequence()) if cut]
        if not options:
            raise UnsupportedError(
                f"this work cannot be cut to fit the device's {device.limits.binding_bytes:,}-byte bindings"
            )
        helpful = (cut for cut in options if sum(_excess(half, variant, device) for half in cut) < 1.6 * excess)
        return next(helpful, options[0])
    scattered = next((view for view in problem.reads if _span_bytes(view) > binding_room(device)), None)
    return _staged(problem, scattered) if scattered else ()


def _span_bytes(view: View) -> int:
    return (view.span[1] - view.span[0]) * view.dtype.itemsize if view.size else 0


def _compact_order(view: View) -> Shape:
    return (*(a for a in view.order if a != view.rank - 1), view.rank - 1) if view.is_packed else view.order


def _padded_size(view: View, order: Sequence[int]) -> int:
    shape = view.unbroadcast().permute(order).shape
    return math.prod(shape[:-1]) * round_up(shape[-1], 4)


def _excess(problem: Problem, variant: Variant, device: DeviceInfo) -> float:
    """How many times over its tightest limit a problem is, if its scattered inputs are gathered first."""
    sizes = [_span_bytes(problem.out)]
    for view in problem.reads:
        compact = _padded_size(view, _compact_order(view)) * view.dtype.itemsize
        direct = isinstance(problem, Map) and problem.staging
        sizes.append(_span_bytes(view) if direct else min(compact, _span_bytes(view)))
    sizes += [4 * _padded_size(w, range(w.rank)) for w in ex.views(*problem.sources[1:]) if w.is_constant]
    turns = problem.taps * (texels(problem.x) + 1 if isinstance(problem, Conv) else isinstance(problem, Window))
    work = problem.flops + 4 * problem.nbytes
    return max(
        max(sizes) / binding_room(device),
        turns / LONGEST_LOOP,
        work / MOST_WORK[device.kind],
        variant.excess(problem, device),
    )


def _staged(problem: Problem, view: View) -> list[Problem]:
    """Gather an operand whose few elements lie too far apart for one binding."""
    order, source = _compact_order(view), view.unbroadcast()
    steps: list[Problem] = []
    if view.is_constant:
        near = view.packed_constant(order=order)
    else:
        near = View.new(source.shape, view.dtype, order)
        steps.append(Map(out=near.permute(order), tail=source.permute(order), staging=True))
    near = near.broadcast(view.shape)
    if isinstance(problem, Take) and view == problem.whole:
        return [*steps, replace(problem, whole=near)]
    return [*steps, problem.map_views(lambda other: near if other == view else other)]


def _with_fewer_operands(problem: Problem, most: int) -> list[Problem]:
    """Move part of the problem's expression into a pass of its own."""
    if not isinstance(problem, Map) and (ex.views(problem.tail) or not isinstance(problem, Reduce)):
        bare = View.new(problem.out.shape, working_dtype(problem.result))
        rest = Map(out=problem.out, tail=ex.with_result(problem.tail, bare))
        return [replace(problem, out=bare, tail=problem.result), rest]
    root = problem.sources[0] if problem.sources else problem.tail
    counts = {node: len(ex.views(node)) for node in ex.nodes(root) if isinstance(node, Op)}
    piece = max((node for node, count in counts.items() if count <= most), key=lambda n: (counts[n], len(ex.nodes(n))))
    value = View.new(ex.views(piece)[0].shape, working_dtype(piece))
    root = ex.substitute(root, {piece: value})
    return [
        Map(out=value, tail=piece),
        replace(problem, sources=(root,)) if problem.sources else replace(problem, tail=root),
    ]
