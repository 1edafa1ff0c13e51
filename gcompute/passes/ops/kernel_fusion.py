"""Finds the neighbouring ops that a GPU could do in one dispatch. At batch 1, dispatch overhead dominates."""

import math
from collections.abc import Collection, Sequence

from gcompute.core import Call, Result, Shape, Storage, View
from gcompute.ir.ops import Convolution, Fused, Map, Op, PoolingFusion, PrologueFusion, Reduction, Window
from gcompute.passes.ops.use_def import UseDefIndex

_MAX_TAPS = 25


def fuse_kernels(ops: Sequence[Op], kept: Collection[Storage]) -> list[Op]:
    index = UseDefIndex(ops, kept)

    def feeds(producer: Op, consumer: Op) -> bool:
        return index.sole_producer(producer.out.storage) is producer and _is_pointwise_on(consumer, producer.out)

    result, position = [], 0
    while position < len(ops):
        run = [ops[position]]
        while len(run) < 3 and position + len(run) < len(ops) and feeds(run[-1], ops[position + len(run)]):
            run.append(ops[position + len(run)])
        fused = _pooling_fusion(run) or _prologue_fusion(run[:2])
        result.append(fused or run[0])
        position += len(fused.parts) if fused else 1
    return result


def _is_pointwise_on(op: Op, x: View) -> bool:
    """Whether it is a plain 1x1 convolution of floats that reads all of x, row by row."""
    if type(op) is not Convolution or op.slides or op.outer > 1 or op.group_axes:
        return False
    whole = op.x.storage is x.storage and op.x.size == x.size and x.shape[-1] == op.in_channels
    return whole and x.try_reshape(op.x.shape) == op.x and op.w.is_constant and op.result is Result.FLOAT


def _with_axes(op: Op, leading: Shape) -> Convolution:
    """A 1x1 convolution with its pixels along other leading axes."""
    assert isinstance(op, Convolution)
    outer = op.outer
    split = op.map_views(lambda view: view.reshape((*leading, *view.shape[outer:])))
    return split.replace(index_maps=(*[None] * len(leading), op.index_maps[-1]))


def _prologue_fusion(run: Sequence[Op]) -> Fused | None:
    first = run[0]
    if isinstance(first, Window):
        fusable = bool(first.w and first.w.is_constant) and first.multiplier == 1 and first.taps <= _MAX_TAPS
    else:
        is_arithmetic = isinstance(first, Map) and isinstance(first.epilogue, Call)
        fusable = is_arithmetic and all(view.is_packed for view in first.reads)
    return PrologueFusion.of(first, _with_axes(run[1], first.out.shape[:-1])) if fusable and len(run) == 2 else None


def _pooling_fusion(run: Sequence[Op]) -> Fused | None:
    first = run[0]
    if not isinstance(first, Reduction) or first.across or first.combine != "add" or first.outer > 1 or len(run) < 2:
        return None
    if first.result is not Result.FLOAT:
        return None
    batch, outer = (math.prod(first.out.shape[:-1]),), first.outer
    pooling = first.map_views(lambda view: view.reshape((*batch, *view.shape[outer:])))
    return PoolingFusion.of(pooling, *(_with_axes(op, batch) for op in run[1:]))
