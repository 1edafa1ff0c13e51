"""Makes results that should be whole numbers so, where they are about to be truncated to integers.

A GPU's division and square root may be off in the last bit, and 2.9999998 would become 2.
"""

from collections.abc import Sequence
from functools import partial

from gcompute.core import expressions as ex
from gcompute.core.storage import Storage
from gcompute.core.views import View
from gcompute.ir.problems.attention import Attention
from gcompute.ir.problems.base import Problem
from gcompute.ir.problems.ruled import Sliding

_TRUNCATING = ("to_int", "int64_low", "int64_high", "floor", "ceil")
_SNAPPING = {name: f"whole_{name}" for name in ("div", "sqrt", "reciprocal", "pow")}


def _truncates(step: Problem) -> bool:
    roots = (step.tail, *step.inputs.values())
    return any(node.name in _TRUNCATING for root in roots for node in ex.operations(root))


def truncated(steps: Sequence[Problem]) -> set[Problem]:
    """The steps that turn floats into integers, and those that lead to them with no weights between."""
    found: set[Problem] = set()
    feeding: set[Storage] = set()
    for step in reversed(steps):
        if step.out.storage in feeding or _truncates(step):
            found.add(step)
            feeding |= {view.storage for view in passed_through(step)}
    return found


def passed_through(step: Problem) -> Sequence[View]:
    """The operands whose values can reach the result without being weighted and summed."""
    weighted = isinstance(step, Attention) or (isinstance(step, Sliding) and step.w)
    return ex.views(step.tail) if weighted else step.reads


def with_whole_numbers(steps: Sequence[Problem]) -> list[Problem]:
    snap, truncating = partial(ex.renamed, names=_SNAPPING), truncated(steps)
    return [step.map_expressions(snap) if step in truncating else step for step in steps]
