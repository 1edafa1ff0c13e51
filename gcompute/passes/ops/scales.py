"""Moves constant scales that follow a convolution, such as a batch norm's, into its weights."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gcompute.core import FLOAT32, Expr, Result, View
from gcompute.core import expressions as ex
from gcompute.core.geometry import common_shape
from gcompute.ir.ops import Convolution, Op, Sliding

Step = tuple[str, float | View]  # "add", "sub" or "mul", and its other operand


def with_scale_folded(op: Op) -> Op:
    if not isinstance(op, Sliding) or not op.w or not op.w.is_constant or ex.is_integer(op.w):
        return op
    top, steps = _affine_start(op)
    if not any(name == "mul" and isinstance(operand, View) for name, operand in steps):
        return op
    w, rank, is_convolution = op.w.unbroadcast(), op.out.rank, isinstance(op, Convolution)
    scaled, bias = w.derived(("scaled", steps), lambda: _folded(w, steps, rank, is_convolution))
    epilogue = ex.substitute(op.epilogue, {top: ex.call("add", Result.FLOAT, bias.broadcast(op.out.shape))})
    return op.replace(epilogue=epilogue, w=scaled.broadcast(op.w.shape))


def _affine_start(op: Sliding) -> tuple[Expr, tuple[Step, ...]]:
    """The last Call of the per-channel adds and multiplies that the epilogue starts with, and those steps."""
    users = defaultdict(list)
    for node in ex.operations(op.epilogue):
        for arg in node.args:
            users[arg].append(node)
    top: Expr = Result.FLOAT
    steps: list[Step] = []
    while len(users[top]) == 1 and users[top][0].name in ("add", "sub", "mul"):
        (user,) = users[top]
        first, second = user.args
        operand = _channel_constant(second if first is top else first, op)
        if operand is None or (user.name == "sub" and first is not top):
            break
        steps.append((user.name, operand))
        top = user
    return top, tuple(steps)


def _channel_constant(expr: Expr, op: Sliding) -> float | View | None:
    """A finite number, or a finite constant that is the same for every pixel."""
    if isinstance(expr, float):
        return expr if math.isfinite(expr) else None
    if not isinstance(expr, View) or not expr.is_constant:
        return None
    groups = op.group_axes if isinstance(op, Convolution) else ()
    if any(stride and axis not in groups for axis, stride in enumerate(expr.strides[:-1])):
        return None
    values = expr.unbroadcast()
    return values if values.derived("finite", lambda: bool(np.isfinite(values.array()).all())) else None


def _folded(w: View, steps: Sequence[Step], rank: int, is_convolution: bool) -> list[View]:
    """The new weights and the bias."""
    scale, shift = np.ones((1,) * rank), np.zeros((1,) * rank)
    for name, operand in steps:
        value = operand.array().astype(np.float64) if isinstance(operand, View) else operand
        if name == "mul":
            scale, shift = scale * value, shift * value
        else:
            shift = shift + (value if name == "add" else -value)
    factor, load = (scale[..., None, :] if is_convolution else scale).astype(FLOAT32), w.loader()
    scaled = View.lazy(common_shape(w.shape, factor.shape), FLOAT32, lambda: load() * factor)
    return [scaled, View.constant(shift.astype(FLOAT32))]
