"""Reduction kernels."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from gcompute.core import expressions as ex
from gcompute.core.geometry import ceil_div, round_up
from gcompute.core.views import View
from gcompute.ir.ops.base import Op
from gcompute.ir.ops.reduction import Reduction
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant, texels

_LONGEST_RUN = 2048  # terms an invocation: bounds both its loop and its rounding error
_SHORTEST_RUN = 16  # fewer are not worth another pass on a GPU


def _steps(op: Reduction) -> int:
    return ceil_div(op.length, 4) if op.across else op.length


def _outputs(op: Reduction) -> int:
    return math.prod(op.out.shape[:-1]) * texels(op.out)


def _terms_adjoin(op: Reduction) -> bool:
    """Whether successive terms, rather than neighbouring outputs, are close in memory."""
    return op.across or texels(op.out) < 4


@dataclass(frozen=True)
class Team(Variant):
    """`size` invocations share each output. If it is `split`, or the sum is long, several teams do, in two passes."""

    size: int
    subgroups: bool = False
    split: bool = False

    @property
    def name(self) -> str:
        plain = "subgroup" if self.subgroups else f"tree_{self.size}" if self.size > 1 else "serial"
        return f"{plain}_split" if self.split else plain

    def why_unsupported(self, op: Reduction, profile: Profile) -> str | None:
        if self.subgroups and not profile.limits.subgroup_size:
            return "the device has no subgroup arithmetic"
        return "it has too few terms to split" if self.split and _steps(op) < 8 * self.size else None

    def is_candidate(self, op: Reduction, profile: Profile) -> bool:
        """Where a team would meet in ordinary memory, it is only for outputs too few to fill the device."""
        if self.subgroups and not profile.fast_subgroups:
            return False
        return self.size == 1 or profile.true_shared_memory or _outputs(op) < profile.busy_threads

    def runs_to_fill(self, op: Reduction, profile: Profile) -> int:
        """How many teams an output can use, if the device would otherwise be partly idle."""
        shortest = _SHORTEST_RUN * (16 if profile.on_cpu else 1)
        return min(profile.busy_threads // (_outputs(op) * self.size), _steps(op) // (self.size * shortest))

    def build(self, op: Reduction, profile: Profile) -> list[Launch | Op]:
        runs = ceil_div(_steps(op), self.size * _LONGEST_RUN)
        if self.split:
            runs = max(runs, self.runs_to_fill(op, profile), 2)
        if runs == 1:
            return [self._launch(op, profile, 0)]
        return list(self.in_runs(op, profile, runs))

    def in_runs(self, op: Reduction, profile: Profile, runs: int) -> tuple[Launch, Reduction]:
        """A launch that makes about so many partial results, and the reduction that finishes them."""
        length = round_up(ceil_div(_steps(op), runs), 4)  # whole units, whatever their width
        runs = ceil_div(_steps(op), length)
        partials = View.new((runs, *op.out.shape), ex.computed_in(op.result))
        source = ex.map_views(op.source, lambda view: view.broadcast((runs, *view.shape)))
        first = self._launch(op.replace(out=partials, epilogue=op.result, source=source), profile, length)
        return first, op.replace(source=partials.move(0, -2), across=False)

    def excess(self, op: Reduction, profile: Profile) -> float:
        runs = ceil_div(_steps(op), self.size * _LONGEST_RUN)
        if self.split:
            runs = max(runs, self.runs_to_fill(op, profile)) + 2
        return 16 * runs * _outputs(op) / profile.binding_capacity

    def _launch(self, op: Reduction, profile: Profile, run: int) -> Launch:
        """With a `run`, position i on the first axis takes only the terms from `i * run` up to the next."""
        group = profile.heavy_group if self.size == 1 else 128
        launch = Launch("reduce.comp", op, profile, group, team=self.size, subgroups=self.subgroups)
        widest = 4 if profile.wide_reductions else 1
        source_width = launch.width_for(ex.views(op.source), ceil_div(op.source_shape[-1], 4), widest)
        width, terms_a_unit = (1, source_width) if op.across else (source_width, 1)
        launch.constants |= {"in_runs": bool(run), "source_width": source_width}
        if self.size > 1:
            launch.shared = [Shared("partial", launch.type, group)]
        interleaved = self.size > 1 and not _terms_adjoin(op)
        launch.constants |= {"across": op.across, "combine": op.combine, "interleaved": interleaved}
        launch.calls.add(op.combine)
        if self.subgroups:
            launch.extensions.add("GL_KHR_shader_subgroup_arithmetic")
        launch.expression("source", op.source, op.outer + 1, width=source_width)
        launch.finish(op, width)
        launch.space("output_size", (*op.out.shape[:-1], texels(op.out) // width))
        outputs = _outputs(op) // width
        launch.parameters |= {"outputs": outputs, "terms": _steps(op) // terms_a_unit, "run": run // terms_a_unit}
        launch.parameters |= {"identity": op.blank, "channels": op.source_shape[-1]}
        launch.iterations = ceil_div((run or _steps(op)) // terms_a_unit, self.size)
        if self.size == 1:
            return launch.grid([outputs])
        return launch.grid([ceil_div(outputs, group // self.size)], item_is_group=True)


_TEAMS = Team(1), Team(16), Team(128), Team(128, subgroups=True)
VARIANTS = (*_TEAMS, *(replace(team, split=True) for team in _TEAMS))


def default(op: Reduction, profile: Profile, allowed: Collection[Variant]) -> Team:
    team = _team(op, profile)
    return replace(team, split=team.runs_to_fill(op, profile) > 1)


def _team(op: Reduction, profile: Profile) -> Team:
    steps = _steps(op)
    if profile.on_cpu or steps < 16 or not Team(16).is_candidate(op, profile):
        return Team(1)
    if _terms_adjoin(op):
        in_subgroups = profile.tiles and profile.limits.subgroup_size > 0 and Team(128, True).is_candidate(op, profile)
        return Team(128, in_subgroups) if steps >= 256 else Team(16)
    return Team(1 if _outputs(op) >= profile.busy_threads else 16)
