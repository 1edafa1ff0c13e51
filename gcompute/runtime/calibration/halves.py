"""Drivers may read or write float16 subnormals as zero, and few say whether they do. So try one."""

from gcompute.compiler.lower import Boundary, Options, lower
from gcompute.core import FLOAT16, call
from gcompute.ir.graph import Graph
from gcompute.kernels.profile import Profile
from gcompute.runtime.binding import bind
from gcompute.runtime.device import Device


def flushes_halves(device: Device) -> bool:
    if device.flushes_halves is None:
        with device.backend.active():
            tiny, doubled, graph = device.tensor([2.0**-24], FLOAT16), device.empty(1, FLOAT16), Graph()
            graph.write(doubled.view, call("mul", tiny.view, 2.0))
            lowered = lower(graph, Boundary([tiny.view], [doubled.view]), Profile.of(device.info), Options())
            device.backend.submit(bind(device, lowered, [tiny], [doubled]).recording)
            device.flushes_halves = doubled.item(0) == 0
    return device.flushes_halves
