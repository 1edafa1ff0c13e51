"""A variant is one kernel, with its tile sizes, for a kind of op."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from gcompute.core import View
from gcompute.ir.ops import Op, Sliding
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.profile import Profile
from gcompute.kernels.weights import Rows, WeightLayout

SOFTWARE_LANES = 16  # invocations that a small CPU runs at once


class Variant(ABC):
    @property
    def family(self) -> str:
        """The kernels that calibration times and checks together; empty if it does not."""
        return ""

    @property
    @abstractmethod
    def name(self) -> str: ...

    def why_unsupported(self, op: Any, profile: Profile) -> str | None:
        """Why this variant cannot run the op, if it cannot."""
        return None

    def is_candidate(self, op: Any, profile: Profile) -> bool:
        """Whether it may be a default, or be timed by tuning. One that would spill registers runs only by name."""
        return True

    def needs_fast_math(self, op: Any) -> bool:
        """Whether it rounds to 16 bits within a sum, or lets rounding errors cross between outputs."""
        return False

    def layout(self, op: Any, profile: Profile) -> WeightLayout:
        """How it wants its weights."""
        return Rows()

    def buffer_usage(self, op: Any, profile: Profile) -> float:
        """The size of its own buffers, as a multiple of their limit. Above 1, the op is split first."""
        w = op.w if isinstance(op, Sliding) else None
        return self.layout(op, profile).max_bytes(w) / profile.binding_capacity if w and w.is_constant else 0

    @abstractmethod
    def build(self, op: Any, profile: Profile) -> Sequence[Launch | Op]:
        """Launches, and simpler ops, that do the work in this order."""


def why_refused(variant: Variant, op: Op, profile: Profile) -> str | None:
    if variant.family in profile.faulty:
        return f"calibration found the {variant.family} kernels wrong on this driver"
    return variant.why_unsupported(op, profile)


def supported[V: Variant](variants: Iterable[V], op: Op, profile: Profile, fast_math: bool = False) -> list[V]:
    """Those that can run the op on the device, and that need no fast math unless it is allowed."""
    return [v for v in variants if (fast_math or not v.needs_fast_math(op)) and not why_refused(v, op, profile)]


def candidates[V: Variant](variants: Collection[V], op: Op, profile: Profile) -> Collection[V]:
    """Those that are candidates on the device; or all, if none is."""
    return [variant for variant in variants if variant.is_candidate(op, profile)] or variants


def texels(view: View) -> int:
    """How many texels the last axis touches."""
    return (view.offset % 4 + view.shape[-1] + 3) // 4


def why_group_too_large(invocations: int, shared: Iterable[Shared], profile: Profile) -> str | None:
    limits, shared_bytes = profile.limits, sum(array.nbytes for array in shared)
    if invocations > limits.invocations:
        return f"it needs {invocations} invocations a group, and the device allows {limits.invocations}"
    if shared_bytes > limits.shared_bytes:
        return f"it needs {shared_bytes} bytes of shared memory, and the device has {limits.shared_bytes}"
    return None
