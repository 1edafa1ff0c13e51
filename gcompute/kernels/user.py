"""The one variant of a user's kernel."""

from collections.abc import Collection
from dataclasses import dataclass

from gcompute.core.errors import UnsupportedError
from gcompute.core.views import View
from gcompute.ir.ops.custom import UserKernel
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant


@dataclass(frozen=True)
class AsGiven(Variant):
    name = "custom"

    def build(self, op: UserKernel, profile: Profile) -> list[Launch]:
        kernel, limits = op.kernel, profile.limits
        names = [*(name for name in kernel.inputs if name not in op.numbers), *kernel.outputs]
        if len(names) > limits.storage_buffers:
            raise UnsupportedError(
                f"the kernel has {len(names)} tensors, and the device can bind {limits.storage_buffers}"
            )
        launch, tensors = Launch("user.comp", None, profile, profile.group), []
        for i, (name, view) in enumerate(zip(names, (*op.reads, *op.writes), strict=True)):
            if (view.span[1] - view.span[0]) * view.dtype.itemsize > profile.binding_capacity:
                raise UnsupportedError(f"{name} does not fit the device's {limits.binding_bytes:,}-byte bindings")
            written = name in kernel.outputs
            bound = view if view.size else View.new((1,) * view.rank, view.dtype)  # every index is outside it anyway
            launch.bind(
                f"tensor{i}", bound.spread(0, view.rank + 1), write=written, mode="words" if written else "repeated"
            )
            launch.sizes(f"tensor{i}", view.spread(0, view.rank + 1))
            tensors.append((name, view.rank))
        launch.parameters |= {f"number{i}": value for i, value in enumerate(op.numbers.values())}
        numbers = tuple((name, type(value).__name__) for name, value in op.numbers.items())
        launch.constants |= {
            "tensors": tuple(tensors),
            "numbers": numbers,
            "axes": len(op.grid),
            "source": kernel.source,
        }
        return [launch.grid(op.grid)]


VARIANTS = (AsGiven(),)


def default(op: UserKernel, profile: Profile, allowed: Collection[Variant]) -> Variant:
    return VARIANTS[0]
