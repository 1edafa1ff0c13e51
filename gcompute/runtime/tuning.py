"""Times the variants of a program, and remembers the fastest."""

from collections.abc import Callable, Sequence

from gcompute.compiler import selection
from gcompute.compiler.lower import Boundary, Options
from gcompute.ir.graph import Graph
from gcompute.ir.ops import Fused, Op
from gcompute.ir.ops.base import main_op
from gcompute.kernels.variant import Variant, supported
from gcompute.runtime import tuned
from gcompute.runtime.binding import bind
from gcompute.runtime.compile import lower_for, profile_for
from gcompute.runtime.device import Device
from gcompute.runtime.pipelines import Progress
from gcompute.runtime.program import Program, Stage
from gcompute.runtime.scratch import Scratch

_ROUNDS = 5


def able_variants(program: Program, fast_math: bool = True) -> list[Variant]:
    """Those that can run its main op."""
    main, profile = main_op(program.ops), profile_for(program.device, program.ops)
    return supported(selection.variants(main), main, profile, fast_math)


def contenders(program: Program, fast_math: bool) -> list[str]:
    """The names of those that are worth timing on the device."""
    main, profile = main_op(program.ops), profile_for(program.device, program.ops)
    return [variant.name for variant in able_variants(program, fast_math) if variant.is_candidate(main, profile)]


def race(
    program: Program, build: Callable[[str], Program], fast_math: bool
) -> tuple[dict[str, Program], dict[str, float]]:
    """The programs that `build` makes from the variants' names, and each one's seconds. This runs them."""
    programs = {name: build(name) for name in contenders(program, fast_math)}
    rounds = [{name: sum(each.time()) for name, each in programs.items()} for _ in range(_ROUNDS)]
    return programs, {name: min(times[name] for times in rounds) for name in programs}


def tune(program: Program, build: Callable[[str], Program], fast_math: bool) -> tuple[Program, dict[str, float]]:
    """The winner of the race, which is remembered, and each variant's seconds."""
    if not program.ops:
        return program, {}
    programs, seconds = race(program, build, fast_math)
    best = min(seconds, key=seconds.__getitem__)
    alike = [op for op in program.ops if best in (variant.name for variant in selection.variants(op))]
    profile = profile_for(program.device, program.ops)
    tuned.remember(program.device, profile, fast_math, {op.signature: best for op in alike})
    return programs[best], seconds


def tune_stages(
    device: Device, stages: Sequence[Stage], fast_math: bool, scratch: Scratch, progress: Progress | None
) -> dict[str, dict[str, float]]:
    """Tune each op that has a choice. Returns the seconds of the variants of each named stage's main op."""
    known: dict[str, dict[str, float]] = {}
    seconds = {}
    for stage in stages:
        for op in (op for whole in stage.ops for op in _parts_first(whole)):
            if len(selection.variants(op)) > 1 and op.signature not in known:
                build = builder(device, op, fast_math, scratch, progress)
                known[op.signature] = tune(build(None), build, fast_math)[1]
        if stage.name and main_op(stage.ops).signature in known:
            seconds[stage.ops[-1].label[-1]] = known[main_op(stage.ops).signature]
    return seconds


def _parts_first(op: Op) -> list[Op]:
    """A fusion is raced against its parts at their best."""
    return [*(part.simplified() for part in op.parts), op] if isinstance(op, Fused) else [op]


def builder(
    device: Device, op: Op, fast_math: bool = False, scratch: Scratch | None = None, progress: Progress | None = None
) -> Callable[[str | None], Program]:
    """Makes one op of a larger program, alone on scratch memory, in the named variant."""
    graph, scratch = Graph(), scratch or Scratch()
    graph.ops.append(op)
    boundary = Boundary(uploads=[view for view in op.reads if not view.is_constant], downloads=[op.out])

    def build(variant: str | None) -> Program:
        lowered = lower_for(device, graph, boundary, Options(variant=variant, fast_math=fast_math))
        return bind(device, lowered, scratch=scratch, progress=progress)

    return build
