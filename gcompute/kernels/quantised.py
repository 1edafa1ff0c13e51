"""Kernels for convolutions and products of bytes. Weights stay bytes on every device."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from gcompute.core import INT8, INT32, View
from gcompute.core.geometry import ceil_div
from gcompute.ir.ops import ByteConvolution, Convolution
from gcompute.kernels.gemm import Direct, largest_to_fill
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant


def _in_words(w: View) -> View:
    """(..., C, K) as (..., C / 4, K): a word holds four channels of one filter."""
    source = w.unbroadcast()
    *leading, channels, filters = (*source.shape[:-2], *w.shape[-2:])
    shape = *leading, ceil_div(channels, 4), filters

    def pack(values: np.ndarray) -> np.ndarray:
        padded = np.zeros((*leading, filters, 4 * shape[-2]), INT8)
        padded[..., :channels] = values.swapaxes(-1, -2)
        return padded.view(INT32).swapaxes(-1, -2)

    return source.transformed(("words", channels), shape, INT32, pack).broadcast((*w.shape[:-2], *shape[-2:]))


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

    def build(self, op: Convolution, profile: Profile) -> list[Launch]:
        w = self.layout(op, profile).packed(_in_words(op.w), profile)
        launch = self._launch("conv_bytes.comp", op, profile, w, zero=op.inputs["zero"])
        launch.constants |= {"packed_dots": profile.packed_dots, "lanes": min(op.in_channels, 4)}
        if profile.packed_dots:
            launch.extensions.add("GL_EXT_integer_dot_product")
        return [launch]


_FOR_CPUS = Bytes(1, 4), Bytes(4, 2), Bytes(7, 4)
_FOR_GPUS = Bytes(8, 2), Bytes(4, 2), Bytes(2, 1), Bytes(1, 1)  # largest first
VARIANTS = tuple(dict.fromkeys((*_FOR_CPUS, *_FOR_GPUS)))


def default(op: ByteConvolution, profile: Profile, allowed: Collection[Variant]) -> Variant:
    if profile.on_cpu:
        return min(_FOR_CPUS, key=lambda variant: variant.cost(op))
    return largest_to_fill(_FOR_GPUS if profile.large else _FOR_GPUS[1:], op, profile)
