"""The variants for a recurrent layer's step, whose hidden values lie a texel apart."""

from collections.abc import Collection

from gcompute.ir.lowering.convolution import matmul
from gcompute.ir.ops import StridedProduct
from gcompute.kernels import matvec
from gcompute.kernels.decomposition import Decomposition
from gcompute.kernels.gemm import works
from gcompute.kernels.panel_gemm import Simd
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant

_DECOMPOSED = Decomposition(lambda graph, op: matmul(graph, op.x, op.w.at(-3, 0)))
_SIMD = Simd(1), Simd(3)
VARIANTS = *matvec.FOR_GPUS, *_SIMD, matvec.FOR_CPUS[0], _DECOMPOSED


def default(op: StridedProduct, profile: Profile, allowed: Collection[Variant]) -> Variant:
    if not profile.on_cpu:
        asked = works([variant for variant in matvec.FOR_GPUS if variant in allowed], op, profile)
        return min(asked, key=lambda variant: profile.cost_model.seconds(asked[variant]), default=_DECOMPOSED)
    if profile.vector_loads:
        wanted: Variant = _SIMD[op.pixels > 1]
    else:
        wanted = matvec.FOR_CPUS[0] if op.pixels == 1 else _DECOMPOSED
    return wanted if wanted in allowed else _DECOMPOSED
