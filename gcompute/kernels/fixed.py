"""The ops that have only one way to be done."""

from collections.abc import Collection
from dataclasses import dataclass

from gcompute.core.geometry import ceil_div
from gcompute.ir.ops.fixed_kernel import FixedKernel
from gcompute.ir.ops.lookup import Claim
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant


@dataclass(frozen=True)
class Only(Variant):
    name = "plain"

    def build(self, op: FixedKernel | Claim, profile: Profile) -> list[Launch]:
        return [_claim(op, profile) if isinstance(op, Claim) else _routine(op, profile)]


def _routine(op: FixedKernel, profile: Profile) -> Launch:
    launch = Launch(op.template, op, profile, op.group_size or profile.group, **op.constants)
    for name, view in op.operands.items():
        launch.expression(name, view, view.rank - 1)
    launch.parameters |= op.numbers
    launch.calls.update(op.calls)
    launch.shared = [Shared(*array) for array in op.shared]
    launch.finish(op)
    return launch.grid((op.out.shape[0], *op.grid), item_is_group=bool(op.group_size))


def _claim(op: Claim, profile: Profile) -> Launch:
    launch, targets = Launch("claim.comp", None, profile, profile.group), op.targets
    launch.expression("targets", targets, 0)
    launch.bind("y", op.out, write=True, mode="words")
    launch.parameters |= {"y_first": op.out.offset, "y_count": op.out.size}
    launch.parameters |= {"first_number": targets.offset, "count": targets.size}
    return launch.grid([ceil_div(targets.size, 4)])


VARIANTS = (Only(),)


def default(op: FixedKernel | Claim, profile: Profile, allowed: Collection[Variant]) -> Variant:
    return VARIANTS[0]
