"""Tiled convolution on cooperative matrices."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gcompute.core import INT8, Shape
from gcompute.core.dtypes import name_of
from gcompute.ir.ops import BlockedProduct, ByteConvolution, Convolution, Op
from gcompute.kernels.cost_model import Work
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.matrices import fragment_shape, use_matrices
from gcompute.kernels.producers import Operands
from gcompute.kernels.profile import Profile
from gcompute.kernels.tiles import Geometry, Tiled, is_prepacked
from gcompute.kernels.variant import texels
from gcompute.kernels.weights import FilterRows, WeightLayout
from gcompute.passes.ops.precision import HIGHEST_PEAK, LOWEST_PEAK


def _factors(conv: Convolution) -> np.dtype:
    """What the matrices hold. Unsigned bytes are made signed."""
    return INT8 if isinstance(conv, ByteConvolution) else conv.x.dtype


def _fragment(conv: Convolution, profile: Profile) -> Shape | None:
    """Blocked weights are rounded to x's dtype, so they must be within its range."""
    factors = _factors(conv)
    fits = LOWEST_PEAK <= conv.peak <= HIGHEST_PEAK / 2 if isinstance(conv, BlockedProduct) else conv.w.dtype == factors
    return fragment_shape(factors, profile, b_in_rows=not is_prepacked(conv)) if fits else None


@dataclass(frozen=True)
class MatrixGemm(Tiled):
    """A grid of `subgroups`, each taking a grid of `fragments` an iteration. Both are (pixels, filters, depth).

    Its name gives the tile's size with fragments of 16x16. A device with smaller ones gets a smaller tile.
    """

    template: ClassVar[str] = "conv_matrix.comp"
    family = "matrix"

    subgroups: tuple[int, int, int]
    fragments: tuple[int, int, int]

    @property
    def name(self) -> str:
        pixels, filters = (16 * self.subgroups[i] * self.fragments[i] for i in range(2))
        return "matrix" if pixels == filters == 64 else f"matrix_{pixels}x{filters}"

    def _shape(self, conv: Convolution, profile: Profile) -> Shape:
        shape = _fragment(conv, profile)
        assert shape
        return shape

    def _grids(self, conv: Convolution, profile: Profile) -> tuple[Shape, Shape]:
        """Of the group's subgroups, and of a subgroup's fragments.

        With few registers, a subgroup keeps at most 2x2 fragments and takes one step an iteration. More subgroups
        make up for that, and for small fragments.
        """
        if not profile.few_registers:
            return self.subgroups, self.fragments
        (height, width, _), (down, across, deep) = self._shape(conv, profile), self.subgroups
        rows, columns = min(self.fragments[0], 2), min(self.fragments[1], 2)
        down, across = down * self.fragments[0] // rows, across * self.fragments[1] // columns
        return (down * 16 // height, across * 16 // width, deep), (rows, columns, 1)

    def why_unsupported(self, op: Op, profile: Profile) -> str | None:
        conv = Operands.of(op).conv
        if not _fragment(conv, profile):
            return f"it needs Vulkan cooperative matrices of {conv.x.dtype.name} inputs and {conv.w.dtype.name} weights"
        return super().why_unsupported(op, profile)

    def geometry(self, conv: Convolution, profile: Profile) -> Geometry:
        grid, fragments = self._grids(conv, profile)
        pixels, filters, depth = map(math.prod, zip(grid, fragments, self._shape(conv, profile), strict=True))
        invocations = math.prod(grid) * profile.limits.subgroup_size
        return Geometry(pixels, filters, depth, invocations, unit=4 // conv.x.dtype.itemsize)

    def arrangement(self, conv: Convolution, profile: Profile) -> tuple[Shared, dict[str, Hashable]]:
        """Every row has a spare unit, so that a fragment's rows lie in different banks."""
        tile, shape = self.geometry(conv, profile), self._shape(conv, profile)
        grid, fragments = self._grids(conv, profile)
        x_pitch = tile.depth // (4 * tile.unit) + 1
        w_rows, w_pitch = (
            (tile.filters, x_pitch) if is_prepacked(conv) else (tile.depth, tile.filters // (4 * tile.unit) + 1)
        )
        direct = is_prepacked(conv) and grid[0] == fragments[0] == 1
        w_rows = 0 if direct else w_rows
        sum_pitch = fragments[1] * shape[1] // 4 + 1
        length = max(tile.pixels * x_pitch + w_rows * w_pitch, math.prod(grid) * shape[0] * sum_pitch)
        names = ("WM", "WN", "WK", "RM", "RN", "RK", "FM", "FN", "FK")
        return Shared("tile", "uvec4", length), {
            **dict(zip(names, (*grid, *fragments, *shape), strict=True)),
            **{"x_pitch": x_pitch, "w_start": tile.pixels * x_pitch, "w_tile_pitch": w_pitch, "sum_pitch": sum_pitch},
            "direct": direct,
            "factors": name_of(_factors(conv)),
        }

    def arithmetic(self, conv: Convolution, profile: Profile) -> Work:
        tile, (rows, columns, _) = self.geometry(conv, profile), self._grids(conv, profile)[1]
        height, width, _ = self._shape(conv, profile)
        reads = (rows + columns) / (rows * columns)  # fragments from shared memory, for each product
        registers = 64 + height * width * rows * columns // profile.limits.subgroup_size
        if isinstance(conv, BlockedProduct):  # words, scales and zero points are in flight beside the units of x
            registers += 24 + 5 * tile.pixels * tile.depth // (4 * tile.unit * tile.invocations)
        products = tile.pixels * tile.filters * tile.depth * (0.5 + reads)
        return Work(1, 1, 1, matrix_multiply_adds=products, registers=registers)

    def packed_layout(self, conv: Convolution, profile: Profile) -> WeightLayout:
        return FilterRows(conv.group_axes, conv.taps)

    def bind_packed(self, launch: Launch, conv: Convolution) -> None:
        w = self.packed_layout(conv, launch.profile).packed(conv.w, launch.profile)
        width = 4 // w.dtype.itemsize
        launch.bind("w", w, normal=True, width=width, reading="read")
        launch.parameters["zero_unit"] = (w.shape[-1] * w.dtype.itemsize - FilterRows.ZERO_BYTES) // 16

    def result_width(self, launch: Launch, conv: Convolution) -> int:
        return launch.width_for([conv.out], texels(conv.out), max_width=self._shape(conv, launch.profile)[1] // 4)

    def build(self, op: Op, profile: Profile) -> list[Launch]:
        (launch,), (conv, producer) = super().build(op, profile), Operands.of(op)
        use_matrices(launch, _factors(conv))
        if producer:  # its values are rounded to 16 bits here, as they would be in memory
            launch.watch("produced", producer.out)
        return [launch]


VARIANTS = (
    MatrixGemm((2, 2, 1), (4, 4, 2)),
    MatrixGemm((2, 2, 1), (4, 2, 2)),
    MatrixGemm((2, 2, 1), (2, 2, 4)),
    MatrixGemm((4, 1, 1), (2, 2, 2)),
    MatrixGemm((2, 1, 2), (2, 2, 2)),
    MatrixGemm((1, 1, 4), (2, 2, 2)),
    MatrixGemm((1, 1, 6), (1, 2, 4)),
)
