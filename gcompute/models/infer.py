"""A model as a function object."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from gcompute.backends.commands import Block, Copy
from gcompute.core import INT32, UnsupportedError
from gcompute.engine.arguments import Given, Inputs, by_name
from gcompute.engine.failures import Diagnosis, Failure
from gcompute.functions.base import Function
from gcompute.ir.graph import Guard
from gcompute.models.model import Model
from gcompute.runtime.deferred import DeferredCheck
from gcompute.runtime.device import Tensor
from gcompute.runtime.program import Program, Stage

if TYPE_CHECKING:
    from gcompute.engine.executor import Executor


class Infer(Function):
    """Runs a Model from tensors to tensors, alone or in a Sequence, with no transfer and no wait."""

    def configure(self, model: Model, inputs: Inputs, outputs: Iterable[str] | None = None) -> dict[str, Tensor]:
        """`inputs` is a Tensor or a dict of them; one given as an array is a constant.

        The tensors that it returns belong to this function, and hold its latest run.
        """
        if not isinstance(model, Model):
            raise TypeError(f"model must be a Model; got {type(model).__name__}")
        specs, device = model.inputs, model.device
        for name, value in by_name(specs, inputs).items():
            if specs[name].static and isinstance(value, Tensor):
                raise UnsupportedError(f"input {name!r} is part of the model's plan, so give it as an array")
        given, names = model.arguments(inputs, outputs)
        for name, value in given.items():
            if isinstance(value, np.ndarray):
                last = specs[name].channels_last
                given[name] = value.copy() if specs[name].static else device.tensor(value, channels_last=last)
        work = _Work(model.executor, given, names)
        self._adopt(work.build(self))
        self._work = work
        return dict(work.outputs)

    def replan(self) -> Program:
        """Take up what the model has learned since `configure`."""
        self._adopt(self._work.build(self))
        return self.program

    @property
    def variant(self) -> str:
        """Each of its layers has its own, which a profile shows."""
        return self.variants[0]

    @property
    def variants(self) -> list[str]:
        return ["model"] if self.program else []

    def tune(self, *, fast_math: bool = False) -> dict[str, Any]:
        """As `Model.tune`. Whether Winograd takes part is the model's to say."""
        stages, executor = self.program.stages, self._work.executor
        if fast_math and not executor.specialiser.fast_math:
            raise ValueError("give fast_math=True to the Model instead")
        seconds = executor.tune(stages)
        self.replan()
        return seconds


@dataclass
class _Work:
    executor: Executor
    given: dict[str, Given]
    names: tuple[str, ...]
    outputs: dict[str, Tensor] = field(default_factory=dict)

    def build(self, owner: Infer) -> Program:
        executor, device = self.executor, self.executor.device
        sources = {name: value.view if isinstance(value, Tensor) else value for name, value in self.given.items()}
        inputs = [value for value in self.given.values() if isinstance(value, Tensor)]
        with device.backend.active():
            traced = executor.specialiser.trace_in_place(sources, self.names)
            self.outputs = self.outputs or {name: device.empty(y.shape, y.dtype) for name, y in traced.results.items()}
            lowered = executor.lower(traced, latch_flags=True)
            program = executor.bind(lowered, inputs, [*self.outputs.values()])
            if program.flags:
                seen = device.backend.allocate(program.flags.nbytes, staging=True).part(0, program.flags.nbytes)
                program.stages = [*program.stages, Stage("", [Copy(program.flags, seen)])]
                program.check = _FlagCheck(owner, self, seen, Diagnosis(lowered.watched, traced.graph, traced.names))
        return program


class _FlagCheck(DeferredCheck):
    """Each run ends by copying its latched flags to the host. They are looked at once a read has waited for it."""

    def __init__(self, owner: Infer, work: _Work, seen: Block, diagnosis: Diagnosis) -> None:
        super().__init__(None)
        self._owner, self._work = weakref.ref(owner), weakref.ref(work)  # the outputs hold this, so it makes no cycle
        self._backend, self._seen, self._diagnosis = work.executor.device.backend, seen, diagnosis
        self._out_of_range: frozenset[str] = frozenset()

    def failure(self) -> str | None:
        if self.reason is None:
            with self._backend.mapped(self._seen, write=False) as memory:
                found = self._diagnosis.failure(memory.view(INT32))
            if found:
                self.reason, self._out_of_range = _explained(found), found.out_of_range
        return self.reason

    def recover(self) -> Program | None:
        owner, work = self._owner(), self._work()
        if owner is None or work is None or owner.program.check is not self:
            return None
        if self._out_of_range:
            request = work.executor.request(work.given, work.names)
            work.executor.recover(Failure(self._out_of_range, None), request, work.given)
        program = owner.replan()  # which also clears the flags
        return program if self._out_of_range else None


def _explained(failure: Failure) -> str | None:
    if failure.out_of_range:
        return (
            f"the model's value {min(failure.out_of_range)!r} left float16's range in a run that cannot be repeated, "
            "as its inputs have changed since; it is kept in float32 from now on, so run again"
        )
    if isinstance(failure.assertion, Guard):
        return f"the sizes that meet in {failure.assertion.name!r} differ, which only Model.run can plan for"
    return failure.assertion
