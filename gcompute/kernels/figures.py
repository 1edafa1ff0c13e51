"""How fast a device is, and what it gets wrong: from calibration, or else built in for its class."""

from __future__ import annotations

from dataclasses import dataclass, replace

from gcompute.backends.info import DeviceInfo
from gcompute.kernels.cost_model import CostModel


@dataclass(frozen=True, eq=False)
class Figures:
    cost_model: CostModel
    busy_threads: int  # roughly how many invocations fill the device
    max_dispatch_cost: int  # operations, plus four for each byte moved, in one dispatch
    max_submit_cost: int  # the same, in one submit to the driver
    fetches: bool  # loads are quicker through texel buffers
    fast_subgroups: bool  # subgroup arithmetic is quicker than a tree in shared memory
    fast_dots: bool  # dotPacked4x8EXT is quicker than unpacking the bytes
    faulty: frozenset[str] = frozenset()  # the optional features and kernel families that gave wrong results

    @staticmethod
    def built_in(info: DeviceInfo) -> Figures:
        """The work limits are about 0.2 s: at a Raspberry Pi's 2.7 GFLOP/s, or at a tenth of a discrete GPU's peak.

        Adreno's watchdog times a whole submit, at 750 ms, and amdgpu's at 2 s. A GPU that does not count its cores may
        be the smallest of its class.
        """
        figures = Figures(CostModel(8), 64, 2**34, 2**34, fetches=False, fast_subgroups=False, fast_dots=info.fast_dots)
        if info.kind == "software":
            return replace(figures, fetches=True)  # Mesa's CPU drivers load from a storage buffer lane by lane
        if info.kind == "discrete":
            cores, limit = info.cores or 48, (info.cores or 4) << 33
            sized = replace(figures, cost_model=CostModel(cores), busy_threads=cores << 10)
            return replace(sized, max_dispatch_cost=limit, max_submit_cost=limit, fast_subgroups=True)
        has_matrices = bool(info.limits.matrix_shapes)
        slowdowns = {} if has_matrices else {"tiled": 1.5}  # other libraries avoid shared memory on these
        if info.family == "intel":
            slowdowns |= {"subgroup": 0.75, "uniform": 1.3}  # by the length of the loops that Mesa makes of them
        cores = info.cores or (2 if info.family in ("videocore", "midgard") else 8)
        cost_model = CostModel(cores, dispatch_seconds=1.5e-5, slowdowns=slowdowns)
        submit = max(info.cores, 1) << 31
        sized = replace(figures, cost_model=cost_model, busy_threads=max(info.cores, 2) << 10)
        return replace(sized, max_dispatch_cost=submit // 4, max_submit_cost=submit, fast_subgroups=has_matrices)
