"""Stores a graph's values and weights in 16 bits where that is safe."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gcompute.backends.commands import ALIGNMENT
from gcompute.core import FLOAT16, FLOAT32, INT32, Call, Result, Storage, View
from gcompute.core import expressions as ex
from gcompute.core.storage import Watch
from gcompute.ir.ops import BlockedProduct, Op, Reduction, Rows, Sliding
from gcompute.passes.ops import exactness, underflow

LOWEST_PEAK, HIGHEST_PEAK = 2.0**-10, 65504.0  # a value keeps float16's precision if its peak is between these
FLAG_PITCH = ALIGNMENT // INT32.itemsize  # each value's flags have a binding of their own
_MAX_GAIN = 64  # times float16's smallest step, 2^-24, this is still small beside LOWEST_PEAK
# The arguments in which a value rounded to zero, or off by one part in a thousand, ruins the result.
_SENSITIVE_ARGUMENT = dict.fromkeys(("log", "sqrt", "reciprocal", "exp", "pow", "sin", "cos", "tan"), 0) | {"div": 1}


class Precision(NamedTuple):
    """Which values a model wants in 16 bits."""

    dtypes: Mapping[Storage, np.dtype]  # the 16-bit dtype of each that may have one
    outputs: Collection[Storage] = ()  # among those, the ones that stay in float32 but are watched like the rest
    out_of_range: Collection[Storage] = ()  # those that were found to leave float16's range
    surveying: bool = False  # leave everything in float32, and only watch it, with a margin


class Narrowed(NamedTuple):
    ops: list[Op]
    moved: dict[Storage, Storage]  # each replaced storage's replacement
    watched: list[Storage]  # of the old ops, in the order of their flags
    flags: Storage | None


def peak_of(constant: View) -> float:
    """The largest magnitude."""
    values = constant.unbroadcast()

    def measure() -> float:
        array = values.array()
        return max(float(array.max(initial=0)), -float(array.min(initial=0)))

    return values.derived("peak", measure)


def _sensitive_operands(op: Op) -> Iterator[View]:
    """The operands that must stay in float32 whatever they hold."""
    yield from exactness.deciding_operands(op)
    for node in exactness.operations_of(op):
        if node.name in _SENSITIVE_ARGUMENT:
            yield from exactness.sources_of(node.args[_SENSITIVE_ARGUMENT[node.name]], op)
        elif node.name == "square" and isinstance(op, Reduction):  # a variance or a norm, which will divide them
            yield from node.views
        if node.name in ("mul", "div") and _gain(node) > _MAX_GAIN:
            yield from node.views
    if isinstance(op, Rows):
        yield op.x
    if isinstance(op, Sliding) and _largest_weight(op) > _MAX_GAIN:
        yield op.x  # large weights could magnify a channel that is too small for float16


def _largest_weight(op: Sliding) -> float:
    """0 unless they are constant."""
    if isinstance(op, BlockedProduct):
        return op.peak
    return peak_of(op.w) if op.w and op.w.is_constant else 0


def _gain(node: Call) -> float:
    """The most that a product with a constant, or a quotient by a number, magnifies."""
    if node.name == "div":
        return 1 / abs(node.args[1]) if isinstance(node.args[1], float) and node.args[1] else 0
    numbers = [abs(arg) for arg in node.args if isinstance(arg, float)]
    return max([0, *numbers, *(peak_of(arg) for arg in node.args if isinstance(arg, View) and arg.is_constant)])


def _widens_integers(node: Call) -> bool:
    """Bytes do not count, as 16 bits hold them."""
    if node.name not in ("to_float", "int64_to_float"):
        return False
    return not (isinstance(node.args[0], View) and node.args[0].dtype.itemsize == 1)


def _holding_integers(ops: Sequence[Op]) -> set[Storage]:
    """Floats that indices or other wide integers reach with no weights between: 16 bits would round them."""
    found: set[Storage] = set()
    for op in ops:
        if any(map(_widens_integers, exactness.operations_of(op))) or (
            found and any(v.storage in found for v in exactness.passed_through(op))
        ):
            found.add(op.out.storage)
    return found


def _needing_float32(ops: Sequence[Op], precision: Precision) -> set[Storage]:
    storages = exactness.upstream(ops, _sensitive_operands) | _holding_integers(ops) | set(precision.out_of_range)
    # A value that left the range may have been made from its inputs' smallest elements, so those stay in float32 too.
    storages |= {view.storage for op in ops if op.out.storage in precision.out_of_range for view in op.reads}
    if FLOAT16 in precision.dtypes.values():
        storages |= underflow.magnified(ops, LOWEST_PEAK)
    return storages


def narrowed(ops: Sequence[Op], precision: Precision | None, assertions: Collection[Storage] = ()) -> Narrowed:
    """Give values and weights their 16-bit dtypes. Watch that float16 values stay in range, and `assertions` at 0."""
    stored_as, ranges = dict.fromkeys(assertions, FLOAT32), dict.fromkeys(assertions, (0.0, 0.0))
    if not precision:
        return _on_new_storages(ops, stored_as, ranges)

    needs_float32 = _needing_float32(ops, precision)
    margin = 2 if precision.surveying else 1
    for op in ops:
        storage = op.out.storage
        if storage.dtype == FLOAT32 and storage in precision.dtypes and storage not in needs_float32:
            only_watched = precision.surveying or storage in precision.outputs
            stored_as[storage] = FLOAT32 if only_watched else precision.dtypes[storage]
            if precision.dtypes[storage] == FLOAT16:
                ranges[storage] = LOWEST_PEAK * margin, HIGHEST_PEAK / margin

    result = _on_new_storages(ops, stored_as, ranges)
    for i, op in enumerate(ops):
        if not (op.out.storage in needs_float32 and has_underflowing_filters(op)):
            result.ops[i] = with_narrow_weights(result.ops[i])
    return result


def _on_new_storages(
    ops: Sequence[Op], dtypes: Mapping[Storage, np.dtype], ranges: Mapping[Storage, tuple[float, float]]
) -> Narrowed:
    """Replace each storage in `dtypes`. Those in `ranges` get flags that say whether they left theirs."""
    flags = Storage(INT32, len(ranges) * FLAG_PITCH)
    watches = {storage: Watch(flags, i * FLAG_PITCH, *ranges[storage]) for i, storage in enumerate(ranges)}
    moved = {storage: Storage(dtype, storage.size, watch=watches.get(storage)) for storage, dtype in dtypes.items()}
    new_ops = [op.on_storages(moved) for op in ops] if moved else list(ops)
    return Narrowed(new_ops, moved, list(ranges), flags if ranges else None)


def with_narrow_weights(op: Op) -> Op:
    """Constant weights take the dtype of the input that they meet, if they fit it."""
    if not isinstance(op, Sliding) or not op.w or not op.w.is_constant:
        return op
    dtype, w = op.x.dtype, op.w.unbroadcast()
    if w.dtype != FLOAT32 or dtype == FLOAT32:
        return op
    if dtype == FLOAT16 and peak_of(w) != 0 and not LOWEST_PEAK <= peak_of(w) <= HIGHEST_PEAK:
        return op
    return op.replace(w=w.transformed("narrow", w.shape, dtype, np.asarray).broadcast(op.w.shape))


def has_underflowing_filters(op: Op) -> bool:
    """Whether some output channel's weights are all too small for float16."""
    if not isinstance(op, Sliding) or not op.w or not op.w.is_constant:
        return False
    w = op.w.unbroadcast()

    def measure() -> bool:
        peaks = np.abs(w.array()).max(tuple(range(w.rank - 1)), initial=0)
        return bool(((peaks > 0) & (peaks < LOWEST_PEAK)).any())

    return w.derived("underflows", measure)


def with_normal_weights(op: Op) -> Op:
    """Constant float16 weights moved to the top of their range, for a device that reads subnormals as zero."""
    if not isinstance(op, Sliding) or not op.w or not op.w.is_constant or op.w.dtype != FLOAT16:
        return op
    w = op.w.unbroadcast()
    shift = 15 - math.frexp(peak_of(w))[1] if math.isfinite(peak_of(w)) else 0
    if shift <= 0:
        return op
    raised = w.transformed("raised", w.shape, FLOAT16, lambda values: np.ldexp(values, shift))
    epilogue = ex.with_result(op.epilogue, ex.call("mul", Result.FLOAT, 2.0**-shift))
    return op.replace(w=raised.broadcast(op.w.shape), epilogue=epilogue)
