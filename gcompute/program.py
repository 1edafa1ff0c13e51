"""Builds problems into dispatches with real pipelines and memory, and runs them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from gcompute import packing
from gcompute.backends.base import Binding, Block, Dispatch, Pipeline, Shader
from gcompute.device import Device
from gcompute.graph import memory
from gcompute.kernels import lowering, templates
from gcompute.kernels.launch import Launch
from gcompute.kernels.problems import Conv, Problem, Reduce, Window
from gcompute.kernels.variant import Variant
from gcompute.profiling import Entry
from gcompute.tensor import Tensor
from gcompute.views import Storage

Progress = Callable[[int, int], None]  # told how many new shaders are ready, of how many
_SPARE_PIPELINES = 128  # kept compiled whether or not they are in use


@dataclass(frozen=True)
class Stage:
    """What the profiler times as one."""

    name: str
    variant: str
    flops: int
    nbytes: int
    dispatches: list[Dispatch]
    key: object = field(default_factory=object)


class Program:
    """Stages, recorded once."""

    def __init__(self, device: Device, stages: Sequence[Stage]) -> None:
        self.device, self.stages = device, stages
        with device._backend.active():
            self._recording = device._backend.record([d for stage in stages for d in stage.dispatches])

    def run(self) -> None:
        backend, report = self.device._backend, self.device._report
        with backend.active():
            if report is None:
                backend.submit(self._recording)
                return
            for stage, seconds in zip(self.stages, self.time(), strict=True):
                report._add(stage.key, Entry(stage.name, stage.variant, stage.flops, stage.nbytes), seconds)

    def time(self) -> list[float]:
        """Run once; the seconds that each stage took."""
        with self.device._backend.active():
            return self.device._backend.time([stage.dispatches for stage in self.stages])


def build(
    device: Device,
    steps: Sequence[Problem],
    tensors: Iterable[Tensor],
    wanted: Variant | None = None,
    progress: Progress | None = None,
) -> tuple[list[Stage], int]:
    """A stage for each step, and the bytes of scratch memory that they share.

    `tensors` hold the storages that have memory already. Steps use the `wanted` variant where they can.
    """
    problems = [lowering.normalised(step) for step in steps]
    variants = [lowering.choose(problem, device.info, wanted) for problem in problems]
    launches = [lowering.lower(p, device.info, variant) for p, variant in zip(problems, variants, strict=True)]
    flat = [launch for group in launches for launch in group]
    made, scratch_bytes = dispatches(device, flat, tensors, progress)
    rest = iter(made)
    stages = [
        Stage("", variant.name, p.flops, p.nbytes, [next(rest) for _ in group])
        for p, variant, group in zip(problems, variants, launches, strict=True)
    ]
    return stages, scratch_bytes


def dispatches(
    device: Device, launches: list[Launch], tensors: Iterable[Tensor], progress: Progress | None = None
) -> tuple[list[Dispatch], int]:
    with device._backend.active():
        homes, scratch_bytes = _place(device, launches, tensors)

        def dispatch(launch: Launch, pipeline: Pipeline) -> Dispatch:
            bindings = (
                Binding(homes[storage][0], homes[storage][1] + offset, nbytes, 4 * storage.dtype.itemsize)
                for storage, offset, nbytes, _ in launch.ranges
            )
            return Dispatch(pipeline, tuple(bindings), launch.uniforms(), launch.groups)

        return _compile(device, launches, dispatch, progress), scratch_bytes


def join(name: str, steps: Sequence[Problem], stages: Sequence[Stage]) -> Stage:
    """The stages of several steps as one, which goes by the variant of the main step."""
    variant = stages[steps.index(main_step(steps))].variant if steps else "none"
    flops, nbytes = sum(stage.flops for stage in stages), sum(stage.nbytes for stage in stages)
    return Stage(name, variant, flops, nbytes, [dispatch for stage in stages for dispatch in stage.dispatches])


def main_step(steps: Sequence[Problem]) -> Problem:
    ranking = {Conv: 3, Window: 2, Reduce: 1}
    return max(steps, key=lambda step: (ranking.get(type(step), 0), step.flops))


def _place(
    device: Device, launches: list[Launch], tensors: Iterable[Tensor]
) -> tuple[dict[Storage, tuple[Block, int]], int]:
    homes = {tensor._view.storage: (tensor._block, 0) for tensor in tensors}
    scratch = {}
    for storage, life in memory.lifetimes([[r.storage for r in launch.ranges] for launch in launches]).items():
        if storage.data is not None:
            homes[storage] = device._constant(packing.convert(storage.data, storage.dtype, "a constant")), 0
        elif storage not in homes:
            scratch[storage] = life
    places, sizes = memory.plan(scratch)
    arenas = [device._backend.allocate(size) for size in sizes]
    return homes | {storage: (arenas[arena], offset) for storage, (arena, offset) in places.items()}, sum(sizes)


def _compile(
    device: Device,
    launches: list[Launch],
    dispatch: Callable[[Launch, Pipeline], Dispatch],
    progress: Progress | None,
) -> list[Dispatch]:
    backend, pipelines = device._backend, device._pipelines
    contexts = [launch.context() for launch in launches]
    keys = [f"{launch.shader} {context}" for launch, context in zip(launches, contexts, strict=True)]
    new = {key: i for i, key in enumerate(keys) if key not in pipelines}
    shaders = [
        Shader(
            templates.render(launches[i].shader, contexts[i]),
            tuple(bound.access for bound in launches[i].ranges),
            full_subgroups="matrix" in contexts[i],
        )
        for i in new.values()
    ]
    for done, (pipeline, (key, i)) in enumerate(zip(backend.compile(shaders), new.items(), strict=True), 1):
        # Drivers put off code generation until the first dispatch, so make one now that has no items.
        real = dispatch(launches[i], pipeline)
        idle = backend.record([real._replace(parameters=bytes(4) + real.parameters[4:], groups=(1, 1))])
        backend.submit(idle)
        backend.finish()
        pipelines[key] = pipeline
        if progress:
            progress(done, len(new))
    for key in keys:
        pipelines[key] = pipelines.pop(key)
    made = [dispatch(launch, pipelines[key]) for launch, key in zip(launches, keys, strict=True)]
    for key in list(pipelines)[:-_SPARE_PIPELINES]:
        del pipelines[key]
    return made
