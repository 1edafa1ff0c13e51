"""Compiles the hardware kernels with AMD's compiler, and checks their main loops and registers.

Run it through tools/on_radeon.sh, which needs no GPU.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from gcompute.backends.info import DeviceInfo, Kind
from gcompute.core.tables import table
from gcompute.kernels import conv, fragments, lanes
from gcompute.kernels.launch import Launch
from gcompute.kernels.lowering import Chooser
from gcompute.kernels.profile import Profile
from gcompute.runtime.device import Device
from tools import amd_assembly, architectures, described, typical

_KINDS: tuple[Kind, ...] = "discrete", "integrated"
_MOST_INSTRUCTIONS = 12, 20  # for each matrix multiply-add: in the large tile's main loop, and in the others'
_LEAST_SHARE = 0.75  # of multiply-adds in the large float32 tile's


def _main_loops(device: Device) -> bool:
    """Of every tile, on a 3x3 convolution of 256 channels. Returns whether all are within their bounds."""
    chooser, rows, good = Chooser(Profile.of(device.info)), [], True
    for variant in conv.TILED:
        on_matrices = variant in fragments.VARIANTS
        (problem,) = typical.problems("small 3x3", "float16" if on_matrices else "float32")
        (launch,) = chooser.lower(problem, variant)
        result = amd_assembly.compiled(device, launch.to_shader())
        if on_matrices:
            figures = f"{result.instructions_a_matrix_product:.1f}", ""
            good &= result.instructions_a_matrix_product <= _MOST_INSTRUCTIONS[variant != fragments.VARIANTS[0]]
        else:
            figures = "", f"{result.share_of_multiply_adds:.0%}"
            good &= variant != lanes.VARIANTS[0] or result.share_of_multiply_adds >= _LEAST_SHARE
        good &= (
            (result.loads_ahead or bool(launch.constants.get("direct")))
            and not result.early_waits
            and not result.spills
        )
        rows.append((variant.name, *figures, result.early_waits, result.figures["VGPRs"], result.figures["LDS size"]))
    print(
        table(("tile", "instructions a product", "multiply-adds", "early waits", "VGPRs", "shared bytes"), rows), "\n"
    )
    return good


def _defaults(info: DeviceInfo) -> Iterator[tuple[str, Launch]]:
    for kind, dtype, name in product(_KINDS, ("float32", "float16", "bfloat16", "int8"), typical.LAYERS):
        for launch in typical.launches(name, dtype, replace(info, kind=kind)):
            yield f"{kind} {dtype} {name}", launch
    for name, dtype in product(described.MOST_DISPATCHES, ("float32", "float16")):
        for step, variant, launches in described.planned(getattr(architectures, name)(), dtype, info):
            yield from ((f"{name} {dtype} {step.label[-1]} {variant.name}", launch) for launch in launches)


def _registers(device: Device) -> bool:
    """Of the defaults for typical layers and for whole networks. Returns whether none spills."""
    shaders = {launch.to_shader(): name for name, launch in _defaults(device.info)}
    results = {shader: amd_assembly.compiled(device, shader) for shader in shaders}
    spilling = [f"{shaders[shader]}: {result.figures}" for shader, result in results.items() if result.spills]
    figures = [result.figures for result in results.values()]
    print(
        f"{len(shaders)} default shaders, {len(spilling)} spilling; at most {max(f['VGPRs'] for f in figures)} VGPRs, "
        f"at least {min(f['Subgroups per SIMD'] for f in figures)} subgroups a SIMD",
        *spilling,
        sep="\n",
    )
    return not spilling


def main() -> int:
    os.environ["RADV_DEBUG"] = "shaderstats,asm,cs,nocache"
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # a cached pipeline would not be compiled
        with Device("vulkan") as device:
            print(f"{device.info}, {device.info.cores} cores\n")
            return int(not all([_main_loops(device), _registers(device)]))


if __name__ == "__main__":
    sys.exit(main())
