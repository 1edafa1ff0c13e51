"""Chooses a variant for a problem and turns it into launches."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType

from gcompute.core import expressions as ex
from gcompute.core.errors import UnsupportedError
from gcompute.core.user_code import UserOp
from gcompute.ir.ops.attention import Attention
from gcompute.ir.ops.base import Problem
from gcompute.ir.ops.convolution import ByteConvolution, Convolution
from gcompute.ir.ops.custom import Custom, UserKernel
from gcompute.ir.ops.elementwise import Map
from gcompute.ir.ops.fixed_kernel import Routine
from gcompute.ir.ops.fused import Fed, Pooled
from gcompute.ir.ops.gather import Gather
from gcompute.ir.ops.lookup import Claim, Lookup
from gcompute.ir.ops.reduction import Reduction
from gcompute.ir.ops.reshaping import Reshaping
from gcompute.ir.ops.rows import Rows
from gcompute.ir.ops.window import Window
from gcompute.kernels import attention, conv, copies, custom, fixed, fused, quantised, reduce, rows, user, window
from gcompute.kernels.decomposition import Spelled
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.splitting import fit
from gcompute.kernels.variant import Variant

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
    Routine: fixed,
    Rows: rows,
    Attention: attention,
    ByteConvolution: quantised,
    Custom: custom,
    UserKernel: user,
    Fed: fused,
    Pooled: fused,
}
_NEARBY = 2.5  # a layer keeps its variant, and so its shader, for inputs up to so many times larger or smaller


def _family(problem: Problem) -> ModuleType:
    if type(problem) not in _FAMILIES:
        raise TypeError(f"no family of kernels is registered for {type(problem).__name__}")
    return _FAMILIES[type(problem)]


def variants(problem: Problem) -> Sequence[Variant]:
    return _family(problem).VARIANTS


def _require_bindings(problem: Problem, profile: Profile) -> None:
    """An expression is split between its operations, so each of those has to fit. Only a user's own may not."""
    most = profile.limits.storage_buffers
    for node in ex.operations(problem.tail) if len(ex.views(problem.tail)) >= most else ():
        if isinstance(node.name, UserOp) and (count := len({arg for arg in node.args if ex.views(arg)}) + 1) > most:
            raise UnsupportedError(
                f"the expression has {count} tensors with its result, and the device can bind {most}"
            )


def _can_run(variant: Variant, problem: Problem, profile: Profile) -> bool:
    return variant in variants(problem) and not variant.refusal(problem, profile)


@dataclass
class Chooser:
    profile: Profile
    fast_math: bool = False
    tuned: Mapping[str, str] = field(default_factory=dict)  # the fastest variant's name, by the problem's signature
    # What a model's earlier plans chose for each of its steps, by the size of their inputs; and this plan's size.
    earlier: dict[Hashable, dict[int, Variant]] = field(default_factory=dict)
    size: int = 0

    def choose(self, problem: Problem, wanted: Variant | None = None, place: Hashable = None) -> Variant:
        """The `wanted` variant if it can run; else what tuning found fastest; else the default.

        `place` names the step among a model's, whatever the shapes.
        """
        if wanted and _can_run(wanted, problem, self.profile):
            return wanted
        if name := self.tuned and self.tuned.get(problem.signature):
            for variant in variants(problem):
                if variant.name == name and _can_run(variant, problem, self.profile):
                    return variant
        if place is None:
            return self._default(problem, ())
        before, size = self.earlier.setdefault((place, type(problem).__name__), {}), self.size
        for other, variant in before.items():
            if other / _NEARBY <= size <= other * _NEARBY and _can_run(variant, problem, self.profile):
                return variant
        before[size] = self._default(problem, before.values())
        return before[size]

    def _default(self, problem: Problem, before: Collection[Variant]) -> Variant:
        """If earlier plans have packed the weights, one of the variants that can use them as they are."""
        profile = self.profile
        allowed = [
            variant
            for variant in variants(problem)
            if (self.fast_math or not variant.needs_fast_math(problem)) and not variant.refusal(problem, profile)
        ]
        if before:
            layouts = {variant.layout(problem, profile) for variant in before}
            allowed = [variant for variant in allowed if variant.layout(problem, profile) in layouts] or allowed
        return _family(problem).default(problem, profile, allowed)

    def lower(self, problem: Problem, variant: Variant, place: Hashable = None) -> list[Launch]:
        """Launches for a simplified problem, within the device's limits. Its parts keep the variant where they can."""
        _require_bindings(problem, self.profile)
        parts = () if isinstance(variant, Spelled) else fit(problem, variant, self.profile)
        launches = []
        for i, step in enumerate(parts or variant.build(problem, self.profile)):
            if isinstance(step, Launch):
                step.cost = problem.cost
                launches.append(step)
            else:
                step, inner = step.simplified(), place and (place, i)
                launches += self.lower(step, self.choose(step, variant if parts else None, inner), inner)
        return launches
