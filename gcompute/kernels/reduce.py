"""Reduction kernels."""

import math
from dataclasses import dataclass

from gcompute.backends.base import DeviceInfo
from gcompute.core.geometry import ceil_div
from gcompute.ir.problems import Problem, Reduce
from gcompute.kernels.launch import Launch
from gcompute.kernels.variant import BUSY_THREADS, SOFTWARE_GROUP, Variant, texels

_LONGEST_RUN = 2048  # terms an invocation: bounds both its loop and its rounding error
_SHORTEST_RUN = 32  # fewer are not worth another pass


def _steps(problem: Reduce) -> int:
    return texels(problem.x) if problem.across else problem.terms


def _outputs(problem: Reduce) -> int:
    return math.prod(problem.out.shape[:-1]) * texels(problem.out)


def _terms_adjoin(problem: Reduce) -> bool:
    """Whether successive terms, rather than neighbouring outputs, are close in memory."""
    return problem.across or texels(problem.out) < 4


@dataclass(frozen=True)
class Team(Variant):
    """`size` invocations share each output. Too few outputs, or too many terms, take a second pass."""

    size: int
    subgroups: bool = False

    @property
    def name(self) -> str:
        return "subgroup" if self.subgroups else f"tree_{self.size}" if self.size > 1 else "serial"

    def refusal(self, problem: Reduce, device: DeviceInfo) -> str | None:
        return "the device has no subgroup arithmetic" if self.subgroups and not device.limits.subgroup_size else None

    def build(self, problem: Reduce, device: DeviceInfo) -> list[Launch | Problem]:
        run = ceil_div(_steps(problem), self.size)
        busy, shortest = (64, 8 * _SHORTEST_RUN) if device.is_software else (BUSY_THREADS[device.kind], _SHORTEST_RUN)
        wanted = max(min(busy // (_outputs(problem) * self.size), run // shortest), ceil_div(run, _LONGEST_RUN))
        if wanted < 2:
            return [self._launch(problem, device)]
        parts, last = problem.in_parts(wanted)
        return [*(self._launch(part.simplified(), device) for part in parts), last]

    def _launch(self, problem: Reduce, device: DeviceInfo) -> Launch:
        group = SOFTWARE_GROUP if self.size == 1 and device.is_software else 128
        launch = Launch("reduce.comp", problem, device, group, team=self.size, subgroups=self.subgroups)
        interleaved = self.size > 1 and not _terms_adjoin(problem)
        launch.constants |= {"across": problem.across, "combine": problem.combine, "interleaved": interleaved}
        launch.ops.add(problem.combine)
        if self.subgroups:
            launch.extensions.add("GL_KHR_shader_subgroup_arithmetic")
        launch.expression("source", problem.sources[0], problem.rank + 1)
        launch.finish(problem)
        launch.space("output_size", (*problem.out.shape[:-1], texels(problem.out)))
        launch.parameters |= {"outputs": _outputs(problem), "terms": _steps(problem), "identity": problem.blank}
        launch.parameters["channels"] = problem.x.shape[-1]
        if self.size == 1:
            return launch.grid([_outputs(problem)])
        return launch.grid([ceil_div(_outputs(problem), group // self.size)], item_is_group=True)


VARIANTS = Team(1), Team(16), Team(128), Team(128, subgroups=True)


def default(problem: Reduce, device: DeviceInfo) -> Variant:
    steps = _steps(problem)
    if device.is_software or steps < 16:
        return Team(1)
    if _terms_adjoin(problem):
        return Team(128, device.kind == "discrete" and device.limits.subgroup_size > 0) if steps >= 256 else Team(16)
    return Team(1 if _outputs(problem) >= BUSY_THREADS[device.kind] else 16)
