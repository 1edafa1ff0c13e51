"""Runs on AMD's or Intel's driver: checks the main loop that its compiler makes of each convolution kernel."""

import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from gcompute import Device
from gcompute.backends.commands import Shader
from gcompute.compiler.selection import Selector
from gcompute.core.tables import table
from gcompute.ir.ops import Convolution
from gcompute.kernels import conv, matrix_gemm, panel_gemm, tiled_gemm
from gcompute.kernels.gemm import Direct, works
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import supported
from tools import typical
from tools.real_drivers.capture import printed
from tools.real_drivers.gpus import GPUS, Compiler, Figures

_MOST_INSTRUCTIONS = 12, 20  # for each matrix multiply-add: in the large tile's main loop, and in the others'
_LEAST_SHARE = 0.75  # of multiply-adds: in the large float32 tile's, and in the best that needs no shared memory
_MULTIPLY_ADD = re.compile(r"v_(?:dual_)?(?:fma|fmac|mad|mac)_(?:mix_)?f32|mad ")
_BRANCH = re.compile(r"(?:s_c?branch\w*|while \S+) +(BB\d+|L\d+)")
_LOAD = ("buffer_load", "global_load")


class Compiled(NamedTuple):
    figures: Figures
    loop: list[str]  # the instructions of its main loop

    @property
    def instructions_a_matrix_product(self) -> float:
        return len(self.loop) / sum(line.startswith("v_wmma") for line in self.loop)

    @property
    def share_of_multiply_adds(self) -> float:
        return sum(bool(_MULTIPLY_ADD.match(line)) for line in self.loop) / len(self.loop)

    @property
    def loads_ahead(self) -> bool:
        """Whether all of a turn's loads come after its first barrier, and so overlap its arithmetic."""
        first = next(line for line in self.loop if line.startswith((*_LOAD, "s_barrier")))
        return first.startswith("s_barrier")

    @property
    def early_waits(self) -> int:
        """How often it waits for memory between a turn's first load and its last."""
        loads = [i for i, line in enumerate(self.loop) if line.startswith(_LOAD)]
        return sum("vmcnt" in line or "loadcnt" in line for line in self.loop[loads[0] : loads[-1]])


def _compiled(device: Device, compiler: Compiler, shader: Shader) -> Compiled:
    with printed() as log, device.backend.active():
        list(device.backend.compile([shader]))
    figures = compiler.figures(log.getvalue())
    assert figures
    return Compiled(figures, max(_loops(log.getvalue()), key=lambda loop: (_arithmetic(loop), -len(loop))))


def _arithmetic(loop: list[str]) -> int:
    return sum(256 * line.startswith("v_wmma") + bool(_MULTIPLY_ADD.match(line)) for line in loop)


def _loops(text: str) -> Iterator[list[str]]:
    """Each from a label to a branch back to it."""
    instructions: list[str] = []
    labels: dict[str, int] = {}
    for line in text.splitlines():
        if label := re.match(r"(BB\d+|L\d+):", line):
            labels[label[1]] = len(instructions)
        elif instruction := re.match(r"(?:\t|\(\S+\) +| {8})([a-z]\w+[^;]*)", line):
            instructions.append(instruction[1].strip())
            if (branch := _BRANCH.match(instructions[-1])) and branch[1] in labels:
                yield instructions[labels[branch[1]] :]


def _tiles(device: Device, compiler: Compiler) -> bool:
    """Of every tile, on a 3x3 convolution of 256 channels. Returns whether all are within their bounds."""
    selector, rows, good = Selector(Profile.of(device.info)), [], True
    for variant in conv.TILED:
        on_matrices = variant in matrix_gemm.VARIANTS
        (problem,) = typical.problems("small 3x3", "float16" if on_matrices else "float32")
        (launch,) = selector.lower(problem, variant)
        result = _compiled(device, compiler, launch.to_shader())
        if on_matrices:
            figures = f"{result.instructions_a_matrix_product:.1f}", ""
            good &= result.instructions_a_matrix_product <= _MOST_INSTRUCTIONS[variant != matrix_gemm.VARIANTS[0]]
        else:
            figures = "", f"{result.share_of_multiply_adds:.0%}"
            good &= variant != tiled_gemm.VARIANTS[0] or result.share_of_multiply_adds >= _LEAST_SHARE
        good &= (
            (result.loads_ahead or bool(launch.constants.get("direct")))
            and not result.early_waits
            and not result.figures.spills
        )
        rows.append((variant.name, *figures, result.early_waits, result.figures.registers, launch.shared[0].nbytes))
    print(table(("tile", "instructions a product", "multiply-adds", "early waits", "VGPRs", "shared bytes"), rows))
    return good


def _shared_weights(device: Device, compiler: Compiler) -> bool:
    """Of the kernels that need no shared memory, on the same convolution."""
    profile, (problem,) = Profile.of(device.info), typical.problems("small 3x3", "float32")
    assert isinstance(problem, Convolution)
    results = {}
    for variant in works(supported((Direct(4, 2), *panel_gemm.VARIANTS), problem, profile), problem, profile):
        (launch,) = Selector(profile).lower(problem, variant)
        results[variant.name] = _compiled(device, compiler, launch.to_shader())
    rows = [(name, len(each.loop), f"{each.share_of_multiply_adds:.0%}") for name, each in results.items()]
    print(table(("kernel", "instructions", "multiply-adds"), rows))
    return max(result.share_of_multiply_adds for result in results.values()) >= _LEAST_SHARE


def main(gpu: str) -> bool:
    device, compiler = Device("vulkan"), GPUS[gpu].compiler
    tiles_pass = _tiles(device, compiler) if gpu == "amd-navi31" else True
    return _shared_weights(device, compiler) and tiles_pass


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1]))
