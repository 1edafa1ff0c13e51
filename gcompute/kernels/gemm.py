"""Convolution as an implicit matrix product: from registers, shared memory or cooperative matrices."""

from dataclasses import dataclass

from gcompute.core.dtypes import FLOAT16
from gcompute.core.geometry import Shape, ceil_div
from gcompute.core.views import View
from gcompute.ir.problems.base import Problem
from gcompute.ir.problems.convolution import Convolution
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import SOFTWARE_LANES, Variant, group_refusal, texels
from gcompute.kernels.weights import Columns, Rows, WeightLayout
from gcompute.kernels.window import bind_slides


def _launch(shader: str, problem: Convolution, profile: Profile, group: int, w: View) -> Launch:
    slid = tuple(problem.slides)
    launch = Launch(shader, problem, profile, group, slid=slid, padded=slid if problem.is_padded else ())
    launch.constants |= {"group_axes": problem.group_axes, "pixel_axes": problem.pixel_axes}
    bind_slides(launch, problem, problem.slides)
    launch.bind_weights(w)
    launch.finish(problem)
    launch.parameters |= {"pixels": problem.pixels, "channels": problem.terms}
    launch.space("pixel_size", [problem.out.shape[a] for a in problem.pixel_axes])
    return launch


def _grid(problem: Convolution, pixels: int, width: int) -> Shape:
    groups = (problem.out.shape[a] for a in problem.group_axes)
    return (*groups, ceil_div(problem.pixels, pixels), ceil_div(texels(problem.out), width))


def blocks(problem: Convolution, pixels: int, width: int) -> int:
    """How many blocks of `pixels` x `width` texels cover the output."""
    return problem.groups * ceil_div(problem.pixels, pixels) * ceil_div(texels(problem.out), width)


@dataclass(frozen=True)
class Direct(Variant):
    """An invocation makes `pixels` x `width` texels, reading straight from memory."""

    pixels: int
    width: int

    @property
    def name(self) -> str:
        return f"direct_{self.pixels}x{self.width}"

    def cost(self, problem: Convolution) -> float:
        """A software driver's time, counted in loads. Multiplying a texel by a 4x4 matrix costs about one."""
        size = self.pixels * self.width
        tap = self.pixels * (texels(problem.x) + 0.3 * len(problem.slides))
        tap += problem.terms * (self.width + 0.27 * size)
        batches = ceil_div(blocks(problem, self.pixels, self.width), SOFTWARE_LANES)
        streaming = problem.w.unbroadcast().size / 16  # weights come from main memory
        return batches * (4 + problem.taps * tap + 4 * size) + streaming

    def layout(self, problem: Convolution, profile: Profile) -> WeightLayout:
        return Columns(self.width) if profile.on_cpu and problem.w.is_constant else Rows()

    def build(self, problem: Convolution, profile: Profile) -> list[Launch]:
        layout = self.layout(problem, profile)
        w = layout.packed(problem.w, profile)
        launch = _launch("conv_direct.comp", problem, profile, profile.heavy_group, w)
        launch.parameters["w_skip"] = w.strides[-2] // 4 - self.width if isinstance(layout, Columns) else 0
        launch.parameters.pop(f"w_step{problem.outer + 1}", None)
        launch.constants |= {"block_pixels": self.pixels, "block_texels": self.width}
        masked = not problem.w.is_constant
        launch.constants |= {"masked": masked, "whole_texels": masked or problem.terms >= 4}
        launch.constants["odd_channels"] = 0 if masked else problem.terms % 4
        launch.parameters["taps"] = problem.taps
        launch.space("window", [slide.window for slide in problem.slides.values()])
        return [launch.grid(_grid(problem, self.pixels, self.width))]


def _staged(
    shader: str, problem: Convolution, profile: Profile, group: int, pixels: int, width: int, depth: int
) -> Launch:
    launch = _launch(shader, problem, profile, group, Rows().packed(problem.w, profile))
    launch.constants |= {"tile_pixels": pixels, "tile_texels": width, "depth": depth}
    launch.parameters["terms"] = problem.taps * texels(problem.x)
    launch.space("term_size", [*(slide.window for slide in problem.slides.values()), texels(problem.x)])
    return launch.grid(_grid(problem, pixels, width), item_is_group=True)


@dataclass(frozen=True)
class Tiled(Variant):
    """A group makes `pixels` x `width` texels through shared memory, 16 input channels at a time."""

    pixels: int
    width: int
    block: Direct

    @property
    def name(self) -> str:
        return f"tiled_{self.pixels}x{4 * self.width}"

    @property
    def group(self) -> int:
        return self.pixels // self.block.pixels * self.width // self.block.width

    def refusal(self, problem: Convolution, profile: Profile) -> str | None:
        return group_refusal(self.group, [Shared("", "", 4 * (self.pixels + 1) + 16 * self.width)], profile)

    def build(self, problem: Convolution, profile: Profile) -> list[Launch]:
        launch = _staged("conv_tiled.comp", problem, profile, self.group, self.pixels, self.width, 4)
        launch.constants |= {"block_pixels": self.block.pixels, "block_texels": self.block.width}
        return [launch]


@dataclass(frozen=True)
class Matrix(Variant):
    """Four subgroups make 64 pixels x 64 channels with cooperative matrices, 32 input channels at a time."""

    name = "matrix"

    @staticmethod
    def _shape(profile: Profile) -> Shape | None:
        fitting = [shape for shape in profile.limits.matrix_shapes if set(shape) <= {8, 16, 32}]
        return max(fitting, default=None)

    def refusal(self, problem: Convolution, profile: Profile) -> str | None:
        if not self._shape(profile):
            return "it needs Vulkan cooperative matrices"
        if problem.x.dtype != FLOAT16 or problem.w.dtype != FLOAT16:
            return "it needs float16 inputs and weights"
        return group_refusal(4 * profile.limits.subgroup_size, [Shared("", "", 32 * 10 + 16 * 18 + 64 * 16)], profile)

    def build(self, problem: Convolution, profile: Profile) -> list[Launch]:
        launch = _staged("conv_matrix.comp", problem, profile, 4 * profile.limits.subgroup_size, 64, 16, 8)
        launch.constants["matrix"], launch.subgroup_size = self._shape(profile), profile.limits.subgroup_size
        launch.extensions |= {
            "GL_KHR_cooperative_matrix",
            "GL_KHR_memory_scope_semantics",
            "GL_KHR_shader_subgroup_basic",
            "GL_EXT_shader_explicit_arithmetic_types_float16",
        }
        return [launch]


@dataclass(frozen=True)
class SplitSum(Variant):
    """Parts of the input channels side by side, then a reduction: for outputs too few to fill a GPU."""

    name = "split_sum"

    def refusal(self, problem: Convolution, profile: Profile) -> str | None:
        return "it needs at least 128 input channels a group" if problem.terms < 128 else None

    def build(self, problem: Convolution, profile: Profile) -> list[Problem]:
        wanted = profile.busy_threads // blocks(problem, 4, 2)
        return problem.in_parts(min(max(wanted, 2), problem.terms // 64))
