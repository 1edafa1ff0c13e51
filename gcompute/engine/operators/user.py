"""The user's own kernels, as operators. A node's inputs come first, and its attributes give the rest by name."""

from functools import partial
from typing import Any

from gcompute.core.user_code import Definition, Elementwise
from gcompute.core.views import View
from gcompute.engine.registry import ANY, NUMBERS, Context, Operator
from gcompute.ir.lowering import user


def _translate(definition: Definition, ctx: Context) -> list[Any]:
    count = len(ctx.inputs)
    missing = [name for name in definition.inputs[count:] if not isinstance(ctx.get(name), int | float)]
    if missing or count > len(definition.inputs):
        raise ValueError(
            f"its kernel takes {', '.join(definition.inputs)}, as inputs and then as attributes that are numbers"
        )
    operands = [*map(ctx.view, range(count)), *map(ctx.get, definition.inputs[count:])]
    if isinstance(definition, Elementwise):
        return [definition.applied(operands)]
    # A copy, unlike what a kernel writes word by word, can be stored in 16 bits.
    return [ctx.graph.copy(x, View.new(x.shape, x.dtype, x.order)) for x in user.run(ctx.graph, definition, operands)]


def as_operator(definition: Definition) -> Operator:
    pointwise = isinstance(definition, Elementwise)
    return Operator(
        partial(_translate, definition),
        dict.fromkeys(definition.inputs, ANY),
        types=(*NUMBERS, "bool"),
        outputs=1 if isinstance(definition, Elementwise) else len(definition.outputs),
        pointwise=pointwise,
        typed_like=0 if isinstance(definition, Elementwise) or definition.dtype is None else None,
    )
