"""The variants for convolutions and products of bytes. On a GPU, weights stay bytes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from gcompute.core import FLOAT32, Expr, Result, View, call
from gcompute.core import expressions as ex
from gcompute.core.dtypes import limits_of
from gcompute.ir.graph import Graph
from gcompute.ir.ops import ByteConvolution, Convolution, Op
from gcompute.kernels import conv, matvec
from gcompute.kernels.cost_model import Work
from gcompute.kernels.gemm import Direct
from gcompute.kernels.launch import INTEGER_DOTS, Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.split_sum import SplitSum
from gcompute.kernels.variant import Variant
from gcompute.kernels.words import in_words

_EXACT_FLOATS = 2**24  # float32 has every whole number up to this
_MIN_FLOAT_PIXELS = 3  # with fewer, reading four times the bytes costs more than multiplying floats saves


@dataclass(frozen=True)
class Bytes(Direct):
    """The same blocks, with four weights to a word."""

    family = ""

    @property
    def name(self) -> str:
        return f"bytes_{self.pixels}x{self.width}"

    def is_candidate(self, op: Convolution, profile: Profile) -> bool:
        if profile.few_registers:
            return super().is_candidate(op, profile)
        return profile.on_cpu or self in _FOR_GPUS

    def work(self, op: Convolution, profile: Profile) -> Work:
        plain = super().work(op, profile)
        words = self.pixels + self.width  # each is a dot product's worth more, to take off the zero point or to unpack
        steps = (
            self.pixels * self.width + self.width if profile.packed_dots else 4 * self.pixels * self.width + 4 * words
        )
        return plain._replace(
            multiply_adds=4 * plain.invocations * steps, loads=plain.invocations * words, family="direct"
        )

    def build(self, op: Convolution, profile: Profile) -> list[Launch]:
        w = self.layout(op, profile).packed(in_words(op), profile)
        launch = self._launch("conv_bytes.comp", op, profile, w, zero=op.inputs["zero"])
        launch.constants |= {"packed_dots": profile.packed_dots, "lanes": min(op.in_channels, 4)}
        if profile.packed_dots:
            launch.extensions.add(INTEGER_DOTS)
        return [launch]


def _largest_sum(op: ByteConvolution) -> int:
    """A bound on any partial sum. A centred byte reaches 255 at most from its lowest to its highest value."""
    w = op.w.unbroadcast()
    summed = (*op.slides, w.rank - 2)

    def heaviest_sign() -> int:
        values = np.broadcast_to(w.array(), [op.w.shape[a] if a in summed else n for a, n in enumerate(w.shape)])
        positive, negative = (keep(values, 0).sum(summed, np.int64) for keep in (np.maximum, np.minimum))
        return int(max(positive.max(), -negative.min()))

    low, high = limits_of(op.x.dtype)
    return (high - low) * w.derived(("heaviest", summed, op.taps, op.in_channels), heaviest_sign)


def _of_floats(epilogue: Expr) -> Expr:
    """For whole sums that come as floats. Most epilogues start by making floats of them."""
    converted = [node for node in ex.operations(epilogue) if node.name == "to_float" and node.args[0] is Result.INT]
    return ex.substitute(epilogue, {Result.INT: call("to_int", Result.FLOAT), **dict.fromkeys(converted, Result.FLOAT)})


class InFloats(Variant):
    """A CPU multiplies floats three times as fast as integers. Sums are cut short enough that they stay exact."""

    name = "in_floats"

    def is_candidate(self, op: ByteConvolution, profile: Profile) -> bool:
        return profile.on_cpu

    def build(self, op: ByteConvolution, profile: Profile) -> Sequence[Op]:
        if _largest_sum(op) > _EXACT_FLOATS:
            parts = op.sequential_parts()
            assert parts
            return [made for part in parts for made in self.build(part, profile)]  # type: ignore[arg-type]
        graph, zero = Graph(), ex.map_views(op.zero, View.unbroadcast)
        x = graph.copy(call("to_float", call("sub", op.x, zero)), View.new(op.x.shape, FLOAT32))
        w = op.w.unbroadcast()
        w = w.transformed("floats", w.shape, FLOAT32, np.asarray).broadcast(op.w.shape)
        return [*graph.ops, op.plain(x=x, w=w, epilogue=_of_floats(op.epilogue), exact=True)]


DIRECT = Bytes(1, 4), Bytes(4, 2), Bytes(7, 4), Bytes(8, 2), Bytes(2, 1), Bytes(1, 1)
_FOR_CPUS, _FOR_GPUS, _IN_FLOATS = DIRECT[:3], (DIRECT[1], *DIRECT[3:]), InFloats()
_SPLIT_SUM = SplitSum((*conv.TILED, *_FOR_GPUS, *matvec.FOR_GPUS))
VARIANTS = *DIRECT, *conv.TILED, *matvec.FOR_GPUS, _SPLIT_SUM, _IN_FLOATS


def default(op: ByteConvolution, profile: Profile, allowed: Collection[Variant]) -> Variant:
    if profile.vector_loads and op.pixels >= _MIN_FLOAT_PIXELS:
        return _IN_FLOATS
    if profile.on_cpu:
        return min(_FOR_CPUS, key=lambda variant: variant.cost(op))
    seconds = _SPLIT_SUM.estimates(op, profile, allowed)
    return min(seconds, key=seconds.__getitem__, default=Bytes(1, 1))
