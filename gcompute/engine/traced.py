"""A model's graph for one set of inputs, before it is compiled. `Model` and `Infer` both make one."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gcompute.core import dtypes
from gcompute.core.dtypes import name_of
from gcompute.core.errors import UnsupportedError
from gcompute.core.expressions import call
from gcompute.core.storage import Storage
from gcompute.core.views import View, channel_order
from gcompute.engine.breaks import Found, Pause
from gcompute.engine.inputs import Input
from gcompute.engine.values import Padded, exactly, map_views, sizes_in, views_in
from gcompute.ir.graph import Graph, Guard
from gcompute.ir.lowering import int64
from gcompute.ir.lowering.int64 import Int64
from gcompute.ir.ops.base import storages_read
from gcompute.ir.ops.convolution import Convolution
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import Variant
from gcompute.passes.ops.precision import Precision
from gcompute.runtime.compile import Options, Port, compile
from gcompute.runtime.device import Device
from gcompute.runtime.pipelines import Progress
from gcompute.runtime.program import Program
from gcompute.runtime.scratch import Scratch
from gcompute.runtime.tensor import Tensor

if TYPE_CHECKING:
    from gcompute.engine.tracing import Tracer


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
    unruly: frozenset[str] = frozenset()  # values that were planned on a wrong assumption


class Draft:
    """Of the whole model, or from `after` a pause, and up to the next if there is one."""

    def __init__(
        self,
        settings: Settings,
        sources: Mapping[str, Any],
        names: tuple[str, ...],
        after: Pause | None = None,
        found: Found = (),
    ) -> None:
        self.settings, self.network, self.graph = settings, settings.tracer.network, Graph()
        self.graph.known_bounds |= after.bounds if after else {}
        inputs = {name: self._unpacked(name, source) for name, source in sources.items()}
        earlier = after.values_after(found) if after else {}
        nodes = after.left if after else settings.tracer.schedule(names)
        traced, self.wait, self._left = settings.tracer.trace(self.graph, earlier | inputs, nodes)
        self.values: Mapping[str, Any] = ChainMap(traced, settings.tracer.constants)
        self.graph.label, self._wanted, self._inputs = (), names, inputs
        self.shapes = {name: getattr(value, "shape", ()) for name, value in traced.items()}
        self._held = {tensor.view.storage: tensor for tensor in after.tensors} if after else {}
        self._uploaded = {view.storage for source in sources.values() for view in views_in(source)}
        self._given = {*self._held, *(view.storage for view in inputs.values() if isinstance(view, View))}
        self._names: dict[Storage, str] = {}
        for name, value in traced.items():
            data = value.data if isinstance(value, Padded) else value
            if isinstance(data, View) and data.storage not in self._given:
                self._names.setdefault(data.storage, name)
        self._outputs = {view.storage for name in self.network.outputs for view in views_in(traced.get(name))}

    def wait_for_sizes(self) -> None:
        """If the sizes of the results depend on data, end with a pause that finds them."""
        results = [] if self.wait else [self.values[name] for name in self._wanted]
        if any(sizes_in(results)):
            self.wait = exactly(*results)

    def pause(self, device: Device) -> Pause:
        """Leave in tensors whatever the rest of the model reads."""
        assert self.wait
        moved: dict[Storage, Storage] = {}
        tensors: dict[Storage, Tensor] = {}

        def kept(view: View) -> View:
            storage = view.storage
            if not view.is_constant and not storage.counting and storage not in moved:
                whole = View(storage, (storage.size,), (1,))
                if storage in self._uploaded:
                    whole = self.graph.copy(whole, View.dense(whole.shape, storage.dtype))
                moved[storage] = whole.storage
                tensors[whole.storage] = self._held.get(storage) or Tensor(device, whole)
            return view.on(moved.get(storage, storage))

        read = dict.fromkeys((*self._wanted, *(name for node in self._left for name in node.inputs)))
        values = {name: map_views(self.values[name], kept) for name in read if name in self.shapes}
        self._outputs |= tensors.keys()
        bounds = {storage: known for storage in tensors if (known := self.graph.known_bounds.get(storage))}
        return Pause(self.wait, self._left, values, [*tensors.values()], bounds)

    def _narrow_inputs(self) -> None:
        """Let an input that only convolutions read be stored in 16 bits, so that they can use matrices."""
        for name, view in self._inputs.items():
            if isinstance(view, View) and any(op.out.storage is view.storage for op in self.graph.ops):
                readers = [op for op in self.graph.ops if view.storage in storages_read(op)]
                if all(isinstance(op, Convolution) and op.x.storage is view.storage for op in readers):
                    self._names[view.storage] = name

    def _unpacked(self, name: str, source: View | Int64 | np.ndarray) -> Any:
        """The input with its channels innermost, in a dtype that holds whatever the model may do to it."""
        if not isinstance(source, View):
            return source
        spec = self.network.inputs.get(name) or Input(source.dtype, None, False, False)
        dtype = dtypes.working_dtype(spec.dtype)
        if source.dtype == (spec.dtype if dtypes.is_integer(spec.dtype) else self.settings.stored_as(name)):
            dtype = source.dtype
        elif dtypes.is_integer(spec.dtype):
            self._require_fit(name, spec.dtype, source)
        fresh = View.new(source.shape, dtype, channel_order(source.rank, spec.channels_last))
        as_it_is = source.dtype == dtype and source.on(fresh.storage) == fresh
        unpacked = source if as_it_is else self.graph.copy(source, fresh)
        if dtypes.is_integer(spec.dtype):
            (low, high), (least, most) = dtypes.limits_of(spec.dtype), dtypes.limits_of(source.dtype)
            self.graph.bounded(unpacked, max(low, least), min(high, most))
        return unpacked

    def _require_fit(self, name: str, dtype: np.dtype, source: View) -> None:
        (low, high), (least, most) = dtypes.limits_of(dtype), dtypes.limits_of(source.dtype)
        if least < low or most > high:
            wrong = call("xor", source, call("clip", source, max(low, least), min(high, most)))
            self.graph.assert_zero(wrong, f"input {name!r} holds a value that does not fit {dtype.name}")

    def in_32_bits(self, name: str) -> View:
        value = self.values[name]
        if isinstance(value, list | None):
            raise UnsupportedError(f"{name!r} is a sequence or an optional, not a tensor; Model.run can give it")
        value = self.settings.tracer.on_device(name, value) if isinstance(value, np.ndarray) else value
        message = f"{name!r} holds an integer that does not fit int32, as a tensor's must; Model.run gives all its bits"
        return int64.narrowed(self.graph, value, message)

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

    def storing(self, profile: Profile, surveying: bool = False) -> Precision | None:
        if profile.tiles and profile.limits.matrix_shapes:
            self._narrow_inputs()
        settings, names = self.settings, self._names
        narrow = {storage: dtype for storage, name in names.items() if (dtype := settings.stored_as(name))}
        out_of_range = {storage for storage, name in names.items() if name in settings.out_of_range}
        return Precision(narrow, self._outputs, out_of_range, surveying) if narrow else None

    def compile(
        self,
        device: Device,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        surveying: bool = False,
        sticky: bool = False,
    ) -> tuple[Program, Callable[[np.ndarray], Alarms]]:
        """The program, and what makes sense of its alarms."""
        settings, names, faults = self.settings, self._names, self.graph.assertions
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


def _alarms(meanings: Sequence[tuple[bool, Any]], raised: np.ndarray) -> Alarms:
    found = [meanings[i] for i in np.flatnonzero(raised).tolist()]
    faults = [meaning for is_fault, meaning in found if is_fault]
    # What follows a wrong assumption is spoiled, so only the first is believed.
    unruly = frozenset([fault.name for fault in faults[:1] if isinstance(fault, Guard)])
    return Alarms({name for is_fault, name in found if not is_fault}, [] if unruly else faults[:1], unruly)


def operators_of(network: Any, values: Iterable[str]) -> str:
    """As in "Conv+Add+Relu"."""
    return "+".join(network.producers[value].op_type if value in network.producers else "Input" for value in values)


def _stage_name(network: Any, values: tuple[str, ...]) -> str:
    return f"{values[-1]} ({operators_of(network, values)})" if values else ""
