"""The convolution variants, and which is the default on each class of device."""

from collections.abc import Collection, Sequence

from gcompute.ir.ops import Convolution
from gcompute.kernels import matrix_gemm, panel_gemm, tiled_gemm
from gcompute.kernels.gemm import Direct, SplitSum, blocks, largest_to_fill
from gcompute.kernels.profile import Profile
from gcompute.kernels.tiles import Tiled
from gcompute.kernels.variant import Variant, candidates
from gcompute.kernels.winograd import Winograd

_FOR_CPUS = Direct(1, 1), Direct(1, 4), Direct(4, 2), Direct(8, 1), Direct(14, 2), Direct(7, 4), Direct(13, 4)
_SMALL = Direct(4, 2), Direct(2, 2), Direct(2, 1), Direct(1, 1)  # largest first
_WINOGRAD = Winograd(2), Winograd(3), Winograd(4)
_WINOGRAD_CHANNELS = 2048  # past this its rounding error, which grows with the sum, gets near the tolerance

TILED = (*matrix_gemm.VARIANTS, *tiled_gemm.VARIANTS)
VARIANTS = tuple(
    dict.fromkeys((*_FOR_CPUS, *_SMALL, *panel_gemm.VARIANTS, *panel_gemm.SIMD, *TILED, SplitSum(), *_WINOGRAD))
)


def default(op: Convolution, profile: Profile, allowed: Collection[Variant]) -> Variant:
    if profile.on_cpu:
        return _cpu_default(op, profile, allowed)
    allowed = candidates(allowed, op, profile)
    matrices = any(variant in allowed for variant in _matrices(profile))
    if not matrices and min(op.in_channels, op.out.shape[-1]) >= 64 and op.in_channels <= _WINOGRAD_CHANNELS:
        for winograd, min_pixels in ((Winograd(4), 18 * 18), (Winograd(2), 32)):
            if op.pixels >= min_pixels and winograd in allowed:
                return winograd
    if profile.tiles and (seconds := estimates(op, profile, allowed)):
        return min(seconds, key=seconds.__getitem__)
    if 4 * blocks(op, 4, 2) <= profile.busy_threads and SplitSum() in allowed:
        return SplitSum()
    return largest_to_fill(_SMALL, op, profile)


def _matrices(profile: Profile) -> Sequence[Tiled]:
    """Mesa's compiler for Intel spills in all of them, so there they are used only if tuning finds them faster."""
    return () if profile.few_registers else matrix_gemm.VARIANTS


def estimates(op: Convolution, profile: Profile, allowed: Collection[Variant]) -> dict[Variant, float]:
    """The cost model's seconds for each allowed variant that is a candidate on this GPU."""
    modelled: Sequence[Tiled | Direct] = (*_matrices(profile), *tiled_gemm.VARIANTS, *_SMALL)
    return {
        variant: profile.cost_model.seconds(variant.work(op, profile))
        for variant in modelled
        if variant in allowed and variant.is_candidate(op, profile)
    }


def _cpu_default(op: Convolution, profile: Profile, allowed: Collection[Variant]) -> Variant:
    costs = {variant: cost for variant, cost in _cpu_costs(op, profile).items() if variant in allowed}
    for winograd in _WINOGRAD:
        if 8 <= op.in_channels <= _WINOGRAD_CHANNELS and winograd in allowed:
            costs[winograd] = winograd.transform_cost(op) + min(_cpu_costs(winograd.product(op), profile).values())
    return min(costs, key=costs.__getitem__, default=_FOR_CPUS[0])


def _cpu_costs(op: Convolution, profile: Profile) -> dict[Variant, float]:
    costs: dict[Variant, float] = {variant: variant.cost(op) for variant in _FOR_CPUS}
    if profile.vector_loads:
        costs |= {variant: variant.cost(op, profile) for variant in panel_gemm.SIMD}
    return costs
