"""Lowers a graph to launches and a memory plan. Functions, models and the planning tool all come through here."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from gcompute.backends.commands import Binding, Block
from gcompute.compiler import memory, selection
from gcompute.compiler.selection import ChoiceHistory, Selector
from gcompute.core import INT32, Storage, UnsupportedError, View
from gcompute.core.checks import one_of
from gcompute.core.geometry import MAX_ELEMENTS
from gcompute.ir.graph import Graph
from gcompute.ir.ops import Op
from gcompute.ir.ops.base import main_op, values_of
from gcompute.kernels.flags import latch_op
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant, why_refused
from gcompute.passes.ops import exactness, kernel_fusion, precision, spatial_tiling, tied_weights
from gcompute.passes.ops.epilogue_fusion import optimise
from gcompute.passes.ops.precision import Precision

_MAX_UNTILED_BYTES = 256 << 20  # of one value, unless the GPU is one that has the memory for a whole arena


class Boundary(NamedTuple):
    """Where a graph's values enter and leave it."""

    inputs: Sequence[View] = ()  # read from tensors
    outputs: Sequence[View] = ()  # written to tensors
    uploads: Sequence[View] = ()  # copied into scratch memory before each run
    downloads: Sequence[View] = ()  # copied out of it afterwards


@dataclass(frozen=True)
class Options:
    name: Callable[[tuple[str, ...]], str] = "".join  # of a stage, from the values that it computes
    variant: str | None = None  # for the main op, and any other that it can run
    fast_math: bool = False
    fuse_kernels: bool = False  # off for a function, whose `variant=` names the kernel of one op
    precision: Precision | None = None
    latch_flags: bool = False  # a flag stays raised through later runs
    earlier_choices: ChoiceHistory | None = None  # a model's, kept where the size is similar


class LoweredStage(NamedTuple):
    """Neighbouring ops that end in the same value. `variant` is the main one's."""

    name: str
    ops: Sequence[Op]
    variant: str
    launches: Sequence[Launch]


@dataclass(frozen=True)
class Lowered:
    boundary: Boundary
    stages: Sequence[LoweredStage]
    retyped: Mapping[Storage, Storage]  # what the launches use in place of some of the graph's storages
    memory: memory.MemoryPlan
    watched: Sequence[Storage]  # the graph's assertions, and its values that could leave float16's range
    flags: Storage | None  # what a run finds out about each of `watched`
    latches: Storage | None  # with `latch_flags`, an int32 for each of them

    @property
    def launches(self) -> list[Launch]:
        return [launch for stage in self.stages for launch in stage.launches]

    def as_stored(self, view: View) -> View:
        return view.on(self.retyped.get(view.storage, view.storage))


def lower(
    graph: Graph, boundary: Boundary, profile: Profile, options: Options, tuned: Mapping[str, str] | None = None
) -> Lowered:
    """`tuned` names the fastest variant for some ops' signatures."""
    kept = {view.storage for view in (*boundary.outputs, *boundary.downloads)} | set(graph.assertions)
    ops, retyped, watched, flags = precision.narrowed(optimise(graph.ops, kept), options.precision, graph.assertions)
    ops = _adapted(ops, {retyped.get(storage, storage) for storage in kept}, profile, options)

    latches = None
    if flags and options.latch_flags:
        latch = latch_op(View(flags, (len(watched), 4), (precision.FLAG_PITCH, 1)), View.new([len(watched)], INT32))
        ops, latches = [*ops, latch], latch.out.storage

    input_size = sum(view.size for view in (*boundary.inputs, *boundary.uploads))
    selector = Selector(profile, options.fast_math, tuned or {}, options.earlier_choices, input_size)
    stages = _stages(ops, selector, options)

    inputs, outputs, uploads, downloads = ([retyped.get(v.storage, v.storage) for v in views] for views in boundary)
    uses = [[bound.storage for bound in launch.ranges] for stage in stages for launch in stage.launches]
    plan = memory.plan_scratch([uploads, *uses, downloads], elsewhere={*inputs, *outputs, flags, latches})
    return Lowered(boundary, stages, retyped, plan, watched, flags, latches)


def bindings_of(launch: Launch, blocks: Mapping[Storage, Block]) -> tuple[Binding, ...]:
    return tuple([Binding(blocks[storage].part(at, size), texel) for storage, at, size, _, texel in launch.ranges])


def _adapted(ops: Sequence[Op], kept: Collection[Storage], profile: Profile, options: Options) -> list[Op]:
    """The passes that depend on the device."""
    max_bytes = memory.ARENA_BYTES if profile.large else _MAX_UNTILED_BYTES
    ops = exactness.with_exact_arithmetic(tied_weights.with_tables_shared(ops))
    ops = spatial_tiling.tile_spatially(ops, kept, max_bytes)
    for op in ops:
        if op.out.storage.size > MAX_ELEMENTS:
            raise UnsupportedError(
                f"{repr(op.label[-1]) if op.label else 'a value'} is too large: it is needed all at once, "
                f"and a tensor holds at most {MAX_ELEMENTS:,} elements"
            )
    if profile.flushes_halves:
        ops = [precision.with_normal_weights(op) for op in ops]
    return kernel_fusion.fuse_kernels(ops, kept) if options.fuse_kernels and not profile.on_cpu else list(ops)


def _stages(ops: Sequence[Op], selector: Selector, options: Options) -> list[LoweredStage]:
    if not ops:
        return [LoweredStage(options.name(()), [], "none", [])]
    wanted = None if options.variant is None else _named_variant(options.variant, main_op(ops), selector.profile)
    stages = []
    seen: Counter[tuple[str, ...]] = Counter()
    for _, neighbours in groupby(ops, key=lambda op: op.label[-1:]):
        variants, launches = {}, []
        for op in neighbours:
            seen[op.label] += 1
            op_id = op.label, seen[op.label]
            variants[op] = selector.choose(op, wanted, op_id)
            launches += selector.lower(op, variants[op], op_id)
        members = list(variants)
        stages.append(
            LoweredStage(options.name(values_of(members)), members, variants[main_op(members)].name, launches)
        )
    return stages


def _named_variant(name: str, op: Op, profile: Profile) -> Variant:
    known = {variant.name: variant for variant in selection.variants(op)}
    variant = known[one_of("variant", name, known)]
    if reason := why_refused(variant, op, profile):
        raise UnsupportedError(f"variant {name!r} cannot run this problem: {reason}")
    return variant
