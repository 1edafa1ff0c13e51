"""A model as a function object."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gcompute.backends.commands import Block, Copy
from gcompute.core import expressions as ex
from gcompute.core.dtypes import DTYPES, INT32, INT64
from gcompute.core.errors import UnsupportedError
from gcompute.engine.inputs import Given, Inputs, by_name
from gcompute.engine.traced import Alarms, Draft
from gcompute.functions.base import Function
from gcompute.models.model import Model
from gcompute.runtime.deferred import Doubt
from gcompute.runtime.device import Device
from gcompute.runtime.program import Program, Stage
from gcompute.runtime.tensor import Tensor
from gcompute.runtime.tuning import tune_stages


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
        work = _Work(model, given, names)
        self._adopt(work.build(self))
        self._work = work
        return dict(work.outputs)

    def replan(self) -> Program:
        """Take up what the model has learned since `configure`."""
        self._adopt(self._work.build(self))
        return self.program

    def mend(self, out_of_range: set[str]) -> Program:
        runner, work = self._work.model.runner, self._work
        runner.widen(out_of_range, runner.request(work.given, work.names, to_host=True, to_tensors=False), work.given)
        return self.replan()

    @property
    def variant(self) -> str:
        """Each of its layers has its own, which a profile shows."""
        return self.variants[0]

    @property
    def variants(self) -> list[str]:
        return ["model"] if self.program else []

    def tune(self, *, fast_math: bool = False) -> dict[str, Any]:
        """As `Model.tune`. Whether Winograd takes part is the model's to say."""
        stages, runner = self.program.stages, self._work.model.runner
        if fast_math and not runner.settings.fast_math:
            raise ValueError("give fast_math=True to the Model instead")
        seconds = tune_stages(runner.device, stages, runner.settings.options())
        self.replan()
        return seconds


@dataclass
class _Work:
    model: Model
    given: dict[str, Given]
    names: tuple[str, ...]
    outputs: dict[str, Tensor] = field(default_factory=dict)

    def build(self, owner: Infer) -> Program:
        device, tensors = self.model.device, [value for value in self.given.values() if isinstance(value, Tensor)]
        sources = {name: value.view if isinstance(value, Tensor) else value for name, value in self.given.items()}
        draft = Draft(self.model.runner.settings, sources, self.names)
        draft.wait_for_sizes()
        if draft.wait:
            raise UnsupportedError(f"Infer never waits, but the host must read {draft.wait} in mid-run; use Model.run")
        for name in self.names:
            value = draft.in_32_bits(name)
            if name not in self.outputs:
                dtype = self.model.network.dtypes.get(name, INT64)
                self.outputs[name] = device.empty(value.shape, dtype if dtype.name in DTYPES else ex.computed_in(value))
            draft.graph.copy(value, draft.add_output(name, self.outputs[name].view))
        program, read_alarms = draft.compile(device, tensors, [*self.outputs.values()], sticky=True)
        if program.alarms:
            with device.backend.active():
                seen = device.backend.allocate(program.alarms.nbytes, staging=True).part(0, program.alarms.nbytes)
            program.stages = [*program.stages, Stage("", [Copy(program.alarms, seen)])]
            program.doubt = _Guard(owner, device, seen, read_alarms)
        return program


class _Guard(Doubt):
    """Each run ends by copying its alarms to the host, where they are found once a read has waited for it."""

    def __init__(self, owner: Infer, device: Device, seen: Block, read_alarms: Callable[[np.ndarray], Alarms]) -> None:
        super().__init__(None)
        self._owner, self._backend, self._seen, self._read_alarms = (
            weakref.ref(owner),
            device.backend,
            seen,
            read_alarms,
        )
        self._alarms = Alarms(set(), [])

    def failure(self) -> str | None:
        if self.reason is None:
            with self._backend.mapped(self._seen, write=False) as memory:
                self._alarms = self._read_alarms(memory.view(INT32))
            if self._alarms.out_of_range:
                self.reason = (
                    f"the model's value {min(self._alarms.out_of_range)!r} left float16's range in a run that cannot "
                    "be repeated, as its inputs have changed since; it is kept in float32 from now on, so run again"
                )
            elif self._alarms.unruly:
                self.reason = (
                    f"the sizes that meet in {min(self._alarms.unruly)!r} differ, which only Model.run can plan for"
                )
            elif self._alarms.faults:
                self.reason = self._alarms.faults[0]
        return self.reason

    def mended(self) -> Program | None:
        owner = self._owner()
        if owner is None or owner.program.doubt is not self:
            return None
        if self._alarms.out_of_range:
            return owner.mend(self._alarms.out_of_range)
        owner.replan()  # only to clear the alarm
        return None
