"""Convolution as an implicit matrix product: its grid, and the variants that need no shared memory."""

import math
from abc import abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from gcompute.core import Expr, Result, Shape, View
from gcompute.core.geometry import ceil_div
from gcompute.ir.ops import Convolution, StridedProduct
from gcompute.kernels.cost_model import Work
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import SOFTWARE_LANES, Variant, texels
from gcompute.kernels.weights import Columns, Rows, WeightLayout
from gcompute.kernels.window import bind_slides


def product_launch(template: str, op: Convolution, profile: Profile, group: int) -> Launch:
    slid, pixel_axes = tuple(op.slides), op.pixel_axes
    launch = Launch(template, op, profile, group, slid=slid, padded=slid if op.is_padded else ())
    launch.constants |= {
        "group_axes": op.group_axes,
        "pixel_axes": pixel_axes,
        "strided": isinstance(op, StridedProduct),
    }
    launch.parameters |= {"pixels": op.pixels, "channels": op.in_channels}
    launch.space("pixel_size", [op.out.shape[a] for a in pixel_axes])
    return launch


def product_grid(op: Convolution, pixels: int, width: int) -> Shape:
    groups = (op.out.shape[a] for a in op.group_axes)
    return (*groups, ceil_div(op.pixels, pixels), ceil_div(texels(op.out), width))


def blocks(op: Convolution, pixels: int, width: int) -> int:
    """How many blocks of `pixels` x `width` texels cover the output."""
    return math.prod(product_grid(op, pixels, width))


class Modelled(Variant):
    """A variant whose time on a GPU the cost model can estimate."""

    @abstractmethod
    def work(self, op: Any, profile: Profile) -> Work: ...


def works(variants: Iterable[Modelled], op: Convolution, profile: Profile) -> dict[Variant, Work]:
    """Of those that are candidates for the op."""
    return {variant: variant.work(op, profile) for variant in variants if variant.is_candidate(op, profile)}


def fastest(
    variants: Iterable[Modelled], op: Convolution, profile: Profile, allowed: Collection[Variant]
) -> Variant | None:
    """By the cost model, among those that are allowed and are candidates."""
    asked = works([variant for variant in variants if variant in allowed], op, profile)
    return min(asked, key=lambda variant: profile.cost_model.seconds(asked[variant]), default=None)


@dataclass(frozen=True)
class Direct(Modelled):
    """An invocation computes `pixels` x `width` texels, reading straight from memory."""

    pixels: int
    width: int

    family = "direct"

    @property
    def name(self) -> str:
        return f"direct_{self.pixels}x{self.width}"

    def is_candidate(self, op: Convolution, profile: Profile) -> bool:
        """Blocks of over four pixels are for CPUs. A GPU's compiler may never finish one."""
        size = self.pixels * self.width
        columns = self.width if op.result is Result.INT else 1  # of weights: compilers unpack all bytes first
        held = size + self.pixels + 4 * columns  # texels of sums, of x and of weights
        positions = 3 * size if op.slides and size > 2 else 0  # in the window, and whether they are inside x
        return profile.on_cpu or (self.pixels <= 4 and 16 + 4 * held + positions <= profile.registers)

    def cost(self, op: Convolution) -> float:
        """A software driver's time, counted in loads. Multiplying a texel by a 4x4 matrix costs about one."""
        size = self.pixels * self.width
        tap = self.pixels * (texels(op.x) + 0.3 * len(op.slides))
        tap += op.in_channels * (self.width + 0.27 * size)
        batches = ceil_div(blocks(op, self.pixels, self.width), SOFTWARE_LANES)
        streaming = op.w.unbroadcast().size / 16  # weights come from main memory
        return batches * (4 + op.taps * tap + 4 * size) + streaming

    def work(self, op: Convolution, profile: Profile) -> Work:
        group, size, loads = profile.heavy_group, self.pixels * self.width, self.pixels + 4 * self.width
        columns = min(ceil_div(texels(op.out), self.width), group)  # of blocks, in a group
        rows = ceil_div(group, columns)
        return Work(
            ceil_div(blocks(op, self.pixels, self.width), group),
            group,
            op.taps * texels(op.x),
            multiply_adds=group * 16 * size,
            loads=group * loads,
            loaded_bytes=4 * (rows * self.pixels + 4 * columns * self.width) * op.x.dtype.itemsize,
            registers=32 + 4 * (size + loads),
            memory_bytes=op.nbytes,
            family=self.family,
        )

    def layout(self, op: Convolution, profile: Profile) -> WeightLayout:
        return Columns(self.width) if profile.on_cpu and op.w.is_constant else Rows()

    def build(self, op: Convolution, profile: Profile) -> list[Launch]:
        w = self.layout(op, profile).packed(op.w, profile)
        launch, masked = self._launch("conv_direct.comp", op, profile, w), not op.w.is_constant
        launch.constants |= {"masked": masked, "whole_texels": masked or op.in_channels >= 4}
        launch.constants["odd_channels"] = 0 if masked else op.in_channels % 4
        return [launch]

    def _launch(self, template: str, op: Convolution, profile: Profile, w: View, **operands: Expr) -> Launch:
        """`w` is the weights in this variant's layout."""
        launch = product_launch(template, op, profile, profile.heavy_group)
        bind_slides(launch, op, op.slides)
        launch.bind_weights(w)
        for name, operand in operands.items():
            launch.expression(name, operand, op.outer)
        launch.finish(op)
        in_columns = isinstance(self.layout(op, profile), Columns)
        launch.parameters["w_skip"] = w.strides[-2] // 4 - self.width if in_columns else 0
        launch.constants |= {"block_pixels": self.pixels, "block_texels": self.width}
        launch.parameters["taps"], launch.iterations = op.taps, op.taps * texels(op.x)
        launch.space("window", [slide.window for slide in op.slides.values()])
        return launch.grid(product_grid(op, self.pixels, self.width))
