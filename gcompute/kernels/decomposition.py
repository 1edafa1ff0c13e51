"""The variant that runs an op as a sequence of simpler ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gcompute.core import View
from gcompute.core import expressions as ex
from gcompute.ir.graph import Graph
from gcompute.ir.ops import Op
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant
from gcompute.passes.ops.epilogue_fusion import optimise


@dataclass(frozen=True)
class Decomposition(Variant):
    """It has no limits of its own, as each of its parts is split to the device's limits."""

    name = "apart"
    decompose: Callable[[Graph, Any], View]

    def build(self, op: Op, profile: Profile) -> list[Op]:
        graph = Graph()
        graph.write(op.out, ex.with_result(op.epilogue, self.decompose(graph, op)))
        return optimise(graph.ops, {op.out.storage}, finds_attention=False)
