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
from gcompute.compiler.selection import Selector
from gcompute.core import expressions as ex
from gcompute.core.checks import one_of
from gcompute.core.dtypes import FLOAT16, INT32
from gcompute.core.errors import GComputeError, UnsupportedError
from gcompute.core.geometry import MAX_ELEMENTS
from gcompute.core.storage import Storage
from gcompute.core.views import View
from gcompute.ir.graph import Graph
from gcompute.ir.ops.base import Op, main_op, values_of
from gcompute.kernels.flags import latch_op
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant
from gcompute.passes.ops import exactness, kernel_fusion, precision, spatial_tiling
from gcompute.passes.ops.epilogue_fusion import optimise
from gcompute.passes.ops.precision import Precision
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
    variant: str | None = None  # for the main op, and any other that it can run
    fast_math: bool = False
    storing: Precision | None = None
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
        kept = {_view(port).storage for port in outputs} | set(graph.assertions)
        ops = optimise(graph.ops, kept)
        narrowed = precision.narrowed(ops, options.storing, graph.assertions)
        profile = profile_for(device, narrowed.ops)
        ops = prepared(narrowed.ops, {narrowed.moved.get(storage, storage) for storage in kept}, profile)

        homes = _Homes(device, narrowed.moved)
        reads, writes = homes.add_ports(inputs, homes.first), homes.add_ports(outputs, homes.last)
        alarms, clearing = None, []
        if narrowed.flags:
            flags = alarms = View(narrowed.flags, (len(narrowed.watched), 4), (precision.FLAG_PITCH, 1))
            homes.add_zeroed(flags.storage)
            if options.sticky_alarms:
                alarms = View.new(flags.shape[:1], INT32)
                homes.add_zeroed(alarms.storage)
                ops.append(latch_op(flags, alarms))
            else:
                zeros = device.backend.upload(bytes(flags.storage.nbytes))
                clearing.append(Stage("", [Copy(zeros, homes.of(flags.storage))]))

        selector = Selector(profile, options.fast_math, tuned.choices(device, profile, options.fast_math))
        if options.earlier_choices is not None:
            selector.earlier, selector.size = options.earlier_choices, sum(_view(port).size for port in inputs)
        variants, launches = _lowered(ops, selector, options)
        every = [launch for group in launches for launch in group]
        scratch_bytes = homes.place(every, options.scratch)
        with _blaming_user_code(every):
            dispatches = iter(device.pipelines.dispatches(every, list(map(homes.bindings, every)), options.progress))
        commands = [[next(dispatches) for _ in group] for group in launches]
    return Program(
        device,
        [*clearing, *_stages(ops, variants, commands, options)],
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


def prepared(ops: Sequence[Op], kept: Collection[Storage], profile: Profile) -> list[Op]:
    """Ops in the form that the device's variants expect."""
    ops = spatial_tiling.banded(exactness.with_exact_arithmetic(ops), kept, _MOST_WHOLE_BYTES[profile.tiles])
    for op in (op for op in ops if op.out.storage.size > MAX_ELEMENTS):
        raise UnsupportedError(
            f"{repr(op.label[-1]) if op.label else 'a value'} is too large: it is needed all at once, "
            f"and a tensor holds at most {MAX_ELEMENTS:,} elements"
        )
    if profile.flushes_halves:
        ops = [precision.with_normal_weights(op) for op in ops]
    return kernel_fusion.grouped(ops, kept) if profile.tiles else list(ops)


def profile_for(device: Device, ops: Sequence[Op]) -> Profile:
    if device.flushes_halves is None and any(map(_meets_float16, ops)):
        try:
            device.flushes_halves = False  # for the probe itself
            device.flushes_halves = _flushes_halves(device)
        except BaseException:
            device.flushes_halves = None
            raise
    return Profile.of(device.info, bool(device.flushes_halves))


def _meets_float16(op: Op) -> bool:
    rounds = any(node.name == "round_float16" for node in ex.operations(op.epilogue))
    return rounds or any(view.dtype == FLOAT16 for view in (op.out, *op.reads))


def _flushes_halves(device: Device) -> bool:
    """Drivers may read or write float16 subnormals as zero, and few say whether they do. So try one."""
    tiny, doubled, graph = device.tensor([2.0**-24], FLOAT16), device.empty(1, FLOAT16), Graph()
    graph.write(doubled.view, ex.call("mul", tiny.view, 2.0))
    device.backend.submit(compile(device, graph, [tiny], [doubled]).recording)
    return doubled.item(0) == 0


def _lowered(ops: Sequence[Op], selector: Selector, options: Options) -> tuple[list[Variant], list[list[Launch]]]:
    named = options.variant is not None and ops
    wanted = _named_variant(options.variant, main_op(ops), selector.profile) if named else None
    variants, launches = [], []
    seen: Counter[tuple[str, ...]] = Counter()
    for op in ops:
        seen[op.label] += 1
        place = None if options.earlier_choices is None else (op.label, seen[op.label])
        variants.append(selector.choose(op, wanted, place))
        launches.append(selector.lower(op, variants[-1], place))
    return variants, launches


def _named_variant(name: str | None, op: Op, profile: Profile) -> Variant:
    known = {variant.name: variant for variant in selection.variants(op)}
    variant = known[one_of("variant", name, known)]
    if reason := variant.refusal(op, profile):
        raise UnsupportedError(f"variant {name!r} cannot run this problem: {reason}")
    return variant


def _stages(
    ops: Sequence[Op], variants: Sequence[Variant], commands: Sequence[Sequence[Command]], options: Options
) -> list[Stage]:
    """One for each run of ops that end in the same value. It goes by the variant of its main op."""
    stages = []
    for _, run in groupby(range(len(ops)), key=lambda i: ops[i].label[-1:]):
        members = {ops[i]: i for i in run}
        values = values_of([*members])
        work = [command for i in members.values() for command in commands[i]]
        variant = variants[members[main_op([*members])]]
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
