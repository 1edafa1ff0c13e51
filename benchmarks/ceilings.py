"""What the device can do at best: arithmetic with no loads, and a plain copy."""

from gcompute import Device
from gcompute.compiler.lower import Boundary, Options
from gcompute.runtime.binding import bind
from gcompute.runtime.calibration import problems
from gcompute.runtime.compile import lower_for


def _seconds(device: Device, problem: problems.Problem) -> float:
    lowered = lower_for(device, problem.graph, Boundary(uploads=[problem.x], downloads=[problem.y]), Options())
    program = bind(device, lowered)
    return min(sum(program.time()) for _ in range(20))


def gflops(device: Device) -> float:
    groups = 1 << (16 if device.info.kind == "discrete" else 8)
    operations = 8 * groups * problems.GROUP * problems.ITERATIONS * problems.REPEATS["arithmetic"]
    return operations / _seconds(device, problems.arithmetic(groups)) / 1e9


def gbps(device: Device) -> float:
    kibibytes = 1 << (17 if device.info.kind == "discrete" else 14)
    return 2048 * kibibytes / _seconds(device, problems.copy(kibibytes)) / 1e9
