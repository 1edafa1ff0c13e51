"""What AMD's compiler makes of a shader: its figures, and its main loop."""

import os
import re
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from gcompute.backends.commands import Shader
from gcompute.runtime.device import Device

FIGURES = "VGPRs", "SGPRs", "Spilled VGPRs", "Spilled SGPRs", "Scratch size", "LDS size", "Subgroups per SIMD"
_MULTIPLY_ADD = re.compile(r"v_(?:dual_)?(?:fma|fmac|mad|mac)_(?:mix_)?f32")
_LOAD = ("buffer_load", "global_load")


class Compiled(NamedTuple):
    figures: dict[str, int]
    loop: list[str]  # the instructions of its main loop

    @property
    def spills(self) -> bool:
        return any(self.figures[name] for name in ("Spilled VGPRs", "Spilled SGPRs", "Scratch size"))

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


def compiled(device: Device, shader: Shader) -> Compiled:
    """Under RADV_DEBUG=shaderstats,asm,cs,nocache the driver prints it all on standard error."""
    saved = os.dup(2)
    with tempfile.TemporaryFile("w+") as log, device.backend.active():
        os.dup2(log.fileno(), 2)
        try:
            list(device.backend.compile([shader]))
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        log.seek(0)
        text = log.read()
    printed = dict(re.findall(r"^([\w ]+): (\d+)$", text, re.MULTILINE))
    return Compiled({name: int(printed[name]) for name in FIGURES}, max(_loops(text), key=_arithmetic, default=[]))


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
