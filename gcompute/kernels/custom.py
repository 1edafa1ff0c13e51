"""The one variant of work that brings its own shader."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gcompute.ir.ops.custom import Custom
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant


@dataclass(frozen=True)
class AsWritten(Variant):
    name = "custom"

    def build(self, op: Custom, profile: Profile) -> Sequence[Launch]:
        return list(op.launches(profile))


VARIANTS = (AsWritten(),)


def default(op: Custom, profile: Profile, allowed: Collection[Variant]) -> Variant:
    return VARIANTS[0]
