"""Convolution in groups that each take a tile of pixels through one panel of weights, with no shared memory."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from gcompute.core import FLOAT16, Result
from gcompute.core.geometry import ceil_div
from gcompute.ir.ops import Convolution, Op, Window
from gcompute.kernels.cost_model import Work
from gcompute.kernels.gemm import blocks, product_grid, product_launch
from gcompute.kernels.launch import SUBGROUP_BROADCAST, Launch
from gcompute.kernels.producers import Operands, bind_producer
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant, texels
from gcompute.kernels.weights import Panels
from gcompute.kernels.window import bind_slides


class Arrangement(NamedTuple):
    """A group is `rows` x `columns` invocations, and each keeps `pixels` x `width` texels."""

    rows: int
    columns: int
    pixels: int
    width: int

    @property
    def tile(self) -> tuple[int, int]:
        """A group's pixels and texels."""
        return self.rows * self.pixels, self.columns * self.width


class PanelGemm(Variant):
    @abstractmethod
    def arrangement(self, profile: Profile) -> Arrangement: ...

    def why_unsupported(self, op: Op, profile: Profile) -> str | None:
        return None if Operands.of(op).conv.w.is_constant else "it needs constant weights"

    def buffer_usage(self, op: Op, profile: Profile) -> float:
        return super().buffer_usage(Operands.of(op).conv, profile)

    def _launch(self, template: str, conv: Convolution, profile: Profile, depth: int) -> Launch:
        """Without its operands or grid. An iteration takes `depth` channels."""
        rows, columns, pixels, width = self.arrangement(profile)
        iterations, rest = divmod(conv.in_channels, depth)
        launch = product_launch(template, conv, profile, rows * columns)
        launch.constants |= {"rows": rows, "columns": columns, "block_pixels": pixels, "block_texels": width}
        launch.constants |= {"depth": depth, "looped": iterations > 0, "rest": rest}
        launch.parameters |= {"taps": conv.taps, "whole_texels": iterations * depth // 4}
        launch.space("window", [slide.window for slide in conv.slides.values()])
        launch.iterations = conv.taps * ceil_div(conv.in_channels, depth)
        return launch


@dataclass(frozen=True)
class Broadcast(PanelGemm):
    """For GPUs: a group lies over pixels, so that its lanes share the weights. Its tile has 32 filters."""

    pixels: int
    width: int
    rows: int
    kind: str = "broadcast"  # or "subgroup", whose lanes pass weights round; or "packed", which multiplies in float16

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.pixels}x{self.width}"

    @property
    def family(self) -> str:
        return self.kind

    @property
    def depth(self) -> int:
        return 16 if self.kind == "packed" else 4

    def arrangement(self, profile: Profile) -> Arrangement:
        return Arrangement(self.rows, 8 // self.width, self.pixels, self.width)

    def why_unsupported(self, op: Op, profile: Profile) -> str | None:
        conv, limits = Operands.of(op).conv, profile.limits
        if self.kind == "subgroup" and not (limits.subgroup_broadcast and limits.subgroup_size >= self.width):
            return f"it needs subgroups of at least {self.width} lanes"
        if self.kind == "packed" and not (profile.native_half and conv.x.dtype == conv.w.dtype == FLOAT16):
            return "it needs float16 inputs and weights, and a GPU with float16 arithmetic"
        return super().why_unsupported(op, profile)

    def needs_fast_math(self, op: Op) -> bool:
        return self.kind == "packed"

    def is_candidate(self, op: Op, profile: Profile) -> bool:
        return not profile.on_cpu and self._registers(op) <= profile.registers

    def _registers(self, op: Op) -> int:
        conv, producer = Operands.of(op)
        columns = self.width if conv.result is Result.INT else 1  # of weights: compilers unpack all bytes first
        loads = 3 * min(producer.taps, 9) if isinstance(producer, Window) else 0
        return 20 + 4 * (self.pixels * (self.width + 1) + 4 * columns) + loads

    def work(self, op: Op, profile: Profile) -> Work:
        conv, producer = Operands.of(op)
        arrangement = rows, columns, pixels, width = self.arrangement(profile)
        depth = self.depth
        group, loads = rows * columns, pixels * depth // 4
        instructions = 4 * pixels * width * min(depth, conv.in_channels) * (0.6 if self.kind == "packed" else 1)
        instructions += 8 * loads + 2 * depth * width
        x_bytes = rows * pixels * depth * conv.x.dtype.itemsize
        if isinstance(producer, Window):
            instructions += 12 * loads * (producer.taps + 2)
            x_bytes *= min(producer.taps, 4)  # neighbours' taps meet in the nearest cache
        return Work(
            blocks(conv, *arrangement.tile),
            group,
            conv.taps * ceil_div(conv.in_channels, depth),
            multiply_adds=group * instructions,
            loaded_bytes=x_bytes + 4 * columns * width * depth * conv.w.dtype.itemsize,
            registers=self._registers(op),
            memory_bytes=op.nbytes,
        )

    def layout(self, op: Op, profile: Profile) -> Panels:
        conv = Operands.of(op).conv
        return Panels(conv.group_axes, conv.taps, self.arrangement(profile).tile[1])

    def build(self, op: Op, profile: Profile) -> list[Launch]:
        conv, producer = Operands.of(op)
        launch = self._launch("conv_broadcast.comp", conv, profile, self.depth)
        launch.constants |= {"subgroups": self.kind == "subgroup", "halves": self.kind == "packed", "producer": ""}
        if producer:
            bind_producer(launch, producer)
        else:
            bind_slides(launch, conv, conv.slides)
        if self.kind == "subgroup":
            launch.extensions.add(SUBGROUP_BROADCAST)
        w = self.layout(conv, profile).packed(conv.w, profile)
        launch.bind_weights(w, width=1 if self.kind == "subgroup" else launch.width_for([w], self.width))
        launch.name_group_steps(conv.group_axes)
        launch.finish(conv)
        return [launch.grid(product_grid(conv, *self.arrangement(profile).tile), item_is_group=True)]


@dataclass(frozen=True)
class Simd(PanelGemm):
    """For lavapipe: a subgroup is a CPU's vector, over `rows` pixels and as many texels of filters as that leaves."""

    pixels: int
    rows: int = 1

    family = "simd"

    @property
    def name(self) -> str:
        """A group's pixels and texels, where a vector has eight lanes."""
        return f"simd_{self.rows * self.pixels}x{8 // self.rows}"

    def arrangement(self, profile: Profile) -> Arrangement:
        return Arrangement(self.rows, profile.limits.subgroup_size // self.rows, self.pixels, 1)

    def why_unsupported(self, op: Op, profile: Profile) -> str | None:
        if not (profile.limits.pointers and profile.limits.subgroup_broadcast and profile.limits.subgroup_size):
            return "it needs lavapipe"
        return super().why_unsupported(op, profile)

    def layout(self, op: Convolution, profile: Profile) -> Panels:
        return Panels(op.group_axes, op.taps, self.arrangement(profile).columns, by_lane=True)

    def _unrolled_taps(self, op: Convolution) -> int:
        """With few channels, a whole row of the window goes through the tap loop at once."""
        row = [1, *(slide.window for slide in op.slides.values())][-1]
        return row if op.in_channels < 16 and row * op.in_channels <= 32 else 1

    def cost(self, op: Convolution, profile: Profile) -> float:
        """In the unit of `Direct.cost`. Each further row costs a select for every value of x."""
        channel = 0.03 * (1 + 0.75 * self.pixels) * math.sqrt(self.rows)
        tap = 0.3 * self.rows * self.pixels * len(op.slides) / self._unrolled_taps(op) + op.in_channels * channel
        groups = blocks(op, *self.arrangement(profile).tile)
        return groups * (2 + 1.2 * self.pixels + op.taps * tap / 2) + op.w.unbroadcast().size / 64

    def build(self, op: Convolution, profile: Profile) -> list[Launch]:
        depth = 8 if op.in_channels in (24, 40, 56) else 16  # a short loop with channels left over is slow
        launch, layout = self._launch("conv_simd.comp", op, profile, depth), self.layout(op, profile)
        launch.constants["unrolled"] = self._unrolled_taps(op)
        bind_slides(launch, op, op.slides, by_address=True)
        w = layout.packed(op.w, profile)
        launch.bind("w", w, by_address=True)
        launch.name_group_steps(op.group_axes)
        launch.parameters |= {"w_zeros": w.shape[-1] // 4 - texels(op.x), "tap_texels": 4 * texels(op.x) * layout.width}
        launch.finish(op)
        *groups, tiles, panels = product_grid(op, *self.arrangement(profile).tile)
        return [launch.grid((*groups, panels, tiles), item_is_group=True)]  # so that a panel stays in the cache


BROADCASTS = Broadcast(2, 8, 64), Broadcast(1, 8, 64), Broadcast(4, 2, 16), Broadcast(2, 2, 32)
VARIANTS = (*BROADCASTS, Broadcast(2, 8, 64, "subgroup"), Broadcast(4, 2, 16, "packed"))
SIMD = Simd(3), Simd(3, rows=2), Simd(2, rows=4), Simd(1)
