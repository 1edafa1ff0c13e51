"""What kernels need to know of a device. Nothing else in this folder asks what kind of device it is."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

from gcompute.backends.commands import ALIGNMENT
from gcompute.backends.info import DeviceInfo, Limits
from gcompute.kernels.cost_model import CostModel

# VideoCore and Midgard have 64 on paper. But VideoCore then halves its threads, and Midgard allots them in fours.
# Adreno has 192, but its loads take several for their addresses.
_REGISTERS = {"videocore": 48, "midgard": 48, "mali": 64, "adreno": 112, "intel": 128}


@dataclass(frozen=True, eq=False)
class Profile:
    identity: str  # what tuning results are filed under
    limits: Limits
    vulkan: bool
    on_cpu: bool  # a software driver: variants are chosen by counting loads
    group: int  # the workgroup size for kernels whose invocations are independent and short
    heavy_group: int  # the same, where they are long
    busy_threads: int  # roughly how many invocations fill the device
    max_dispatch_cost: int  # operations, plus four for each byte moved, in one dispatch
    max_submit_cost: int  # the same, in one submit to the driver
    registers: float  # of 32 bits, that an invocation can use without spilling; infinite if no variant is too large
    unrolls: bool  # kernels may keep four times the sums or texels in registers, to save instructions
    wide_reductions: bool  # a reduction may load 16 bytes at a time, keeping a total for each texel of them
    max_barrier_group: int  # invocations; on Midgard, a group of over 64 that has barriers gets half the registers
    fast_subgroups: bool  # else the compiler emulates subgroup arithmetic and spills, as Mali's does
    cooperative_attention: bool  # threads may share a query; adding up their sums spills on Midgard
    true_shared_memory: bool  # else it is ordinary memory, which some drivers reserve for every group of a dispatch
    cache_bytes: int  # how much scratch is worth writing and reading back at a time
    fetches: bool  # loads go through texel buffers
    vector_loads: bool  # lavapipe makes vector loads of loads through pointers, and stores 64 bits at a time
    wide_weights: bool  # constant weights are stored in 32 bits whatever their dtype
    tiles: bool  # shared memory is quick, so convolutions are tiled, and fused, as `cost_model` advises
    cost_model: CostModel
    native_half: bool  # the device's own conversion makes float16
    flushes_halves: bool  # the driver reads float16 subnormals as zero
    packed_dots: bool  # dotPacked4x8EXT is allowed, and quicker than unpacking the bytes

    @property
    def binding_capacity(self) -> int:
        """The bytes that fit one binding wherever they start."""
        return self.limits.binding_bytes - ALIGNMENT - 16

    @property
    def few_registers(self) -> bool:
        return self.registers < math.inf

    @staticmethod
    @lru_cache(maxsize=64)
    def of(info: DeviceInfo, flushes_halves: bool = False) -> Profile:
        limits, cpu, discrete = info.limits, info.kind == "software", info.kind == "discrete"
        cost_model, tiles = CostModel.of(info), discrete or (not cpu and bool(limits.matrix_shapes))
        smallest = info.family in ("videocore", "midgard")
        small = smallest or info.family == "mali"
        # About 0.2 s: at a Raspberry Pi's 2.7 GFLOP/s, or at a tenth of a discrete GPU's peak. One that does not
        # count its cores may be the smallest.
        max_dispatch_cost = {"software": 2**34, "integrated": 2**29, "discrete": (info.cores or 4) << 33}[info.kind]
        return Profile(
            identity=f"{info.name} {info.driver} {info.kind} {info.cores} {limits}",
            limits=limits,
            vulkan=info.backend == "vulkan",
            on_cpu=cpu,
            group=64,
            heavy_group=8 if cpu else 64,  # one SIMD batch, so that a few long invocations still spread over the cores
            busy_threads={"software": 64, "integrated": 1 << 11, "discrete": cost_model.cores << 10}[info.kind],
            max_dispatch_cost=max_dispatch_cost,
            # Adreno's watchdog times a whole submit, at 750 ms, and amdgpu's at 2 s. 2^31 is 0.2 s at 10 GFLOP/s.
            max_submit_cost=max(max_dispatch_cost, 2**31),
            registers=_REGISTERS.get(info.family, math.inf if cpu or tiles else 128),
            unrolls=not small,
            wide_reductions=not smallest,
            max_barrier_group=64 if smallest else 128,
            fast_subgroups=not small,
            cooperative_attention=info.family != "midgard",
            true_shared_memory=info.family not in ("midgard", "mali"),
            cache_bytes=(2 if cpu else 64) << 20,
            fetches=cpu and limits.texel_buffers,  # Mesa's CPU drivers load from a storage buffer lane by lane
            vector_loads=cpu and limits.pointers and info.fast_pointers,
            wide_weights=cpu,  # unpacking costs a CPU more than loading
            tiles=tiles,
            cost_model=cost_model,
            native_half=not cpu and limits.half_storage and not flushes_halves,
            flushes_halves=flushes_halves,
            packed_dots=limits.integer_dots and info.fast_dots,
        )
