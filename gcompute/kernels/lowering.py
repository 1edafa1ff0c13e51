"""Chooses a variant for a problem and turns it into launches."""

from collections.abc import Sequence
from types import ModuleType

from gcompute.backends.base import DeviceInfo
from gcompute.core import expressions as ex
from gcompute.core import files
from gcompute.ir.problems import Conv, Map, Problem, Reduce, Window
from gcompute.kernels import conv, copies, reduce, templates, window
from gcompute.kernels.fitting import fit
from gcompute.kernels.launch import Launch
from gcompute.kernels.variant import Variant

_FAMILIES: dict[type, ModuleType] = {Conv: conv, Window: window, Reduce: reduce}


def _family(problem: Problem) -> ModuleType:
    return _FAMILIES.get(type(problem), copies)


def normalised(problem: Problem) -> Problem:
    """The problem in the form that variants expect."""
    if problem.sources and not problem.x.size:
        problem = Map(out=problem.out, tail=ex.with_result(problem.tail, problem.blank), label=problem.label)
    return problem.simplified()


def variants(problem: Problem) -> Sequence[Variant]:
    return _family(problem).VARIANTS


def _tuning_key(problem: Problem, device: DeviceInfo) -> str:
    return f"{device.name} {device.driver} {device.limits} {templates.version()} {problem.signature}"


def remember_choice(problem: Problem, device: DeviceInfo, variant: Variant) -> None:
    files.remember("tuning", _tuning_key(problem, device), variant.name.encode())


def _can_run(variant: Variant, problem: Problem, device: DeviceInfo) -> bool:
    return variant in variants(problem) and not variant.refusal(problem, device)


def choose(problem: Problem, device: DeviceInfo, wanted: Variant | None = None) -> Variant:
    """The `wanted` variant if it can run; else what tuning found fastest; else the device class's default."""
    if wanted and _can_run(wanted, problem, device):
        return wanted
    if tuned := files.recall("tuning", _tuning_key(problem, device)):
        for variant in variants(problem):
            if variant.name.encode() == tuned and _can_run(variant, problem, device):
                return variant
    return _family(problem).default(problem, device)


def lower(problem: Problem, device: DeviceInfo, variant: Variant) -> list[Launch]:
    """Launches for a normalised problem, within the device's limits. Its parts keep the variant where they can."""
    parts = fit(problem, variant, device)
    launches = []
    for step in parts or variant.build(problem, device):
        if isinstance(step, Launch):
            launches.append(step)
        else:
            step = normalised(step)
            launches += lower(step, device, choose(step, device, variant if parts else None))
    return launches
