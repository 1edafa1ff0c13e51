"""Convolution as an implicit matrix product: from registers, shared memory or cooperative matrices."""

import math
from dataclasses import dataclass

import numpy as np

from gcompute.backends.base import DeviceInfo
from gcompute.core.geometry import Shape, ceil_div, round_up
from gcompute.core.packing import FLOAT16
from gcompute.core.views import View
from gcompute.ir.problems import Conv, Problem, working_dtype
from gcompute.kernels.launch import Launch
from gcompute.kernels.variant import (
    BUSY_THREADS,
    GROUP,
    SOFTWARE_GROUP,
    SOFTWARE_LANES,
    Variant,
    binding_room,
    group_refusal,
    packed_weights,
    texels,
)
from gcompute.kernels.window import bind_slides


def _launch(shader: str, problem: Conv, device: DeviceInfo, group: int, w: View) -> Launch:
    slid = tuple(problem.slides)
    launch = Launch(shader, problem, device, group, slid=slid, padded=slid if problem.padded_axes else ())
    launch.constants |= {"group_axes": problem.group_axes, "pixel_axes": problem.pixel_axes}
    bind_slides(launch, problem, problem.slides)
    launch.bind("w", w)
    launch.finish(problem)
    launch.parameters |= {"pixels": problem.pixels, "channels": problem.terms}
    launch.space("pixel_size", [problem.out.shape[a] for a in problem.pixel_axes])
    return launch


def _grid(problem: Conv, pixels: int, width: int) -> Shape:
    groups = (problem.out.shape[a] for a in problem.group_axes)
    return (*groups, ceil_div(problem.pixels, pixels), ceil_div(texels(problem.out), width))


def blocks(problem: Conv, pixels: int, width: int) -> int:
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

    def cost(self, problem: Conv) -> float:
        """A software driver's time, counted in loads. Multiplying a texel by a 4x4 matrix costs about one."""
        size = self.pixels * self.width
        tap = self.pixels * (texels(problem.x) + 0.3 * len(problem.slides))
        tap += problem.terms * (self.width + 0.27 * size)
        batches = ceil_div(blocks(problem, self.pixels, self.width), SOFTWARE_LANES)
        streaming = problem.w.unbroadcast().size / 16  # weights come from main memory
        return batches * (4 + problem.taps * tap + 4 * size) + streaming

    def excess(self, problem: Conv, device: DeviceInfo) -> float:
        if not (device.is_software and problem.w.is_constant):
            return 0
        *rows, filters = problem.w.unbroadcast().shape
        return 4 * math.prod(rows) * round_up(filters, 4 * self.width) / binding_room(device)

    def _in_columns(self, w: View) -> View:
        """Constant weights as (..., C, column, filters of a column), so that an invocation reads one run."""
        values, filters = w.unbroadcast().array(), 4 * self.width
        values = np.broadcast_to(values, (*values.shape[:-1], w.shape[-1]))
        whole, rest = divmod(w.shape[-1], filters)
        columns = np.zeros((whole + bool(rest), *values.shape[:-1], filters), working_dtype(w))
        if whole:
            parts = values[..., : whole * filters].reshape(*values.shape[:-1], whole, filters)
            columns[:whole] = np.moveaxis(parts, -2, 0)
        columns[whole:, ..., :rest] = values[..., whole * filters :]
        return View.constant(columns).move(0, -2)

    def build(self, problem: Conv, device: DeviceInfo) -> list[Launch]:
        in_columns = device.is_software and problem.w.is_constant  # a GPU wants neighbours to read neighbours
        w = self._in_columns(problem.w) if in_columns else packed_weights(problem.w, device)
        launch = _launch("conv_direct.comp", problem, device, SOFTWARE_GROUP if device.is_software else GROUP, w)
        launch.parameters["w_skip"] = w.strides[-2] // 4 - self.width if in_columns else 0
        launch.parameters.pop(f"w_step{problem.rank + 1}", None)
        launch.constants |= {"block_pixels": self.pixels, "block_texels": self.width}
        launch.constants |= {"whole_texels": problem.terms >= 4, "odd_channels": problem.terms % 4}
        launch.parameters["taps"] = problem.taps
        launch.space("window", [slide.window for slide in problem.slides.values()])
        return [launch.grid(_grid(problem, self.pixels, self.width))]


def _staged(shader: str, problem: Conv, device: DeviceInfo, group: int, pixels: int, width: int, depth: int) -> Launch:
    launch = _launch(shader, problem, device, group, packed_weights(problem.w, device))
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

    def refusal(self, problem: Conv, device: DeviceInfo) -> str | None:
        return group_refusal(self.group, 16 * (4 * (self.pixels + 1) + 16 * self.width), device)

    def build(self, problem: Conv, device: DeviceInfo) -> list[Launch]:
        launch = _staged("conv_tiled.comp", problem, device, self.group, self.pixels, self.width, 4)
        launch.constants |= {"block_pixels": self.block.pixels, "block_texels": self.block.width}
        return [launch]


@dataclass(frozen=True)
class Matrix(Variant):
    """Four subgroups make 64 pixels x 64 channels with cooperative matrices, 32 input channels at a time."""

    name = "matrix"

    @staticmethod
    def _shape(device: DeviceInfo) -> Shape | None:
        fitting = [shape for shape in device.limits.matrix_shapes if set(shape) <= {8, 16, 32}]
        return max(fitting, default=None)

    def refusal(self, problem: Conv, device: DeviceInfo) -> str | None:
        if not self._shape(device):
            return "it needs Vulkan cooperative matrices, and a glslang that knows GL_KHR_cooperative_matrix"
        if problem.x.dtype != FLOAT16 or problem.w.dtype != FLOAT16:
            return "it needs float16 inputs and weights"
        return group_refusal(4 * device.limits.subgroup_size, 8 * (64 * 10 + 32 * 18) + 16 * 64 * 16, device)

    def build(self, problem: Conv, device: DeviceInfo) -> list[Launch]:
        launch = _staged("conv_matrix.comp", problem, device, 4 * device.limits.subgroup_size, 64, 16, 8)
        launch.constants["matrix"] = self._shape(device)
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

    def refusal(self, problem: Conv, device: DeviceInfo) -> str | None:
        return "it needs at least 128 input channels a group" if problem.terms < 128 else None

    def build(self, problem: Conv, device: DeviceInfo) -> list[Problem]:
        wanted = BUSY_THREADS.get(device.kind, 0) // blocks(problem, 4, 2)
        parts, last = problem.in_parts(min(max(wanted, 2), problem.terms // 64))
        return [*parts, last]
