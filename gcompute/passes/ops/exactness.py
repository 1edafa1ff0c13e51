"""Rounds arithmetic as IEEE 754 does wherever its last bit can decide a rounding, a comparison, a count or an index.

A GPU divides inexactly and fuses multiply-adds, so 3 could come out as 2.9999998, and be truncated to 2.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from gcompute.core import expressions as ex
from gcompute.core.expressions import Expr, Op
from gcompute.core.storage import Storage
from gcompute.core.views import View
from gcompute.ir.ops.attention import Attention
from gcompute.ir.ops.base import Problem
from gcompute.ir.ops.convolution import Convolution
from gcompute.ir.ops.elementwise import Map
from gcompute.ir.ops.fixed_kernel import Routine
from gcompute.ir.ops.index_mapped import Sliding

# The operations on floats whose result jumps.
_DECIDING = {
    *("to_int", "round_to_int", "int64_low", "int64_high", "floor", "ceil", "round", "round_small", "fmod", "mod"),
    *("equal", "less", "less_equal", "sign", "if_equal", "sort_key", "exact_quantum"),
}
_EXACT = {name: f"exact_{name}" for name in ("add", "sub", "mul", "square", "div", "reciprocal", "sqrt", "pow")}
_FEW_TERMS = 3  # a product with no more, such as coordinates times frequencies, averages no error away


def operations_of(step: Problem) -> Iterator[Op]:
    for root in (step.tail, *step.inputs.values()):
        yield from ex.operations(root)


def passed_through(step: Problem) -> Sequence[View]:
    """The operands whose values can reach the result without being weighted and summed."""
    weighted = isinstance(step, Attention) or (isinstance(step, Sliding) and step.w)
    return ex.views(step.tail) if weighted else step.reads


def sources_of(part: Expr, step: Problem) -> Sequence[View]:
    """The operands that reach a part of one of a step's expressions."""
    return [*ex.views(part), *passed_through(step)] if ex.has_result(part) else ex.views(part)


def upstream(steps: Sequence[Problem], picked: Callable[[Problem], Iterable[View]]) -> set[Storage]:
    """The storages of the operands that are `picked`, and of all that is passed through to those."""
    found: set[Storage] = set()
    for step in reversed(steps):
        found.update(view.storage for view in picked(step))
        if step.out.storage in found:
            short = isinstance(step, Convolution) and step.taps * step.terms <= _FEW_TERMS
            found.update(view.storage for view in (step.reads if short else passed_through(step)))
    return found


def _decisions(step: Problem) -> list[Op]:
    return [node for node in operations_of(step) if node.name in _DECIDING and not ex.is_integer(node.args[0])]


def deciding_operands(step: Problem) -> list[View]:
    if isinstance(step, Routine):
        return [view for name, view in step.operands.items() if name not in step.whole]  # coordinates
    return [view for node in _decisions(step) for view in sources_of(node, step)]


def with_exact_arithmetic(steps: Sequence[Problem]) -> list[Problem]:
    """An elementwise step always has it: that waits for memory anyway, and another function may round its result."""
    deciding = upstream(steps, deciding_operands)
    return [
        step.map_expressions(lambda root: ex.floats_renamed(root, _EXACT))
        if isinstance(step, Map) or step.out.storage in deciding or _decisions(step)
        else step
        for step in steps
    ]
