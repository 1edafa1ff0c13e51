"""Runs a model on one device: it keeps the plans, and sees each run through to a result that is right."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np

from gcompute.core.storage import Storage
from gcompute.core.views import View
from gcompute.engine.budget import Budget, Kept
from gcompute.engine.inputs import Feed, Given
from gcompute.engine.plan import Plan, Request
from gcompute.engine.slots import Slot
from gcompute.engine.traced import Alarms, Settings
from gcompute.runtime.device import Device
from gcompute.runtime.tensor import Tensor

_MOST_IDLE_SLOTS = 4  # of one plan


class Runner:
    """Every method must be called with the device active."""

    def __init__(self, settings: Settings, device: Device, plan_bytes: int) -> None:
        self.settings, self.device = settings, device
        self._specs = settings.tracer.network.inputs
        self._plans = Budget(plan_bytes)
        self._former: list[Kept] = []
        self.plans_made = 0
        # The tensors that `compute` has handed out, by the inputs' shapes and the outputs asked for, and by name.
        self._tensors: weakref.WeakValueDictionary[Hashable, Tensor] = weakref.WeakValueDictionary()

    def request(self, given: Mapping[str, Given], names: tuple[str, ...], to_host: bool, to_tensors: bool) -> Request:
        feeds = tuple([Feed.of(given[name], spec.static) for name, spec in self._specs.items()])
        return Request(feeds, names, to_host, to_tensors)

    def has_tensors(self, request: Request) -> bool:
        """Whether `compute` has left tensors that a run with these shapes and outputs has to keep up to date."""
        return bool(self._tensors) and any(_tensor_key(request, name) in self._tensors for name in request.names)

    def _kept(self, request: Request) -> Kept:
        if (kept := self._plans.get(request)) is None:
            plan = Plan(self.settings, self.device, request, partial(self._tensor, request))
            kept = self._plans.add(plan)
            self._former, self.plans_made = [], self.plans_made + 1
            for name in set(request.names) - set(plan.tensors) if request.to_tensors and not plan.pause else ():
                self._expire(_tensor_key(request, name))
        return kept

    def _tensor(self, request: Request, name: str, view: View) -> Tensor:
        """The tensor that earlier plans left this value in, so that what reads it need not be configured again."""
        key = _tensor_key(request, name)
        tensor = self._tensors.get(key)
        if tensor is None or (tensor.view.on(view.storage), tensor.dtype) != (view, view.dtype):
            self._expire(key)
            tensor = self._tensors[key] = Tensor(self.device, view.on(Storage(view.dtype, view.storage.size)))
        return tensor

    def _expire(self, key: Any) -> None:
        if (tensor := self._tensors.pop(key, None)) is None:
            return
        self.device.ledger.expire(
            tensor,
            f"the model has moved {key[-1]!r} to another tensor, as it needed a wider dtype or another layout; "
            "take the new one from compute(), or use Infer, whose tensors never move",
        )
        for kept in self._plans:
            if tensor in kept.plan.tensors.values():
                self._plans.remove(kept)

    def start(self, request: Request, given: Mapping[str, Given]) -> Slot:
        kept = self._kept(request)
        slot = kept.idle.pop() if kept.idle else Slot(kept.plan)
        slot.start(given)
        return slot

    def release(self, slot: Slot) -> None:
        kept = self._plans.get(slot.plan.request)
        if kept and kept.plan is slot.plan and len(kept.idle) < _MOST_IDLE_SLOTS:
            kept.idle.append(slot)
            if len(kept.idle) > kept.slots:
                self._plans.add_slot(kept)

    def finish(self, slot: Slot) -> tuple[Plan, dict[str, np.ndarray]]:
        """If a run shows that its plan does not suit its values, plan again, and repeat it."""
        while True:
            plan, outcome = self._through_pauses(slot)
            if not isinstance(outcome, Alarms):
                self.release(slot)
                return plan, outcome
            request, given = slot.plan.request, slot.inputs()
            if outcome.unruly:
                self.settings.tracer.unruly |= outcome.unruly
                self.forget_plans()
            elif outcome.out_of_range:
                self.widen(outcome.out_of_range, request, given)
            else:
                self._spoil(plan, outcome.faults[0])
                raise ValueError(outcome.faults[0])
            slot = self.start(request, given)

    def _through_pauses(self, first: Slot) -> tuple[Plan, dict[str, np.ndarray] | Alarms]:
        plan, outcome = first.plan, first.finish()
        while plan.pause and not isinstance(outcome, Alarms):
            found, given = plan.pause.answer(outcome, self.settings.tracer.fallback, self.device)
            slot = self.start(plan.request._replace(after=plan.pause, found=found), given)
            plan, outcome = slot.plan, slot.finish()
            self.release(slot)
        return plan, outcome

    def _spoil(self, plan: Plan, reason: str) -> None:
        for tensor in plan.tensors.values():
            self.device.ledger.expire(tensor, reason)

    def widen(self, names: set[str], request: Request, given: Mapping[str, Given]) -> None:
        """Keep these values in float32 from now on. Each call that changes anything adds some, so this settles."""
        known = self.settings.out_of_range
        if not names <= known:
            known |= names
            # What followed them was spoiled. A run in float32 shows all the values that need to be that wide.
            unheld = request._replace(to_host=True, to_tensors=False)
            survey = Slot(Plan(self.settings, self.device, unheld, partial(self._tensor, unheld), surveying=True))
            survey.start(given)
            if isinstance(outcome := survey.finish(), Alarms):
                known |= outcome.out_of_range
            self.forget_plans()

    def forget_plans(self) -> None:
        """The latest are set aside until there are new ones, so that the weights stay on the device meanwhile."""
        self._former = list(self._plans) or self._former
        for kept in self._plans:
            self._plans.remove(kept)


def _tensor_key(request: Request, name: str) -> Hashable:
    return tuple([(feed.shape, feed.values) for feed in request.feeds]), request.names, name
