"""Whole ONNX models."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gcompute.core import dtypes
from gcompute.core.checks import integer
from gcompute.core.dtypes import FLOATS
from gcompute.core.errors import require
from gcompute.ir.layer_graph import needed_for
from gcompute.onnx.draft import Settings
from gcompute.onnx.inputs import Given, Input, Inputs, accepted, by_name
from gcompute.onnx.plan import Plan
from gcompute.onnx.runner import Runner
from gcompute.onnx.slots import Slot
from gcompute.runtime.device import Device
from gcompute.runtime.doubts import Doubt, verify
from gcompute.runtime.pipelines import Progress
from gcompute.runtime.tensor import Tensor
from gcompute.runtime.tuning import tune_stages

if TYPE_CHECKING:
    import onnx

    from gcompute.onnx.loading import Loaded
    from gcompute.onnx.network import Network

Outputs = dict[str, np.ndarray]
_IN_FLIGHT = 3  # items of a `map`: one going up, one at work and one coming down


class Model:
    """An ONNX model, run wholly on a device. It is planned for each new set of input shapes at its first run.

    `device` is a Device, a name such as "vulkan:0", or None for the default. `dtype` is what inner values are
    stored in; left out, it is the file's. `fast_math` allows Winograd. Plans are kept until they hold `plan_bytes`
    of memory besides the weights. `progress(done, total)` is called as shaders are compiled.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | onnx.ModelProto,
        device: Device | str | None = None,
        dtype: Any = None,
        *,
        fast_math: bool = False,
        plan_bytes: int = 1 << 30,
        progress: Progress | None = None,
    ) -> None:
        require("onnx", "onnx")
        from gcompute.onnx.loading import load

        if not isinstance(device, Device | str | None):
            raise TypeError(f"device must be a Device, a name such as 'vulkan:0', or None; got {device!r}")
        self._plan_bytes = integer("plan_bytes", plan_bytes, 1)
        stored = None if dtype is None else dtypes.as_dtype(dtype, FLOATS)
        self._set_up(load(model), stored, bool(fast_math), progress)
        opened = device if isinstance(device, Device) else Device.named(device)
        self._runner: Runner | None = Runner(self._settings, opened, self._plan_bytes)
        self._address = opened.info

    def _set_up(self, loaded: Loaded, dtype: np.dtype | None, fast_math: bool, progress: Progress | None) -> None:
        from gcompute.onnx.network import Network
        from gcompute.onnx.tracing import Tracer

        self.network: Network = Network(loaded)
        self._settings = Settings(Tracer(self.network), dtype, fast_math, progress)
        self._outputs = tuple(self.network.outputs)

    @property
    def runner(self) -> Runner:
        if self._runner is None:  # unpickled
            device = Device(self._address.backend, self._address.index, limits=self._address.limits)
            self._runner = Runner(self._settings, device, self._plan_bytes)
        return self._runner

    @property
    def device(self) -> Device:
        return self.runner.device

    @property
    def inputs(self) -> dict[str, Input]:
        """Each input's `dtype` and `shape`, in which a name stands for any size."""
        return dict(self.network.inputs)

    @property
    def outputs(self) -> list[str]:
        return list(self._outputs)

    @property
    def is_classifier(self) -> bool:
        """Whether the file declares each output as a row of scores, rather than a map."""
        shapes = [value.type.tensor_type.shape.dim for value in self.network.loaded.model.graph.output]
        return all(dims and all(dim.dim_value == 1 for dim in dims[2:]) for dims in shapes)

    @property
    def values(self) -> list[str]:
        """The names of the values that the outputs depend on, in the order in which they are computed."""
        layers = needed_for(self.network.layers, self._outputs)
        return [name for layer in layers for name in layer.outputs if name not in self.network.on_host]

    def run(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> Outputs:
        """The model's outputs, or any named values of its graph. A lone array or tensor serves a one-input model."""
        runner, (given, names) = self.runner, self.arguments(inputs, outputs)
        with runner.device.backend.active():
            _settle(given)
            request = runner.request(given, names, to_host=True, to_tensors=False)
            if runner.has_tensors(request):
                request = request._replace(to_tensors=True)
            return runner.finish(runner.start(request, given))[1]

    def submit(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> Pending:
        """Copy the inputs, start a run and return at once. Several may be in flight."""
        runner, (given, names) = self.runner, self.arguments(inputs, outputs)
        with runner.device.backend.active():
            doubts = [doubt for value in given.values() if isinstance(value, Tensor) for doubt in value.doubts]
            slot = runner.start(runner.request(given, names, to_host=True, to_tensors=False), given)
            runner.device.backend.flush()
        return Pending(runner, slot, doubts)

    def map(self, items: Iterable[Inputs], outputs: Iterable[str] | None = None) -> Iterator[Outputs]:
        """Each item's outputs, in order. It reads a few items ahead, so that the host and the device overlap."""
        names, flying = self._names(outputs), deque[Pending]()
        submitted = (self.submit(item, names) for item in items)
        while True:
            try:
                flying.extend(itertools.islice(submitted, _IN_FLIGHT - len(flying)))
            except Exception:
                yield from (pending.result() for pending in flying)  # the items before the bad one are not lost
                raise
            if not flying:
                return
            yield flying.popleft().result()

    def compute(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> Plan:
        """Like `run`, but the results stay on the device, in the plan's `tensors`.

        The next `compute` or `run` with the same shapes and outputs writes the same tensors.
        """
        runner, (given, names) = self.runner, self.arguments(inputs, outputs)
        with runner.device.backend.active():
            _settle(given)
            slot = runner.start(runner.request(given, names, to_host=False, to_tensors=True), given)
            if slot.plan.program.alarms:
                return runner.finish(slot)[0]
            runner.release(slot)
            return slot.plan

    def tune(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> dict[str, dict[str, float]]:
        """Time every variant of every layer, keep the fastest and remember them on disk.

        Returns the seconds of each variant, by layer.
        """
        runner, (given, names) = self.runner, self.arguments(inputs, outputs)
        with runner.device.backend.active():
            plan = runner.finish(runner.start(runner.request(given, names, to_host=True, to_tensors=False), given))[0]
            seconds = tune_stages(runner.device, plan.program.stages, self._settings.options())
            runner.forget_plans()
        return seconds

    def arguments(self, inputs: Inputs, outputs: Iterable[str] | None) -> tuple[dict[str, Given], tuple[str, ...]]:
        """The checked inputs by name, and the names of the outputs."""
        specs, device = self.network.inputs, self.runner.device
        named = by_name(specs, inputs)
        return {name: accepted(name, spec, named[name], device) for name, spec in specs.items()}, self._names(outputs)

    def _names(self, outputs: Iterable[str] | None) -> tuple[str, ...]:
        if outputs is None:
            return self._outputs
        network, names = self.network, tuple(dict.fromkeys([outputs] if isinstance(outputs, str) else outputs))
        for name in names:
            if not any(name in known for known in (network.producers, network.inputs, network.weights)):
                raise ValueError(f"outputs names {name!r}, which is not in the model; Model.values lists what is")
        return names

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens a device of its own, like this one, when it first runs."""
        settings = self._settings
        kept = {"_plan_bytes": self._plan_bytes, "_address": self._address, "_runner": None}
        return kept | {"source": (self.network.loaded, settings.dtype, settings.fast_math, settings.out_of_range)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        loaded, dtype, fast_math, out_of_range = state.pop("source")
        vars(self).update(state)
        self._set_up(loaded, dtype, fast_math, None)
        self._settings.out_of_range |= out_of_range


def _settle(given: Mapping[str, Given]) -> None:
    """See that tensors hold what they should. Only one that another model may have spoiled is waited for."""
    for value in given.values():
        while isinstance(value, Tensor) and value.device.ledger.redo_if_wrong(value):
            pass


class Pending:
    """A run that has been submitted."""

    def __init__(self, runner: Runner, slot: Slot, doubts: Sequence[Doubt]) -> None:
        self._runner, self._doubts = runner, doubts
        self._state: Slot | Outputs = slot

    def done(self) -> bool:
        """Whether the device has finished it."""
        with self._runner.device.backend.active():
            return not isinstance(self._state, Slot) or self._runner.device.backend.reached(self._state.fence)

    def result(self) -> Outputs:
        """Its outputs, once it is done."""
        if isinstance(self._state, Slot):
            with self._runner.device.backend.active():
                if isinstance(self._state, Slot):
                    verify(self._doubts)
                    self._state = self._runner.finish(self._state)[1]
        return self._state
