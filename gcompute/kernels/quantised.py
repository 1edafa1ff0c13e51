"""Kernels for convolutions and products of bytes. Weights stay bytes on every device."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from gcompute.core.dtypes import INT8, INT32
from gcompute.core.geometry import ceil_div
from gcompute.core.views import View
from gcompute.ir.problems.convolution import ByteConvolution
from gcompute.kernels.gemm import Direct, blocks, product_grid, product_launch
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant, suited, texels
from gcompute.kernels.weights import Columns, Rows, WeightLayout
from gcompute.kernels.window import bind_slides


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
class Bytes(Variant):
    """An invocation makes `pixels` x `width` texels."""

    pixels: int
    width: int

    @property
    def name(self) -> str:
        return f"bytes_{self.pixels}x{self.width}"

    def suits(self, problem: ByteConvolution, profile: Profile) -> bool:
        if profile.few_registers:
            return Direct(self.pixels, self.width).suits(problem, profile)
        return profile.on_cpu or self in _HARDWARE

    def layout(self, problem: ByteConvolution, profile: Profile) -> WeightLayout:
        return Columns(self.width) if profile.on_cpu else Rows()

    def build(self, problem: ByteConvolution, profile: Profile) -> list[Launch]:
        layout = self.layout(problem, profile)
        w = layout.packed(_in_words(problem.w), profile)
        launch = product_launch("conv_bytes.comp", problem, profile, profile.heavy_group)
        launch.constants |= {
            "block_pixels": self.pixels,
            "block_texels": self.width,
            "packed_dots": profile.packed_dots,
        }
        launch.constants["lanes"] = min(problem.terms, 4)
        if profile.packed_dots:
            launch.extensions.add("GL_EXT_integer_dot_product")
        bind_slides(launch, problem, problem.slides)
        launch.bind_weights(w)
        launch.expression("zero", problem.zero, problem.outer)
        launch.finish(problem)
        launch.parameters["w_skip"] = w.strides[-2] // 4 - self.width if isinstance(layout, Columns) else 0
        launch.parameters["taps"], launch.turns = problem.taps, problem.taps * texels(problem.x)
        launch.space("window", [slide.window for slide in problem.slides.values()])
        return [launch.grid(product_grid(problem, self.pixels, self.width))]


_SOFTWARE = Bytes(1, 4), Bytes(4, 2), Bytes(7, 4)
_HARDWARE = Bytes(8, 2), Bytes(4, 2), Bytes(2, 1), Bytes(1, 1)  # largest first
VARIANTS = tuple(dict.fromkeys((*_SOFTWARE, *_HARDWARE)))


def default(problem: ByteConvolution, profile: Profile, allowed: Collection[Variant]) -> Variant:
    if profile.on_cpu:
        return min(_SOFTWARE, key=lambda variant: Direct(variant.pixels, variant.width).cost(problem))
    roomy = suited(_HARDWARE if profile.tiles else _HARDWARE[1:], problem, profile)
    fitting = [v for v in roomy if v.pixels <= problem.pixels and v.width <= texels(problem.out)]
    return next((v for v in fitting if blocks(problem, v.pixels, v.width) >= profile.busy_threads), fitting[-1])
