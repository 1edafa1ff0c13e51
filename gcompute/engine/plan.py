"""A model compiled for one set of inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gcompute.compiler import memory
from gcompute.core import expressions as ex
from gcompute.core.dtypes import DTYPES, INT32, INT64, name_of
from gcompute.core.storage import Storage
from gcompute.core.views import View
from gcompute.engine.breaks import Found, History, Pause
from gcompute.engine.inputs import Feed
from gcompute.engine.traced import Draft, Settings, operators_of
from gcompute.engine.values import Padded, Sizes, views_in
from gcompute.ir.lowering.int64 import Int64
from gcompute.ir.ops.base import values_of
from gcompute.runtime.compile import Held, Port
from gcompute.runtime.device import Device
from gcompute.runtime.program import Stage
from gcompute.runtime.tensor import Tensor

_BYTES_A_COMMAND = 16 << 10  # about what the host and the driver keep for each
_COPIES_OF_A_CONSTANT = 3  # the device's, and the host's, which may be in 64 bits


@dataclass(frozen=True)
class FusedLayer:
    """Contexts that were fused into one piece of work, named for the value that they produce."""

    name: str
    operators: str  # as in "Conv+Add+Relu"
    shape: tuple[int, ...]
    variant: str


class Request(NamedTuple):
    feeds: tuple[Feed, ...]  # in the order of the model's inputs
    names: tuple[str, ...]
    to_host: bool  # the outputs are copied to the host
    to_tensors: bool  # and they are left in tensors
    after: Pause | None = None  # the plan goes on from there
    found: Found = ()


class Download(NamedTuple):
    """A value as it reaches the host: one dense array, or the two halves of 64-bit integers."""

    parts: tuple[View, ...]
    dtype: np.dtype
    lengths: tuple[View | None, ...] = ()  # of its axes, if some are shorter than their room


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
        self.request, self._network, after = request, settings.tracer.network, request.after
        named = request.found if after else zip(self._network.inputs, request.feeds, strict=True)
        self.feeds = {name: feed for name, feed in named if isinstance(feed, Feed)}
        sources = {name: feed.source() for name, feed in self.feeds.items()}
        self.uploads = {name: views[0] for name, source in sources.items() if (views := views_in(source))}
        draft = Draft(settings, sources, request.names, after, request.found)
        if request.to_tensors:
            draft.wait_for_sizes()
        self.pause = draft.pause(device) if draft.wait else None

        results = {} if self.pause else {name: draft.values[name] for name in request.names}
        self.constants = {name: value for name, value in results.items() if isinstance(value, np.ndarray)}
        read: dict[Any, Any] = results if request.to_host else {}
        if draft.wait:
            read = {size: size.view for size in draft.wait.sizes} | {
                name: draft.values[name] for name in draft.wait.names
            }
        self.downloaded: list[View] = []
        # An array, a Download, None, or a list of these.
        self.downloads = {key: self._download(draft, key, value) for key, value in read.items()}
        held: dict[str, View] = {}
        for name, value in results.items() if request.to_tensors else ():
            if not isinstance(value, np.ndarray) and not (request.to_host and isinstance(value, Int64)):
                held[name] = self._own_view(draft, name, held.values())

        earlier, later = (pause.tensors if pause else [] for pause in (after, self.pause))
        outputs: list[Port] = [Held(view, partial(tensor_for, name)) for name, view in held.items()]
        inputs: list[Port] = [*self.uploads.values(), *earlier]
        self.program, self.read_alarms = draft.compile(device, inputs, [*outputs, *later, *self.downloaded], surveying)
        self.tensors = dict(zip(held, self.program.writes, strict=False))
        self._history = History(self.program.stages, draft.shapes, after.history if after else None)
        if self.pause:
            self.pause.history = self._history

        held_bytes = sum(tensor.block.nbytes for tensor in set(self.program.writes) - set(earlier))
        self.activation_bytes = self.program.scratch_bytes + held_bytes
        shared = settings.tracer.shared_constants()
        self.weights: dict[Storage, list[Storage]] = {}  # the forms in which it has each on the device
        for storage in shared.keys() & self.program.constants:
            self.weights.setdefault(shared[storage], []).append(storage)
        self.own_bytes = held_bytes + self._constant_bytes(settings, set(self.program.constants).difference(shared))
        self.own_bytes += _BYTES_A_COMMAND * sum(len(stage.commands) for stage in self.program.stages)
        self.staging_bytes = sum(block.nbytes for block in self.program.homes.values())  # of each run in flight

    def _constant_bytes(self, settings: Settings, uploaded: set[Storage]) -> int:
        """Of those that were folded or fed for this plan alone, such as a mask of its length."""
        kept = [*self.constants.items(), *(self.pause.values.items() if self.pause else ())]
        on_host = [x.nbytes for name, x in kept if isinstance(x, np.ndarray) and name not in settings.tracer.constants]
        fed = [len(feed.values) for feed in self.feeds.values() if feed.values]
        return _COPIES_OF_A_CONSTANT * sum(storage.nbytes for storage in uploaded) + sum(on_host) + sum(fed)

    def _download(self, draft: Draft, name: Any, value: Any) -> Any:
        graph = draft.graph
        if isinstance(value, list):
            return [self._download(draft, name, item) for item in value]
        if isinstance(value, np.ndarray | None):
            return value
        if isinstance(value, Sizes):
            value = value.on_device(graph)
        if isinstance(value, Padded):
            lengths = tuple(graph.dense(size.view, INT32) if size else None for size in value.lengths)
            self.downloaded += filter(None, lengths)
            return self._download(draft, name, value.data)._replace(lengths=lengths)
        dtype = self._network.dtypes.get(name) or (INT64 if isinstance(value, Int64) else ex.computed_in(value))
        if isinstance(value, Int64):
            parts = tuple(graph.dense(half, INT32) for half in value)
        else:
            parts = (
                draft.add_output(
                    name, graph.dense(value, dtype if name_of(dtype) in DTYPES else ex.computed_in(value))
                ),
            )
        self.downloaded += parts
        return Download(parts, dtype)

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

    @property
    def stages(self) -> list[Stage]:
        """Its program's, after those of the plans that it goes on from."""
        return [stage for part in self._history.in_order() for stage in part.stages]

    @cached_property
    def layers(self) -> list[FusedLayer]:
        layers = []
        for stages, shapes, _ in self._history.in_order():
            for stage in stages:
                if values := values_of(stage.ops):
                    operators = operators_of(self._network, values)
                    layers.append(FusedLayer(values[-1], operators, shapes.get(values[-1], ()), stage.variant))
        return layers

    @property
    def live_bytes(self) -> int:
        """The bytes of the most tensors that the ops need at once, which no memory plan can go below."""
        uses = [[v.storage for v in (op.out, *op.reads) if not v.is_constant] for op in self.program.ops]
        return memory.least_bytes(memory.lifetimes(uses))

    def read(self, name: str) -> np.ndarray:
        """One of `tensors`, or a value that is constant, in the dtype that the file gives it."""
        if name in self.constants:
            return self.constants[name].copy()
        values = self.tensors[name].numpy()
        return values.astype(self._network.dtypes.get(name, values.dtype), copy=False)
