"""A model that is bound to a device, for one set of input shapes and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gcompute.compiler.lower import Lowered
from gcompute.core import Shape, Storage
from gcompute.engine.failures import Diagnosis
from gcompute.engine.specialiser import Request
from gcompute.engine.traced import TracedGraph
from gcompute.ir.ops.base import values_of
from gcompute.runtime.device import Tensor
from gcompute.runtime.program import Program, Stage

_BYTES_A_COMMAND = 16 << 10  # about what the host and the driver keep for each
_COPIES_OF_A_CONSTANT = 3  # the device's, and the host's, which may be in 64 bits


@dataclass(frozen=True)
class FusedLayer:
    """Nodes that were fused into one piece of work, named for the value that they produce."""

    name: str
    operators: str  # as in "Conv+Add+Relu"
    shape: tuple[int, ...]
    variant: str


class _Segment(NamedTuple):
    """The work of one plan, and of those that run before it if it follows a graph break."""

    stages: Sequence[Stage]
    shapes: Mapping[str, Shape]
    earlier: _Segment | None


class Plan:
    """`tensors` holds the values that were asked for; `layers` lists the work in running order."""

    def __init__(
        self, request: Request, traced: TracedGraph, lowered: Lowered, program: Program, previous: Plan | None
    ) -> None:
        self.request, self.program, self._network = request, program, traced.network
        self.feeds, self.uploads, self.downloads = traced.feeds, traced.uploads, traced.downloads
        self.continuation, self.diagnosis = traced.continuation, Diagnosis(lowered.watched, traced.graph, traced.names)
        self.downloaded = lowered.boundary.downloads
        self.tensors = dict(zip(traced.results, program.writes, strict=False))
        self.carried: Sequence[Tensor] = program.writes[len(self.tensors) :]
        results = {} if self.continuation else {name: traced.values[name] for name in request.names}
        self.constants = {name: value for name, value in results.items() if isinstance(value, np.ndarray)}
        shapes = {name: getattr(value, "shape", ()) for name, value in traced.traced.items()}
        self.segment: _Segment = _Segment(program.stages, shapes, previous.segment if previous else None)
        self._count_bytes(lowered)

    def _count_bytes(self, lowered: Lowered) -> None:
        """What `plan_bytes` is spent on."""
        program, shared = self.program, self._network.constants.shared_storages()
        tensor_bytes = sum(tensor.block.nbytes for tensor in set(program.writes) - set(program.reads))
        self.activation_bytes = sum(lowered.memory.arena_sizes) + tensor_bytes
        self.staging_bytes = sum(block.nbytes for block in program.transfers.values())  # of each run in flight
        self.own_bytes = tensor_bytes + _BYTES_A_COMMAND * sum(len(stage.commands) for stage in program.stages)
        self.weights: dict[Storage, list[Storage]] = {}  # the forms in which it has each on the device
        for storage in lowered.memory.constants:
            if storage in shared:
                self.weights.setdefault(shared[storage], []).append(storage)
            else:  # folded for this plan alone, such as a mask of its length
                self.own_bytes += _COPIES_OF_A_CONSTANT * storage.nbytes
        for name, value in (self.continuation.values if self.continuation else self.constants).items():
            if isinstance(value, np.ndarray) and name not in self._network.constants.arrays:
                self.own_bytes += value.nbytes
        self.own_bytes += sum(len(feed.values) for feed in self.feeds.values() if feed.values)

    def _segments(self) -> list[_Segment]:
        segments = [self.segment]
        while segments[-1].earlier:
            segments.append(segments[-1].earlier)
        return segments[::-1]

    @property
    def stages(self) -> list[Stage]:
        return [stage for segment in self._segments() for stage in segment.stages]

    @cached_property
    def layers(self) -> list[FusedLayer]:
        layers = []
        for stages, shapes, _ in self._segments():
            for stage in stages:
                if values := values_of(stage.ops):
                    operators = self._network.operators_of(values)
                    layers.append(FusedLayer(values[-1], operators, shapes.get(values[-1], ()), stage.variant))
        return layers

    def read(self, name: str) -> np.ndarray:
        """One of `tensors`, or a value that is constant, in the dtype that the file gives it."""
        if name in self.constants:
            return self.constants[name].copy()
        values = self.tensors[name].numpy()
        return values.astype(self._network.dtypes.get(name, values.dtype), copy=False)
