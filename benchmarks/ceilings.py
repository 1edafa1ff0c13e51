"""What the device can do at best: arithmetic with no loads, and a plain copy."""

import numpy as np

from gcompute import Device, Reshape
from gcompute.ir.graph import Graph
from gcompute.ir.ops import Custom
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.runtime.compile import compile

_CHAINS, _UNROLLED, _TURNS = 12, 4, 128


def gflops(device: Device) -> float:
    out = device.empty(1 << (22 if device.info.kind == "discrete" else 14))

    def launches(profile: Profile) -> list[Launch]:
        launch = Launch("ceiling.comp", None, profile, profile.group, chains=_CHAINS, unrolled=_UNROLLED)
        launch.bind("y", out.view, write=True)
        launch.parameters["iterations"] = _TURNS
        return [launch.grid([out.shape[0] // 4])]

    graph = Graph()
    graph.add(Custom(out=out.view, launches=launches))
    timed = compile(device, graph, [], [out])
    return 2 * out.shape[0] * _CHAINS * _UNROLLED * _TURNS / min(timed.time()[0] for _ in range(20)) / 1e9


def gbps(device: Device) -> float:
    x, copy = device.tensor(np.ones(1 << (25 if device.info.kind == "discrete" else 22), np.float32)), Reshape()
    copy.configure(x, -1)
    return 8 * x.shape[0] / min(copy.program.time()[0] for _ in range(20)) / 1e9
