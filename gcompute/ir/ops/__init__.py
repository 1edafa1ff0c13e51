"""The kinds of work that kernels do, one a file. Every node is lowered to these.

An op's axes are in memory order: `out` is written in texels along its last axis, and the
others are its *leading* axes. Each result passes through `epilogue`, an elementwise expression, on its way to `out`.
"""

from gcompute.ir.ops.attention import Attention
from gcompute.ir.ops.base import Op
from gcompute.ir.ops.convolution import BlockedProduct, ByteConvolution, Convolution, StridedProduct
from gcompute.ir.ops.custom import Custom, UserKernel
from gcompute.ir.ops.elementwise import Map
from gcompute.ir.ops.fixed_kernel import FixedKernel
from gcompute.ir.ops.fused import Fused, PoolingFusion, PrologueFusion
from gcompute.ir.ops.gather import Gather
from gcompute.ir.ops.index_mapped import IndexMapped, Sliding
from gcompute.ir.ops.lookup import Claim, Lookup
from gcompute.ir.ops.reduction import Reduction
from gcompute.ir.ops.reshaping import Reshaping
from gcompute.ir.ops.rows import Rows
from gcompute.ir.ops.window import Window
