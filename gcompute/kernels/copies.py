"""Kernels that make each output from a few inputs: elementwise work, gathers and reshapes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from gcompute.core import Expr, View
from gcompute.core.geometry import ceil_div
from gcompute.ir.ops import Gather, Lookup, Map, Op, Reshaping
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant, texels


@dataclass(frozen=True)
class Texels(Variant):
    """An invocation computes `count` texels of one position; units of 16 bytes where the operands allow."""

    count: int

    @property
    def name(self) -> str:
        return f"texels_{self.count}"

    def is_candidate(self, op: Op, profile: Profile) -> bool:
        return self.count == 1 or profile.unrolls

    def buffer_usage(self, op: Op, profile: Profile) -> float:
        tables = op.tables.values() if isinstance(op, Gather) else ()
        return 16 * sum(table.index.size for table in tables) / profile.binding_capacity

    def build(self, op: Op, profile: Profile) -> list[Launch]:
        template, bind_inputs = _KINDS[type(op)]
        launch = Launch(template, op, profile, profile.group, texels=self.count)
        width = 1 if isinstance(op, Reshaping | Lookup) else launch.width_for((op.out, *op.reads), texels(op.out))
        launch.moves_bits = _only_moves_halves(op)
        bind_inputs(launch, op, width)
        launch.finish(op, width)
        launch.parameters["texel_gap"] = gap = ceil_div(texels(op.out) // width, self.count)
        return [launch.grid((*op.out.shape[:-1], gap))]


def _only_moves_halves(op: Op) -> bool:
    """Whether each result is a 16-bit float of the input, or a fill value, as it stands."""
    if isinstance(op, Gather) and op.epilogue is op.result and not _is_weighted(op):
        source: Expr = op.x
    elif isinstance(op, Map):
        source = op.epilogue
    else:
        return False
    same = isinstance(source, View) and source.dtype == op.out.dtype
    return same and op.out.dtype.itemsize == 2 and not op.out.storage.watch


def _is_weighted(op: Gather) -> bool:
    return any(table.weights is not None for table in op.tables.values())


def _as_moved(value: float, dtype: np.dtype) -> float:
    """What `from_bits16` in shaders/common/ops.glsl makes of a number."""
    with np.errstate(over="ignore"):
        return 1 + int(np.array(value, np.float32).astype(dtype).view(np.uint16)) * 2.0**-23


def _bind_gather(launch: Launch, op: Gather, width: int) -> None:
    launch.expression("source", op.x, op.outer, width=width)
    entries, start = [], 0
    for axis, table in op.tables.items():
        rows = np.zeros((table.index.size, 4), np.int32)
        rows[:, 0] = table.index.ravel()
        if table.weights is not None:
            rows[:, 1] = table.weights.astype(np.float32).ravel().view(np.int32)
        entries.append(rows)
        launch.parameters[f"table_start{axis}"] = start
        start += len(rows)
    launch.bind("table", View.constant(np.concatenate(entries).ravel()))
    fill = _as_moved(op.empty_result, op.out.dtype) if launch.moves_bits else op.empty_result
    launch.parameters |= {"taps": op.taps, "fill": fill}
    launch.constants |= {"tabled": tuple(op.tables), "weighted": _is_weighted(op)}


def _bind_reshaping(launch: Launch, op: Reshaping, width: int) -> None:
    launch.expression("source", op.positions, op.outer)
    x = op.x.reshape([n for n in op.x.shape if n > 1] or [1])
    launch.bind("x", x.reshape((*x.shape, 1)), mode="repeated")
    launch.parameters |= {f"x_step{a}": stride for a, stride in enumerate(x.strides)}
    launch.space("x_size", x.shape)
    launch.constants["x_rank"] = x.rank


def _bind_lookup(launch: Launch, op: Lookup, width: int) -> None:
    for name, value in op.inputs.items():
        launch.expression(name, value, op.outer + 1)
    launch.bind("x", op.x.spread(0, 2), mode="repeated")
    launch.parameters |= {"x_first": op.x.offset, "x_count": op.x.size, "taps": op.iterations}
    launch.constants |= {"weighted": op.weights is not None, "whole_texels": op.whole_texels}


_KINDS: dict[type, tuple[str, Callable[[Launch, Any, int], None]]] = {
    Map: ("elementwise.comp", lambda launch, op, width: None),
    Gather: ("gather.comp", _bind_gather),
    Reshaping: ("reshape.comp", _bind_reshaping),
    Lookup: ("lookup.comp", _bind_lookup),
}
VARIANTS = Texels(1), Texels(4)


def default(op: Op, profile: Profile, allowed: Collection[Variant]) -> Variant:
    """Several texels share the cost of finding a position, if there are enough to go round."""
    row = texels(op.out)
    plenty = op.out.size >= (1 << 14 if profile.on_cpu else 64 * profile.busy_threads)
    return Texels(4 if plenty and Texels(4).is_candidate(op, profile) and (row % 4 == 0 or row > 16) else 1)
