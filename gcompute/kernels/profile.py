"""What kernels need to know of a device. Nothing else in this folder asks what kind of device it is."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

from gcompute.backends.commands import ALIGNMENT
from gcompute.backends.info import DeviceInfo, Limits
from gcompute.backends.switches import without
from gcompute.kernels.cost_model import CostModel
from gcompute.kernels.figures import Figures

# VideoCore and Midgard have 64 on paper. But VideoCore then halves its threads, and Midgard allots them in fours.
# Adreno has 192, but its loads take several for their addresses.
_REGISTERS = {"videocore": 48, "midgard": 48, "mali": 64, "adreno": 112, "intel": 128}
_OTHER_REGISTERS = 136  # Apple's 128, and a few for what it keeps in uniform registers; AMD has 256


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
    max_roomy_group: int  # the same, for kernels that would spill with half
    fast_subgroups: bool  # subgroup arithmetic is allowed, and quicker than a tree in shared memory
    uniform_loads: bool  # else the compiler keeps what a whole group loads in every lane's registers, and spills
    true_shared_memory: bool  # else it is ordinary memory, which some drivers reserve for every group of a dispatch
    cache_bytes: int  # how much scratch is worth writing and reading back at a time
    fetches: bool  # loads go through texel buffers
    vector_loads: bool  # lavapipe makes vector loads of loads through pointers, and stores 64 bits at a time
    wide_weights: bool  # constant weights are stored in 32 bits whatever their dtype
    large: bool  # a discrete GPU, or one with matrices: it has registers and memory to spare
    splits_across_groups: bool  # the last group to finish a tile may read what the others stored in the same dispatch
    cost_model: CostModel
    native_half: bool  # the device's own conversion makes float16
    flushes_halves: bool  # the driver reads float16 subnormals as zero
    packed_dots: bool  # dotPacked4x8EXT is allowed, and quicker than unpacking the bytes
    faulty: frozenset[str]  # kernel families that are wrong on this driver

    @property
    def binding_capacity(self) -> int:
        """The bytes that fit one binding wherever they start."""
        return self.limits.binding_bytes - ALIGNMENT - 16

    @property
    def has_simd(self) -> bool:
        """Whether it can run the kernels that are written for lavapipe's vectors, quickly or not."""
        return self.limits.pointers and self.limits.subgroup_broadcast and self.limits.subgroup_size > 0

    @property
    def few_registers(self) -> bool:
        return self.registers < math.inf

    @property
    def slow_shared_memory(self) -> bool:
        """Whether calibration found it too slow to be worth a tree of partial sums."""
        return self.cost_model.shared_load_cost > 48

    @staticmethod
    @lru_cache(maxsize=64)
    def of(info: DeviceInfo, flushes_halves: bool = False, figures: Figures | None = None) -> Profile:
        """Left out, the figures are those built in for the device's class."""
        figures = figures or Figures.built_in(info)
        limits, cpu = without(info.limits, figures.faulty), info.kind == "software"
        large = info.kind == "discrete" or (not cpu and bool(info.limits.matrix_shapes))
        smallest = info.family in ("videocore", "midgard")
        small = smallest or info.family == "mali"
        return Profile(
            identity=f"{info.name} {info.driver} {info.kind} {info.cores} {limits}",
            limits=limits,
            vulkan=info.backend == "vulkan",
            on_cpu=cpu,
            group=64,
            heavy_group=8 if cpu else 64,  # one SIMD batch, so that a few long invocations still spread over the cores
            busy_threads=figures.busy_threads,
            max_dispatch_cost=figures.max_dispatch_cost,
            max_submit_cost=figures.max_submit_cost,
            registers=_REGISTERS.get(info.family, math.inf if cpu or large else _OTHER_REGISTERS),
            unrolls=not small,
            wide_reductions=not smallest,
            max_barrier_group=64 if smallest else 128,
            max_roomy_group=64 if info.family == "midgard" else limits.invocations,
            fast_subgroups=figures.fast_subgroups and limits.subgroup_size > 0 and not small,
            uniform_loads=(info.family, info.backend) != ("adreno", "gles"),
            true_shared_memory=info.family not in ("midgard", "mali"),
            cache_bytes=(2 if cpu else 64) << 20,
            fetches=figures.fetches and limits.texel_buffers,
            vector_loads=cpu and limits.pointers and info.fast_pointers,
            wide_weights=cpu,  # unpacking costs a CPU more than loading
            large=large,
            splits_across_groups=info.kind == "discrete" and "split-K" not in figures.faulty,
            cost_model=figures.cost_model,
            native_half=not cpu and limits.half_storage and not flushes_halves,
            flushes_halves=flushes_halves,
            packed_dots=limits.integer_dots and figures.fast_dots,
            faulty=figures.faulty,
        )
