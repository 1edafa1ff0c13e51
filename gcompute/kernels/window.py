"""Depthwise convolution and pooling kernels."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

from gcompute.core.geometry import Shape, Slide, ceil_div
from gcompute.core.views import View
from gcompute.ir.ops.index_mapped import Sliding
from gcompute.ir.ops.window import Window
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import SOFTWARE_LANES, Variant, suited, texels

_MOST_PRODUCTS = 512  # unrolled in one shader; more would take too long to compile
_STILL = Slide(1)


def bind_slides(launch: Launch, problem: Sliding, axes: dict[int, Slide], width: int = 1) -> None:
    """Give the shader x, and how each window moves over it."""
    launch.bind("x", problem.x, width=width)
    launch.sizes("x", problem.x)
    for a, slide in axes.items():
        launch.parameters |= {f"stride{a}": slide.stride, f"dilation{a}": slide.dilation, f"before{a}": slide.before}


def unit_width(launch: Launch, problem: Window, w: View | None) -> int:
    """At most two texels a unit, as each takes its own registers."""
    width = launch.width_for([problem.x], texels(problem.out), most=2) if problem.multiplier == 1 else 1
    return width if all(view.is_aligned(4 * width) for view in (problem.x, w) if view) else 1


@lru_cache(maxsize=256)
def _tile(block: Shape, unrolled: tuple[Slide, ...]) -> dict[str, Any]:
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
    """An invocation makes a `block` of outputs on the last leading axes, whose taps are unrolled."""

    block: Shape

    @property
    def name(self) -> str:
        return ("loop", "row_{}", "tile_{}x{}")[len(self.block)].format(*self.block)

    def _unrolled(self, problem: Window) -> list[Slide]:
        slides = problem.slides
        return [Slide(*slides.get(a, _STILL)[:3]) for a in range(problem.outer - len(self.block), problem.outer)]

    def refusal(self, problem: Window, profile: Profile) -> str | None:
        unrolled = self._unrolled(problem)
        if math.prod(self.block) * math.prod(slide.window for slide in unrolled) > _MOST_PRODUCTS:
            return "the window is too large to unroll"
        if any(max(slide.stride, slide.dilation) > 1024 for slide in unrolled):
            return "the stride or dilation is over 1024"
        return None

    def _counts(self, problem: Window) -> tuple[int, int, int]:
        """The outputs, taps and inputs that are unrolled."""
        unrolled = self._unrolled(problem)
        loads = math.prod(
            len({o * slide.stride + k * slide.dilation for o in range(n) for k in range(slide.window)})
            for n, slide in zip(self.block, unrolled, strict=True)
        )
        return math.prod(self.block), math.prod(slide.window for slide in unrolled), loads

    def _registers(self, problem: Window) -> int:
        """For a unit of one texel. Compilers issue all the loads first. A pool's tests for NaN stand for weights."""
        return 4 * sum(self._counts(problem))

    def suits(self, problem: Window, profile: Profile) -> bool:
        return self._registers(problem) <= profile.registers

    def cost(self, problem: Window) -> float:
        """A software driver's time, counted in loads."""
        size, taps, loads = self._counts(problem)
        step = 1.5 + loads + taps * bool(problem.w) + 0.15 * size * taps
        items = math.prod(self._grid(problem.with_outer(len(self.block))))
        return ceil_div(items, SOFTWARE_LANES) * (4 + problem.taps // taps * step + 4 * size)

    def _full_block(self, problem: Window) -> Shape:
        return (1,) * (problem.outer - len(self.block)) + self.block

    def _grid(self, problem: Window) -> Shape:
        return (*map(ceil_div, problem.out.shape, self._full_block(problem)), texels(problem.out))

    def build(self, problem: Window, profile: Profile) -> list[Launch]:
        problem = problem.with_outer(len(self.block))
        outer = problem.outer - len(self.block)
        looped = {a: slide.window for a, slide in problem.slides.items() if a < outer}
        tile = _tile(self._full_block(problem), (*[_STILL] * outer, *self._unrolled(problem)))
        launch = Launch("depthwise.comp", problem, profile, profile.heavy_group, looped=tuple(looped), **tile)
        w = problem.w and self.layout(problem, profile).packed(problem.w, profile)
        has_room = math.prod(self.block) <= 4 and 2 * self._registers(problem) <= profile.registers
        width = unit_width(launch, problem, w) if has_room else 1
        bind_slides(launch, problem, dict.fromkeys(range(problem.outer), _STILL) | problem.slides, width)
        if w:
            launch.bind_weights(w, width=width)
        else:
            launch.ops.add(problem.combine)
        multiplier = problem.multiplier
        launch.constants |= {"weighted": bool(problem.w), "combine": problem.combine, "multiplied": multiplier > 1}
        launch.constants["padded"] = tuple(problem.slides) if problem.is_padded else ()
        launch.parameters |= {"taps": math.prod(looped.values()), "identity": problem.blank, "multiplier": multiplier}
        launch.turns = math.prod(looped.values())
        launch.space("window", list(looped.values()))
        launch.sizes("y", problem.out)
        launch.finish(problem, width)
        *positions, row = self._grid(problem)
        return [launch.grid((*positions, row // width))]


VARIANTS = Tile(()), Tile((2,)), Tile((4,)), Tile((7,)), Tile((1, 1)), Tile((2, 2)), Tile((4, 4))
_FOR_GPUS = Tile((2,)), Tile((1, 1))


def default(problem: Window, profile: Profile, allowed: Collection[Tile]) -> Variant:
    if profile.on_cpu:
        return min(
            (variant for variant in allowed if variant not in _FOR_GPUS), key=lambda variant: variant.cost(problem)
        )
    # Several outputs an invocation, if that still fills the GPU. A row holds fewer weights in registers.
    allowed = suited(allowed, problem, profile)
    squares = [Tile((2, 2))] if len(problem.slides) == 2 and problem.taps <= 9 else []
    for wanted in (*squares, Tile((4,)), Tile((2,))):
        if wanted in allowed and problem.out.size >= 16 * profile.busy_threads:
            return wanted
    # Else one, with all its loads in flight at once if there are registers for that.
    return Tile((1, 1)) if profile.tiles and problem.taps <= 25 and Tile((1, 1)) in allowed else Tile(())
