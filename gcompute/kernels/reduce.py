"""Reduction kernels."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from gcompute.core import View
from gcompute.core import expressions as ex
from gcompute.core.geometry import ceil_div, round_up
from gcompute.ir.ops import Op, Reduction
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant, texels

MAX_RUN = 2048  # texels for one thread: bounds both its loops and its rounding error
_MIN_RUN = 16  # fewer are not worth another pass on a GPU


def _steps(op: Reduction) -> int:
    return ceil_div(op.length, 4) if op.across else op.length


def _outputs(op: Reduction) -> int:
    return math.prod(op.out.shape[:-1]) * texels(op.out)


def _reads_contiguously(op: Reduction) -> bool:
    """Whether one output's inputs, rather than those of neighbouring outputs, are close in memory."""
    return op.across or texels(op.out) < 4


@dataclass(frozen=True)
class Reduce(Variant):
    """`threads` invocations cooperate on each output. A `split` or long reduction is done in parts, called runs."""

    threads: int
    subgroups: bool = False
    split: bool = False

    @property
    def name(self) -> str:
        plain = "subgroup" if self.subgroups else f"tree_{self.threads}" if self.threads > 1 else "serial"
        return f"{plain}_split" if self.split else plain

    def why_unsupported(self, op: Reduction, profile: Profile) -> str | None:
        if self.subgroups and not profile.limits.subgroup_size:
            return "the device has no subgroup arithmetic"
        return "the reduction is too short to split" if self.split and _steps(op) < 8 * self.threads else None

    def is_candidate(self, op: Reduction, profile: Profile) -> bool:
        """Where shared memory is slow, threads cooperate only if the outputs are too few to fill the device."""
        if self.subgroups and not profile.unrolls:  # Mali's compiler emulates subgroup arithmetic, and spills
            return False
        return self.threads == 1 or profile.true_shared_memory or _outputs(op) < profile.busy_threads

    def runs_to_fill(self, op: Reduction, profile: Profile) -> int:
        """How many runs to split each reduction into, if the device would otherwise be partly idle."""
        shortest = _MIN_RUN * (16 if profile.on_cpu else 1)
        return min(profile.busy_threads // (_outputs(op) * self.threads), _steps(op) // (self.threads * shortest))

    def build(self, op: Reduction, profile: Profile) -> list[Launch | Op]:
        runs = ceil_div(_steps(op), self.threads * MAX_RUN)
        if self.split:
            runs = max(runs, self.runs_to_fill(op, profile), 2)
        if runs == 1:
            return [self._launch(op, profile, 0)]
        return list(self.in_runs(op, profile, runs))

    def in_runs(self, op: Reduction, profile: Profile, runs: int) -> tuple[Launch, Reduction]:
        """A launch that makes about `runs` partial results, and the reduction that finishes them."""
        length = round_up(ceil_div(_steps(op), runs), 4)  # whole units, whatever their width
        runs = ceil_div(_steps(op), length)
        partials = View.new((runs, *op.out.shape), ex.computed_in(op.result))
        source = ex.map_views(op.source, lambda view: view.broadcast((runs, *view.shape)))
        first = self._launch(op.replace(out=partials, epilogue=op.result, source=source), profile, length)
        return first, op.replace(source=partials.move(0, -2), across=False)

    def buffer_usage(self, op: Reduction, profile: Profile) -> float:
        runs = ceil_div(_steps(op), self.threads * MAX_RUN)
        if self.split:
            runs = max(runs, self.runs_to_fill(op, profile)) + 2
        return 16 * runs * _outputs(op) / profile.binding_capacity

    def _launch(self, op: Reduction, profile: Profile, run: int) -> Launch:
        """With a `run`, position i on the first axis reduces only the texels from `i * run` up to `(i + 1) * run`."""
        group = profile.heavy_group if self.threads == 1 else 128
        launch = Launch("reduce.comp", op, profile, group, threads=self.threads, subgroups=self.subgroups)
        widest = 4 if profile.wide_reductions else 1
        source_width = launch.width_for(ex.views(op.source), ceil_div(op.source_shape[-1], 4), widest)
        width, step_width = (1, source_width) if op.across else (source_width, 1)
        launch.constants |= {"in_runs": bool(run), "source_width": source_width}
        if self.threads > 1:
            launch.shared = [Shared("partial", launch.type, group)]
        interleaved = self.threads > 1 and not _reads_contiguously(op)
        launch.constants |= {"across": op.across, "combine": op.combine, "interleaved": interleaved}
        launch.calls.add(op.combine)
        if self.subgroups:
            launch.extensions.add("GL_KHR_shader_subgroup_arithmetic")
        launch.expression("source", op.source, op.outer + 1, width=source_width)
        launch.finish(op, width)
        launch.space("output_size", (*op.out.shape[:-1], texels(op.out) // width))
        outputs = _outputs(op) // width
        launch.parameters |= {
            "outputs": outputs,
            "reduction_length": _steps(op) // step_width,
            "run": run // step_width,
        }
        launch.parameters |= {"identity": op.empty_result, "channels": op.source_shape[-1]}
        launch.iterations = ceil_div((run or _steps(op)) // step_width, self.threads)
        return launch.cooperative_grid(outputs, self.threads)


_ONE_PASS = Reduce(1), Reduce(16), Reduce(128), Reduce(128, subgroups=True)
VARIANTS = (*_ONE_PASS, *(replace(variant, split=True) for variant in _ONE_PASS))


def default(op: Reduction, profile: Profile, allowed: Collection[Variant]) -> Reduce:
    variant = _one_pass(op, profile)
    return replace(variant, split=variant.runs_to_fill(op, profile) > 1)


def _one_pass(op: Reduction, profile: Profile) -> Reduce:
    steps = _steps(op)
    if profile.on_cpu or profile.slow_shared_memory or steps < 16 or not Reduce(16).is_candidate(op, profile):
        return Reduce(1)
    if _reads_contiguously(op):
        in_subgroups = profile.fast_subgroups
        return Reduce(128, in_subgroups) if steps >= 256 else Reduce(16)
    return Reduce(1 if _outputs(op) >= profile.busy_threads else 16)
