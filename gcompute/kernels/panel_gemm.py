"""Convolution in groups that each take a tile of pixels through one panel of weights, with no shared memory."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from gcompute.core import FLOAT16, Result
from gcompute.core.geometry import ceil_div
from gcompute.ir.ops import BlockedProduct, Convolution, Op, Window
from gcompute.kernels.cost_model import Work
from gcompute.kernels.gemm import Modelled, blocks, product_grid, product_launch
from gcompute.kernels.launch import HALF_ARITHMETIC, SUBGROUP_BROADCAST, Launch
from gcompute.kernels.producers import Operands, bind_producer
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant, texels
from gcompute.kernels.weights import Panels
from gcompute.kernels.window import bind_slides
from gcompute.kernels.words import bind_words, per_word

# What a load of weights costs, against one that gives each lane another texel.
_SHARED_LOAD = {"broadcast": 0.5, "packed": 0.25, "uniform": 0.2, "subgroup": 0.3}
_STRAIGHT_CHANNELS = 48  # the most that `Simd` multiplies with no loop
_EXTENSIONS = {"subgroup": {SUBGROUP_BROADCAST}, "packed": {HALF_ARITHMETIC}}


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
class Broadcast(PanelGemm, Modelled):
    """For GPUs: a group lies over pixels, so that its lanes share the weights. Its tile has 32 filters.

    Its `kind` is one of:
      broadcast  a run of `rows` invocations loads from the same address, through a texel buffer where that is quicker
      uniform    the whole group does, and the compiler can see so; some GPUs have a scalar unit for such loads
      subgroup   each lane loads a part of the weights, and hands it to the others
      packed     as `broadcast`, but short chains of products are summed in packed float16
    """

    pixels: int
    width: int
    rows: int
    kind: str = "broadcast"

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.pixels}x{self.width}"

    @property
    def family(self) -> str:
        return self.kind

    @property
    def depth(self) -> int:
        return 4 * self.pixels if self.kind == "packed" else 4

    def arrangement(self, profile: Profile) -> Arrangement:
        return Arrangement(self.rows, 8 // self.width, self.pixels, self.width)

    def why_unsupported(self, op: Op, profile: Profile) -> str | None:
        conv, limits = Operands.of(op).conv, profile.limits
        if self.kind == "subgroup" and not (limits.subgroup_broadcast and limits.subgroup_size >= self.width):
            return f"it needs subgroups of at least {self.width} lanes"
        if self.kind == "packed" and profile.wide_weights:
            return "it needs a GPU"
        if self.kind == "packed" and not (
            limits.half_arithmetic and not profile.flushes_halves and conv.x.dtype == conv.w.dtype == FLOAT16
        ):
            return "it needs float16 inputs and weights, and a GPU with float16 arithmetic"
        return super().why_unsupported(op, profile)

    def needs_fast_math(self, op: Op) -> bool:
        return self.kind == "packed"

    def is_candidate(self, op: Op, profile: Profile) -> bool:
        if self.kind == "uniform" and not profile.uniform_loads:
            return False
        return not profile.on_cpu and self._registers(op) <= profile.registers

    def _registers(self, op: Op) -> int:
        """Fitted to Mesa's compilers, which start the epilogue's loads early, and unpack a row of weights at once."""
        conv, size = Operands.of(op).conv, self.pixels * self.width
        if self.kind == "packed":
            return 17 * size - 4
        registers = 28 + 6 * size + 4 * self.pixels
        if conv.result is Result.INT:
            return registers + 16 * self.width
        converts = min(conv.w.dtype.itemsize, conv.out.dtype.itemsize) < 4
        return registers + (2 * self.width if converts else 0)

    def work(self, op: Op, profile: Profile) -> Work:
        conv, producer = Operands.of(op)
        arrangement, depth = self.arrangement(profile), min(self.depth, conv.in_channels)
        group, (pixels, row) = arrangement.rows * arrangement.columns, arrangement.tile
        x_loads, w_loads = self.pixels * ceil_div(depth, 4), depth * self.width
        multiply_adds, x_bytes = 4 * self.pixels * w_loads, pixels * depth * conv.x.dtype.itemsize
        if conv.w.dtype.itemsize < 4 and self.kind in ("broadcast", "uniform"):
            multiply_adds += 2 * w_loads  # half of all GPUs convert each weight in each lane
        if isinstance(producer, Window):
            multiply_adds += 4 * x_loads * (producer.taps + 2)
            x_loads, w_loads = x_loads * producer.taps, w_loads + producer.taps
            x_bytes *= min(producer.taps, 4)  # neighbours' taps meet in the nearest cache
        return Work(
            blocks(conv, pixels, row),
            group,
            conv.taps * ceil_div(conv.in_channels, depth),
            multiply_adds=group * multiply_adds * (0.6 if self.kind == "packed" else 1),
            loads=group * (x_loads + w_loads * _SHARED_LOAD[self.kind]),
            loaded_bytes=x_bytes + 4 * row * depth * conv.w.dtype.itemsize,
            registers=self._registers(op),
            memory_bytes=op.nbytes,
            family=self.family,
        )

    def layout(self, op: Op, profile: Profile) -> Panels:
        conv = Operands.of(op).conv
        return Panels(conv.group_axes, conv.taps, self.arrangement(profile).tile[1])

    def build(self, op: Op, profile: Profile) -> list[Launch]:
        conv, producer = Operands.of(op)
        launch = self._launch("conv_broadcast.comp", conv, profile, self.depth)
        launch.constants |= {"subgroups": self.kind == "subgroup", "halves": self.kind == "packed", "producer": ""}
        if producer:
            bind_producer(launch, producer, by_rows=self._registers(op) + 4 * producer.iterations > profile.registers)
        else:
            bind_slides(launch, conv, conv.slides, reading="read" if self.kind == "packed" else None)
        launch.extensions |= _EXTENSIONS.get(self.kind, set())
        w = self.layout(conv, profile).packed(conv.w, profile)
        width = 1 if self.kind == "subgroup" else launch.width_for([w], self.width)
        launch.bind("w", w, normal=True, width=width, reading="read" if self.kind in ("uniform", "packed") else None)
        launch.name_group_steps(conv.group_axes)
        launch.finish(conv)
        return [launch.grid(product_grid(conv, *self.arrangement(profile).tile), item_is_group=True)]


@dataclass(frozen=True)
class Simd(PanelGemm):
    """For lavapipe: a subgroup is a CPU's vector, over `rows` pixels and as many texels of filters as that leaves."""

    pixels: int
    rows: int = 1

    @property
    def name(self) -> str:
        """A group's pixels and texels, where a vector has eight lanes."""
        return f"simd_{self.rows * self.pixels}x{8 // self.rows}"

    def arrangement(self, profile: Profile) -> Arrangement:
        return Arrangement(self.rows, profile.limits.subgroup_size // self.rows, self.pixels, 1)

    def why_unsupported(self, op: Op, profile: Profile) -> str | None:
        if not profile.has_simd:
            return "it needs lavapipe"
        return super().why_unsupported(op, profile)

    def is_candidate(self, op: Op, profile: Profile) -> bool:
        return profile.vector_loads

    def layout(self, op: Convolution, profile: Profile) -> Panels:
        columns = self.arrangement(profile).columns
        return Panels(op.group_axes, op.taps, columns, by_lane=True, of_words=self._unpacks(op))

    def _unpacks(self, op: Convolution) -> bool:
        """Narrow weights are widened beforehand, unless a single row's product is bound by reading them."""
        return isinstance(op, BlockedProduct) or (self.pixels == 1 and not op.slides and per_word(op) > 1)

    def _depth(self, op: Convolution) -> int:
        """A short loop is slow within the loop over taps, and so is one that leaves channels over."""
        if op.slides and op.in_channels <= _STRAIGHT_CHANNELS:
            return 2 * _STRAIGHT_CHANNELS  # so that there is no such loop
        return 8 if op.in_channels in (24, 40, 56) and not self._unpacks(op) else 16

    def _unrolled_taps(self, op: Convolution) -> int:
        """With few channels, a whole row of the window goes through the tap loop at once."""
        row = [1, *(slide.window for slide in op.slides.values())][-1]
        return row if row * op.in_channels <= _STRAIGHT_CHANNELS else 1

    def cost(self, op: Convolution, profile: Profile) -> float:
        """In the unit of `Direct.cost`. Each further row costs a select for every value of x."""
        channel = 0.045 * (1 + 0.75 * self.pixels) * math.sqrt(self.rows)
        tap = 0.3 * self.rows * self.pixels * len(op.slides) / self._unrolled_taps(op) + op.in_channels * channel
        groups = blocks(op, *self.arrangement(profile).tile)
        return groups * (2 + 1.2 * self.pixels + op.taps * tap) + op.w.unbroadcast().size / 64

    def build(self, op: Convolution, profile: Profile) -> list[Launch]:
        launch, layout = self._launch("conv_simd.comp", op, profile, self._depth(op)), self.layout(op, profile)
        launch.constants["unrolled"] = self._unrolled_taps(op)
        bind_slides(launch, op, op.slides, reading="address")
        launch.parameters |= {"w_zeros": 0, "tap_texels": 4 * texels(op.x) * layout.width}
        if layout.of_words:
            bind_words(launch, op, layout)
        else:
            w = layout.packed(op.w, profile)
            launch.bind("w", w, reading="address")
            launch.name_group_steps(op.group_axes)
            launch.constants |= {"coding": "", "per_word": 1}
            launch.parameters["w_zeros"] = w.shape[-1] // 4 - texels(op.x)
        launch.finish(op)
        *groups, tiles, panels = product_grid(op, *self.arrangement(profile).tile)
        return [launch.grid((*groups, panels, tiles), item_is_group=True)]  # so that a panel stays in the cache


FUSING = Broadcast(1, 8, 64, "uniform"), Broadcast(1, 4, 64)
VARIANTS = (
    Broadcast(4, 2, 16),
    Broadcast(2, 2, 32),
    Broadcast(2, 8, 64, "uniform"),
    *FUSING,
    Broadcast(1, 8, 64, "subgroup"),
    Broadcast(4, 2, 16, "packed"),
    Broadcast(2, 2, 32, "packed"),
)
SIMD = Simd(3), Simd(3, rows=2), Simd(2, rows=4), Simd(1)
