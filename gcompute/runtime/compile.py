"""From a graph to a program: the one way that functions, models and the viewer all take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from gcompute.backends.commands import Binding, Block, Command, Copy
from gcompute.compiler import memory, selection
from gcompute.compiler.selection import Chooser
from gcompute.core import expressions as ex
from gcompute.core.checks import one_of
from gcompute.core.dtypes import FLOAT16, INT32
from gcompute.core.errors import GComputeError, UnsupportedError
from gcompute.core.geometry import MAX_ELEMENTS
from gcompute.core.storage import Storage
from gcompute.core.views import View
from gcompute.ir.graph import Graph
from gcompute.ir.ops.base import Problem, main_step, values_of
from gcompute.kernels.flags import guard_step
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant
from gcompute.passes.ops import exactness, kernel_fusion, precision, spatial_tiling
from gcompute.passes.ops.epilogue_fusion import optimise
from gcompute.passes.ops.precision import Storing
from gcompute.runtime import tuned
from gcompute.runtime.device import Device
from gcompute.runtime.pipelines import Progress
from gcompute.runtime.program import Program, Stage
from gcompute.runtime.scratch import Scratch
from gcompute.runtime.tensor import Tensor

# A larger value is computed in bands. That can repeat work, so a GPU that has tiles, and the memory, does it later.
_MOST_WHOLE_BYTES = {False: 256 << 20, True: memory.ARENA_BYTES}


class Held(NamedTuple):
    """An output that gets its tensor once its dtype is settled."""

    view: View
    tensor_for: Callable[[View], Tensor]


Port = Tensor | View | Held  # a bare view lives in scratch memory, where `Program.homes` finds it


@dataclass(frozen=True)
class Options:
    name: Callable[[tuple[str, ...]], str] = "".join  # of a stage, from the values that it computes
    variant: str | None = None  # for the main step, and any other that it can run
    fast_math: bool = False
    storing: Storing | None = None
    sticky_alarms: bool = False  # they stay set through later runs
    progress: Progress | None = None
    # A model's plans have these in common.
    scratch: Scratch = field(default_factory=Scratch)
    earlier_choices: dict[Hashable, dict[int, Variant]] | None = None


def compile(
    device: Device, graph: Graph, inputs: Sequence[Port], outputs: Sequence[Port], options: Options | None = None
) -> Program:
    options = options or Options()
    with device.backend.active():
        kept = {_view(port).storage for port in outputs} | set(graph.faults)
        steps = optimise(graph.steps, kept)
        narrowed = precision.narrowed(steps, options.storing, graph.faults)
        profile = profile_for(device, narrowed.steps)
        steps = prepared(narrowed.steps, {narrowed.moved.get(storage, storage) for storage in kept}, profile)

        homes = _Homes(device, narrowed.moved)
        reads, writes = homes.add_ports(inputs, homes.first), homes.add_ports(outputs, homes.last)
        alarms, clearing = None, []
        if narrowed.flags:
            flags = alarms = View(narrowed.flags, (len(narrowed.watched), 4), (precision.FLAG_PITCH, 1))
            homes.add_zeroed(flags.storage)
            if options.sticky_alarms:
                alarms = View.new(flags.shape[:1], INT32)
                homes.add_zeroed(alarms.storage)
                steps.append(guard_step(flags, alarms))
            else:
                zeros = device.backend.upload(bytes(flags.storage.nbytes))
                clearing.append(Stage("", [Copy(zeros, homes.of(flags.storage))]))

        chooser = Chooser(profile, options.fast_math, tuned.choices(device, profile, options.fast_math))
        if options.earlier_choices is not None:
            chooser.earlier, chooser.size = options.earlier_choices, sum(_view(port).size for port in inputs)
        variants, launches = _lowered(steps, chooser, options)
        every = [launch for group in launches for launch in group]
        scratch_bytes = homes.place(every, options.scratch)
        with _blaming_user_code(every):
            dispatches = iter(device.pipelines.dispatches(every, list(map(homes.bindings, every)), options.progress))
        commands = [[next(dispatches) for _ in group] for group in launches]
    return Program(
        device,
        [*clearing, *_stages(steps, variants, commands, options)],
        reads,
        writes,
        homes={port.storage: homes.of(port.storage) for port in (*inputs, *outputs) if isinstance(port, View)},
        watched=narrowed.watched,
        alarms=alarms and homes.of(alarms.storage).part(0, alarms.storage.nbytes),
        scratch_bytes=scratch_bytes,
        arenas=homes.arenas,
        constants={bound.storage for launch in every for bound in launch.ranges if bound.storage.load},
    )


@contextmanager
def _blaming_user_code(launches: Sequence[Launch]) -> Iterator[None]:
    try:
        yield
    except GComputeError as error:
        sources = dict.fromkeys(source for launch in launches for source in launch.user_sources)
        if complaints := [complaint for source in sources for complaint in source.complaints(str(error))]:
            raise ValueError("\n".join(["your GLSL does not compile:", *complaints[:3]])) from None
        raise


def _view(port: Port) -> View:
    return port if isinstance(port, View) else port.view


def prepared(steps: Sequence[Problem], kept: Collection[Storage], profile: Profile) -> list[Problem]:
    """Steps in the form that the device's variants expect."""
    steps = spatial_tiling.banded(exactness.with_exact_arithmetic(steps), kept, _MOST_WHOLE_BYTES[profile.tiles])
    for step in (step for step in steps if step.out.storage.size > MAX_ELEMENTS):
        raise UnsupportedError(
            f"{repr(step.label[-1]) if step.label else 'a value'} is too large: it is needed all at once, "
            f"and a tensor holds at most {MAX_ELEMENTS:,} elements"
        )
    if profile.flushes_halves:
        steps = [precision.with_normal_weights(step) for step in steps]
    return kernel_fusion.grouped(steps, kept) if profile.tiles else list(steps)


def profile_for(device: Device, steps: Sequence[Problem]) -> Profile:
    if device.flushes_halves is None and any(map(_meets_float16, steps)):
        try:
            device.flushes_halves = False  # for the probe itself
            device.flushes_halves = _flushes_halves(device)
        except BaseException:
            device.flushes_halves = None
            raise
    return Profile.of(device.info, bool(device.flushes_halves))


def _meets_float16(step: Problem) -> bool:
    rounds = any(node.name == "round_float16" for node in ex.operations(step.tail))
    return rounds or any(view.dtype == FLOAT16 for view in (step.out, *step.reads))


def _flushes_halves(device: Device) -> bool:
    """Drivers may read or write float16 subnormals as zero, and few say whether they do. So try one."""
    tiny, doubled, graph = device.tensor([2.0**-24], FLOAT16), device.empty(1, FLOAT16), Graph()
    graph.write(doubled.view, ex.op("mul", tiny.view, 2.0))
    device.backend.submit(compile(device, graph, [tiny], [doubled]).recording)
    return doubled.item(0) == 0


def _lowered(steps: Sequence[Problem], chooser: Chooser, options: Options) -> tuple[list[Variant], list[list[Launch]]]:
    named = options.variant is not None and steps
    wanted = _named_variant(options.variant, main_step(steps), chooser.profile) if named else None
    variants, launches = [], []
    seen: Counter[tuple[str, ...]] = Counter()
    for step in steps:
        seen[step.label] += 1
        place = None if options.earlier_choices is None else (step.label, seen[step.label])
        variants.append(chooser.choose(step, wanted, place))
        launches.append(chooser.lower(step, variants[-1], place))
    return variants, launches


def _named_variant(name: str | None, problem: Problem, profile: Profile) -> Variant:
    known = {variant.name: variant for variant in selection.variants(problem)}
    variant = known[one_of("variant", name, known)]
    if reason := variant.refusal(problem, profile):
        raise UnsupportedError(f"variant {name!r} cannot run this problem: {reason}")
    return variant


def _stages(
    steps: Sequence[Problem], variants: Sequence[Variant], commands: Sequence[Sequence[Command]], options: Options
) -> list[Stage]:
    """One for each run of steps that end in the same value. It goes by the variant of its main step."""
    stages = []
    for _, run in groupby(range(len(steps)), key=lambda i: steps[i].label[-1:]):
        members = {steps[i]: i for i in run}
        values = values_of([*members])
        work = [command for i in members.values() for command in commands[i]]
        variant = variants[members[main_step([*members])]]
        stages.append(Stage(options.name(values), work, [*members], variant.name))
    return stages or [Stage(options.name(()), [])]


class _Homes:
    """Gives storages their device memory. Those that are neither tensors nor constants share arenas by lifetime."""

    def __init__(self, device: Device, moved: Mapping[Storage, Storage]) -> None:
        self.device, self._moved = device, moved
        self._blocks: dict[Storage, Block] = {}
        self.first: list[Storage] = []  # alive before the first launch
        self.last: list[Storage] = []  # and after the last
        self.arenas: list[Block] = []

    def of(self, storage: Storage) -> Block:
        return self._blocks[self._moved.get(storage, storage)]

    def add_ports(self, ports: Sequence[Port], in_scratch: list[Storage]) -> list[Tensor]:
        tensors = []
        for port in ports:
            storage = self._moved.get(_view(port).storage, _view(port).storage)
            if isinstance(port, View):
                in_scratch.append(storage)
                continue
            tensor = port.tensor_for(port.view.on(storage)) if isinstance(port, Held) else port
            self._blocks[storage] = tensor.block
            tensors.append(tensor)
        return tensors

    def add_zeroed(self, *storages: Storage) -> None:
        for storage in storages:
            self._blocks[storage] = self.device.backend.upload(bytes(storage.nbytes))

    def place(self, launches: Sequence[Launch], scratch: Scratch) -> int:
        """Returns how many bytes of scratch they need."""
        uses = [self.first, *([bound.storage for bound in launch.ranges] for launch in launches), self.last]
        shared = {}
        for storage, life in memory.lifetimes(uses).items():
            if storage.load:
                self._blocks[storage] = self.device.constant(storage)
            elif storage not in self._blocks:
                shared[storage] = life
        places, sizes = memory.plan(shared)
        self.arenas = scratch.arenas(self.device.backend, sizes)
        for storage, (arena, offset) in places.items():
            self._blocks[storage] = self.arenas[arena].part(offset, storage.nbytes)
        return sum(sizes)

    def bindings(self, launch: Launch) -> tuple[Binding, ...]:
        blocks = self._blocks
        return tuple([Binding(blocks[storage].part(at, size), texel) for storage, at, size, _, texel in launch.ranges])
