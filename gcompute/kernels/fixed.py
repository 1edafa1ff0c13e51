"""The problems that have only one way to be done."""

from collections.abc import Collection
from dataclasses import dataclass

from gcompute.core.geometry import ceil_div
from gcompute.ir.ops.fixed_kernel import Routine
from gcompute.ir.ops.lookup import Claim
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant


@dataclass(frozen=True)
class Only(Variant):
    name = "plain"

    def build(self, problem: Routine | Claim, profile: Profile) -> list[Launch]:
        return [_claim(problem, profile) if isinstance(problem, Claim) else _routine(problem, profile)]


def _routine(problem: Routine, profile: Profile) -> Launch:
    launch = Launch(problem.template, problem, profile, problem.team or profile.group, **problem.constants)
    for name, view in problem.operands.items():
        launch.expression(name, view, view.rank - 1)
    launch.parameters |= problem.numbers
    launch.ops.update(problem.ops)
    launch.shared = [Shared(*array) for array in problem.shared]
    launch.finish(problem)
    return launch.grid((problem.out.shape[0], *problem.grid), item_is_group=bool(problem.team))


def _claim(problem: Claim, profile: Profile) -> Launch:
    launch, targets = Launch("claim.comp", None, profile, profile.group), problem.targets
    launch.expression("targets", targets, 0)
    launch.bind("y", problem.out, write=True, mode="words")
    launch.parameters |= {"y_first": problem.out.offset, "y_count": problem.out.size}
    launch.parameters |= {"first_number": targets.offset, "count": targets.size}
    return launch.grid([ceil_div(targets.size, 4)])


VARIANTS = (Only(),)


def default(problem: Routine | Claim, profile: Profile, allowed: Collection[Variant]) -> Variant:
    return VARIANTS[0]
