"""A network as layers between named values. It knows no shapes, so patterns are matched on it only once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Layer:
    """An ONNX operator, or what a pattern made of several. An empty name is an input or output that is left out."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    parts: tuple[Layer, ...] = ()  # the layers that a pattern put into it
    opset: int = 1 << 30  # of its domain; one that the library makes means what the newest does
    bodies: Mapping[str, Body] = field(default_factory=dict)  # what those read from outside ends its inputs

    def __str__(self) -> str:
        if self.parts:
            return str(self.parts[-1])
        return f"{self.op} {self.name or next(iter(self.outputs), '')!r}"


@dataclass(frozen=True, eq=False)
class Body:
    """A branch, or a turn of a loop. Its names are distinct from all others in the network."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    layers: tuple[Layer, ...]
    shapes: tuple[tuple[int, ...], ...] = ()  # of its outputs, with 0 for a size that the file leaves open

    @property
    def captured(self) -> tuple[str, ...]:
        """What it reads from outside."""
        own = {"", *self.inputs, *(name for layer in self.layers for name in layer.outputs)}
        read = (*(name for layer in self.layers for name in layer.inputs), *self.outputs)
        return tuple(name for name in dict.fromkeys(read) if name not in own)


def with_inner(layers: Iterable[Layer]) -> Iterator[Layer]:
    """Each layer, after those of its bodies."""
    for layer in layers:
        for body in layer.bodies.values():
            yield from with_inner(needed_for(body.layers, body.outputs))
        yield layer


def needed_for(layers: Sequence[Layer], names: Iterable[str]) -> list[Layer]:
    """The layers that some values depend on, in order."""
    needed, found = set(names), []
    for layer in reversed(layers):
        if needed.intersection(layer.outputs):
            needed.update(filter(None, layer.inputs))
            found.append(layer)
    return found[::-1]


def just_in_time(layers: Sequence[Layer], constants: Collection[str]) -> list[Layer]:
    """With the layers that only unpack constants put off until needed, so that their results are short-lived."""
    result: list[Layer] = []
    waiting: dict[str, Layer] = {}

    def add(layer: Layer) -> None:
        for name in layer.inputs:
            if name in waiting:
                add(waiting.pop(name))
        result.append(layer)

    for layer in layers:
        if len(layer.outputs) == 1 and all(not name or name in constants or name in waiting for name in layer.inputs):
            waiting[layer.outputs[0]] = layer
        else:
            add(layer)
    while waiting:
        add(waiting.pop(next(iter(waiting))))
    return result


class LayerGraph:
    """Layers in running order, with what is known of their values. Those in `kept` are read from outside."""

    def __init__(self, layers: Sequence[Layer], constants: Mapping[str, np.ndarray], kept: Collection[str]) -> None:
        self.layers, self.constants, self.kept = needed_for(layers, kept), constants, kept
        self._producers = {name: layer for layer in self.layers for name in layer.outputs}
        self.consumers: dict[str, list[Layer]] = defaultdict(list)
        for layer in self.layers:
            for name in layer.inputs:
                self.consumers[name].append(layer)

    def producer(self, name: str, op: str | None = None) -> Layer | None:
        """The layer that computes a value, if it is of that operator."""
        layer = self._producers.get(name)
        return layer if layer and op in (None, layer.op) else None

    def number(self, name: str) -> float | None:
        """A constant's value, if it has only one, and no axes that it could add to a vector."""
        known = self.constants.get(name)
        return float(known.item()) if known is not None and known.shape in ((), (1,)) else None

    def replaced(self, changes: Mapping[Layer, Layer]) -> LayerGraph:
        """With some layers swapped for others, and without those that are then unused."""
        return LayerGraph([changes.get(layer, layer) for layer in self.layers], self.constants, self.kept)
