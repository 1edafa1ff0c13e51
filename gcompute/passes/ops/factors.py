"""A scale that the device works out, such as dynamic quantisation's, is worked out again wherever it is used.

That takes a multiplication or so, and saves a dispatch.
"""

from collections.abc import Collection, Sequence
from functools import partial

from gcompute.core import Call, Expr, Storage, View
from gcompute.core import expressions as ex
from gcompute.core.views import in_coordinates_of
from gcompute.ir.ops import Map, Op
from gcompute.ir.ops.base import live

_CHEAP = {"from_bits", "mul"}
_MAX_OPERATIONS = 3


def _is_factor(op: Op) -> bool:
    """Whether it is a cheap product of constants and single numbers from the device."""
    if not isinstance(op, Map) or not isinstance(op.epilogue, Call) or op.epilogue.weight > _MAX_OPERATIONS:
        return False
    is_whole = op.out.dtype == ex.computed_in(op.epilogue) and op.out.storage.size < op.out.size + 4
    is_cheap = all(node.name in _CHEAP for node in ex.operations(op.epilogue))
    return is_whole and is_cheap and all(view.is_constant or not any(view.strides) for view in op.epilogue.views)


def _recomputed(factors: dict[Storage, Op], read: View) -> Expr:
    if not (op := factors.get(read.storage)):
        return read
    own = read.unbroadcast()
    moved = in_coordinates_of(own, op.out, (op.out, *ex.views(op.epilogue))) if own.size == op.out.size else None
    if not moved or moved[op.out] != own:
        return read
    return ex.map_views(op.epilogue, lambda view: moved[view].broadcast(read.shape))


def with_factors_inlined(ops: Sequence[Op], kept: Collection[Storage]) -> Sequence[Op]:
    factors: dict[Storage, Op] = {}
    result = []
    for op in ops:
        if factors and isinstance(op, Map):
            op = op.replace(epilogue=ex.map_views(op.epilogue, partial(_recomputed, factors)))
        factors.pop(op.out.storage, None)  # as when a short concatenation's parts share a texel
        if _is_factor(op):
            factors[op.out.storage] = op
        result.append(op)
    return live(result, kept) if factors else ops
