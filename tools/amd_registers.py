"""Compiles the hardware defaults with AMD's compiler, which needs no GPU, and reports registers and occupancy.

Needs Mesa's radeon Vulkan driver (Debian, Ubuntu: mesa-vulkan-drivers). Fails if any shader spills.
"""

import os
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from gcompute import Device
from gcompute.backends.commands import Shader
from gcompute.backends.info import Kind
from gcompute.core.tables import table
from tools import typical

_KINDS: tuple[Kind, ...] = "discrete", "integrated"
_FIGURES = "VGPRs", "SGPRs", "Spilled VGPRs", "Spilled SGPRs", "Scratch size", "LDS size", "Subgroups per SIMD"


def _figures(device: Device, shader: Shader) -> list[int]:
    """The driver prints them on standard error."""
    saved = os.dup(2)
    with tempfile.TemporaryFile("w+") as log, device.backend.active():
        os.dup2(log.fileno(), 2)
        try:
            list(device.backend.compile([shader]))
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        log.seek(0)
        printed = dict(re.findall(r"^([\w ]+): (\d+)$", log.read(), re.MULTILINE))
    return [int(printed[name]) for name in _FIGURES]


def main() -> int:
    drivers = sorted(Path("/usr/share/vulkan/icd.d").glob("radeon_icd*.json"))
    if not drivers:
        sys.exit("Mesa's radeon Vulkan driver is missing (Debian, Ubuntu: apt install mesa-vulkan-drivers)")
    os.environ.setdefault("RADV_FORCE_FAMILY", "navi21")
    os.environ |= {"RADV_DEBUG": "shaderstats,nocache", "VK_ICD_FILENAMES": os.pathsep.join(map(str, drivers))}
    rows: dict[Shader, tuple[list[str], list[int]]] = {}
    with tempfile.TemporaryDirectory() as cache, Device("vulkan") as device:
        os.environ["XDG_CACHE_HOME"] = cache  # a cached pipeline would not be compiled
        for kind in _KINDS:
            for dtype in ("float32", "float16", "int8"):
                for name in typical.LAYERS:
                    for launch in typical.launches(name, dtype, replace(device.info, kind=kind)):
                        if (shader := launch.to_shader()) not in rows:
                            rows[shader] = [kind, dtype, name, launch.template], _figures(device, shader)
        print(device.info)
    print(
        table(
            ("class", "dtype", "layer", "shader", *_FIGURES),
            ([*names, *figures] for names, figures in rows.values()),
            4,
        )
    )
    figures = [values for _, values in rows.values()]
    spilling = sum(any(values[2:5]) for values in figures)
    print(
        f"{len(rows)} shaders, {spilling} spilling; at most {max(f[0] for f in figures)} VGPRs, "
        f"at least {min(f[-1] for f in figures)} subgroups a SIMD"
    )
    return int(spilling > 0)


if __name__ == "__main__":
    sys.exit(main())
