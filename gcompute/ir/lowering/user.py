"""The user's own kernels."""

import math
from collections.abc import Sequence

from gcompute.core import Shape, View, dtypes
from gcompute.core.checks import integers
from gcompute.core.user_code import Kernel, Sizing
from gcompute.core.views import channel_order, check_size
from gcompute.ir.graph import Graph
from gcompute.ir.ops import UserKernel

Operands = Sequence[View | int | float]


def _sized(name: str, sizing: Sizing, operands: Operands, default: Shape) -> Shape:
    shape = default if sizing is None else integers(name, sizing(*operands) if callable(sizing) else sizing, 0)
    check_size([math.prod(shape)])
    return shape


def shapes(kernel: Kernel, operands: Operands) -> list[Shape]:
    first = next(x for x in operands if isinstance(x, View))
    return [_sized(f"the shape of {name}", sizing, operands, first.shape) for name, sizing in kernel.outputs.items()]


def run(graph: Graph, kernel: Kernel, operands: Operands, targets: Sequence[View] = ()) -> list[View]:
    """Its results: in the `targets`, if those are given and are of 32 bits."""
    views = tuple(x for x in operands if isinstance(x, View))
    dtype = dtypes.working_dtype(kernel.dtype or views[0].dtype)
    results = [View.new(shape, dtype, channel_order(len(shape))) for shape in shapes(kernel, operands)]
    results = list(targets) if targets and targets[0].dtype == dtype else results
    for result in results:
        graph.write(result, 0 if dtypes.is_integer(dtype) else 0.0)
    grid = _sized("grid", kernel.grid, operands, results[0].shape)
    if len(grid) != (axes := kernel.source.axes):
        raise ValueError(f"compute takes {axes} ints, but it is to run on a grid of {len(grid)} axes, {grid}")
    numbers = {name: x for name, x in zip(kernel.inputs, operands, strict=True) if not isinstance(x, View)}
    if math.prod(grid):
        first, *others = results
        op = UserKernel(out=first, more_out=tuple(others), operands=views, kernel=kernel, numbers=numbers, grid=grid)
        graph.ops.append(op.replace(label=graph.label))  # unlike `add`, even if the first result is empty
    return results
