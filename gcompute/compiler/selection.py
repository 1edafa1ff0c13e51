"""Chooses a variant for an op and turns it into launches."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType

from gcompute.core import UnsupportedError
from gcompute.core import expressions as ex
from gcompute.core.user_code import UserOp
from gcompute.ir import ops
from gcompute.ir.ops import Op
from gcompute.kernels import attention, blocked, conv, copies, fixed, fused, quantised, reduce, rows, strided, window
from gcompute.kernels.decomposition import Decomposition
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.splitting import split_to_limits
from gcompute.kernels.variant import Variant, supported, why_refused

Family = ModuleType | fixed.OnlyVariant  # it has `VARIANTS`, and a function `default` that picks one
_FAMILIES: dict[type, Family] = {
    ops.Convolution: conv,
    ops.Window: window,
    ops.Reduction: reduce,
    ops.Map: copies,
    ops.Gather: copies,
    ops.Reshaping: copies,
    ops.Lookup: copies,
    ops.Claim: fixed.CLAIM,
    ops.FixedKernel: fixed.FIXED_KERNEL,
    ops.Rows: rows,
    ops.Attention: attention,
    ops.ByteConvolution: quantised,
    ops.BlockedProduct: blocked,
    ops.StridedProduct: strided,
    ops.Custom: fixed.CUSTOM,
    ops.UserKernel: fixed.USER_KERNEL,
    ops.PrologueFusion: fused,
    ops.PoolingFusion: fused,
}
_SIMILAR = 2.5  # an op keeps its variant, and so its shader, for inputs up to this many times larger or smaller


def _family(op: Op) -> Family:
    if type(op) not in _FAMILIES:
        raise TypeError(f"no family of kernels is registered for {type(op).__name__}")
    return _FAMILIES[type(op)]


def variants(op: Op) -> Sequence[Variant]:
    return _family(op).VARIANTS


def _require_bindings(op: Op, profile: Profile) -> None:
    """An expression can be split between its calls but not inside one, and a user's call may take many tensors."""
    limit = profile.limits.storage_buffers
    if len(ex.views(op.epilogue)) < limit:
        return
    user_calls = [call for call in ex.operations(op.epilogue) if isinstance(call.name, UserOp)]
    count = 1 + max((len({arg for arg in call.args if ex.views(arg)}) for call in user_calls), default=0)
    if count > limit:
        raise UnsupportedError(f"the expression has {count} tensors with its result, and the device can bind {limit}")


def _can_run(variant: Variant, op: Op, profile: Profile) -> bool:
    return variant in variants(op) and not why_refused(variant, op, profile)


class ChoiceHistory:
    """The variants that a model's plans have chosen, so that new input shapes reuse shaders and packed weights.

    A model's choices therefore depend on the shapes that it has run before. An `op_id` is the same at every shape.
    """

    def __init__(self) -> None:
        self._chosen: dict[Hashable, dict[int, Variant]] = defaultdict(dict)  # by op_id, then by the inputs' size

    def at_any_size(self, op_id: Hashable) -> Collection[Variant]:
        return self._chosen[op_id].values()

    def at_similar_size(self, op_id: Hashable, size: int) -> list[Variant]:
        return [
            variant for other, variant in self._chosen[op_id].items() if other / _SIMILAR <= size <= other * _SIMILAR
        ]

    def record(self, op_id: Hashable, size: int, variant: Variant) -> Variant:
        self._chosen[op_id][size] = variant
        return variant


@dataclass(frozen=True)
class Selector:
    profile: Profile
    fast_math: bool = False
    tuned: Mapping[str, str] = field(default_factory=dict)  # the fastest variant's name, by the op's signature
    history: ChoiceHistory | None = None
    input_size: int = 0  # the elements of this plan's inputs, by which `history` compares plans

    def choose(self, op: Op, wanted: Variant | None = None, op_id: Hashable = None) -> Variant:
        """The first that can run of: `wanted`, what tuning found fastest, an earlier plan's choice, the default."""
        if wanted and _can_run(wanted, op, self.profile):
            return wanted
        if name := self.tuned and self.tuned.get(op.signature):
            for variant in variants(op):
                if variant.name == name and _can_run(variant, op, self.profile):
                    return variant
        if self.history is None:
            return self._default(op, ())
        op_id = op_id, type(op).__name__
        for variant in self.history.at_similar_size(op_id, self.input_size):
            if _can_run(variant, op, self.profile):
                return variant
        return self.history.record(op_id, self.input_size, self._default(op, self.history.at_any_size(op_id)))

    def _default(self, op: Op, earlier: Collection[Variant]) -> Variant:
        """If `earlier` choices have packed the weights, a variant that can use the same layout is preferred."""
        profile = self.profile
        allowed = supported(variants(op), op, profile, self.fast_math)
        if earlier:
            layouts = {variant.layout(op, profile) for variant in earlier}
            allowed = [variant for variant in allowed if variant.layout(op, profile) in layouts] or allowed
        return _family(op).default(op, profile, allowed)

    def lower(self, op: Op, variant: Variant, op_id: Hashable = None) -> list[Launch]:
        """Launches for a simplified op, split to the device's limits. Its parts keep the variant where they can."""
        _require_bindings(op, self.profile)
        parts = () if isinstance(variant, Decomposition) else split_to_limits(op, variant, self.profile)
        launches = []
        for i, part in enumerate(parts or variant.build(op, self.profile)):
            if isinstance(part, Launch):
                part.op, part.variant = op, variant
                launches.append(part)
            else:
                part, part_id = part.simplified(), (op_id, i)
                launches += self.lower(part, self.choose(part, variant if parts else None, part_id), part_id)
        return launches
