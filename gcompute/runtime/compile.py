"""Binds a lowered graph to a device: memory, shaders and commands."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from gcompute.backends.commands import Copy
from gcompute.compiler.lower import Boundary, Lowered, Options, bindings_of, lower
from gcompute.core import FLOAT16, GComputeError
from gcompute.core import expressions as ex
from gcompute.ir.graph import Graph
from gcompute.ir.ops import Op
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.runtime import tuned
from gcompute.runtime.device import Device, Tensor
from gcompute.runtime.pipelines import Progress
from gcompute.runtime.program import Program, Stage
from gcompute.runtime.scratch import Scratch


def compile(
    device: Device, graph: Graph, inputs: Sequence[Tensor], outputs: Sequence[Tensor], options: Options | None = None
) -> Program:
    """Lower and bind a graph that reads and writes tensors."""
    boundary = Boundary([x.view for x in inputs], [y.view for y in outputs])
    return bind(device, lower_for(device, graph, boundary, options or Options()), inputs, outputs)


def lower_for(device: Device, graph: Graph, boundary: Boundary, options: Options) -> Lowered:
    profile = profile_for(device, graph.ops)
    return lower(graph, boundary, profile, options, tuned.choices(device, profile, options.fast_math))


def bind(
    device: Device,
    lowered: Lowered,
    inputs: Sequence[Tensor] = (),
    outputs: Sequence[Tensor] = (),
    scratch: Scratch | None = None,
    progress: Progress | None = None,
) -> Program:
    """The tensors are for the boundary's inputs and outputs, in order."""
    backend, boundary, launches = device.backend, lowered.boundary, lowered.launches
    with backend.active():
        blocks = {storage: device.constant(storage) for storage in lowered.memory.constants}
        arenas = (scratch or Scratch()).arenas(backend, lowered.memory.arena_sizes)
        blocks |= lowered.memory.blocks_in(arenas)
        for view, tensor in zip((*boundary.inputs, *boundary.outputs), (*inputs, *outputs), strict=True):
            blocks[lowered.as_stored(view).storage] = tensor.block
        for storage in filter(None, (lowered.flags, lowered.latches)):
            blocks[storage] = backend.upload(bytes(storage.nbytes)).part(0, storage.nbytes)

        with _blaming_user_code(launches):
            bindings = [bindings_of(launch, blocks) for launch in launches]
            dispatches = iter(device.pipelines.dispatches(launches, bindings, progress))
        stages = [Stage(s.name, list(islice(dispatches, len(s.launches))), s.ops, s.variant) for s in lowered.stages]
        if lowered.flags and not lowered.latches:  # with latches, a shader clears the flags
            zeros = backend.upload(bytes(lowered.flags.nbytes))
            stages.insert(0, Stage("", [Copy(zeros, blocks[lowered.flags])]))

    transfers = {v.storage: blocks[lowered.as_stored(v).storage] for v in (*boundary.uploads, *boundary.downloads)}
    flags = blocks[lowered.latches or lowered.flags] if lowered.flags else None
    return Program(device, stages, inputs, outputs, transfers=transfers, flags=flags, arenas=arenas)


@contextmanager
def _blaming_user_code(launches: Sequence[Launch]) -> Iterator[None]:
    try:
        yield
    except GComputeError as error:
        sources = dict.fromkeys(source for launch in launches for source in launch.user_sources)
        if complaints := [complaint for source in sources for complaint in source.complaints(str(error))]:
            raise ValueError("\n".join(["your GLSL does not compile:", *complaints[:3]])) from None
        raise


def profile_for(device: Device, ops: Sequence[Op], adds_float16: bool = False) -> Profile:
    """The device's float16 is probed when it is first needed: by the ops as they are, or once they are narrowed."""
    if device.flushes_halves is None and (adds_float16 or any(map(_uses_float16, ops))):
        with device.backend.active():
            device.flushes_halves = _flushes_halves(device)
    return Profile.of(device.info, bool(device.flushes_halves))


def _uses_float16(op: Op) -> bool:
    rounds = any(call.name == "round_float16" for call in ex.operations(op.epilogue))
    return rounds or any(view.dtype == FLOAT16 for view in (op.out, *op.reads))


def _flushes_halves(device: Device) -> bool:
    """Drivers may read or write float16 subnormals as zero, and few say whether they do. So try one."""
    tiny, doubled, graph = device.tensor([2.0**-24], FLOAT16), device.empty(1, FLOAT16), Graph()
    graph.write(doubled.view, ex.call("mul", tiny.view, 2.0))
    lowered = lower(graph, Boundary([tiny.view], [doubled.view]), Profile.of(device.info, False), Options())
    device.backend.submit(bind(device, lowered, [tiny], [doubled]).recording)
    return doubled.item(0) == 0
