"""The variant that does a problem as the simpler ones that it stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gcompute.core import expressions as ex
from gcompute.core.views import View
from gcompute.ir.graph import Graph
from gcompute.ir.ops.base import Problem
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant
from gcompute.passes.ops.epilogue_fusion import optimise


@dataclass(frozen=True)
class Spelled(Variant):
    """It has no limits of its own, as each of its parts is cut to fit."""

    name = "apart"
    spell: Callable[[Graph, Any], View]

    def build(self, problem: Problem, profile: Profile) -> list[Problem]:
        graph = Graph()
        graph.write(problem.out, ex.with_result(problem.tail, self.spell(graph, problem)))
        return optimise(graph.steps, {problem.out.storage}, finds_attention=False)
