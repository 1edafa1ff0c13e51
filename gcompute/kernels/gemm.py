"""Convolution as an implicit matrix product: its grid, and the variants that need no shared memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gcompute.core.expressions import Expr, Result
from gcompute.core.geometry import Shape, ceil_div
from gcompute.core.views import View
from gcompute.ir.ops.base import Problem
from gcompute.ir.ops.convolution import Convolution
from gcompute.kernels.cost_model import Work
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import SOFTWARE_LANES, Variant, suited, texels
from gcompute.kernels.weights import Columns, Rows, WeightLayout
from gcompute.kernels.window import bind_slides


def product_launch(template: str, problem: Convolution, profile: Profile, group: int) -> Launch:
    slid, pixel_axes = tuple(problem.slides), problem.pixel_axes
    launch = Launch(template, problem, profile, group, slid=slid, padded=slid if problem.is_padded else ())
    launch.constants |= {"group_axes": problem.group_axes, "pixel_axes": pixel_axes}
    launch.parameters |= {"pixels": problem.pixels, "channels": problem.terms}
    launch.space("pixel_size", [problem.out.shape[a] for a in pixel_axes])
    return launch


def product_grid(problem: Convolution, pixels: int, width: int) -> Shape:
    groups = (problem.out.shape[a] for a in problem.group_axes)
    return (*groups, ceil_div(problem.pixels, pixels), ceil_div(texels(problem.out), width))


def blocks(problem: Convolution, pixels: int, width: int) -> int:
    """How many blocks of `pixels` x `width` texels cover the output."""
    return math.prod(product_grid(problem, pixels, width))


@dataclass(frozen=True)
class Direct(Variant):
    """An invocation makes `pixels` x `width` texels, reading straight from memory."""

    pixels: int
    width: int

    @property
    def name(self) -> str:
        return f"direct_{self.pixels}x{self.width}"

    def suits(self, problem: Convolution, profile: Profile) -> bool:
        """Blocks of over four pixels are for CPUs. A GPU's compiler may never finish one."""
        size = self.pixels * self.width
        columns = self.width if problem.result is Result.INT else 1  # of weights: compilers unpack all bytes first
        held = size + self.pixels + 4 * columns  # texels of sums, of x and of weights
        return profile.on_cpu or (self.pixels <= 4 and 16 + 4 * held <= profile.registers)

    def cost(self, problem: Convolution) -> float:
        """A software driver's time, counted in loads. Multiplying a texel by a 4x4 matrix costs about one."""
        size = self.pixels * self.width
        tap = self.pixels * (texels(problem.x) + 0.3 * len(problem.slides))
        tap += problem.terms * (self.width + 0.27 * size)
        batches = ceil_div(blocks(problem, self.pixels, self.width), SOFTWARE_LANES)
        streaming = problem.w.unbroadcast().size / 16  # weights come from main memory
        return batches * (4 + problem.taps * tap + 4 * size) + streaming

    def work(self, problem: Convolution, profile: Profile) -> Work:
        group, size, loads = profile.heavy_group, self.pixels * self.width, self.pixels + 4 * self.width
        return Work(
            ceil_div(blocks(problem, self.pixels, self.width), group),
            group,
            problem.taps * texels(problem.x),
            multiply_adds=group * (16 * size + 12 * loads),
            loaded_bytes=group * loads * problem.x.dtype.itemsize,  # neighbours share most of what they load
            registers=32 + 4 * (size + loads),
            memory_bytes=problem.nbytes,
        )

    def layout(self, problem: Convolution, profile: Profile) -> WeightLayout:
        return Columns(self.width) if profile.on_cpu and problem.w.is_constant else Rows()

    def build(self, problem: Convolution, profile: Profile) -> list[Launch]:
        w = self.layout(problem, profile).packed(problem.w, profile)
        launch, masked = self._launch("conv_direct.comp", problem, profile, w), not problem.w.is_constant
        launch.constants |= {"masked": masked, "whole_texels": masked or problem.terms >= 4}
        launch.constants["odd_channels"] = 0 if masked else problem.terms % 4
        return [launch]

    def _launch(self, template: str, problem: Convolution, profile: Profile, w: View, **operands: Expr) -> Launch:
        """`w` is the weights in this variant's layout."""
        launch = product_launch(template, problem, profile, profile.heavy_group)
        bind_slides(launch, problem, problem.slides)
        launch.bind_weights(w)
        for name, operand in operands.items():
            launch.expression(name, operand, problem.outer)
        launch.finish(problem)
        in_columns = isinstance(self.layout(problem, profile), Columns)
        launch.parameters["w_skip"] = w.strides[-2] // 4 - self.width if in_columns else 0
        launch.constants |= {"block_pixels": self.pixels, "block_texels": self.width}
        launch.parameters["taps"], launch.turns = problem.taps, problem.taps * texels(problem.x)
        launch.space("window", [slide.window for slide in problem.slides.values()])
        return launch.grid(product_grid(problem, self.pixels, self.width))


def largest_to_fill(largest_first: Sequence[Direct], problem: Convolution, profile: Profile) -> Direct:
    """The largest block that still keeps a GPU busy, or else the smallest."""
    candidates = suited(largest_first, problem, profile)
    fitting = [v for v in candidates if v.pixels <= problem.pixels and v.width <= texels(problem.out)]
    return next((v for v in fitting if blocks(problem, v.pixels, v.width) >= profile.busy_threads), fitting[-1])


@dataclass(frozen=True)
class SplitSum(Variant):
    """Parts of the input channels side by side, then a reduction: for outputs too few to fill a GPU."""

    name = "split_sum"

    def refusal(self, problem: Convolution, profile: Profile) -> str | None:
        return "it needs at least 128 input channels a group" if problem.terms < 128 else None

    def build(self, problem: Convolution, profile: Profile) -> list[Problem]:
        wanted = profile.busy_threads // blocks(problem, 4, 2)
        return problem.in_parts(min(max(wanted, 2), problem.terms // 64))
