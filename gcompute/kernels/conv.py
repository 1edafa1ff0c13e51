"""The convolution variants, and which is the default on each class of device."""

from collections.abc import Collection

from gcompute.ir.ops import Convolution
from gcompute.kernels import matrix_gemm, matvec, panel_gemm, tiled_gemm
from gcompute.kernels.gemm import Direct, Modelled
from gcompute.kernels.profile import Profile
from gcompute.kernels.split_sum import SplitSum
from gcompute.kernels.variant import Variant, candidates
from gcompute.kernels.winograd import Winograd

_FOR_CPUS = Direct(1, 1), Direct(1, 4), Direct(4, 2), Direct(8, 1), Direct(14, 2), Direct(7, 4), Direct(13, 4)
_SMALL = Direct(4, 2), Direct(2, 2), Direct(2, 1), Direct(1, 1)
_WINOGRAD = Winograd(2), Winograd(3), Winograd(4)
_WINOGRAD_CHANNELS = 2048  # past this its rounding error, which grows with the sum, gets near the tolerance

TILED = (*matrix_gemm.VARIANTS, *tiled_gemm.VARIANTS)
MODELLED: tuple[Modelled, ...] = (*TILED, *panel_gemm.VARIANTS, *_SMALL, *matvec.FOR_GPUS)
_SPLIT_SUM = SplitSum(MODELLED)
VARIANTS = tuple(dict.fromkeys((*_FOR_CPUS, *panel_gemm.SIMD, *MODELLED, _SPLIT_SUM, *_WINOGRAD)))


def default(op: Convolution, profile: Profile, allowed: Collection[Variant]) -> Variant:
    if profile.on_cpu:
        return _cpu_default(op, profile, allowed)
    allowed = candidates(allowed, op, profile)
    seconds = estimates(op, profile, allowed)
    best = min(seconds, key=seconds.__getitem__, default=next(iter(allowed)))
    deep_enough = min(op.in_channels, op.out.shape[-1]) >= 64 and op.in_channels <= _WINOGRAD_CHANNELS
    if deep_enough and best.family not in ("matrix", "packed"):
        for winograd, min_pixels in ((Winograd(4), 18 * 18), (Winograd(2), 32)):
            if op.pixels >= min_pixels and winograd in allowed:
                return winograd
    return best


def estimates(op: Convolution, profile: Profile, allowed: Collection[Variant]) -> dict[Variant, float]:
    """The cost model's seconds for each allowed variant that is a candidate on this GPU."""
    return _SPLIT_SUM.estimates(op, profile, allowed)


def _cpu_default(op: Convolution, profile: Profile, allowed: Collection[Variant]) -> Variant:
    costs = {variant: cost for variant, cost in _cpu_costs(op, profile).items() if variant in allowed}
    for winograd in _WINOGRAD:
        if 8 <= op.in_channels <= _WINOGRAD_CHANNELS and winograd in allowed:
            transforms = winograd.transform_cost(op) * (0.5 if profile.vector_loads else 1)  # they are mostly stores
            costs[winograd] = transforms + min(_cpu_costs(winograd.product(op), profile).values())
    return min(costs, key=costs.__getitem__, default=_FOR_CPUS[0])


def _cpu_costs(op: Convolution, profile: Profile) -> dict[Variant, float]:
    costs: dict[Variant, float] = {variant: variant.cost(op) for variant in _FOR_CPUS}
    if profile.vector_loads:
        costs |= {variant: variant.cost(op, profile) for variant in panel_gemm.SIMD}
    return costs
