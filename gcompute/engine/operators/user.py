"""The user's own kernels, as operators. A node's inputs come first, and its attributes give the rest by name."""

from functools import partial

from gcompute.core import Expr, View
from gcompute.core.user_code import Definition, Elementwise
from gcompute.engine.registry import NUMBERS, Context, Operator
from gcompute.ir.lowering import user


def _translate(definition: Definition, ctx: Context) -> list[Expr]:
    count = len(ctx.inputs)
    missing = [name for name in definition.inputs[count:] if not isinstance(ctx.attr(name), int | float)]
    if missing or count > len(definition.inputs):
        names = ", ".join(definition.inputs)
        raise ValueError(f"its kernel takes {names}, as inputs and then as attributes that are numbers")
    operands = [*map(ctx.view, range(count)), *map(ctx.attr, definition.inputs[count:])]
    if isinstance(definition, Elementwise):
        return [definition.applied(operands)]
    # A user's kernel writes 32-bit words, but a copy of its result can be stored in 16 bits.
    return [ctx.graph.copy(x, View.new(x.shape, x.dtype, x.order)) for x in user.run(ctx.graph, definition, operands)]


def as_operator(definition: Definition) -> Operator:
    return Operator(
        partial(_translate, definition),
        dict.fromkeys(definition.inputs),
        types=(*NUMBERS, "bool"),
        outputs=1 if isinstance(definition, Elementwise) else len(definition.outputs),
        pointwise=isinstance(definition, Elementwise),
        typed_like=0 if isinstance(definition, Elementwise) or definition.dtype is None else None,
    )
