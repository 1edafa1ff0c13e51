"""A model planned for one set of input shapes: its tensors, its layers and the one program that runs them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from gcompute.backends.base import ALIGNMENT
from gcompute.core import packing
from gcompute.core.packing import FLOAT16, FLOAT32, INT32
from gcompute.core.views import Storage, View, channel_order
from gcompute.ir.graph import Graph
from gcompute.ir.problems import Problem
from gcompute.passes import memory, precision
from gcompute.passes.fusion import optimise
from gcompute.runtime import program
from gcompute.runtime.device import Device
from gcompute.runtime.program import Program, Progress

if TYPE_CHECKING:
    from gcompute.onnx.network import Network

_PEAK_PITCH = ALIGNMENT // INT32.itemsize  # each peak has a binding of its own


@dataclass(frozen=True)
class Layer:
    """Nodes that were fused into one piece of work, named for the value that they produce."""

    name: str
    operators: str  # as in "Conv+Add+Relu"
    shape: tuple[int, ...]
    variant: str


@dataclass(frozen=True)
class Precision:
    dtype: np.dtype | None  # what floats are stored in; None follows the file
    wide: frozenset[str] = frozenset()  # values found to need float32's range
    surveying: bool = False  # store everything in float32, and only measure


class Plan:
    """`tensors` holds the values that were asked for; `layers` lists the work in running order."""

    def __init__(
        self,
        network: Network,
        device: Device,
        arrays: Mapping[str, np.ndarray],
        outputs: Sequence[str],
        storing: Precision,
        progress: Progress | None,
    ) -> None:
        self._network = network
        self._inputs = {
            name: View.new(
                array.shape,
                INT32 if packing.is_integer(array.dtype) else FLOAT32,
                channel_order(array.ndim, spec.channels_last),
            )
            for name, array in arrays.items()
            if not (spec := network.inputs[name]).static
        }
        graph = Graph()
        values = network.trace(graph, {**arrays, **self._inputs}, outputs)
        self._constants = {name: value for name in outputs if isinstance(value := values[name], np.ndarray)}
        views = {name: value for name, value in values.items() if isinstance(value, View)}
        kept = {name: self._computed(graph, name, views[name]) for name in outputs if name in views}
        steps = optimise(graph.steps, {view.storage for view in kept.values()})
        self._watched = self._narrow(steps, views, storing)
        steps = [precision.with_narrow_weights(step) for step in steps]

        self._peaks = device.empty(len(self._watched) * _PEAK_PITCH, INT32)
        for i, storage in enumerate(self._watched.values()):
            storage.peak = self._peaks._view.slice(0, i * _PEAK_PITCH, i * _PEAK_PITCH + 1)
        ends = ([view.storage for view in group.values()] for group in (self._inputs, kept))
        where = program.Memory(device, [self._peaks], *ends)
        stages = program.build(steps, where, progress=progress)
        self._fed = {name: where.tensor(view) for name, view in self._inputs.items()}
        self.tensors = {name: where.tensor(view) for name, view in kept.items()}
        self.activation_bytes = where.arena_bytes
        self.live_bytes = _largest_live_set(steps)
        self.layers: list[Layer] = []
        joined = []
        for name, run in groupby(zip(steps, stages, strict=True), key=lambda pair: pair[0].label[-1]):
            parts, their_stages = zip(*run, strict=True)
            fused = dict.fromkeys(value for part in parts for value in part.label)
            operators = "+".join(network.producers.get(value, "Input") for value in fused)
            joined.append(program.join(f"{name} ({operators})", parts, their_stages))
            self.layers.append(Layer(name, operators, views[name].shape, joined[-1].variant))
        self._program = Program(device, joined)

    def _computed(self, graph: Graph, name: str, view: View) -> View:
        """The view, or a copy if no step writes it."""
        if not view.is_constant and all(view.storage is not given.storage for given in self._inputs.values()):
            return view
        graph.label, copy = (name,), View.new(view.shape, view.dtype, channel_order(view.rank))
        graph.write(copy, view)
        return copy

    def _narrow(self, steps: Sequence[Problem], views: Mapping[str, View], storing: Precision) -> dict[str, Storage]:
        """Give inner values their 16-bit dtypes. Returns those whose range has to be watched."""
        network = self._network
        candidates = {step.out.storage for step in steps if step.out.dtype == FLOAT32} - precision.delicate(steps)
        candidates -= {views[name].storage for name in (*network.outputs, *storing.wide) if name in views}
        watched = {}
        for name, view in views.items():
            dtype = storing.dtype or network.dtypes.get(name)
            if view.storage in candidates and dtype and dtype.name in ("float16", "bfloat16"):
                candidates.remove(view.storage)
                if dtype == FLOAT16:
                    watched[name] = view.storage
                if dtype != FLOAT16 or not storing.surveying:
                    view.storage.dtype = dtype
        return watched

    def _execute(self, arrays: Mapping[str, np.ndarray]) -> dict[str, float]:
        """Run. Returns the largest magnitude of each watched value."""
        for name, tensor in self._fed.items():
            tensor.write(packing.convert(arrays[name], tensor.dtype, f"input {name!r}"))
        if not self._watched:
            self._program.run()
            return {}
        self._peaks.write(np.zeros(self._peaks.shape, INT32))
        self._program.run()
        return dict(zip(self._watched, self._peaks.numpy()[::_PEAK_PITCH].view(FLOAT32).tolist(), strict=True))

    def read(self, name: str) -> np.ndarray:
        """A value from the latest run, in the dtype that the file gives it."""
        if name in self._constants:
            return self._constants[name].copy()
        values = self.tensors[name].numpy()
        return values.astype(self._network.dtypes.get(name, values.dtype), copy=False)


def _largest_live_set(steps: Sequence[Problem]) -> int:
    """The bytes of the most tensors that the steps need at once, which no memory plan can go below."""
    uses = [[view.storage for view in (step.out, *step.reads) if not view.is_constant] for step in steps]
    changes = np.zeros(len(steps) + 1, np.int64)
    for storage, life in memory.lifetimes(uses).items():
        changes[[life.start, life.stop]] += storage.nbytes, -storage.nbytes
    return int(changes.cumsum().max())
