"""Times the variants of a program, and remembers the fastest."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gcompute.compiler import selection
from gcompute.ir.graph import Graph
from gcompute.ir.ops.base import Problem, main_step
from gcompute.ir.ops.fused import Fused
from gcompute.kernels.variant import Variant
from gcompute.runtime import tuned
from gcompute.runtime.compile import Options, compile, profile_for
from gcompute.runtime.device import Device
from gcompute.runtime.program import Program, Stage

_ROUNDS = 5


def able_variants(program: Program) -> list[Variant]:
    """Those that can run its main step."""
    if not program.steps:
        return []
    main, profile = main_step(program.steps), profile_for(program.device, program.steps)
    return [variant for variant in selection.variants(main) if not variant.refusal(main, profile)]


def contenders(program: Program, fast_math: bool) -> list[str]:
    """The names of those that are worth timing on the device."""
    main, profile = main_step(program.steps), profile_for(program.device, program.steps)
    suited = [variant for variant in able_variants(program) if variant.suits(main, profile)]
    return [variant.name for variant in suited if fast_math or not variant.needs_fast_math(main)]


def race(
    program: Program, build: Callable[[str], Program], fast_math: bool
) -> tuple[dict[str, Program], dict[str, float]]:
    """The programs that `build` makes from the variants' names, and each one's seconds. This runs them."""
    programs = {name: build(name) for name in contenders(program, fast_math)}
    rounds = [{name: sum(each.time()) for name, each in programs.items()} for _ in range(_ROUNDS)]
    return programs, {name: min(times[name] for times in rounds) for name in programs}


def tune(program: Program, build: Callable[[str], Program], fast_math: bool) -> tuple[Program, dict[str, float]]:
    """The winner of the race, which is remembered, and each variant's seconds."""
    if not program.steps:
        return program, {}
    programs, seconds = race(program, build, fast_math)
    best = min(seconds, key=seconds.__getitem__)
    alike = [step for step in program.steps if best in (variant.name for variant in selection.variants(step))]
    profile = profile_for(program.device, program.steps)
    tuned.remember(program.device, profile, fast_math, {step.signature: best for step in alike})
    return programs[best], seconds


def tune_stages(device: Device, stages: Sequence[Stage], options: Options) -> dict[str, dict[str, float]]:
    """Tune each step that has a choice. Returns the seconds of the variants of each named stage's main step."""
    known: dict[str, dict[str, float]] = {}
    seconds = {}
    for stage in stages:
        for step in (step for whole in stage.steps for step in _parts_first(whole)):
            if len(selection.variants(step)) > 1 and step.signature not in known:
                build = builder(device, step, options)
                known[step.signature] = tune(build(None), build, options.fast_math)[1]
        if stage.name and main_step(stage.steps).signature in known:
            seconds[stage.steps[-1].label[-1]] = known[main_step(stage.steps).signature]
    return seconds


def _parts_first(step: Problem) -> list[Problem]:
    """A fusion is raced against its parts at their best."""
    return [*(part.simplified() for part in step.parts), step] if isinstance(step, Fused) else [step]


def builder(device: Device, step: Problem, options: Options) -> Callable[[str | None], Program]:
    """Makes one step of a larger program, alone on scratch memory, in the named variant."""
    graph = Graph()
    graph.steps.append(step)
    inputs = [view for view in step.reads if not view.is_constant]
    return lambda variant: compile(device, graph, inputs, [step.out], replace(options, variant=variant))
