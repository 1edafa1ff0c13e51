"""Binds a lowered graph to a device: memory, shaders and commands."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from gcompute.backends.commands import Copy
from gcompute.compiler.lower import Lowered, bindings_of
from gcompute.core import GComputeError
from gcompute.kernels.launch import Launch
from gcompute.runtime.device import Device, Tensor
from gcompute.runtime.pipelines import Progress
from gcompute.runtime.program import Program, Stage
from gcompute.runtime.scratch import Scratch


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
