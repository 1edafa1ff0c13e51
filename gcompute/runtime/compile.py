"""Turns a graph into a program for a device."""

from collections.abc import Sequence

from gcompute.compiler.lower import Boundary, Lowered, Options, lower
from gcompute.core import FLOAT16
from gcompute.core import expressions as ex
from gcompute.ir.graph import Graph
from gcompute.ir.ops import Op
from gcompute.kernels.profile import Profile
from gcompute.runtime import tuned
from gcompute.runtime.binding import bind
from gcompute.runtime.calibration.calibrating import figures_of
from gcompute.runtime.calibration.halves import flushes_halves
from gcompute.runtime.device import Device, Tensor
from gcompute.runtime.program import Program


def compile(
    device: Device, graph: Graph, inputs: Sequence[Tensor], outputs: Sequence[Tensor], options: Options | None = None
) -> Program:
    """Lower and bind a graph that reads and writes tensors."""
    boundary = Boundary([x.view for x in inputs], [y.view for y in outputs])
    return bind(device, lower_for(device, graph, boundary, options or Options()), inputs, outputs)


def lower_for(device: Device, graph: Graph, boundary: Boundary, options: Options) -> Lowered:
    profile = profile_for(device, graph.ops)
    return lower(graph, boundary, profile, options, tuned.choices(device, profile, options.fast_math))


def profile_for(device: Device, ops: Sequence[Op], adds_float16: bool = False) -> Profile:
    """The device's float16 is probed when it is first needed: by the ops as they are, or once they are narrowed."""
    figures = figures_of(device)
    if device.flushes_halves is None and (adds_float16 or any(map(_uses_float16, ops))):
        flushes_halves(device)
    return Profile.of(device.info, bool(device.flushes_halves), figures)


def _uses_float16(op: Op) -> bool:
    rounds = any(call.name == "round_float16" for call in ex.operations(op.epilogue))
    return rounds or any(view.dtype == FLOAT16 for view in (op.out, *op.reads))
