"""Whole ONNX models."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gcompute.core import dtypes
from gcompute.core.checks import integer
from gcompute.core.dtypes import FLOATS
from gcompute.core.errors import require
from gcompute.core.overlap import ahead
from gcompute.core.user_code import Definition, definitions_of
from gcompute.engine.arguments import Given, Inputs, accepted, by_name
from gcompute.engine.inputs import Input
from gcompute.ir.nodes import needed_for
from gcompute.runtime.deferred import DeferredCheck
from gcompute.runtime.device import Device, Tensor
from gcompute.runtime.pipelines import Progress
from gcompute.runtime.program import Stage

if TYPE_CHECKING:  # a program that uses only functions does not wait for the engine or onnx to be imported
    from gcompute.engine.executor import Executor
    from gcompute.engine.network import Network
    from gcompute.engine.plan import Plan
    from gcompute.engine.slots import Slot
    from gcompute.onnx.loading import Loaded, Source

Outputs = dict[str, np.ndarray]
_IN_FLIGHT = 3  # items of a `map`: one going up, one at work and one coming down


class _Recipe(NamedTuple):
    loaded: Loaded
    dtype: np.dtype | None
    fast_math: bool
    fallback: bool
    definitions: Mapping[str, Definition]


class Model:
    """An ONNX model, run wholly on a device. It is planned for each new set of input shapes at its first run.

    `device` is a Device, a name such as "vulkan:0", or None for the default. `dtype` is what inner values are
    stored in, float64 too; left out, it is the file's. `fast_math` allows Winograd. Plans are kept until they hold
    `plan_bytes` of memory besides the weights. `progress(done, total)` is called as shaders are compiled. With
    `fallback`, nodes that the device cannot run go to ONNX Runtime on the CPU. `operators` gives the user's own
    kernels for operators, by names such as "my.domain::Blur".
    """

    def __init__(
        self,
        model: Source | Loaded,
        device: Device | str | None = None,
        dtype: Any = None,
        *,
        fast_math: bool = False,
        fallback: bool = False,
        operators: Mapping[str, type] | None = None,
        plan_bytes: int = 1 << 30,
        progress: Progress | None = None,
    ) -> None:
        require("onnx", "onnx")
        from gcompute.onnx.loading import load

        if not isinstance(device, Device | str | None):
            raise TypeError(f"device must be a Device, a name such as 'vulkan:0', or None; got {device!r}")
        self._plan_bytes = integer("plan_bytes", plan_bytes, 1)
        stored = None if dtype is None else dtypes.as_dtype(dtype, FLOATS)
        self._recipe = _Recipe(load(model), stored, bool(fast_math), bool(fallback), definitions_of(operators or {}))
        self._import()
        self._start_on(device if isinstance(device, Device) else Device.named(device), progress)

    @classmethod
    def from_torch(
        cls, module: Any, *example_inputs: Any, device: Device | str | None = None, dtype: Any = None, **options: Any
    ) -> Model:
        """Export a PyTorch module as it runs in eval mode, and load it.

        `dynamic_shapes` goes to `torch.onnx.export`, and other options to Model.
        """
        from gcompute.models.pytorch import exported

        return cls(exported(module, example_inputs, options.pop("dynamic_shapes", None)), device, dtype, **options)

    def _import(self) -> None:
        from gcompute.engine.specialiser import Specialiser
        from gcompute.onnx.importer import import_network

        self.loaded, dtype, fast_math, fallback, definitions = self._recipe
        self.network: Network = import_network(self.loaded, definitions, dtype is not None, fallback)
        if not fallback:
            self.network.require_something()
        self._specialiser = Specialiser(self.network, dtype, fast_math)
        self._executor: Executor | None = None

    def _start_on(self, device: Device, progress: Progress | None) -> Executor:
        from gcompute.engine.executor import Executor

        self._executor, self._address = Executor(self._specialiser, device, self._plan_bytes, progress), device.info
        return self._executor

    @property
    def executor(self) -> Executor:
        if self._executor:
            return self._executor
        original = self._address  # this is an unpickled copy
        return self._start_on(Device(original.backend, original.index, limits=original.limits), None)

    @property
    def device(self) -> Device:
        return self.executor.device

    @property
    def inputs(self) -> dict[str, Input]:
        """Each input's `dtype` and `shape`, in which a name stands for any size."""
        return dict(self.network.inputs)

    @property
    def outputs(self) -> list[str]:
        return list(self.network.outputs)

    @property
    def on_cpu(self) -> list[str]:
        """The nodes that `fallback` gives to the CPU. One that is refused for its shapes joins at its first run."""
        return [str(node) for node in self.network.on_cpu]

    def require(self, outputs: Iterable[str] | None = None) -> None:
        """Raise now what the first run would, if some nodes that these outputs need are not supported."""
        self.network.schedule(self._names(outputs))

    @property
    def values(self) -> list[str]:
        """The names of the values that the outputs depend on, in the order in which they are computed."""
        nodes = needed_for(self.network.nodes, self.network.outputs)
        return [name for node in nodes for name in node.outputs if name not in self.network.on_host]

    def run(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> Outputs:
        """The model's outputs, or any named values of its graph. A lone array or tensor serves a one-input model."""
        executor = self.executor
        if outputs is None and (results := executor.repeat(inputs)) is not None:
            return results
        given, names = self.arguments(inputs, outputs)
        with executor.device.backend.active():
            _settle(given)
            return executor.run(executor.request(given, names), given)

    def submit(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> Pending:
        """Copy the inputs, start a run and return at once. Several may be in flight."""
        executor, (given, names) = self.executor, self.arguments(inputs, outputs)
        with executor.device.backend.active():
            checks = [check for value in given.values() if isinstance(value, Tensor) for check in value.checks]
            slot = executor.start(executor.request(given, names), given, overlaps=True)
            executor.device.backend.flush()
            pending = Pending(executor, slot, checks)
            if slot.plan.continuation:  # the next run would overwrite what it has left on the device
                pending.result()
        return pending

    def map(self, items: Iterable[Inputs], outputs: Iterable[str] | None = None) -> Iterator[Outputs]:
        """Each item's outputs, in order. It reads a few items ahead, so that the host and the device overlap."""
        names = self._names(outputs)
        for pending in ahead((self.submit(item, names) for item in items), _IN_FLIGHT - 1):
            yield pending.result()

    def compute(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> Plan:
        """Like `run`, but the results stay on the device, in the plan's `tensors`.

        The next `compute` or `run` with the same shapes and outputs writes the same tensors.
        """
        executor, (given, names) = self.executor, self.arguments(inputs, outputs)
        with executor.device.backend.active():
            _settle(given)
            slot = executor.start(executor.request(given, names)._replace(to_host=False, to_tensors=True), given)
            if slot.plan.program.flags or slot.plan.continuation:
                return executor.finish(slot)[0]
            executor.release(slot)
            return slot.plan

    def tune(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> dict[str, dict[str, float]]:
        """Time every variant of every layer, keep the fastest and remember them on disk.

        Returns the seconds of each variant, by layer.
        """
        with self.device.backend.active():
            seconds = self.executor.tune(self.stages(inputs, outputs))
            self.executor.forget_plans()
        return seconds

    def stages(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> Sequence[Stage]:
        """Run it, and give the work that the device did."""
        executor, (given, names) = self.executor, self.arguments(inputs, outputs)
        with executor.device.backend.active():
            return executor.finish(executor.start(executor.request(given, names), given))[0].stages

    def arguments(self, inputs: Inputs, outputs: Iterable[str] | None) -> tuple[dict[str, Given], tuple[str, ...]]:
        """The checked inputs by name, and the names of the outputs."""
        specs, device = self.network.inputs, self.executor.device
        named = by_name(specs, inputs)
        return {name: accepted(name, spec, named[name], device) for name, spec in specs.items()}, self._names(outputs)

    def _names(self, outputs: Iterable[str] | None) -> tuple[str, ...]:
        if outputs is None:
            return self.network.outputs
        network, names = self.network, tuple(dict.fromkeys([outputs] if isinstance(outputs, str) else outputs))
        for name in names:
            if not any(name in known for known in (network.producers, network.inputs, network.weights)):
                raise ValueError(f"outputs names {name!r}, which is not in the model; Model.values lists what is")
        return names

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens a device of its own, like this one, when it first runs."""
        kept = {name: vars(self)[name] for name in ("_plan_bytes", "_address", "_recipe")}
        return kept | {"out_of_range": self._specialiser.out_of_range}

    def __setstate__(self, state: dict[str, Any]) -> None:
        out_of_range = state.pop("out_of_range")
        vars(self).update(state)
        self._import()
        self._specialiser.out_of_range |= out_of_range


def _settle(given: Mapping[str, Given]) -> None:
    for value in given.values():
        if isinstance(value, Tensor):
            value.settle()


class Pending:
    """A run that has been submitted."""

    def __init__(self, executor: Executor, slot: Slot, checks: Sequence[DeferredCheck]) -> None:
        self._executor, self._backend = executor, executor.device.backend
        self._checks = checks  # those of its input tensors
        self._state: Slot | Outputs = slot

    def done(self) -> bool:
        """Whether the device has finished it."""
        with self._backend.active():
            return isinstance(self._state, dict) or self._backend.reached(self._state.fence)

    def result(self) -> Outputs:
        """Its outputs, once it is done."""
        if not isinstance(self._state, dict):
            with self._backend.active():
                if not isinstance(self._state, dict):  # another thread may have come first
                    for check in self._checks:
                        check.require()
                    self._state = self._executor.finish(self._state)[1]
        return self._state
