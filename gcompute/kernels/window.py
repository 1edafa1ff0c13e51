"""Depthwise convolution and pooling kernels."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

from gcompute.backends.base import DeviceInfo
from gcompute.core import expressions as ex
from gcompute.core.geometry import Shape, Slide, ceil_div
from gcompute.ir.problems import Problem, Window
from gcompute.ir.rules import Repeat
from gcompute.kernels.launch import Launch
from gcompute.kernels.variant import (
    BUSY_THREADS,
    GROUP,
    SOFTWARE_GROUP,
    SOFTWARE_LANES,
    Variant,
    packed_weights,
    texels,
)

_MOST_PRODUCTS = 512  # unrolled in one shader; more would take too long to compile
_STILL = Slide(1)


def bind_slides(launch: Launch, problem: Problem, axes: dict[int, Slide]) -> None:
    """Give the shader x, and how each window moves over it."""
    launch.bind("x", problem.x)
    launch.sizes("x", problem.x)
    for a, slide in axes.items():
        launch.parameters |= {f"stride{a}": slide.stride, f"dilation{a}": slide.dilation, f"before{a}": slide.before}


@lru_cache(maxsize=256)
def _tile(block: Shape, unrolled: tuple[Slide, ...]) -> dict[str, Any]:
    """Which inputs a tile reads, and which (output, tap) pairs use each."""
    outputs = list(product(*map(range, block)))
    taps = list(product(*(range(slide.window) for slide in unrolled)))
    reads: dict[Shape, list[tuple[Shape, Shape]]] = {}
    for output, tap in product(outputs, taps):
        position = tuple(o * s.stride + k * s.dilation for o, k, s in zip(output, tap, unrolled, strict=True))
        reads.setdefault(position, []).append((output, tap))
    offsets = [sorted(set(column)) for column in zip(*reads, strict=True)]
    return {
        "block": block,
        "outputs": outputs,
        "unrolled_taps": taps,
        "reads": sorted(reads.items()),
        "offsets": offsets,
    }


@dataclass(frozen=True)
class Tile(Variant):
    """An invocation makes a `block` of outputs on the last leading axes, whose taps are unrolled."""

    block: Shape

    @property
    def name(self) -> str:
        return ("loop", "row_{}", "tile_{}x{}")[len(self.block)].format(*self.block)

    def _unrolled(self, problem: Window) -> list[Slide]:
        axes = range(problem.rank - len(self.block), problem.rank)
        return [problem.slides.get(a, _STILL)._replace(before=0, after=0) for a in axes]

    def refusal(self, problem: Window, device: DeviceInfo) -> str | None:
        unrolled = self._unrolled(problem)
        if math.prod(self.block) * math.prod(slide.window for slide in unrolled) > _MOST_PRODUCTS:
            return "the window is too large to unroll"
        if any(max(slide.stride, slide.dilation) > 1024 for slide in unrolled):
            return "the stride or dilation is over 1024"
        return None

    def cost(self, problem: Window) -> float:
        """A software driver's time, counted in loads."""
        unrolled, size = self._unrolled(problem), math.prod(self.block)
        taps = math.prod(slide.window for slide in unrolled)
        loads = math.prod(
            len({o * slide.stride + k * slide.dilation for o in range(n) for k in range(slide.window)})
            for n, slide in zip(self.block, unrolled, strict=True)
        )
        step = 1.5 + loads + taps * (len(problem.sources) - 1) + 0.15 * size * taps
        items = math.prod(self._grid(problem.with_rank(len(self.block))))
        return ceil_div(items, SOFTWARE_LANES) * (4 + problem.taps // taps * step + 4 * size)

    def _full_block(self, problem: Window) -> Shape:
        return (1,) * (problem.rank - len(self.block)) + self.block

    def _grid(self, problem: Window) -> Shape:
        return (*map(ceil_div, problem.out.shape, self._full_block(problem)), texels(problem.out))

    def build(self, problem: Window, device: DeviceInfo) -> list[Launch]:
        problem = problem.with_rank(len(self.block))
        outer = problem.rank - len(self.block)
        looped = {a: slide.window for a, slide in problem.slides.items() if a < outer}
        tile = _tile(self._full_block(problem), (*[_STILL] * outer, *self._unrolled(problem)))
        group = SOFTWARE_GROUP if device.is_software else GROUP
        launch = Launch("depthwise.comp", problem, device, group, looped=tuple(looped), **tile)
        bind_slides(launch, problem, dict.fromkeys(range(problem.rank), _STILL) | problem.slides)
        if weights := ex.views(*problem.sources[1:]):
            launch.bind("w", packed_weights(weights[0], device))
        else:
            launch.ops.add(problem.combine)
        multiplier = rule.times if isinstance(rule := problem.rules[-1], Repeat) else 1
        launch.constants |= {"weighted": bool(weights), "combine": problem.combine, "multiplied": multiplier > 1}
        launch.constants["padded"] = tuple(problem.slides) if problem.padded_axes else ()
        launch.parameters |= {"taps": math.prod(looped.values()), "identity": problem.blank, "multiplier": multiplier}
        launch.space("window", list(looped.values()))
        launch.sizes("y", problem.out)
        launch.finish(problem)
        return [launch.grid(self._grid(problem))]


VARIANTS = Tile(()), Tile((4,)), Tile((7,)), Tile((2, 2)), Tile((4, 4))


def default(problem: Window, device: DeviceInfo) -> Variant:
    able = [variant for variant in VARIANTS if not variant.refusal(problem, device)]
    if device.is_software:
        return min(able, key=lambda variant: variant.cost(problem))
    # Four outputs an invocation, if that still fills the GPU. A row holds fewer weights in registers.
    wanted = Tile((2, 2)) if len(problem.slides) == 2 and problem.taps <= 9 else Tile((4,))
    return wanted if wanted in able and problem.out.size >= 16 * BUSY_THREADS[device.kind] else Tile(())
