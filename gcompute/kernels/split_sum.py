"""Split-K across groups, for a convolution with too few outputs to fill a GPU."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from gcompute.ir.ops import Convolution, Op
from gcompute.kernels.cost_model import Work
from gcompute.kernels.gemm import Modelled, blocks, works
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant, supported

_MIN_CHANNELS = 32  # of a part
_ADDING_WAITS = 3  # for memory, in the reduction
_COUNTS = 2, 3, 4, 6, 8, 12, 16, 24, 32


@dataclass(frozen=True, eq=False)
class SplitSum(Variant):
    """Parts of the input channels go in parallel, through one of `kernels`, and then a reduction adds them."""

    kernels: tuple[Modelled, ...]

    name = "split_sum"

    def why_unsupported(self, op: Convolution, profile: Profile) -> str | None:
        return "it needs at least 128 input channels a group" if op.in_channels < 128 else None

    def estimates(self, op: Convolution, profile: Profile, allowed: Collection[Variant]) -> dict[Variant, float]:
        """The cost model's seconds for each of its kernels, and for itself, if they are allowed and are candidates."""
        allowed = set(allowed)
        asked = works([variant for variant in self.kernels if variant in allowed], op, profile)
        seconds = {variant: profile.cost_model.seconds(work) for variant, work in asked.items()}
        if self in allowed and (split := self.seconds_by_count(op, profile, asked)):
            seconds[self] = min(split.values())
        return seconds

    def seconds_by_count(self, op: Convolution, profile: Profile, asked: Mapping[Variant, Work]) -> dict[int, float]:
        """The estimate for each number of parts that is worth trying: none, if the GPU is full already."""
        model, seconds = profile.cost_model, {}
        exact = [work for variant, work in asked.items() if not variant.needs_fast_math(op)]
        most = min(op.in_channels // _MIN_CHANNELS, 2 * profile.busy_threads // blocks(op, 4, 2))
        for count in (count for count in _COUNTS if exact and count <= most):
            products = min(model.seconds(work.split(count)) for work in exact)
            leftover = products if op.in_channels % (4 * count) else 0  # takes a dispatch of its own
            partial_bytes = 2 * 4 * count * op.out.size  # written and read again, mostly within the cache
            adding = model.dispatch_seconds + partial_bytes / (model.cores * model.cached_bytes_a_second)
            seconds[count] = products + leftover + adding + _ADDING_WAITS * model.iteration_seconds
        return seconds

    def build(self, op: Convolution, profile: Profile) -> list[Op]:
        seconds = self.seconds_by_count(op, profile, works(supported(self.kernels, op, profile), op, profile))
        return op.split_k(min(seconds, key=seconds.__getitem__, default=2))
