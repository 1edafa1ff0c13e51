"""Split-K across groups, for a convolution with too few outputs to fill a GPU."""

from collections.abc import Iterable
from dataclasses import dataclass

from gcompute.core.geometry import ceil_div
from gcompute.ir.ops import Convolution, Op
from gcompute.kernels.cost_model import Work
from gcompute.kernels.gemm import Modelled, blocks, works
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant

_MIN_CHANNELS = 32  # of a part
_COUNTS = 2, 3, 4, 6, 8, 12, 16, 24, 32


@dataclass(frozen=True, eq=False)
class SplitSum(Variant):
    """Parts of the input channels go in parallel, through one of `kernels`, and then a reduction adds them."""

    kernels: tuple[Modelled, ...]

    name = "split_sum"

    def why_unsupported(self, op: Convolution, profile: Profile) -> str | None:
        return "it needs at least 128 input channels a group" if op.in_channels < 128 else None

    def seconds_by_count(self, op: Convolution, profile: Profile, unsplit: Iterable[Work]) -> dict[int, float]:
        """The estimate for each number of parts that is worth trying: none, if the GPU is full already."""
        model, unsplit, seconds = profile.cost_model, list(unsplit), {}
        most = min(op.in_channels // _MIN_CHANNELS, 2 * profile.busy_threads // blocks(op, 4, 2))
        for count in (count for count in _COUNTS if count <= most):
            partial_bytes = 4 * count * op.out.size
            products = min(model.seconds(_in_parts(work, count, partial_bytes)) for work in unsplit)
            leftover = products if op.in_channels % (4 * count) else 0  # takes a dispatch of its own
            seconds[count] = products + leftover + model.streaming_seconds(partial_bytes)
        return seconds

    def build(self, op: Convolution, profile: Profile) -> list[Op]:
        seconds = self.seconds_by_count(op, profile, works(self.kernels, op, profile).values())
        return op.split_k(min(seconds, key=seconds.__getitem__, default=2))


def _in_parts(work: Work, count: int, partial_bytes: int) -> Work:
    iterations, memory_bytes = ceil_div(work.iterations, count), work.memory_bytes + partial_bytes
    return work._replace(groups=count * work.groups, iterations=iterations, memory_bytes=memory_bytes)
