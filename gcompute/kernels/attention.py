"""The attention variants, and which is the default on each class of device."""

from collections.abc import Collection

from gcompute.ir.lowering.attention import decomposed
from gcompute.ir.ops import Attention
from gcompute.kernels import tiled_flash
from gcompute.kernels.decomposition import Decomposition
from gcompute.kernels.flash import Stream
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant

_MAX_STORED_SCORES = 1 << 26
_DECOMPOSED = Decomposition(lambda graph, a: decomposed(graph, a.q, a.k, a.v, a.score, a.zero_if)[0])
_SIMD = Stream(1, simd=True)
VARIANTS = *tiled_flash.VARIANTS, _SIMD, Stream(4), Stream(1), _DECOMPOSED


def default(op: Attention, profile: Profile, allowed: Collection[Variant]) -> Variant:
    if profile.on_cpu:
        return wanted if (wanted := _for_cpus(op, profile)) in allowed else _DECOMPOSED
    if tiles := [
        variant for variant in tiled_flash.VARIANTS if variant in allowed and variant.is_candidate(op, profile)
    ]:
        return min(tiles, key=lambda variant: variant.seconds(op, profile))
    # Heads too deep for shared memory make good matrix products, if their scores can be stored.
    many_scores = op.heads * op.queries * op.keys > _MAX_STORED_SCORES
    return Stream(1) if many_scores and Stream(1) in allowed else _DECOMPOSED


def _for_cpus(op: Attention, profile: Profile) -> Variant:
    """A CPU gains most from using each load for several queries."""
    if profile.vector_loads and op.queries > 1:
        return _SIMD
    return Stream(4 if op.queries >= 4 else 1)
