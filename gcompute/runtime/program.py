"""Builds problems into dispatches with real pipelines and memory, and runs them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from gcompute.backends.base import Binding, Block, Dispatch, Pipeline
from gcompute.core import packing
from gcompute.core.views import Storage, View
from gcompute.ir.problems import Conv, Problem, Reduce, Window
from gcompute.kernels import lowering
from gcompute.kernels.launch import Launch, Range
from gcompute.kernels.variant import Variant
from gcompute.passes import memory
from gcompute.runtime.device import Device
from gcompute.runtime.profiling import Entry
from gcompute.runtime.tensor import Tensor

Progress = Callable[[int, int], None]  # told how many new shaders are ready, of how many
_TEXELS = {"float16": "rgba16f", "bfloat16": "rg32ui", "int8": "r32ui"}  # as shaders/common/operands.glsl reads them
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


class Memory:
    """Gives storages their device memory.

    `tensors` have theirs already. The rest share arenas by lifetime: `inputs` live from before the first launch,
    and `outputs` past the last.
    """

    def __init__(
        self,
        device: Device,
        tensors: Iterable[Tensor],
        inputs: Collection[Storage] = (),
        outputs: Collection[Storage] = (),
    ) -> None:
        self.device, self._inputs, self._outputs = device, inputs, outputs
        self._homes = {tensor._view.storage: (tensor._block, 0) for tensor in tensors}
        self.arena_bytes = 0

    def place(self, launches: Sequence[Launch]) -> None:
        uses = [self._inputs, *([bound.storage for bound in launch.ranges] for launch in launches), self._outputs]
        shared = {}
        for storage, life in memory.lifetimes(uses).items():
            if storage.data is not None:
                self._homes[storage] = (
                    self.device._constant(packing.convert(storage.data, storage.dtype, "a constant")),
                    0,
                )
            elif storage not in self._homes:
                shared[storage] = life
        places, sizes = memory.plan(shared)
        arenas = [self.device._backend.allocate(size) for size in sizes]
        self._homes |= {storage: (arenas[arena], offset) for storage, (arena, offset) in places.items()}
        self.arena_bytes = sum(sizes)

    def dispatch(self, launch: Launch, pipeline: Pipeline) -> Dispatch:
        return Dispatch(pipeline, tuple(map(self._binding, launch.ranges)), launch.uniforms(), launch.groups)

    def _binding(self, bound: Range) -> Binding:
        block, offset = self._homes[bound.storage]
        return Binding(block, offset + bound.offset, bound.nbytes, _TEXELS.get(bound.storage.dtype.name, "rgba32ui"))

    def tensor(self, view: View) -> Tensor:
        arena, offset = self._homes[view.storage]
        return Tensor(
            self.device, view, block=Block(arena.buffer, arena.offset + offset, max(view.storage.nbytes, 4), arena)
        )


def build(
    steps: Sequence[Problem], where: Memory, wanted: Variant | None = None, progress: Progress | None = None
) -> list[Stage]:
    """A stage for each step. Steps use the `wanted` variant where they can."""
    info = where.device.info
    problems = [lowering.normalised(step) for step in steps]
    variants = [lowering.choose(problem, info, wanted) for problem in problems]
    launches = [lowering.lower(problem, info, variant) for problem, variant in zip(problems, variants, strict=True)]
    made = iter(_dispatches([launch for group in launches for launch in group], where, progress))
    return [
        Stage("", variant.name, problem.flops, problem.nbytes, [next(made) for _ in group])
        for problem, variant, group in zip(problems, variants, launches, strict=True)
    ]


def from_launches(name: str, launches: list[Launch], where: Memory, before: Sequence[Stage] = ()) -> Program:
    """A program for shaders that are not one of the kinds of problem."""
    return Program(where.device, [*before, Stage(name, "", 0, 0, _dispatches(launches, where))])


def _dispatches(launches: list[Launch], where: Memory, progress: Progress | None = None) -> list[Dispatch]:
    with where.device._backend.active():
        where.place(launches)
        return _compile(launches, where, progress)


def join(name: str, steps: Sequence[Problem], stages: Sequence[Stage]) -> Stage:
    """The stages of several steps as one, which goes by the variant of the main step."""
    variant = stages[steps.index(main_step(steps))].variant if steps else "none"
    flops, nbytes = sum(stage.flops for stage in stages), sum(stage.nbytes for stage in stages)
    return Stage(name, variant, flops, nbytes, [dispatch for stage in stages for dispatch in stage.dispatches])


def main_step(steps: Sequence[Problem]) -> Problem:
    ranking = {Conv: 3, Window: 2, Reduce: 1}
    return max(steps, key=lambda step: (ranking.get(type(step), 0), step.flops))


def _compile(launches: list[Launch], where: Memory, progress: Progress | None) -> list[Dispatch]:
    backend, pipelines = where.device._backend, where.device._pipelines
    keys = [f"{launch.shader} {launch.context()}" for launch in launches]
    new = {key: launch for key, launch in zip(keys, launches, strict=True) if key not in pipelines}
    if new:
        with closing(backend.compile([launch.to_shader() for launch in new.values()])) as compiled:
            for done, (pipeline, (key, launch)) in enumerate(zip(compiled, new.items(), strict=True), 1):
                # Drivers put off code generation until the first dispatch, so make one now that has no items.
                real = where.dispatch(launch, pipeline)
                idle = backend.record([real._replace(parameters=bytes(4) + real.parameters[4:], groups=(1, 1))])
                backend.submit(idle)
                backend.finish()
                pipelines[key] = pipeline
                if progress:
                    progress(done, len(new))
    for key in keys:
        pipelines.move_to_end(key)
    made = [where.dispatch(launch, pipelines[key]) for launch, key in zip(launches, keys, strict=True)]
    for key in list(pipelines)[:-_SPARE_PIPELINES]:
        del pipelines[key]
    return made
