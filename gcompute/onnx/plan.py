"""A model compiled for one set of inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gcompute.core import expressions as ex
from gcompute.core.dtypes import DTYPES, INT32, INT64, name_of
from gcompute.core.views import View
from gcompute.ir.layers.wide import Wide
from gcompute.ir.problems.base import values_of
from gcompute.onnx.draft import Draft, Settings, operators_of
from gcompute.onnx.inputs import Feed
from gcompute.passes import memory
from gcompute.runtime.compile import Held, Port
from gcompute.runtime.device import Device
from gcompute.runtime.tensor import Tensor

_BYTES_A_COMMAND = 16 << 10  # about what the host and the driver keep for each


@dataclass(frozen=True)
class FusedLayer:
    """Nodes that were fused into one piece of work, named for the value that they produce."""

    name: str
    operators: str  # as in "Conv+Add+Relu"
    shape: tuple[int, ...]
    variant: str


class Request(NamedTuple):
    feeds: tuple[Feed, ...]  # in the order of the model's inputs
    names: tuple[str, ...]
    to_host: bool  # the outputs are copied to the host
    to_tensors: bool  # and they are left in tensors


class Download(NamedTuple):
    """An output as it reaches the host: one dense array, or the two halves of 64-bit integers."""

    parts: tuple[View, ...]
    dtype: np.dtype


class Plan:
    """`tensors` holds the values that were asked for; `layers` lists the work in running order."""

    def __init__(
        self,
        settings: Settings,
        device: Device,
        request: Request,
        tensor_for: Callable[[str, View], Tensor],
        surveying: bool = False,
    ) -> None:
        self.request, self._network = request, settings.tracer.network
        self.input_names = list(self._network.inputs)
        sources = dict(zip(self.input_names, (feed.source() for feed in request.feeds), strict=True))
        draft = Draft(settings, sources, request.names)
        self.constants = {name: v for name in request.names if isinstance(v := draft.values[name], np.ndarray)}
        computed = [name for name in request.names if name not in self.constants]
        self.uploads = {
            name: s.low if isinstance(s, Wide) else s for name, s in sources.items() if isinstance(s, View | Wide)
        }
        self.downloads = {name: self._download(draft, name) for name in computed if request.to_host}

        held: dict[str, View] = {}
        for name in computed if request.to_tensors else ():
            if not (request.to_host and isinstance(draft.values[name], Wide)):
                held[name] = self._own_view(draft, name, held.values())
        outputs: list[Port] = [Held(view, partial(tensor_for, name)) for name, view in held.items()]
        outputs += [part for download in self.downloads.values() for part in download.parts]
        before = settings.scratch.allocated_bytes
        self.program, self.read_alarms = draft.compile(device, [*self.uploads.values()], outputs, surveying)

        self.tensors = dict(zip(held, self.program.writes, strict=True))
        self._shapes = {name: value.shape for name, value in draft.values.items()}
        held_bytes = sum(tensor.block.nbytes for tensor in self.tensors.values())
        self.activation_bytes = self.program.scratch_bytes + held_bytes
        commands = sum(len(stage.commands) for stage in self.program.stages)
        self.own_bytes = settings.scratch.allocated_bytes - before + held_bytes + commands * _BYTES_A_COMMAND
        self.own_bytes += sum(block.nbytes for block in self.program.homes.values())  # for staging

    def _download(self, draft: Draft, name: str) -> Download:
        value = draft.values[name]
        assert not isinstance(value, np.ndarray)
        if isinstance(value, Wide):
            return Download(tuple(draft.graph.dense(half, INT32) for half in value), INT64)
        dtype = self._network.dtypes.get(name, ex.computed_in(value))
        on_device = dtype if name_of(dtype) in DTYPES else ex.computed_in(value)
        return Download((draft.add_output(name, draft.graph.dense(value, on_device)),), dtype)

    @staticmethod
    def _own_view(draft: Draft, name: str, taken: Iterable[View]) -> View:
        """The value, or a copy, in storage that is laid out as a tensor's is and that nothing else shares."""
        value = draft.in_32_bits(name)
        fresh = View.new(value.shape, ex.computed_in(value), value.order)
        whole = (value.on(fresh.storage), value.storage.size, value.dtype) == (fresh, fresh.storage.size, fresh.dtype)
        if whole and draft.is_computed(value) and all(value.storage is not other.storage for other in taken):
            return value
        draft.graph.label = () if draft.is_computed(value) else (name,)
        return draft.add_copy(name, draft.graph.copy(value, fresh))

    @cached_property
    def layers(self) -> list[FusedLayer]:
        layers = []
        for stage in self.program.stages:
            if values := values_of(stage.steps):
                operators = operators_of(self._network, values)
                layers.append(FusedLayer(values[-1], operators, self._shapes[values[-1]], stage.variant))
        return layers

    @property
    def live_bytes(self) -> int:
        """The bytes of the most tensors that the steps need at once, which no memory plan can go below."""
        uses = [[v.storage for v in (step.out, *step.reads) if not v.is_constant] for step in self.program.steps]
        return memory.least_bytes(memory.lifetimes(uses))

    def read(self, name: str) -> np.ndarray:
        """One of `tensors`, or a value that is constant, in the dtype that the file gives it."""
        if name in self.constants:
            return self.constants[name].copy()
        values = self.tensors[name].numpy()
        return values.astype(self._network.dtypes.get(name, values.dtype), copy=False)
