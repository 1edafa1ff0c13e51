"""A model's graph for one set of inputs, before it is compiled. `Model` and `Infer` both make one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gcompute.core import dtypes
from gcompute.core.dtypes import name_of
from gcompute.core.expressions import op
from gcompute.core.storage import Storage
from gcompute.core.views import View, channel_order
from gcompute.ir.graph import Graph
from gcompute.ir.layers import reduction, wide
from gcompute.ir.layers.wide import Wide
from gcompute.ir.problems.convolution import Convolution
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant
from gcompute.passes.fusion import storages_read
from gcompute.passes.precision import Storing
from gcompute.runtime.compile import Options, Port, compile
from gcompute.runtime.device import Device
from gcompute.runtime.pipelines import Progress
from gcompute.runtime.program import Program
from gcompute.runtime.scratch import Scratch

if TYPE_CHECKING:
    from gcompute.onnx.tracing import Tracer


@dataclass
class Settings:
    """What all of a model's plans have in common."""

    tracer: Tracer
    dtype: np.dtype | None  # what floats are stored in; None follows the file
    fast_math: bool
    progress: Progress | None
    out_of_range: set[str] = field(default_factory=set)  # values found to need float32's range
    scratch: Scratch = field(default_factory=Scratch)
    choices: dict[Hashable, dict[int, Variant]] = field(default_factory=dict)

    def options(self) -> Options:
        return Options(fast_math=self.fast_math, progress=self.progress, scratch=self.scratch)

    def stored_as(self, name: str) -> np.dtype | None:
        """The 16-bit dtype that a value would be stored in, if any."""
        dtype = self.dtype or self.tracer.network.dtypes.get(name)
        return dtype if dtype and name_of(dtype) in ("float16", "bfloat16") else None


class Alarms(NamedTuple):
    """What a run's guard found."""

    out_of_range: set[str]
    faults: list[str]


class Draft:
    def __init__(self, settings: Settings, sources: Mapping[str, Any], names: tuple[str, ...]) -> None:
        self.settings, self.network, self.graph = settings, settings.tracer.network, Graph()
        inputs = {name: self._unpacked(name, source) for name, source in sources.items()}
        self.values = settings.tracer.trace(self.graph, inputs, names)
        self.graph.label = ()
        self._names: dict[Storage, str] = {}
        for name, value in self.values.items():
            if isinstance(value, View) and name not in inputs:
                self._names.setdefault(value.storage, name)
        self._given = {view.storage for view in inputs.values() if isinstance(view, View)}
        outputs = [self.values[name] for name in self.network.outputs if name in self.values]
        self._outputs = {value.storage for value in outputs if isinstance(value, View)}

    def _narrow_inputs(self) -> None:
        """Let an input that only convolutions read be stored in 16 bits, so that they can use matrices."""
        for name in self.network.inputs:
            view = self.values[name]
            if isinstance(view, View) and any(step.out.storage is view.storage for step in self.graph.steps):
                readers = [step for step in self.graph.steps if view.storage in storages_read(step)]
                if all(isinstance(step, Convolution) and step.x.storage is view.storage for step in readers):
                    self._names[view.storage] = name

    def _unpacked(self, name: str, source: View | Wide | np.ndarray) -> Any:
        """The input with its channels innermost, in a dtype that holds whatever the model may do to it."""
        spec = self.network.inputs[name]
        if not isinstance(source, View):
            return source
        dtype = dtypes.working_dtype(spec.dtype)
        if source.dtype == (spec.dtype if dtypes.is_integer(spec.dtype) else self.settings.stored_as(name)):
            dtype = source.dtype
        elif dtypes.is_integer(spec.dtype):
            self._require_fit(name, spec.dtype, source)
        fresh = View.new(source.shape, dtype, channel_order(source.rank, spec.channels_last))
        as_it_is = source.dtype == dtype and source.on(fresh.storage) == fresh
        return source if as_it_is else self.graph.copy(source, fresh)

    def _require_fit(self, name: str, dtype: np.dtype, source: View) -> None:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if np.iinfo(source.dtype).min < low or np.iinfo(source.dtype).max > high:
            wrong = op("if_equal", source, op("clip", source, int(low), int(high)), 0, 1)
            reduction.forbid(self.graph, wrong, f"input {name!r} holds a value that does not fit {dtype.name}")

    def in_32_bits(self, name: str) -> View:
        value = self.values[name]
        value = self.settings.tracer.on_device(name, value) if isinstance(value, np.ndarray) else value
        message = f"{name!r} holds an integer that does not fit int32, as a tensor's must; Model.run gives all its bits"
        return wide.narrowed(self.graph, value, message)

    def is_computed(self, view: View) -> bool:
        return not view.is_constant and view.storage not in self._given

    def add_output(self, name: str, view: View) -> View:
        """Note that a view is a copy of a value, which leaves the model."""
        self._names[view.storage] = name
        self._outputs.add(view.storage)
        return view

    def add_copy(self, name: str, view: View) -> View:
        """Note that a view is a copy of a value, and is to be stored as that is."""
        value = self.values[name]
        if isinstance(value, View) and self.is_computed(value) and value.storage not in self._outputs:
            self._names[view.storage] = name
            return view
        return self.add_output(name, view)

    def storing(self, profile: Profile, surveying: bool = False) -> Storing | None:
        if profile.tiles and profile.limits.matrix_shapes:
            self._narrow_inputs()
        settings, names = self.settings, self._names
        narrow = {storage: dtype for storage, name in names.items() if (dtype := settings.stored_as(name))}
        out_of_range = {storage for storage, name in names.items() if name in settings.out_of_range}
        return Storing(narrow, self._outputs, out_of_range, surveying) if narrow else None

    def compile(
        self,
        device: Device,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        surveying: bool = False,
        sticky: bool = False,
    ) -> tuple[Program, Callable[[np.ndarray], Alarms]]:
        """The program, and what makes sense of its alarms."""
        settings, names, faults = self.settings, self._names, self.graph.faults
        options = replace(
            settings.options(),
            name=partial(_stage_name, self.network),
            storing=self.storing(Profile.of(device.info), surveying),
            sticky_alarms=sticky,
            earlier_choices=settings.choices,
        )
        program = compile(device, self.graph, inputs, outputs, options)
        meanings = [(storage in faults, faults.get(storage) or names[storage]) for storage in program.watched]
        return program, partial(_alarms, meanings)


def _alarms(meanings: Sequence[tuple[bool, str]], raised: np.ndarray) -> Alarms:
    found = [meanings[i] for i in np.flatnonzero(raised).tolist()]
    return Alarms({text for is_fault, text in found if not is_fault}, [text for is_fault, text in found if is_fault])


def operators_of(network: Any, values: Iterable[str]) -> str:
    """As in "Conv+Add+Relu"."""
    return "+".join(network.producers[value].op if value in network.producers else "Input" for value in values)


def _stage_name(network: Any, values: tuple[str, ...]) -> str:
    return f"{values[-1]} ({operators_of(network, values)})" if values else ""
