"""Rounds arithmetic as IEEE 754 does wherever its last bit can decide a rounding, a comparison, a count or an index.

A GPU divides inexactly and fuses multiply-adds, so 3 could come out as 2.9999998, and be truncated to 2.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from gcompute.core import Call, Expr, Storage, View
from gcompute.core import expressions as ex
from gcompute.ir.ops import Attention, Convolution, FixedKernel, Map, Op, Sliding

# The operations on floats whose result is discontinuous.
_DECIDING = {
    *("to_int", "round_to_int", "int64_low", "int64_high", "floor", "ceil", "round", "round_small", "fmod", "mod"),
    *("equal", "less", "less_equal", "sign", "if_equal", "sort_key", "exact_quantum"),
}
_EXACT = {name: f"exact_{name}" for name in ("add", "sub", "mul", "square", "div", "reciprocal", "sqrt", "pow")}
_SHORT_REDUCTION = 3  # a sum no longer than this, as of coordinates times frequencies, averages no error away


def operations_of(op: Op) -> Iterator[Call]:
    for root in (op.epilogue, *op.inputs.values()):
        yield from ex.operations(root)


def passed_through(op: Op) -> Sequence[View]:
    """The operands whose values can reach the result without being weighted and summed."""
    weighted = isinstance(op, Attention) or (isinstance(op, Sliding) and op.w)
    return ex.views(op.epilogue) if weighted else op.reads


def sources_of(part: Expr, op: Op) -> Sequence[View]:
    """The operands that reach a part of one of an op's expressions."""
    return [*ex.views(part), *passed_through(op)] if ex.has_result(part) else ex.views(part)


def upstream(ops: Sequence[Op], picked: Callable[[Op], Iterable[View]]) -> set[Storage]:
    """The storages of the operands that are `picked`, and of all that is passed through to those."""
    found: set[Storage] = set()
    for op in reversed(ops):
        found.update(view.storage for view in picked(op))
        if op.out.storage in found:
            short = isinstance(op, Convolution) and op.taps * op.in_channels <= _SHORT_REDUCTION
            found.update(view.storage for view in (op.reads if short else passed_through(op)))
    return found


def _decisions(op: Op) -> list[Call]:
    return [node for node in operations_of(op) if node.name in _DECIDING and not ex.is_integer(node.args[0])]


def deciding_operands(op: Op) -> list[View]:
    if isinstance(op, FixedKernel):
        return [view for name, x in op.operands.items() if name not in op.approximate for view in ex.views(x)]
    return [view for node in _decisions(op) for view in sources_of(node, op)]


def with_exact_arithmetic(ops: Sequence[Op]) -> list[Op]:
    """Elementwise ops always get it: they are bound by memory anyway, and a later function may round the result."""
    deciding = upstream(ops, deciding_operands)
    return [
        op.map_expressions(lambda root: ex.floats_renamed(root, _EXACT))
        if isinstance(op, Map) or op.out.storage in deciding or _decisions(op)
        else op
        for op in ops
    ]
