"""What calibration times and checks on a device."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from gcompute import reference
from gcompute.compiler.lower import Boundary, Lowered, Options, lower
from gcompute.core import FLOAT16, FLOAT32, INT8, dtypes
from gcompute.ir.ops.base import main_op
from gcompute.kernels import conv, fused, matvec, quantised, tiled_flash, tiled_gemm
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant, supported
from gcompute.runtime.calibration import problems
from gcompute.runtime.calibration.problems import Problem

# A family's probe is the first of these that suits the device, or else any that does: mid-sized ones compile soonest.
_TYPICAL = (
    *("direct_4x2", "direct_2x1", "broadcast_4x2", "uniform_2x8", "tiled_64x64", "matrix"),
    *("bytes_4x2", "bytes_2x1", "fused_uniform_1x8", "fused_broadcast_1x4"),
)
FAMILIES = ("direct", "broadcast", "uniform", "subgroup", "packed", "tiled", "matrix")  # of convolution kernels


@dataclass(frozen=True)
class Probe:
    name: str
    problem: Callable[[int], Problem]  # of a size
    smallest: int  # the size that is checked, and that timing grows from
    largest: int = 0  # 0 if it is only checked
    variant: str | None = None
    suspect: str = ""  # the feature or family to turn off if its result is wrong
    tolerance: float = 0  # the problems' sums are exact in float32
    even_size: int = 0  # from which it has enough groups to load a few cores evenly
    changes: Mapping[str, bool] = field(default_factory=dict)  # to the profile

    def lowered(self, problem: Problem, profile: Profile) -> Lowered:
        """In one dispatch: timing stops growing a problem long before any watchdog would mind."""
        profile = _changed(profile, tuple(self.changes.items()))
        options = Options(variant=self.variant, fast_math=True, fuse_kernels=True)
        return lower(problem.graph, Boundary(uploads=[problem.x], downloads=[problem.y]), profile, options)


@lru_cache(maxsize=16)  # shaders are told apart by their profile's identity
def _changed(profile: Profile, changes: tuple[tuple[str, Any], ...]) -> Profile:
    plain = replace(profile, max_dispatch_cost=2**40, max_submit_cost=2**40, splits_across_groups=False)
    return replace(plain, **dict(changes))


def _suited(probe: Probe, variants: Iterable[Variant], profile: Profile) -> Iterator[Probe]:
    """The probe with one of the variants, if any is a candidate on the device."""
    stages = replace(probe, variant=None).lowered(probe.problem(probe.smallest), profile).stages
    op = main_op([op for stage in stages for op in stage.ops])
    names = [each.name for each in supported(variants, op, profile, fast_math=True) if each.is_candidate(op, profile)]
    if names:
        yield replace(probe, variant=next((name for name in _TYPICAL if name in names), names[0]))


def _convolution(family: str, profile: Profile) -> Iterator[Probe]:
    problem = partial(problems.conv, dtype=FLOAT16) if family in ("packed", "matrix") else problems.conv
    suspect = {"subgroup": "subgroups", "matrix": "matrices"}.get(family, family)
    probe = Probe(family, problem, 3, 8192, suspect=suspect, tolerance=2e-3 if family == "packed" else 0, even_size=19)
    return _suited(probe, [variant for variant in conv.MODELLED if variant.family == family], profile)


def first(profile: Profile) -> Iterator[Probe]:
    """Those that decide how all kernels load, and those that do not depend on it."""
    yield Probe("submit", problems.dispatches, 1, 1)
    yield Probe("dispatches", problems.dispatches, 16, 256)
    yield Probe("arithmetic", problems.arithmetic, 4, 1 << 16)
    yield Probe("one group", problems.one_group, 64, 1 << 14)
    yield Probe("shared loads", problems.shared_loads, 4, 1 << 16)
    for direct in _convolution("direct", profile):
        yield direct
        if profile.limits.texel_buffers:
            yield replace(direct, name="direct, fetched", suspect="texel_buffers", changes={"fetches": True})


def second(profile: Profile) -> Iterator[Probe]:
    yield Probe("copy", problems.copy, 256, 1 << 16, "texels_1")
    yield Probe("near loads", problems.near_loads, 4, 1 << 16)
    yield Probe("cached loads", problems.cached_loads, 4, 1 << 16)
    yield Probe("latency", problems.latency, 64, 1 << 14)
    yield Probe("chase", problems.chase, 16, 1 << 16)
    for family in FAMILIES[1:]:
        yield from _convolution(family, profile)
    yield from _fusions(profile)
    yield from _transformers(profile)
    yield from _features(profile)


def _fusions(profile: Profile) -> Iterator[Probe]:
    fusion, pooling = Probe("fusion", problems.separable, 3), Probe("pooling", problems.pooled, 2, 1024)
    for probe in (fusion, pooling):
        variants = [variant for variant in fused.VARIANTS if variant.family == probe.name]
        yield from _suited(replace(probe, suspect=probe.name), variants, profile)


def _transformers(profile: Profile) -> Iterator[Probe]:
    yield from _suited(Probe("vector", problems.blocked_product, 3, suspect="vector"), matvec.FOR_GPUS, profile)
    for family, dtype in (("tiled attention", FLOAT32), ("matrix attention", FLOAT16)):
        problem, tolerance = partial(problems.self_attention, dtype=dtype), reference.TOLERANCES[dtype.name]
        variants = [variant for variant in reversed(tiled_flash.VARIANTS) if variant.family == family]
        yield from _suited(Probe(family, problem, 2, suspect=family, tolerance=tolerance), variants, profile)


def _features(profile: Profile) -> Iterator[Probe]:
    """A feature that only saves time is raced against the kernel without it."""
    if profile.native_half:
        yield Probe("rounding", problems.rounding, 4, suspect="float16")
    if profile.limits.subgroup_size and profile.unrolls:
        yield Probe("tree sums", problems.row_sums, 8, 1 << 13, "tree_128")
        yield Probe("subgroup sums", problems.row_sums, 8, 1 << 13, "subgroup", "subgroups")
    if profile.limits.integer_dots:
        unpacking = Probe("bytes", problems.byte_product, 3, 4096, changes={"packed_dots": False})
        for probe in _suited(unpacking, quantised.DIRECT, profile):
            yield probe
            yield replace(probe, name="dots", suspect="dots", changes={"packed_dots": True})
    if profile.splits_across_groups and "tiled" not in profile.faulty:
        split = Probe("split-K", problems.long_product, 3, suspect="split-K", changes={"splits_across_groups": True})
        yield from _suited(split, tiled_gemm.VARIANTS, profile)
    matrices = [variant for variant in conv.MODELLED if variant.family == "matrix"]
    for dtype in (INT8, dtypes.as_dtype("bfloat16")):
        probe = Probe(f"{dtype.name} matrix", partial(problems.conv, dtype=dtype), 3, suspect="matrices")
        yield from _suited(probe, matrices, profile)
