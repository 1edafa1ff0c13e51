"""The GPUs, how to get each one's driver, and how to read what its compiler prints."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Figures(NamedTuple):
    registers: int  # in the compiler's own unit
    spills: int  # above 0 if values were moved from registers to memory


@dataclass(frozen=True)
class Compiler:
    environment: Mapping[str, str]  # makes it print its figures on standard error
    registers: str  # a pattern whose group is their number
    spills: str  # the same; or one that matches each instruction that spills

    def figures(self, log: str) -> Figures | None:
        """The largest, if it made several programs of the shader; None if it compiled nothing."""
        registers, spills = (re.findall(pattern, log, re.MULTILINE) for pattern in (self.registers, self.spills))
        if not registers:
            return None
        counted = re.compile(self.spills).groups
        return Figures(max(map(int, registers)), max(map(int, spills)) if counted else len(spills))


_V3D = Compiler({"V3D_DEBUG": "shaderdb"}, r"(\d+) max-temps", r"(\d+):\d+ spills:fills")
_MIDGARD = Compiler({"MIDGARD_MESA_DEBUG": "shaderdb"}, r"(\d+) registers", r"(\d+):\d+ spills:fills")
_BIFROST = Compiler({"BIFROST_MESA_DEBUG": "shaderdb"}, r"(\d+) registers", r"(\d+):\d+ spills:fills")
_IR3 = Compiler({"IR3_SHADER_DEBUG": "cs,nocache"}, r"(\d+) full", r"\bstp\.")
_AGX = Compiler({"AGX_MESA_DEBUG": "shaderdb"}, r"(\d+) gprs", r"(\d+):\d+ spills:fills")
_ACO = Compiler(
    {"RADV_DEBUG": "shaderstats,asm,cs,nocache"}, r"^VGPRs: (\d+)", r"^(?:Spilled .GPRs|Scratch size): (\d+)"
)
_BRW = Compiler({"INTEL_DEBUG": "cs"}, r"(?:GRF registers: |size, (?=\d+ grf))(\d+)", r"(\d+):\d+ spills:fills")


@dataclass(frozen=True)
class Gpu:
    backend: str
    driver: str  # Mesa's name for it, on that back end
    shim: str  # the no-op kernel interface
    chip: Mapping[str, str]  # the variable that tells the shim which to be
    compiler: Compiler
    architecture: str = "amd64"  # of the Debian packages that have the driver
    flushes_halves: bool = False  # the library finds this out by computing, which these drivers cannot do


GPUS = {
    "pi": Gpu("gles", "v3d", "v3d", {}, _V3D, "arm64"),
    "mali-t860": Gpu("gles", "panfrost", "panfrost", {"PAN_GPU_ID": "860"}, _MIDGARD, "arm64"),
    "mali-g52": Gpu("gles", "panfrost", "panfrost", {"PAN_GPU_ID": "7212"}, _BIFROST, "arm64"),
    "mali-g610": Gpu("vulkan", "panfrost", "panfrost", {"PAN_GPU_ID": "a867"}, _BIFROST, "arm64"),
    "adreno-630": Gpu("gles", "msm", "freedreno", {"FD_GPU_ID": "630"}, _IR3, "arm64", flushes_halves=True),
    "adreno-740": Gpu("vulkan", "freedreno", "freedreno", {"FD_GPU_ID": "740"}, _IR3, flushes_halves=True),
    "apple-m1": Gpu("vulkan", "asahi", "asahi", {}, _AGX),
    "amd-renoir": Gpu("vulkan", "radeon", "amdgpu", {"AMDGPU_GPU_ID": "renoir"}, _ACO),
    "amd-navi31": Gpu("vulkan", "radeon", "amdgpu", {"AMDGPU_GPU_ID": "navi31"}, _ACO),
    "intel-tgl": Gpu("vulkan", "intel", "intel", {"INTEL_STUB_GPU_PLATFORM": "tgl"}, _BRW),
    "intel-dg2": Gpu("vulkan", "intel", "intel", {"INTEL_STUB_GPU_PLATFORM": "dg2"}, _BRW),
    "intel-lnl": Gpu("vulkan", "intel", "intel", {"INTEL_STUB_GPU_PLATFORM": "lnl"}, _BRW),
}
