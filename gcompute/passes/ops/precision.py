"""Stores a graph's values and weights in 16 bits where that is safe."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gcompute.backends.commands import ALIGNMENT
from gcompute.core import expressions as ex
from gcompute.core.dtypes import FLOAT16, FLOAT32, INT32
from gcompute.core.expressions import Op, Result
from gcompute.core.storage import Storage, Watch
from gcompute.core.views import View
from gcompute.ir.ops.base import Problem
from gcompute.ir.ops.index_mapped import Sliding
from gcompute.ir.ops.reduction import Reduction
from gcompute.ir.ops.rows import Rows
from gcompute.passes.ops import exactness, underflow

LOWEST_PEAK, HIGHEST_PEAK = 2.0**-10, 65504.0  # of the largest magnitude in a value that keeps float16's precision
FLAG_PITCH = ALIGNMENT // INT32.itemsize  # each value's flags have a binding of their own
_MOST_GAIN = 64  # times float16's finest step, 2^-24, this is still small beside LOWEST_PEAK
# The arguments in which a value rounded to zero, or off by one part in a thousand, ruins the result.
_DELICATE = dict.fromkeys(("log", "sqrt", "reciprocal", "exp", "pow", "sin", "cos", "tan"), 0) | {"div": 1}


class Storing(NamedTuple):
    """What a model wants of its values."""

    dtypes: Mapping[Storage, np.dtype]  # the 16-bit dtype of each that may have one
    outputs: Collection[Storage] = ()  # among those, the ones that stay in float32 but are watched like the rest
    out_of_range: Collection[Storage] = ()  # those that were found to leave float16's range
    surveying: bool = False  # leave everything in float32, and only watch it, with a margin


class Narrowed(NamedTuple):
    steps: list[Problem]
    moved: dict[Storage, Storage]  # what stands in the new steps for storages of the old
    watched: list[Storage]  # of the old steps, in the order of their flags
    flags: Storage | None


def fits_float16(peak: float) -> bool:
    return peak == 0 or LOWEST_PEAK <= peak <= HIGHEST_PEAK


def peak_of(constant: View) -> float:
    """The largest magnitude."""
    values = constant.unbroadcast()

    def measure() -> float:
        array = values.array()
        return max(float(array.max(initial=0)), -float(array.min(initial=0)))

    return values.derived("peak", measure)


def delicate(steps: Sequence[Problem]) -> set[Storage]:
    """Storages that must stay in float32 whatever they hold."""
    return exactness.upstream(steps, _delicate_operands) | _holding_integers(steps)


def _delicate_operands(step: Problem) -> Iterator[View]:
    yield from exactness.deciding_operands(step)
    for node in exactness.operations_of(step):
        if node.name in _DELICATE:
            yield from exactness.sources_of(node.args[_DELICATE[node.name]], step)
        elif node.name == "square" and isinstance(step, Reduction):  # a variance or a norm, which will divide them
            yield from node.views
        if node.name in ("mul", "div") and _gain(node) > _MOST_GAIN:
            yield from node.views
    if isinstance(step, Rows):
        yield step.x
    if isinstance(step, Sliding) and step.w and step.w.is_constant and peak_of(step.w) > _MOST_GAIN:
        yield step.x  # it could make much of a channel that is too small for float16


def _gain(node: Op) -> float:
    """The most that a product with a constant, or a quotient by a number, magnifies."""
    if node.name == "div":
        return 1 / abs(node.args[1]) if isinstance(node.args[1], float) and node.args[1] else 0
    numbers = [abs(arg) for arg in node.args if isinstance(arg, float)]
    return max([0, *numbers, *(peak_of(arg) for arg in node.args if isinstance(arg, View) and arg.is_constant)])


def _widens_integers(node: Op) -> bool:
    """Bytes do not count, as 16 bits hold them."""
    if node.name not in ("to_float", "int64_to_float"):
        return False
    return not (isinstance(node.args[0], View) and node.args[0].dtype.itemsize == 1)


def _holding_integers(steps: Sequence[Problem]) -> set[Storage]:
    """Floats that indices or other wide integers reach with no weights between: 16 bits would round them."""
    found: set[Storage] = set()
    for step in steps:
        if any(map(_widens_integers, exactness.operations_of(step))) or (
            found and any(v.storage in found for v in exactness.passed_through(step))
        ):
            found.add(step.out.storage)
    return found


def _precise(steps: Sequence[Problem], storing: Storing) -> set[Storage]:
    """A value that left the range may have been made of its inputs' smallest parts, so those stay wide with it."""
    inputs = {view.storage for step in steps if step.out.storage in storing.out_of_range for view in step.reads}
    faint = underflow.magnified(steps, LOWEST_PEAK) if FLOAT16 in storing.dtypes.values() else set()
    return delicate(steps) | faint | inputs | set(storing.out_of_range)


def narrowed(steps: Sequence[Problem], storing: Storing | None, faults: Collection[Storage] = ()) -> Narrowed:
    """Give values their 16-bit dtypes, and watch the range of those in float16 and whether `faults` are above 0."""
    dtypes, precise = {}, set()
    if storing:
        precise = _precise(steps, storing)
        written = [step.out.storage for step in steps if step.out.dtype == FLOAT32]
        dtypes = {s: storing.dtypes[s] for s in written if s in storing.dtypes and s not in precise}
    watched = [*faults, *(storage for storage, dtype in dtypes.items() if dtype == FLOAT16)]
    if not watched and not storing:
        return Narrowed(list(steps), {}, [], None)

    flags, margin = Storage(INT32, len(watched) * FLAG_PITCH), 2 if storing and storing.surveying else 1
    watches = {}
    for i, storage in enumerate(watched):
        bounds = (0.0, 0.0) if storage in faults else (LOWEST_PEAK * margin, HIGHEST_PEAK / margin)
        watches[storage] = Watch(flags, i * FLAG_PITCH, *bounds)
    moved = {}
    for storage in (*faults, *dtypes):
        stays = storage in faults or (storing and (storing.surveying or storage in storing.outputs))
        moved[storage] = Storage(FLOAT32 if stays else dtypes[storage], storage.size, watch=watches.get(storage))

    result = []
    for step in steps:
        spared = not storing or (step.out.storage in precise and has_faint_filters(step))
        result.append(step.on_storages(moved) if spared else with_narrow_weights(step.on_storages(moved)))
    return Narrowed(result, moved, watched, flags if watched else None)


def with_narrow_weights(step: Problem) -> Problem:
    """Constant weights take the dtype of the input that they meet, if they fit it."""
    if not isinstance(step, Sliding) or not step.w or not step.w.is_constant:
        return step
    dtype, w = step.x.dtype, step.w.unbroadcast()
    if w.dtype != FLOAT32 or dtype == FLOAT32 or (dtype == FLOAT16 and not fits_float16(peak_of(w))):
        return step
    return step.but(w=w.transformed("narrow", w.shape, dtype, np.asarray).broadcast(step.w.shape))


def has_faint_filters(step: Problem) -> bool:
    """Whether some output channel's weights are all too small for float16."""
    if not isinstance(step, Sliding) or not step.w or not step.w.is_constant:
        return False
    w = step.w.unbroadcast()

    def measure() -> bool:
        peaks = np.abs(w.array()).max(tuple(range(w.rank - 1)), initial=0)
        return bool(((peaks > 0) & (peaks < LOWEST_PEAK)).any())

    return w.derived("faint", measure)


def with_normal_weights(step: Problem) -> Problem:
    """Constant float16 weights moved to the top of their range, for a device that reads subnormals as zero."""
    if not isinstance(step, Sliding) or not step.w or not step.w.is_constant or step.w.dtype != FLOAT16:
        return step
    w = step.w.unbroadcast()
    shift = 15 - math.frexp(peak_of(w))[1] if math.isfinite(peak_of(w)) else 0
    if shift <= 0:
        return step
    raised = w.transformed("raised", w.shape, FLOAT16, lambda values: np.ldexp(values, shift))
    tail = ex.with_result(step.tail, ex.op("mul", Result.FLOAT, 2.0**-shift))
    return step.but(w=raised.broadcast(step.w.shape), tail=tail)
