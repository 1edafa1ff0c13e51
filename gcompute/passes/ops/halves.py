"""Writes a short concatenation of two equal parts, such as a rotary embedding's, with one op.

That op reads both parts for each result, which costs less than a dispatch. It can then fuse with its reader.
"""

from collections.abc import Sequence

from gcompute.core import View, call
from gcompute.core import expressions as ex
from gcompute.ir.ops import Map, Op

_MAX_ELEMENTS = 1 << 15  # of a part
_MAX_OPERATIONS = 4


def _is_small(op: Op) -> bool:
    is_plain = isinstance(op, Map) and not op.staging and len(ex.operations(op.epilogue)) <= _MAX_OPERATIONS
    return is_plain and op.out.size <= _MAX_ELEMENTS and op.out.storage not in {view.storage for view in op.reads}


def _joined(first: Op, second: Op) -> Op | None:
    """If the two write the halves of each row."""
    left, right = first.out, second.out
    if left.storage is not right.storage or left[1:3] != right[1:3] or not (_is_small(first) and _is_small(second)):
        return None
    *rows, half = left.shape
    if half % 4 or right.offset - left.offset != half or not left.is_packed:
        return None
    if ex.is_integer(first.epilogue) != ex.is_integer(second.epilogue):
        return None
    shape = *rows, 2, half
    parts = [
        ex.map_views(op.epilogue, lambda view: view.resplit(-1, 1, half).broadcast(shape)) for op in (second, first)
    ]
    out = View(left.storage, shape, (*left.strides[:-1], half, 1), left.offset)
    label = tuple(dict.fromkeys(first.label + second.label))
    return Map(out=out, epilogue=call("where", View.coordinate(shape, -2), *parts), label=label)


def with_halves_joined(ops: Sequence[Op]) -> list[Op]:
    result: list[Op] = []
    for op in ops:
        if result and (joined := _joined(result[-1], op)):
            result[-1] = joined
        else:
            result.append(op)
    return result
