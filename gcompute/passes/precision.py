"""Stores a graph's values in 16 bits where that is safe."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gcompute.core import expressions as ex
from gcompute.core.expressions import Op
from gcompute.core.packing import FLOAT16, FLOAT32
from gcompute.core.views import Storage, View
from gcompute.ir.problems import Conv, Problem, Window

# The arguments in which a value rounded to zero, or off by one part in a thousand, ruins the result.
_DELICATE = {"log": 0, "sqrt": 0, "reciprocal": 0, "exp": 0, "pow": 0, "div": 1}


def fits_float16(peak: float, margin: float = 1) -> bool:
    """Whether values whose largest magnitude is `peak` keep their range in float16."""
    return peak == 0 or 2**-10 * margin <= peak <= 65504 / margin


def delicate(steps: Sequence[Problem]) -> set[Storage]:
    """Storages that must stay in float32 whatever they hold."""
    nodes = [node for step in steps for node in ex.nodes(step.tail, *step.sources) if isinstance(node, Op)]
    arguments = [node.args[_DELICATE[node.name]] for node in nodes if node.name in _DELICATE]
    return {view.storage for view in ex.views(*arguments)}


def with_narrow_weights(step: Problem) -> Problem:
    """Constant weights take the dtype of the input that they meet, if they fit it."""
    if not isinstance(step, Conv | Window) or len(step.sources) < 2 or step.x.dtype == FLOAT32:
        return step
    w = ex.views(step.sources[1])[0]
    if not w.is_constant or w.dtype != FLOAT32:
        return step
    values = w.unbroadcast().array()
    if step.x.dtype == FLOAT16 and not fits_float16(float(np.abs(values).max(initial=0))):
        return step
    narrow = View.constant(values.astype(step.x.dtype, order="C")).broadcast(w.shape)
    return replace(step, sources=(step.x, narrow))
