"""The variants for a recurrent layer's step, whose hidden values lie a texel apart."""

from collections.abc import Collection

from gcompute.ir.graph import Graph
from gcompute.ir.ops import Op, StridedProduct
from gcompute.kernels import matvec
from gcompute.kernels.gemm import fastest
from gcompute.kernels.panel_gemm import Simd
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant


class PackedFirst(Variant):
    """x is copied into whole texels, for any kernel of an ordinary product."""

    name = "apart"

    def build(self, op: StridedProduct, profile: Profile) -> list[Op]:
        graph = Graph()
        x = graph.packed(op.x)
        return [*graph.ops, op.plain(x=x)]


_APART = PackedFirst()
_SIMD = Simd(1), Simd(3)
VARIANTS = *matvec.FOR_GPUS, *_SIMD, matvec.FOR_CPUS[0], _APART


def default(op: StridedProduct, profile: Profile, allowed: Collection[Variant]) -> Variant:
    if not profile.on_cpu:
        return fastest(matvec.FOR_GPUS, op, profile, allowed) or _APART
    if profile.vector_loads:
        wanted: Variant = _SIMD[op.pixels > 1]
    else:
        wanted = matvec.FOR_CPUS[0] if op.pixels == 1 else _APART
    return wanted if wanted in allowed else _APART
