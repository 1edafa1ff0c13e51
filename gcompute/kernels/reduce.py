"""Reduction kernels."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from gcompute.core import expressions as ex
from gcompute.core.geometry import ceil_div, round_up
from gcompute.core.views import View
from gcompute.ir.ops.base import Problem
from gcompute.ir.ops.reduction import Reduction
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant, texels

_LONGEST_RUN = 2048  # terms an invocation: bounds both its loop and its rounding error
_SHORTEST_RUN = 16  # fewer are not worth another pass on a GPU


def _steps(problem: Reduction) -> int:
    return ceil_div(problem.terms, 4) if problem.across else problem.terms


def _outputs(problem: Reduction) -> int:
    return math.prod(problem.out.shape[:-1]) * texels(problem.out)


def _terms_adjoin(problem: Reduction) -> bool:
    """Whether successive terms, rather than neighbouring outputs, are close in memory."""
    return problem.across or texels(problem.out) < 4


@dataclass(frozen=True)
class Team(Variant):
    """`size` invocations share each output. If it is `split`, or the sum is long, several teams do, in two passes."""

    size: int
    subgroups: bool = False
    split: bool = False

    @property
    def name(self) -> str:
        plain = "subgroup" if self.subgroups else f"tree_{self.size}" if self.size > 1 else "serial"
        return plain + "_split" * self.split

    def refusal(self, problem: Reduction, profile: Profile) -> str | None:
        if self.subgroups and not profile.limits.subgroup_size:
            return "the device has no subgroup arithmetic"
        return "it has too few terms to split" if self.split and _steps(problem) < 8 * self.size else None

    def suits(self, problem: Reduction, profile: Profile) -> bool:
        """Where a team would meet in ordinary memory, it is only for outputs too few to fill the device."""
        if self.subgroups and profile.registers <= 64:  # Mali's compiler spells each operation out, and spills
            return False
        return self.size == 1 or profile.true_shared_memory or _outputs(problem) < profile.busy_threads

    def runs_to_fill(self, problem: Reduction, profile: Profile) -> int:
        """How many teams an output can use, if the device would otherwise be partly idle."""
        shortest = _SHORTEST_RUN * (16 if profile.on_cpu else 1)
        return min(profile.busy_threads // (_outputs(problem) * self.size), _steps(problem) // (self.size * shortest))

    def build(self, problem: Reduction, profile: Profile) -> list[Launch | Problem]:
        runs = ceil_div(_steps(problem), self.size * _LONGEST_RUN)
        if self.split:
            runs = max(runs, self.runs_to_fill(problem, profile), 2)
        if runs == 1:
            return [self._launch(problem, profile, 0)]
        return self.in_runs(problem, profile, runs)

    def in_runs(self, problem: Reduction, profile: Profile, runs: int) -> list[Any]:
        """A launch that makes about so many partial results, and the reduction that finishes them."""
        length = round_up(ceil_div(_steps(problem), runs), 4)  # whole units, whatever their width
        runs = ceil_div(_steps(problem), length)
        partials = View.new((runs, *problem.out.shape), ex.computed_in(problem.result))
        source = ex.map_views(problem.source, lambda view: view.broadcast((runs, *view.shape)))
        first = self._launch(problem.but(out=partials, tail=problem.result, source=source), profile, length)
        return [first, problem.but(source=partials.move(0, -2), across=False)]

    def excess(self, problem: Reduction, profile: Profile) -> float:
        runs = max(
            ceil_div(_steps(problem), self.size * _LONGEST_RUN), self.split * self.runs_to_fill(problem, profile)
        )
        return 16 * (runs + self.split * 2) * _outputs(problem) / profile.binding_room

    def _launch(self, problem: Reduction, profile: Profile, run: int) -> Launch:
        """With a `run`, position i on the first axis takes only the terms from `i * run` up to the next."""
        group = profile.heavy_group if self.size == 1 else 128
        launch = Launch("reduce.comp", problem, profile, group, team=self.size, subgroups=self.subgroups)
        widest = 4 if profile.registers >= 64 else 1  # each texel of a unit keeps a total of its own
        source_width = launch.width_for(ex.views(problem.source), ceil_div(problem.source_shape[-1], 4), widest)
        width, terms_a_unit = (1, source_width) if problem.across else (source_width, 1)
        launch.constants |= {"in_runs": bool(run), "source_width": source_width}
        if self.size > 1:
            launch.shared = [Shared("partial", launch.type, group)]
        interleaved = self.size > 1 and not _terms_adjoin(problem)
        launch.constants |= {"across": problem.across, "combine": problem.combine, "interleaved": interleaved}
        launch.ops.add(problem.combine)
        if self.subgroups:
            launch.extensions.add("GL_KHR_shader_subgroup_arithmetic")
        launch.expression("source", problem.source, problem.outer + 1, width=source_width)
        launch.finish(problem, width)
        launch.space("output_size", (*problem.out.shape[:-1], texels(problem.out) // width))
        outputs = _outputs(problem) // width
        launch.parameters |= {"outputs": outputs, "terms": _steps(problem) // terms_a_unit, "run": run // terms_a_unit}
        launch.parameters |= {"identity": problem.blank, "channels": problem.source_shape[-1]}
        launch.turns = ceil_div((run or _steps(problem)) // terms_a_unit, self.size)
        if self.size == 1:
            return launch.grid([outputs])
        return launch.grid([ceil_div(outputs, group // self.size)], item_is_group=True)


_TEAMS = Team(1), Team(16), Team(128), Team(128, subgroups=True)
VARIANTS = (*_TEAMS, *(replace(team, split=True) for team in _TEAMS))


def default(problem: Reduction, profile: Profile, allowed: Collection[Variant]) -> Team:
    team = _team(problem, profile)
    return replace(team, split=team.runs_to_fill(problem, profile) > 1)


def _team(problem: Reduction, profile: Profile) -> Team:
    steps = _steps(problem)
    if profile.on_cpu or steps < 16 or not Team(16).suits(problem, profile):
        return Team(1)
    if _terms_adjoin(problem):
        in_subgroups = profile.tiles and profile.limits.subgroup_size > 0 and Team(128, True).suits(problem, profile)
        return Team(128, in_subgroups) if steps >= 256 else Team(16)
    return Team(1 if _outputs(problem) >= profile.busy_threads else 16)
