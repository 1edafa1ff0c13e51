"""Kernel fusion, or none (`apart`). A fusion repeats work, so the cost model weighs that against a dispatch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from gcompute.core.geometry import ceil_div
from gcompute.ir.ops import Convolution, Fused, Op, PoolingFusion, PrologueFusion, Reduction
from gcompute.kernels import conv, reduce
from gcompute.kernels.cost_model import Work
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.panel_gemm import FUSING, Broadcast
from gcompute.kernels.profile import Profile
from gcompute.kernels.reduce import Reduce
from gcompute.kernels.splitting import MAX_LOOP_ITERATIONS
from gcompute.kernels.tiles import Tiled
from gcompute.kernels.variant import Variant, candidates, supported, texels, why_group_too_large, why_refused
from gcompute.kernels.weights import ReductionRows, WeightLayout

_LOADS_IN_FLIGHT = 8  # loads that an invocation of shaders/pooled.comp issues before it waits
_MAX_POOLING_ITERATIONS = 8  # a longer sum is begun by a dispatch of its own


@dataclass(frozen=True)
class Unfused(Variant):
    name = "apart"

    def build(self, op: Fused, profile: Profile) -> Sequence[Op]:
        return op.parts

    def seconds(self, op: Fused, profile: Profile) -> float:
        return sum(_seconds_alone(part, profile) for part in op.parts)


def _seconds_alone(part: Op, profile: Profile) -> float:
    if isinstance(part, Convolution):
        return min(conv.estimates(part, profile, supported(conv.VARIANTS, part, profile)).values())
    seconds = profile.cost_model.streaming_seconds(part.nbytes)
    if isinstance(part, Reduction) and reduce.default(part, profile, ()).split:  # that takes a second dispatch
        seconds += profile.cost_model.dispatch_seconds
    return seconds


def _why_over_limits(op: Fused, flags: int, profile: Profile) -> str | None:
    """A fused op cannot be split to the device's limits, though its unfused parts can."""
    reads = op.reads
    if len(reads) + len(op.writes) + flags > profile.limits.storage_buffers:
        return "it needs more storage buffers than the device has"
    too_long = any(part.iterations > MAX_LOOP_ITERATIONS for part in op.parts)
    too_large = max(view.storage.nbytes for view in (op.out, *reads)) > profile.binding_capacity // 4
    if too_long or too_large or op.cost > profile.max_dispatch_cost:
        return "it is too large for one dispatch"
    return None


@dataclass(frozen=True)
class FusedPrologue(Variant):
    """A convolution kernel computes the first op's values in place of loading them, once for each column of tiles."""

    kernel: Tiled | Broadcast

    family = "fusion"

    @property
    def name(self) -> str:
        return f"fused_{self.kernel.name}"

    def why_unsupported(self, op: Fused, profile: Profile) -> str | None:
        if not isinstance(op, PrologueFusion):
            return "it is for an op that feeds a 1x1 convolution"
        producer, product = op.parts
        if reason := why_refused(self.kernel, op, profile):
            return reason
        assert isinstance(product, Convolution)
        if isinstance(self.kernel, Tiled):
            tile = self.kernel.geometry(product, profile)
            if tile.pixels * tile.depth // (4 * tile.unit * tile.invocations) * max(producer.iterations, 1) > 40:
                return "an invocation would have too many loads in flight"
        return _why_over_limits(op, 1 if producer.out.storage.watch else 0, profile)

    def is_candidate(self, op: Fused, profile: Profile) -> bool:
        return self.kernel.is_candidate(op, profile)

    def layout(self, op: Fused, profile: Profile) -> WeightLayout:
        return self.kernel.layout(op, profile)

    def work(self, op: Fused, profile: Profile) -> Work:
        return self.kernel.work(op, profile)

    def seconds(self, op: Fused, profile: Profile) -> float:
        return profile.cost_model.seconds(self.work(op, profile))

    def build(self, op: Fused, profile: Profile) -> Sequence[Launch]:
        return self.kernel.build(op, profile)


class _Sweep(NamedTuple):
    """How a group computes one vector: `columns` texels at a time, with the other invocations sharing the sum."""

    texels: int
    length: int  # of each output's sum
    columns: int
    iterations: int


@dataclass(frozen=True)
class FusedPooling(Variant):
    """Each group pools a whole sample, and takes it through the layers as far as a slice of the last one's filters."""

    name = "fused_pooling"
    family = "pooling"

    @staticmethod
    def _group(profile: Profile) -> int:
        return 1 << min(profile.limits.invocations, 512).bit_length() - 1

    def _shared(self, op: Fused, profile: Profile) -> list[Shared]:
        """Lengths are rounded up, so that layers of similar size share a shader."""
        lengths = [max(1 << (texels(part.out) - 1).bit_length(), 64) for part in op.parts[:-1]]
        vectors = [Shared(f"vector{i}", "vec4", length) for i, length in enumerate(lengths)]
        return [Shared("partial", "vec4", self._group(profile)), *vectors]

    def why_unsupported(self, op: Fused, profile: Profile) -> str | None:
        if not isinstance(op, PoolingFusion):
            return "it is for the layers that follow a global pooling"
        return why_group_too_large(1, self._shared(op, profile), profile) or _why_over_limits(op, 0, profile)

    def is_candidate(self, op: Fused, profile: Profile) -> bool:
        return profile.true_shared_memory and profile.unrolls

    def _runs(self, pooling: Reduction, profile: Profile) -> int:
        """How many partial sums a first dispatch makes of each map; 0 if there is none."""
        at_once, length, row = self._group(profile) * _LOADS_IN_FLIGHT, pooling.length, texels(pooling.out)
        if length * row <= _MAX_POOLING_ITERATIONS * at_once and length <= MAX_LOOP_ITERATIONS:
            return 0
        return max(min(2 * at_once // row, length // 16), ceil_div(length, MAX_LOOP_ITERATIONS), 1)

    def _sweeps(self, op: Fused, length: int, profile: Profile) -> list[_Sweep]:
        group, samples, sweeps = self._group(profile), op.out.shape[0], []
        for part in op.parts:
            count = texels(part.out)
            if part is op.parts[-1]:  # enough slices to fill the device, of at least a cache sector each
                columns = min(1 << max(ceil_div(count * samples, profile.cost_model.cores) - 1, 1).bit_length(), group)
                passes = 1
            else:
                widths = [1 << i for i in range(2, group.bit_length())]
                columns = min(widths, key=partial(_iterations, count, length, group))
                passes = ceil_div(count, columns)
            sweeps.append(_Sweep(count, length, columns, passes * _iterations(columns, length, group, columns)))
            length = 4 * count
        return sweeps

    def work(self, op: PoolingFusion, profile: Profile) -> Work:
        pooling = op.pooling
        sweeps = self._sweeps(op, self._runs(pooling, profile) or pooling.length, profile)
        groups, group = op.out.shape[0] * ceil_div(sweeps[-1].texels, sweeps[-1].columns), self._group(profile)
        iterations, itemsize = sum(sweep.iterations for sweep in sweeps), pooling.reads[0].dtype.itemsize
        made = [*(sweep.texels for sweep in sweeps[:-1]), sweeps[-1].columns]
        loaded = 4 * itemsize * sum(count * sweep.length for count, sweep in zip(made, sweeps, strict=True))
        return Work(
            groups,
            group,
            iterations,
            loads=loaded / iterations / (4 * itemsize),
            loaded_bytes=loaded / iterations,
            memory_bytes=op.nbytes,
            family=self.family,
        )

    def seconds(self, op: Fused, profile: Profile) -> float:
        assert isinstance(op, PoolingFusion)
        first = profile.cost_model.streaming_seconds(op.pooling.nbytes) if self._runs(op.pooling, profile) else 0
        return first + profile.cost_model.seconds(self.work(op, profile))

    def build(self, op: PoolingFusion, profile: Profile) -> Sequence[Launch]:
        pooling = op.pooling
        launches = []
        if runs := self._runs(pooling, profile):
            begun, pooling = Reduce(16).in_runs(pooling, profile, runs)
            launches.append(begun)
        parts = [pooling, *op.parts[1:]]
        sweeps = self._sweeps(op, pooling.length, profile)

        launch = Launch("pooled.comp", parts[-1], profile, self._group(profile), layers=len(parts))
        launch.constants["in_flight"] = _LOADS_IN_FLIGHT
        launch.shared, launch.parameters["length0"] = self._shared(op, profile), pooling.length
        launch.expression("source", pooling.source, 2)
        for i, (part, sweep) in enumerate(zip(parts, sweeps, strict=True)):
            launch.parameters |= {f"texels{i}": sweep.texels, f"log_columns{i}": sweep.columns.bit_length() - 1}
            if isinstance(part, Convolution):
                launch.bind_weights(ReductionRows((), 1).packed(part.w, profile), f"w{i}")
            if part is not parts[-1]:
                launch.parameters[f"channels{i}"] = part.out.shape[-1]
                launch.expression(f"after{i}_", part.epilogue, 1, "vec4")
        launch.finish(parts[-1])
        launch.iterations = max(sweep.iterations for sweep in sweeps)
        slices = ceil_div(sweeps[-1].texels, sweeps[-1].columns)
        return [*launches, launch.grid((op.out.shape[0], slices), item_is_group=True)]


def _iterations(count: int, length: int, group: int, columns: int) -> int:
    """To make `count` texels, `columns` at a time. Combining the threads' partial sums counts as one."""
    combining = 1 if columns < group else 0
    return ceil_div(count, columns) * (ceil_div(length, _LOADS_IN_FLIGHT * (group // columns)) + combining)


_PROLOGUES = [FusedPrologue(kernel) for kernel in (*conv.TILED, *FUSING)]
VARIANTS: tuple[Unfused | FusedPooling | FusedPrologue, ...] = Unfused(), FusedPooling(), *_PROLOGUES


def default(op: Fused, profile: Profile, allowed: Collection[Variant]) -> Variant:
    if isinstance(op, PoolingFusion) and profile.slow_shared_memory:
        return Unfused()
    allowed = candidates(allowed, op, profile)
    return min((variant for variant in VARIANTS if variant in allowed), key=lambda v: v.seconds(op, profile))
