"""Finds the neighbouring steps that a GPU could do in one dispatch. At batch 1, dispatches are what it waits for."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from gcompute.core.expressions import Op, Result
from gcompute.core.geometry import Shape
from gcompute.core.storage import Storage
from gcompute.core.views import View
from gcompute.ir.ops.base import Problem
from gcompute.ir.ops.convolution import Convolution
from gcompute.ir.ops.elementwise import Map
from gcompute.ir.ops.fused import Fed, Fused, Pooled
from gcompute.ir.ops.reduction import Reduction
from gcompute.ir.ops.window import Window

_MOST_TAPS = 25


def grouped(steps: Sequence[Problem], kept: Collection[Storage]) -> list[Problem]:
    """Only a model's steps, which have labels, are grouped: a function's `variant=` names its own kernel."""
    readers = Counter(view.storage for step in steps for view in step.reads)
    writers = Counter(step.out.storage for step in steps)

    def feeds(producer: Problem, consumer: Problem) -> bool:
        storage = producer.out.storage
        private = readers[storage] == writers[storage] == 1 and storage not in kept
        return bool(producer.label) and private and _is_pointwise_on(consumer, producer.out)

    result, position = [], 0
    while position < len(steps):
        run = [steps[position]]
        while len(run) < 3 and position + len(run) < len(steps) and feeds(run[-1], steps[position + len(run)]):
            run.append(steps[position + len(run)])
        fused = _pooled(run) or _fed(run[:2])
        result.append(fused or run[0])
        position += len(fused.parts) if fused else 1
    return result


def _is_pointwise_on(step: Problem, x: View) -> bool:
    """Whether it is a plain 1x1 convolution of floats that reads all of x, row by row."""
    if not isinstance(step, Convolution) or step.slides or step.outer > 1 or step.group_axes:
        return False
    whole = step.x.storage is x.storage and step.x.size == x.size and x.shape[-1] == step.terms
    return whole and x.try_reshape(step.x.shape) == step.x and step.w.is_constant and step.result is Result.FLOAT


def _with_axes(step: Any, leading: Shape) -> Convolution:
    """A 1x1 convolution with its pixels along other leading axes."""
    outer = step.outer
    split = step.map_views(lambda view: view.reshape((*leading, *view.shape[outer:])))
    return split.but(rules=(*[None] * len(leading), step.rules[-1]))


def _fed(run: Sequence[Problem]) -> Fused | None:
    first = run[0]
    if isinstance(first, Window):
        depthwise = first.w and first.w.is_constant and first.multiplier == 1
        suits = bool(depthwise) and first.taps <= _MOST_TAPS
    else:
        suits = isinstance(first, Map) and isinstance(first.tail, Op) and all(view.is_packed for view in first.reads)
    return Fed.of(first, _with_axes(run[1], first.out.shape[:-1])) if suits and len(run) == 2 else None


def _pooled(run: Sequence[Problem]) -> Fused | None:
    first = run[0]
    if not isinstance(first, Reduction) or first.across or first.combine != "add" or first.outer > 1 or len(run) < 2:
        return None
    if first.result is not Result.FLOAT:
        return None
    batch, outer = (math.prod(first.out.shape[:-1]),), first.outer
    pooling = first.map_views(lambda view: view.reshape((*batch, *view.shape[outer:])))
    return Pooled.of(pooling, *(_with_axes(step, batch) for step in run[1:]))
