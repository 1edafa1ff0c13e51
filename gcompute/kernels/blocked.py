"""The variants for products with blocked weights, which are unpacked as they are used and never stored."""

from collections.abc import Collection

from gcompute.ir.ops import BlockedProduct
from gcompute.kernels import conv, matvec
from gcompute.kernels.gemm import fastest
from gcompute.kernels.panel_gemm import Simd
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant

_MODELLED = *conv.TILED, *matvec.FOR_GPUS
_SIMD = Simd(1), Simd(3)
VARIANTS = *_MODELLED, *_SIMD, *matvec.FOR_CPUS


def default(op: BlockedProduct, profile: Profile, allowed: Collection[Variant]) -> Variant:
    if profile.on_cpu:
        one_row, several = _SIMD if profile.vector_loads else matvec.FOR_CPUS
        return one_row if op.pixels == 1 else several
    return fastest(_MODELLED, op, profile, allowed) or matvec.FOR_CPUS[0]
