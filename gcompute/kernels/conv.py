"""The convolution variants, and which is the default on each class of device."""

from collections.abc import Collection

from gcompute.ir.problems.convolution import Convolution
from gcompute.kernels.gemm import Direct, Matrix, SplitSum, Tiled, blocks
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant, texels
from gcompute.kernels.winograd import Winograd

_SOFTWARE = Direct(1, 1), Direct(1, 4), Direct(4, 2), Direct(8, 1), Direct(14, 2), Direct(7, 4), Direct(13, 4)
_SMALL = Direct(4, 2), Direct(2, 1), Direct(1, 1)  # largest first
_TILED = Tiled(128, 32, Direct(8, 2)), Tiled(64, 16, Direct(4, 2)), Tiled(128, 8, Direct(4, 2))
_WINOGRAD = Winograd(2), Winograd(3), Winograd(4)
_WINOGRAD_CHANNELS = 2048  # past this its rounding error, which grows with the sum, gets near the tolerance

VARIANTS = tuple(dict.fromkeys((*_SOFTWARE, *_SMALL, *_TILED, Matrix(), SplitSum(), *_WINOGRAD)))


def default(problem: Convolution, profile: Profile, allowed: Collection[Variant]) -> Variant:
    if profile.on_cpu:
        return _software(problem, allowed)
    matrices = profile.shares and Matrix() in allowed
    if not matrices and min(problem.terms, problem.out.shape[-1]) >= 64 and problem.terms <= _WINOGRAD_CHANNELS:
        for winograd, least_pixels in ((Winograd(4), 18 * 18), (Winograd(2), 32)):
            if problem.pixels >= least_pixels and winograd in allowed:
                return winograd
    busy = profile.busy_threads
    if 4 * blocks(problem, 4, 2) <= busy and not SplitSum().refusal(problem, profile):
        return SplitSum()
    if profile.shares and problem.pixels >= 32 and texels(problem.out) > 4:
        return Matrix() if matrices else _tile(problem, profile)
    fitting = [v for v in _SMALL if v.pixels <= problem.pixels and v.width <= texels(problem.out)]
    return next((v for v in fitting if blocks(problem, v.pixels, v.width) >= busy), fitting[-1])


def _tile(problem: Convolution, profile: Profile) -> Variant:
    large, medium, narrow = _TILED
    if texels(problem.out) <= narrow.width:
        return narrow
    threads = blocks(problem, large.pixels, large.width) * large.group
    plenty = texels(problem.out) >= large.width and threads >= profile.busy_threads
    return large if plenty and not large.refusal(problem, profile) else medium


def _software(problem: Convolution, allowed: Collection[Variant]) -> Variant:
    costs: dict[Variant, float] = {variant: variant.cost(problem) for variant in _SOFTWARE if variant in allowed}
    for winograd in _WINOGRAD:
        if 8 <= problem.terms <= _WINOGRAD_CHANNELS and winograd in allowed:
            product = winograd.product(problem)
            costs[winograd] = winograd.transform_cost(problem) + min(v.cost(product) for v in _SOFTWARE)
    return min(costs, key=costs.__getitem__)
