"""Whole ONNX models."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gcompute.core import packing
from gcompute.core.errors import require
from gcompute.core.views import View, channel_order
from gcompute.onnx.plan import Plan, Precision
from gcompute.passes.precision import fits_float16
from gcompute.runtime.device import Device
from gcompute.runtime.program import Progress

if TYPE_CHECKING:
    import onnx

    from gcompute.onnx.network import Input

Inputs = Mapping[str, ArrayLike] | ArrayLike
_PLANS = 8  # kept, for the input shapes used most recently


class Model:
    """An ONNX model, run wholly on a device. It is planned for each new set of input shapes at its first run.

    `device` is a Device, a name such as "vulkan:0", or None for the default. `dtype` is what inner values are
    stored in; left out, it is the file's. `progress(done, total)` is called as shaders are compiled.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | onnx.ModelProto,
        device: Device | str | None = None,
        dtype: Any = None,
        *,
        progress: Progress | None = None,
    ) -> None:
        require("onnx", "onnx")
        from gcompute.onnx.network import Network

        if not isinstance(device, Device | str | None):
            raise TypeError(f"device must be a Device, a name such as 'vulkan:0', or None; got {device!r}")
        self._precision = Precision(None if dtype is None else packing.as_dtype(dtype, packing.FLOATS))
        self._network = Network(model)
        self._device: Device | None = device if isinstance(device, Device) else Device._named(device)
        self._address = self._device.info
        self._plans: dict[object, Plan] = {}  # least recently used first
        self._progress = progress

    @property
    def device(self) -> Device:
        if self._device is None:  # unpickled
            self._device = Device(self._address.backend, self._address.index, limits=self._address.limits)
        return self._device

    @property
    def inputs(self) -> dict[str, Input]:
        """Each input's `dtype` and `shape`, in which a name stands for any size."""
        return dict(self._network.inputs)

    @property
    def outputs(self) -> list[str]:
        return list(self._network.outputs)

    @property
    def is_classifier(self) -> bool:
        """Whether the file declares each output as a row of scores, rather than a map."""
        shapes = [value.type.tensor_type.shape.dim for value in self._network.model.graph.output]
        return all(dims and all(dim.dim_value == 1 for dim in dims[2:]) for dims in shapes)

    @property
    def values(self) -> list[str]:
        """The names of the values that the outputs depend on, in the order in which they are computed."""
        nodes = self._network.nodes_for(self.outputs)
        return [name for node in nodes for name in node.output if name not in self._network.on_host]

    def run(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        """The model's outputs, or any named values of its graph. A lone array serves a one-input model."""
        names = self._names(outputs)
        with self.device._backend.active():
            plan = self.compute(inputs, names)
            return {name: plan.read(name) for name in names}

    def compute(self, inputs: Inputs, outputs: Iterable[str] | None = None) -> Plan:
        """Like `run`, but the results stay on the device, in the plan's `tensors`, until its next run."""
        arrays, names = self._arrays(inputs), self._names(outputs)
        specs = self._network.inputs
        key = names, *((array.shape, specs[name].static and array.tobytes()) for name, array in arrays.items())
        with self.device._backend.active():
            plan = self._plans.pop(key, None) or self._plan(arrays, names, self._precision)
            self._plans = dict([*self._plans.items(), (key, plan)][-_PLANS:])
            if all(map(fits_float16, plan._execute(arrays).values())):
                return plan
            # Something left float16's range, and spoiled what follows. A run in float32 gives the right
            # result, and shows all the values that need to stay that wide.
            plan = self._plan(arrays, names, replace(self._precision, surveying=True))
            wide = {name for name, peak in plan._execute(arrays).items() if not fits_float16(peak, margin=2)}
            self._precision, self._plans = replace(self._precision, wide=self._precision.wide | wide), {}
            return plan

    def _plan(self, arrays: dict[str, np.ndarray], names: tuple[str, ...], precision: Precision) -> Plan:
        return Plan(self._network, self.device, arrays, names, precision, self._progress)

    def _names(self, outputs: Iterable[str] | None) -> tuple[str, ...]:
        network = self._network
        names = tuple(network.outputs if outputs is None else [outputs] if isinstance(outputs, str) else outputs)
        for name in names:
            if not any(name in known for known in (network.producers, network.inputs, network.weights)):
                raise ValueError(f"outputs names {name!r}, which is not in the model; Model.values lists what is")
        return names

    def _arrays(self, inputs: Inputs) -> dict[str, np.ndarray]:
        specs = self._network.inputs
        if not isinstance(inputs, Mapping):
            if len(specs) != 1:
                raise ValueError(f"inputs must be a dict with the keys {list(specs)}; got a lone array")
            inputs = dict.fromkeys(specs, inputs)
        if set(inputs) != set(specs):
            raise ValueError(f"the model's inputs are named {list(specs)}; got {list(inputs)}")
        return {name: _checked(name, spec, inputs[name]) for name, spec in specs.items()}

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens a device of its own, like this one, when it first runs."""
        return vars(self) | {"_device": None, "_plans": {}, "_progress": None}


def _checked(name: str, spec: Input, value: ArrayLike) -> np.ndarray:
    array = packing.as_numbers(value, f"input {name!r}")
    if packing.is_integer(array.dtype) != packing.is_integer(spec.dtype) and array.size:
        raise TypeError(f"input {name!r} must have dtype {spec.dtype.name}; got {array.dtype.name}")
    if spec.shape is not None:
        pairs = zip(spec.shape, array.shape, strict=False)
        if array.ndim != len(spec.shape) or any(isinstance(n, int) and n != m for n, m in pairs):
            raise ValueError(f"input {name!r} must have shape {spec.shape}; got {array.shape}")
    View.new(array.shape, packing.FLOAT32, channel_order(array.ndim, spec.channels_last))  # refuses what is too large
    return packing.convert(array, spec.dtype, f"input {name!r}")
