"""A language model's last product often has its embedding table for weights. With one row, it reads that very table.

A product's kernels would want a second copy in their own layout, which can be most of a quantised model's size.
"""

from collections.abc import Sequence

from gcompute.core import Storage, View, call
from gcompute.core import expressions as ex
from gcompute.ir.ops import Convolution, Lookup, Map, Op, Reduction


def _as_reduction(op: Op, tables: set[Storage]) -> list[Op] | None:
    if type(op) is not Convolution or op.w.storage not in tables or op.outer or ex.is_integer(op.x):
        return None
    rows = op.w.move(0, 1).resplit(1, 1, op.in_channels)  # one for each result
    if not rows.is_packed:
        return None
    sums = View.new((op.out.size, 1), ex.computed_in(op.x))
    products = call("mul", rows, op.x.broadcast(rows.shape))
    return [
        Reduction(out=sums, epilogue=op.result, source=products, combine="add", across=True, label=op.label),
        Map(out=op.out, epilogue=ex.with_result(op.epilogue, sums.at(1, 0)), label=op.label),
    ]


def with_tables_shared(ops: Sequence[Op]) -> Sequence[Op]:
    tables = {op.x.storage for op in ops if isinstance(op, Lookup) and op.x.is_constant}
    return [part for op in ops for part in _as_reduction(op, tables) or [op]] if tables else ops
