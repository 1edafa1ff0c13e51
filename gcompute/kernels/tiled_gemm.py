"""Tiled convolution on plain multiply-adds."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

from gcompute.core import INT8, Result
from gcompute.core.geometry import ceil_div, round_up
from gcompute.ir.ops import Convolution, Op
from gcompute.kernels.cost_model import Work
from gcompute.kernels.launch import INTEGER_DOTS, Launch, Shared, glsl_type
from gcompute.kernels.producers import Operands
from gcompute.kernels.profile import Profile
from gcompute.kernels.tiles import Geometry, Tiled
from gcompute.kernels.weights import ReductionRows, WeightLayout, WordRows
from gcompute.kernels.words import in_words


def _takes_dots(conv: Convolution, profile: Profile) -> bool:
    """Whether it multiplies four bytes at once, and so goes four times as deep in an iteration."""
    return profile.packed_dots and conv.x.dtype.itemsize == 1 and conv.w.dtype == INT8 and conv.w.is_constant


@dataclass(frozen=True)
class TiledGemm(Tiled):
    """A group computes `pixels` x `filters`, summing `depth` products an iteration. Each invocation keeps a `block`."""

    template: ClassVar[str] = "conv_tiled.comp"
    family = "tiled"

    pixels: int
    filters: int
    depth: int
    block: tuple[int, int]  # pixels, texels
    k_splits: int = 1  # split-K within the group: this many invocations share each block's sum

    @property
    def name(self) -> str:
        return f"tiled_{self.pixels}x{self.filters}"

    def _block(self, profile: Profile) -> tuple[int, int]:
        """Where registers are short, twice as many invocations each keep half, if all have a part in the loading."""
        rows = self.block[0]
        can_halve = self.pixels * self.k_splits <= rows * self.depth
        return (rows, 1) if profile.few_registers and can_halve else self.block

    def is_candidate(self, op: Op, profile: Profile) -> bool:
        """A tile whose height is no power of two leaves threads idle as it loads, so it must save padding."""
        pixels = Operands.of(op).conv.pixels
        if self.pixels.bit_count() > 1 and round_up(pixels, self.pixels) > 0.95 * round_up(pixels, 128):
            return False
        return super().is_candidate(op, profile) and (not profile.few_registers or self._block(profile) == (4, 1))

    def geometry(self, conv: Convolution, profile: Profile) -> Geometry:
        invocations = self.pixels * self.filters // 4 // math.prod(self._block(profile)) * self.k_splits
        unit = 4 if _takes_dots(conv, profile) else 1
        return Geometry(self.pixels, self.filters, self.depth * unit, invocations, unit)

    def arrangement(self, conv: Convolution, profile: Profile) -> tuple[Shared, dict[str, Hashable]]:
        x_pitch = self.pixels + 1  # so that an invocation's neighbours store to other banks
        w_start = self.depth // 4 * x_pitch
        rows, columns = self._block(profile)
        exchanged_rows = rows // 2 if rows > 4 else rows  # at a time, so that the sums need no more memory than x and w
        sums = self.k_splits * self.pixels // rows * exchanged_rows * self.filters // 4 if self.k_splits > 1 else 0
        tile = Shared("tile", glsl_type(conv.result), max(w_start + self.depth * self.filters // 4, sums))
        sizes = {"TM": rows, "TV": columns, "WK": self.k_splits, "exchanged_rows": exchanged_rows}
        return tile, {**sizes, "x_pitch": x_pitch, "w_start": w_start}

    def arithmetic(self, conv: Convolution, profile: Profile) -> Work:
        rows, columns = self._block(profile)
        reads = (rows + 4 * columns) / (16 * rows * columns)  # of shared memory, for each multiply-add
        products, registers = self.pixels * self.filters * self.depth, 48 + 4 * rows * (columns + 1)
        if conv.result is Result.INT and not conv.w.is_constant:  # each byte of weights is found and unpacked apart
            registers += self.depth
        if _takes_dots(conv, profile) and conv.in_channels % 16:  # each word of x is loaded and masked apart
            registers += 4 * self.pixels * self.depth // self.geometry(conv, profile).invocations
        staged = (self.pixels + self.filters) * self.depth / 4
        exchanged = self.k_splits * self.pixels * self.filters / 2 if self.k_splits > 1 else 0  # once, at the end
        iterations = ceil_div(conv.taps * conv.in_channels, self.geometry(conv, profile).depth)
        accesses = products * reads + staged + exchanged / iterations
        return Work(1, 1, 1, multiply_adds=products, shared_loads=accesses, registers=registers)

    def packed_layout(self, conv: Convolution, profile: Profile) -> WeightLayout:
        return (WordRows if _takes_dots(conv, profile) else ReductionRows)(conv.group_axes, conv.taps)

    def bind_packed(self, launch: Launch, conv: Convolution) -> None:
        profile, takes_dots = launch.profile, _takes_dots(conv, launch.profile)
        w = self.packed_layout(conv, profile).packed(in_words(conv) if takes_dots else conv.w, profile)
        launch.bind_weights(w)
        launch.parameters["zero_row"] = w.shape[-2] - 1
        if takes_dots:
            launch.extensions.add(INTEGER_DOTS)


VARIANTS = (
    TiledGemm(128, 128, 16, (8, 2)),
    TiledGemm(64, 64, 16, (4, 2)),
    TiledGemm(128, 32, 16, (4, 2)),
    TiledGemm(40, 128, 32, (10, 2), k_splits=2),
    TiledGemm(32, 64, 64, (8, 2), k_splits=4),
    TiledGemm(32, 32, 64, (4, 2), k_splits=4),
    TiledGemm(16, 16, 128, (4, 1), k_splits=8),
)
