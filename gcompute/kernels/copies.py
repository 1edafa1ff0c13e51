"""Kernels that make each output from a few inputs: elementwise work, gathers and reshapes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gcompute.backends.base import DeviceInfo
from gcompute.core.geometry import ceil_div
from gcompute.core.views import View
from gcompute.ir.problems import Gather, Problem, Take
from gcompute.kernels.launch import Launch
from gcompute.kernels.variant import GROUP, Variant, binding_room, texels


@dataclass(frozen=True)
class Texels(Variant):
    """An invocation makes `count` texels of one position."""

    count: int

    @property
    def name(self) -> str:
        return f"texels_{self.count}"

    def excess(self, problem: Problem, device: DeviceInfo) -> float:
        tables = problem.tables.values() if isinstance(problem, Gather) else ()
        return 16 * sum(table.index.size for table in tables) / binding_room(device)

    def build(self, problem: Problem, device: DeviceInfo) -> list[Launch]:
        shaders: dict[type, Any] = {Gather: ("gather.comp", _bind_gather), Take: ("reshape.comp", _bind_take)}
        shader, bind_sources = shaders.get(type(problem), ("elementwise.comp", None))
        launch = Launch(shader, problem, device, GROUP, texels=self.count)
        if bind_sources:
            launch.expression("source", problem.sources[0], problem.rank)
            bind_sources(launch, problem)
        launch.finish(problem)
        launch.parameters["texel_gap"] = gap = ceil_div(texels(problem.out), self.count)
        return [launch.grid((*problem.out.shape[:-1], gap))]


def _bind_gather(launch: Launch, problem: Gather) -> None:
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


def _bind_take(launch: Launch, problem: Take) -> None:
    whole = problem.whole.reshape([n for n in problem.whole.shape if n > 1] or [1])
    launch.bind("x", whole.reshape((*whole.shape, 1)), mode="repeated")
    launch.parameters |= {f"x_step{a}": stride for a, stride in enumerate(whole.strides)}
    launch.space("x_size", whole.shape)
    launch.constants["x_rank"] = whole.rank


VARIANTS = Texels(1), Texels(4)


def default(problem: Problem, device: DeviceInfo) -> Variant:
    """Several texels share the cost of finding a position, if there are enough to go round."""
    row = texels(problem.out)
    plenty = problem.out.size >= (1 << 14 if device.is_software else 1 << 20)
    return Texels(4 if plenty and (row % 4 == 0 or row > 16) else 1)
