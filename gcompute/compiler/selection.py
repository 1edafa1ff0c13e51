"""Chooses a variant for an op and turns it into launches."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType

from gcompute.core import expressions as ex
from gcompute.core.errors import UnsupportedError
from gcompute.core.user_code import UserOp
from gcompute.ir.ops.attention import Attention
from gcompute.ir.ops.base import Op
from gcompute.ir.ops.convolution import ByteConvolution, Convolution
from gcompute.ir.ops.custom import Custom, UserKernel
from gcompute.ir.ops.elementwise import Map
from gcompute.ir.ops.fixed_kernel import FixedKernel
from gcompute.ir.ops.fused import Fed, Pooled
from gcompute.ir.ops.gather import Gather
from gcompute.ir.ops.lookup import Claim, Lookup
from gcompute.ir.ops.reduction import Reduction
from gcompute.ir.ops.reshaping import Reshaping
from gcompute.ir.ops.rows import Rows
from gcompute.ir.ops.window import Window
from gcompute.kernels import attention, conv, copies, custom, fixed, fused, quantised, reduce, rows, user, window
from gcompute.kernels.decomposition import Decomposition
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.splitting import fit
from gcompute.kernels.variant import Variant, supported

# Each family is a module with VARIANTS and a `default`.
_FAMILIES: dict[type, ModuleType] = {
    Convolution: conv,
    Window: window,
    Reduction: reduce,
    Map: copies,
    Gather: copies,
    Reshaping: copies,
    Lookup: copies,
    Claim: fixed,
    FixedKernel: fixed,
    Rows: rows,
    Attention: attention,
    ByteConvolution: quantised,
    Custom: custom,
    UserKernel: user,
    Fed: fused,
    Pooled: fused,
}
_NEARBY = 2.5  # a layer keeps its variant, and so its shader, for inputs up to so many times larger or smaller


def _family(op: Op) -> ModuleType:
    if type(op) not in _FAMILIES:
        raise TypeError(f"no family of kernels is registered for {type(op).__name__}")
    return _FAMILIES[type(op)]


def variants(op: Op) -> Sequence[Variant]:
    return _family(op).VARIANTS


def _require_bindings(op: Op, profile: Profile) -> None:
    """An expression is split between its operations, so each of those has to fit. Only a user's own may not."""
    most = profile.limits.storage_buffers
    for node in ex.operations(op.epilogue) if len(ex.views(op.epilogue)) >= most else ():
        if isinstance(node.name, UserOp) and (count := len({arg for arg in node.args if ex.views(arg)}) + 1) > most:
            raise UnsupportedError(
                f"the expression has {count} tensors with its result, and the device can bind {most}"
            )


def _can_run(variant: Variant, op: Op, profile: Profile) -> bool:
    return variant in variants(op) and not variant.why_unsupported(op, profile)


@dataclass
class Selector:
    profile: Profile
    fast_math: bool = False
    tuned: Mapping[str, str] = field(default_factory=dict)  # the fastest variant's name, by the op's signature
    # What a model's earlier plans chose for each of its ops, by the size of their inputs; and this plan's size.
    earlier: dict[Hashable, dict[int, Variant]] = field(default_factory=dict)
    size: int = 0

    def choose(self, op: Op, wanted: Variant | None = None, place: Hashable = None) -> Variant:
        """The `wanted` variant if it can run; else what tuning found fastest; else the default.

        `place` names the op among a model's, whatever the shapes.
        """
        if wanted and _can_run(wanted, op, self.profile):
            return wanted
        if name := self.tuned and self.tuned.get(op.signature):
            for variant in variants(op):
                if variant.name == name and _can_run(variant, op, self.profile):
                    return variant
        if place is None:
            return self._default(op, ())
        before, size = self.earlier.setdefault((place, type(op).__name__), {}), self.size
        for other, variant in before.items():
            if other / _NEARBY <= size <= other * _NEARBY and _can_run(variant, op, self.profile):
                return variant
        before[size] = self._default(op, before.values())
        return before[size]

    def _default(self, op: Op, before: Collection[Variant]) -> Variant:
        """If earlier plans have packed the weights, one of the variants that can use them as they are."""
        profile = self.profile
        allowed = supported(variants(op), op, profile, self.fast_math)
        if before:
            layouts = {variant.layout(op, profile) for variant in before}
            allowed = [variant for variant in allowed if variant.layout(op, profile) in layouts] or allowed
        return _family(op).default(op, profile, allowed)

    def lower(self, op: Op, variant: Variant, place: Hashable = None) -> list[Launch]:
        """Launches for a simplified op, within the device's limits. Its parts keep the variant where they can."""
        _require_bindings(op, self.profile)
        parts = () if isinstance(variant, Decomposition) else fit(op, variant, self.profile)
        launches = []
        for i, part in enumerate(parts or variant.build(op, self.profile)):
            if isinstance(part, Launch):
                part.op = op
                launches.append(part)
            else:
                part, inner = part.simplified(), place and (place, i)
                launches += self.lower(part, self.choose(part, variant if parts else None, inner), inner)
        return launches
