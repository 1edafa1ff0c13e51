"""The kinds of op that have only one variant."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, Self

from gcompute.core import UnsupportedError, View
from gcompute.core import expressions as ex
from gcompute.core.geometry import ceil_div
from gcompute.ir.ops import Claim, FixedKernel, Op, UserKernel
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant


@dataclass(frozen=True)
class OnlyVariant(Variant):
    """It is also its own family, so it has `VARIANTS` and a `default`."""

    launches: Callable[[Any, Profile], Iterable[Launch]]
    name: str = "plain"

    @property
    def VARIANTS(self) -> tuple[Self]:
        return (self,)

    def default(self, op: Op, profile: Profile, allowed: Collection[Variant]) -> Variant:
        return self

    def build(self, op: Op, profile: Profile) -> list[Launch]:
        return list(self.launches(op, profile))


def _fixed_kernel(op: FixedKernel, profile: Profile) -> list[Launch]:
    launch = Launch(op.template, op, profile, op.group_size or profile.group, **op.constants)
    for name, operand in op.operands.items():
        views = ex.views(operand)
        launch.expression(name, operand, views[0].rank - 1 if views else 1)
    for name, view in op.more_out.items():
        launch.bind(name, view, write=True, mode="coherent")
    launch.parameters |= {**op.numbers, "out_rows": op.out.shape[0]}
    launch.constants["rows_per_item"] = op.rows_per_item
    launch.calls.update(op.calls)
    launch.shared = [Shared(*array) for array in op.shared]
    launch.finish(op)
    return [launch.grid((ceil_div(op.out.shape[0], op.rows_per_item), *op.grid), item_is_group=bool(op.group_size))]


def _claim(op: Claim, profile: Profile) -> list[Launch]:
    launch, targets = Launch("claim.comp", None, profile, profile.group), op.targets
    launch.expression("targets", targets, 0)
    launch.bind("y", op.out, write=True, mode="words")
    launch.parameters |= {"y_first": op.out.offset, "y_count": op.out.size}
    launch.parameters |= {"first_number": targets.offset, "count": targets.size}
    return [launch.grid([ceil_div(targets.size, 4)])]


def _user_kernel(op: UserKernel, profile: Profile) -> list[Launch]:
    kernel, limits = op.kernel, profile.limits
    names = [*(name for name in kernel.inputs if name not in op.numbers), *kernel.outputs]
    if len(names) > limits.storage_buffers:
        raise UnsupportedError(f"the kernel has {len(names)} tensors, and the device can bind {limits.storage_buffers}")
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
    launch.constants |= {"tensors": tuple(tensors), "numbers": numbers, "axes": len(op.grid), "source": kernel.source}
    return [launch.grid(op.grid)]


FIXED_KERNEL = OnlyVariant(_fixed_kernel)
CLAIM = OnlyVariant(_claim)
USER_KERNEL = OnlyVariant(_user_kernel, "custom")
CUSTOM = OnlyVariant(lambda op, profile: op.launches(profile), "custom")
