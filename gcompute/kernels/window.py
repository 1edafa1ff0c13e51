"""Depthwise convolution and pooling kernels."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from gcompute.backends.commands import Access
from gcompute.core import FLOAT16, Shape, Slide
from gcompute.core.geometry import ceil_div
from gcompute.ir.ops import Sliding, Window
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import SOFTWARE_LANES, Variant, candidates, texels

_MAX_PRODUCTS = 512  # unrolled in one shader; more would take too long to compile
_MAX_STRIP = 64  # columns
_STILL = Slide(1)


def bind_slides(
    launch: Launch, op: Sliding, axes: dict[int, Slide], width: int = 1, reading: Access | None = None
) -> None:
    """Give the shader x, and how each window moves over it."""
    launch.bind("x", op.x, width=width, reading=reading)
    launch.sizes("x", op.x)
    for a, slide in axes.items():
        launch.parameters |= {f"stride{a}": slide.stride, f"dilation{a}": slide.dilation, f"before{a}": slide.before}


@lru_cache(maxsize=256)
def _tile(block: Shape, unrolled: tuple[Slide, ...]) -> dict[str, Hashable]:
    """Which inputs a tile reads, and which (output, tap) pairs use each."""
    outputs = list(product(*map(range, block)))
    taps = list(product(*(range(slide.window) for slide in unrolled)))
    reads: dict[Shape, list[tuple[Shape, Shape]]] = {}
    for output, tap in product(outputs, taps):
        position = tuple(o * s.stride + k * s.dilation for o, k, s in zip(output, tap, unrolled, strict=True))
        reads.setdefault(position, []).append((output, tap))
    return {
        "block": block,
        "outputs": tuple(outputs),
        "unrolled_taps": tuple(taps),
        "reads": tuple((position, tuple(uses)) for position, uses in sorted(reads.items())),
        "offsets": tuple(tuple(sorted(set(column))) for column in zip(*reads, strict=True)),
    }


@dataclass(frozen=True)
class Tile(Variant):
    """An invocation computes a `block` of outputs on the last leading axes, whose taps are unrolled."""

    block: Shape

    @property
    def name(self) -> str:
        return ("loop", "row_{}", "tile_{}x{}")[len(self.block)].format(*self.block)

    def _unrolled(self, op: Window) -> list[Slide]:
        slides = op.slides
        return [Slide(*slides.get(a, _STILL)[:3]) for a in range(op.outer - len(self.block), op.outer)]

    def why_unsupported(self, op: Window, profile: Profile) -> str | None:
        unrolled = self._unrolled(op)
        if math.prod(self.block) * math.prod(slide.window for slide in unrolled) > _MAX_PRODUCTS:
            return "the window is too large to unroll"
        if any(max(slide.stride, slide.dilation) > 1024 for slide in unrolled):
            return "the stride or dilation is over 1024"
        return None

    def _counts(self, op: Window) -> tuple[int, int, int]:
        """The outputs, taps and inputs that are unrolled."""
        unrolled = self._unrolled(op)
        loads = math.prod(
            len({o * slide.stride + k * slide.dilation for o in range(n) for k in range(slide.window)})
            for n, slide in zip(self.block, unrolled, strict=True)
        )
        return math.prod(self.block), math.prod(slide.window for slide in unrolled), loads

    def _registers(self, op: Window) -> int:
        """For a unit of one texel. Compilers issue all the loads first. A pool's NaN tests cost as much as weights."""
        return 4 * sum(self._counts(op))

    def is_candidate(self, op: Window, profile: Profile) -> bool:
        return self._registers(op) <= profile.registers

    def cost(self, op: Window) -> float:
        """A software driver's time, counted in loads."""
        size, taps, loads = self._counts(op)
        step = 1.5 + loads + (taps if op.w else 0) + 0.15 * size * taps
        items = math.prod(self._grid(op.with_outer(len(self.block))))
        return ceil_div(items, SOFTWARE_LANES) * (4 + op.taps // taps * step + 4 * size)

    def _full_block(self, op: Window) -> Shape:
        return (1,) * (op.outer - len(self.block)) + self.block

    def _grid(self, op: Window) -> Shape:
        return (*map(ceil_div, op.out.shape, self._full_block(op)), texels(op.out))

    def _max_width(self, op: Window, profile: Profile) -> int:
        """At most two texels a unit, as each takes its own registers."""
        if op.multiplier > 1:
            return 1
        if profile.on_cpu:  # a fetch of one float16 texel decodes it too, sooner than the shader could
            return 1 if op.x.dtype == FLOAT16 else 2
        return 2 if math.prod(self.block) <= 4 and 2 * self._registers(op) <= profile.registers else 1

    def build(self, op: Window, profile: Profile) -> list[Launch]:
        return [self._launch("depthwise.comp", op.with_outer(len(self.block)), profile)]

    def _launch(self, template: str, op: Window, profile: Profile) -> Launch:
        outer = op.outer - len(self.block)
        looped = {a: slide.window for a, slide in op.slides.items() if a < outer}
        tile = _tile(self._full_block(op), (*[_STILL] * outer, *self._unrolled(op)))
        launch = Launch(template, op, profile, profile.heavy_group, looped=tuple(looped), **tile)
        w = op.w and self.layout(op, profile).packed(op.w, profile)
        width = launch.width_for([op.x], texels(op.out), self._max_width(op, profile))
        if not all(view.is_aligned(4 * width) for view in (op.x, w) if view):
            width = 1
        bind_slides(launch, op, dict.fromkeys(range(op.outer), _STILL) | op.slides, width)
        if w:
            launch.bind_weights(w, width=width)
        else:
            launch.calls.add(op.combine)
        multiplier = op.multiplier
        launch.constants |= {"weighted": bool(op.w), "combine": op.combine, "multiplied": multiplier > 1}
        launch.constants["padded"] = tuple(op.slides) if op.is_padded else ()
        launch.parameters |= {"taps": math.prod(looped.values()), "identity": op.empty_result, "multiplier": multiplier}
        launch.iterations = math.prod(looped.values())
        launch.space("window", list(looped.values()))
        launch.sizes("y", op.out)
        launch.finish(op, width)
        *positions, row = self._grid(op)
        return launch.grid((*positions, row // width))


@dataclass(frozen=True)
class Strip(Tile):
    """An invocation moves a `block` of one column along a strip, and keeps the inputs that the next column needs."""

    @property
    def name(self) -> str:
        return f"strip_{self.block[0]}"

    def why_unsupported(self, op: Window, profile: Profile) -> str | None:
        along = op.slides.get(op.outer - 1, _STILL)
        if along.window == 1 or along.stride > 1 or along.dilation > 1 or min(op.slides) < op.outer - 2:
            return "it needs a 1-D or 2-D window that slides along the last axis with no stride or dilation"
        return super().why_unsupported(op, profile)

    def is_candidate(self, op: Window, profile: Profile) -> bool:
        """It makes too few invocations to fill a GPU."""
        return profile.on_cpu

    def cost(self, op: Window) -> float:
        size, taps, loads = self._counts(op)
        column = 1.5 + loads / op.slides[op.outer - 1].window + 0.15 * size * taps + 4 * size
        items = math.prod(self._grid(op.with_outer(2)))
        return ceil_div(items, SOFTWARE_LANES) * (4 + loads + (taps if op.w else 0) + self._length(op) * column)

    def _max_width(self, op: Window, profile: Profile) -> int:
        """With so few loads, decoding float16 in the shader pays on lavapipe. llvmpipe does that bit by bit."""
        return 2 if profile.on_cpu and profile.vulkan and op.multiplier == 1 else super()._max_width(op, profile)

    def _length(self, op: Window) -> int:
        width = op.out.shape[-2]
        return ceil_div(width, ceil_div(width, _MAX_STRIP))

    def _grid(self, op: Window) -> Shape:
        *leading, width, channels = super()._grid(op)
        return *leading, ceil_div(width, self._length(op)), channels

    def build(self, op: Window, profile: Profile) -> list[Launch]:
        launch = self._launch("depthwise_strip.comp", op.with_outer(2), profile)
        launch.parameters["strip_length"] = launch.iterations = self._length(op)
        return [launch]


VARIANTS = Tile(()), Tile((2,)), Tile((4,)), Tile((7,)), Tile((1, 1)), Tile((2, 2)), Tile((4, 4)), Strip((4, 1))
_FOR_CPUS = Tile(()), Tile((4,)), Tile((7,)), Tile((2, 2)), Tile((4, 4)), Strip((4, 1))


def default(op: Window, profile: Profile, allowed: Collection[Variant]) -> Variant:
    if profile.on_cpu:
        return min((variant for variant in _FOR_CPUS if variant in allowed), key=lambda variant: variant.cost(op))
    # Several outputs an invocation, if that still fills the GPU. A row holds fewer weights in registers.
    allowed = candidates(allowed, op, profile)
    squares = [Tile((2, 2))] if len(op.slides) == 2 and op.taps <= 9 else []
    for wanted in (*squares, Tile((4,)), Tile((2,))):
        if wanted in allowed and op.out.size >= 16 * profile.busy_threads:
            return wanted
    # Else one, with all its loads in flight at once if there are registers for that.
    return Tile((1, 1)) if profile.large and op.taps <= 25 and Tile((1, 1)) in allowed else Tile(())
