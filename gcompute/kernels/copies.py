"""Kernels that make each output from a few inputs: elementwise work, gathers and reshapes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from gcompute.core.geometry import ceil_div
from gcompute.core.views import View
from gcompute.ir.ops.base import Problem
from gcompute.ir.ops.elementwise import Map
from gcompute.ir.ops.gather import Gather
from gcompute.ir.ops.lookup import Lookup
from gcompute.ir.ops.reshaping import Reshaping
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant, texels


@dataclass(frozen=True)
class Texels(Variant):
    """An invocation makes `count` texels of one position; on a GPU, units of 16 bytes where the operands allow."""

    count: int

    @property
    def name(self) -> str:
        return f"texels_{self.count}"

    def suits(self, problem: Problem, profile: Profile) -> bool:
        return self.count == 1 or profile.registers > 64

    def excess(self, problem: Problem, profile: Profile) -> float:
        tables = problem.tables.values() if isinstance(problem, Gather) else ()
        return 16 * sum(table.index.size for table in tables) / profile.binding_room

    def build(self, problem: Problem, profile: Profile) -> list[Launch]:
        template, bind_inputs = _KINDS[type(problem)]
        launch = Launch(template, problem, profile, profile.group, texels=self.count)
        width = (
            1
            if isinstance(problem, Reshaping | Lookup)
            else launch.width_for((problem.out, *problem.reads), texels(problem.out))
        )
        bind_inputs(launch, problem, width)
        launch.finish(problem, width)
        launch.parameters["texel_gap"] = gap = ceil_div(texels(problem.out) // width, self.count)
        return [launch.grid((*problem.out.shape[:-1], gap))]


def _bind_gather(launch: Launch, problem: Gather, width: int) -> None:
    launch.expression("source", problem.x, problem.outer, width=width)
    entries, start = [], 0
    for axis, table in problem.tables.items():
        rows = np.zeros((table.index.size, 4), np.int32)
        rows[:, 0] = table.index.ravel()
        if table.weights is not None:
            rows[:, 1] = table.weights.astype(np.float32).ravel().view(np.int32)
        entries.append(rows)
        launch.parameters[f"table_start{axis}"] = start
        start += len(rows)
    launch.bind("table", View.constant(np.concatenate(entries).ravel()))
    launch.parameters |= {"taps": problem.taps, "fill": problem.blank}
    weighted = any(table.weights is not None for table in problem.tables.values())
    launch.constants |= {"tabled": tuple(problem.tables), "weighted": weighted}


def _bind_reshaping(launch: Launch, problem: Reshaping, width: int) -> None:
    launch.expression("source", problem.positions, problem.outer)
    x = problem.x.reshape([n for n in problem.x.shape if n > 1] or [1])
    launch.bind("x", x.reshape((*x.shape, 1)), mode="repeated")
    launch.parameters |= {f"x_step{a}": stride for a, stride in enumerate(x.strides)}
    launch.space("x_size", x.shape)
    launch.constants["x_rank"] = x.rank


def _bind_lookup(launch: Launch, problem: Lookup, width: int) -> None:
    for name, value in problem.inputs.items():
        launch.expression(name, value, problem.outer + 1)
    launch.bind("x", problem.x.spread(0, 2), mode="repeated")
    launch.parameters |= {"x_first": problem.x.offset, "x_count": problem.x.size, "taps": problem.turns}
    launch.constants |= {"weighted": problem.weights is not None, "whole_texels": problem.whole_texels}


_KINDS: dict[type, tuple[str, Callable[[Launch, Any, int], None]]] = {
    Map: ("elementwise.comp", lambda launch, problem, width: None),
    Gather: ("gather.comp", _bind_gather),
    Reshaping: ("reshape.comp", _bind_reshaping),
    Lookup: ("lookup.comp", _bind_lookup),
}
VARIANTS = Texels(1), Texels(4)


def default(problem: Problem, profile: Profile, allowed: Collection[Variant]) -> Variant:
    """Several texels share the cost of finding a position, if there are enough to go round."""
    row = texels(problem.out)
    plenty = problem.out.size >= (1 << 14 if profile.on_cpu else 64 * profile.busy_threads)
    return Texels(4 if plenty and Texels(4).suits(problem, profile) and (row % 4 == 0 or row > 16) else 1)
