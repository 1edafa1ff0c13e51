"""Runs on AMD's driver: checks the main loop that its compiler makes of each tile."""

import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from gcompute import Device
from gcompute.backends.commands import Shader
from gcompute.compiler.selection import Selector
from gcompute.core.tables import table
from gcompute.kernels import conv, matrix_gemm, tiled_gemm
from gcompute.kernels.profile import Profile
from tools import typical
from tools.real_drivers.capture import printed
from tools.real_drivers.gpus import GPUS, Compiler, Figures

_MOST_INSTRUCTIONS = 12, 20  # for each matrix multiply-add: in the large tile's main loop, and in the others'
_LEAST_SHARE = 0.75  # of multiply-adds in the large float32 tile's
_MULTIPLY_ADD = re.compile(r"v_(?:dual_)?(?:fma|fmac|mad|mac)_(?:mix_)?f32")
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
    return Compiled(figures, max(_loops(log.getvalue()), key=_arithmetic))


def _arithmetic(loop: list[str]) -> int:
    return sum(256 * line.startswith("v_wmma") + bool(_MULTIPLY_ADD.match(line)) for line in loop)


def _loops(text: str) -> Iterator[list[str]]:
    """Each from a label to a branch back to it."""
    instructions: list[str] = []
    labels: dict[str, int] = {}
    for line in text.splitlines():
        if label := re.match(r"(BB\d+):", line):
            labels[label[1]] = len(instructions)
        elif instruction := re.match(r"\t([a-z]\w+[^;]*)", line):
            instructions.append(instruction[1].strip())
            if (branch := re.match(r"s_c?branch\w* (BB\d+)", instructions[-1])) and branch[1] in labels:
                yield instructions[labels[branch[1]] :]


def _main_loops(device: Device, compiler: Compiler) -> bool:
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


if __name__ == "__main__":
    sys.exit(not _main_loops(Device("vulkan"), GPUS[sys.argv[1]].compiler))
