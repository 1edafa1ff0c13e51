"""Runs a model on one device. It binds and keeps the plans, and decides when a run goes on or is repeated."""

import weakref
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from gcompute.compiler.lower import Lowered
from gcompute.core import Storage, View
from gcompute.engine.arguments import Given, Inputs, accepted, as_before, feed_of, takes_no_conversion
from gcompute.engine.budget import Budget, Kept
from gcompute.engine.failures import Failure
from gcompute.engine.inputs import Input
from gcompute.engine.plan import Plan
from gcompute.engine.slots import Slot
from gcompute.engine.specialiser import Request, Specialiser
from gcompute.engine.traced import TracedGraph
from gcompute.ir.graph import Guard
from gcompute.runtime import tuned
from gcompute.runtime.binding import bind
from gcompute.runtime.compile import profile_for
from gcompute.runtime.device import Device, Tensor
from gcompute.runtime.pipelines import Progress
from gcompute.runtime.program import Program, Stage
from gcompute.runtime.scratch import Scratch
from gcompute.runtime.tuning import tune_stages


class Executor:
    """Every method but `repeat` must be called with the device active."""

    def __init__(self, specialiser: Specialiser, device: Device, plan_bytes: int, progress: Progress | None) -> None:
        self.specialiser, self.device, self._progress = specialiser, device, progress
        self.plans_made = 0
        self._network = specialiser.network
        self._scratch = Scratch(max_slack=plan_bytes // 2)
        self._plans = Budget(plan_bytes)
        self._forgotten: list[Kept] = []
        self._repeatable: Slot | None = None  # idle, and the last that was started
        # The tensors that `compute` has handed out, by the inputs' shapes and the outputs asked for, and by name.
        self._tensors: weakref.WeakValueDictionary[Hashable, Tensor] = weakref.WeakValueDictionary()

    def request(self, given: Mapping[str, Given], names: tuple[str, ...]) -> Request:
        return Request(tuple([feed_of(given[name], spec.static) for name, spec in self._network.inputs.items()]), names)

    def _has_tensors(self, request: Request) -> bool:
        """Whether `compute` has left tensors that a run with these shapes and outputs has to keep up to date."""
        return bool(self._tensors) and any(_tensor_key(request, name) in self._tensors for name in request.names)

    def lower(self, traced: TracedGraph, *, surveying: bool = False, latch_flags: bool = False) -> Lowered:
        profile = profile_for(self.device, traced.graph.ops, traced.may_store_float16)
        fastest = tuned.choices(self.device, profile, self.specialiser.fast_math)
        return self.specialiser.lower(traced, profile, fastest, surveying=surveying, latch_flags=latch_flags)

    def bind(self, lowered: Lowered, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Program:
        return bind(self.device, lowered, inputs, outputs, self._scratch, self._progress)

    def tune(self, stages: Sequence[Stage]) -> dict[str, dict[str, float]]:
        return tune_stages(self.device, stages, self.specialiser.fast_math, self._scratch, self._progress)

    def _new_plan(self, request: Request, previous: Plan | None = None, surveying: bool = False) -> Plan:
        """Trace, lower and bind. After a graph break, `previous` is the plan that stopped there."""
        traced = self.specialiser.trace(request)
        lowered = self.lower(traced, surveying=surveying)
        inputs = previous.carried if previous else []
        outputs = [self._result(request, name, lowered.as_stored(view)) for name, view in traced.results.items()]
        if traced.continuation:
            passed_on = {tensor.view.storage: tensor for tensor in inputs}
            outputs += [passed_on.get(x.storage) or Tensor(self.device, x) for x in traced.continuation.carried]
        return Plan(request, traced, lowered, self.bind(lowered, inputs, outputs), previous)

    def _result(self, request: Request, name: str, view: View) -> Tensor:
        """The tensor that earlier plans left this value in, so that what reads it need not be configured again."""
        key = _tensor_key(request, name)
        tensor = self._tensors.get(key)
        if tensor is None or (tensor.view.on(view.storage), tensor.dtype) != (view, view.dtype):
            self._expire(request, name)
            tensor = self._tensors[key] = Tensor(self.device, view.on(Storage(view.dtype, view.storage.size)))
        return tensor

    def _expire(self, request: Request, name: str) -> None:
        if (tensor := self._tensors.pop(_tensor_key(request, name), None)) is None:
            return
        self.device.log.expire(
            tensor,
            f"the model has moved {name!r} to another tensor, as it needed a wider dtype or another layout; "
            "take the new one from compute(), or use Infer, whose tensors never move",
        )
        for kept in self._plans:
            if tensor in kept.plan.tensors.values():
                self._plans.remove(kept)

    def start(
        self, request: Request, given: Mapping[str, Given], previous: Plan | None = None, overlaps: bool = False
    ) -> Slot:
        """Enqueue a run, which `finish` or `release` must follow. It `overlaps` if others may be in flight with it."""
        self._repeatable = None
        if (kept := self._plans.get(request)) is None:
            kept = self._plans.add(self._new_plan(request, previous))
            self._forgotten, self.plans_made = [], self.plans_made + 1
            if request.to_tensors and not kept.plan.continuation:
                for name in set(request.names) - set(kept.plan.tensors):
                    self._expire(request, name)
        overlaps = overlaps and self.device.backend.has_transfer_queue
        idle = kept.idle[overlaps]
        slot = idle.pop() if idle else Slot(kept.plan, overlaps)
        slot.start(given)
        return slot

    def run(self, request: Request, given: Mapping[str, Given]) -> dict[str, np.ndarray]:
        """Start a run and finish it."""
        if self._has_tensors(request):
            request = request._replace(to_tensors=True)
        slot = self.start(request, given)
        plan, outputs = self.finish(slot)
        is_usual = plan is slot.plan and request.names == self._network.outputs and not request.to_tensors
        if is_usual and all(map(takes_no_conversion, self._network.inputs.values(), request.feeds)):
            self._repeatable = slot
        return outputs

    def repeat(self, inputs: Inputs) -> dict[str, np.ndarray] | None:
        """The short way to `run` for all the outputs, if the inputs are like the last run's. Else None."""
        slot = self._repeatable
        if slot is None or (given := as_before(inputs, slot.plan.feeds)) is None:
            return None
        with self.device.backend.active():
            if slot is not self._repeatable:  # another thread came first
                return None
            slot.start(given)
            outcome = slot.finish()
        return None if isinstance(outcome, Failure) else outcome  # `run` will meet the failure again, and recover

    def release(self, slot: Slot) -> None:
        self._plans.keep_idle(slot)

    def finish(self, first: Slot) -> tuple[Plan, dict[str, np.ndarray]]:
        """Wait for a run, go on through its graph breaks, and repeat it until it succeeds. Returns its last plan."""
        plan, outcome = first.plan, first.finish()
        while isinstance(outcome, Failure) or plan.continuation:
            if isinstance(outcome, Failure):
                request, given = first.plan.request, first.inputs()
                if error := self.recover(outcome, request, given):
                    for tensor in plan.tensors.values():
                        self.device.log.expire(tensor, error)
                    raise ValueError(error)
                first = self.start(request, given)
                plan, outcome = first.plan, first.finish()
            else:
                slot = self._resume(plan, outcome)
                plan, outcome = slot.plan, slot.finish()
                self.release(slot)
        self.release(first)
        return plan, outcome

    def _resume(self, plan: Plan, downloaded: Mapping) -> Slot:
        """Start the plan that follows a graph break."""
        after, fallback = plan.continuation, self._network.fallback
        assert after
        given: dict[str, Given] = {}
        if after.cause.on_cpu and fallback:
            results = fallback(after.cause.on_cpu, downloaded)
            specs = {name: Input.like(array) for name, array in results.items()}
            given = {name: accepted(name, specs[name], array, self.device) for name, array in results.items()}
            readings = tuple((name, feed_of(value, specs[name].static)) for name, value in given.items())
        else:
            readings = after.readings(downloaded)
        return self.start(plan.request._replace(after=after, readings=readings), given, plan)

    def recover(self, failure: Failure, request: Request, given: Mapping[str, Given]) -> str | None:
        """Change what later plans assume, so that the run can be repeated. If the input is at fault, says how."""
        if isinstance(failure.assertion, Guard):
            self.specialiser.failed_guards.add(failure.assertion.name)
        elif not failure.out_of_range:
            return failure.assertion
        elif failure.out_of_range <= self.specialiser.out_of_range:
            return None  # another run in flight found them first
        else:
            self.specialiser.out_of_range |= failure.out_of_range
            # What followed them was spoiled. A run in float32 shows all the values that need its range.
            survey = Slot(self._new_plan(request._replace(to_host=True, to_tensors=False), surveying=True))
            survey.start(given)
            if isinstance(found := survey.finish(), Failure):
                self.specialiser.out_of_range |= found.out_of_range
        self.forget_plans()
        return None

    def forget_plans(self) -> None:
        """The latest are set aside until there are new ones, so that the weights stay on the device meanwhile."""
        self._forgotten, self._repeatable = list(self._plans) or self._forgotten, None
        for kept in self._plans:
            self._plans.remove(kept)


def _tensor_key(request: Request, name: str) -> Hashable:
    return tuple([(feed.shape, feed.values) for feed in request.feeds]), request.names, name
