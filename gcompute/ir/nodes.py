"""A network as nodes between named values. It knows no shapes, so patterns are matched on it only once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Node:
    """An ONNX operator, or what a pattern made of several. An empty name is an input or output that is left out."""

    op_type: str
    inputs: tuple[str, ...]  # the values that its bodies read from outside come last
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)  # numbers, strings, dtypes, arrays and lists
    name: str = ""
    parts: tuple[Node, ...] = ()  # the nodes that a pattern put into it
    opset: int = 1 << 30  # of its domain; a node that the library makes has the newest meaning
    bodies: Mapping[str, Subgraph] = field(default_factory=dict)
    source: Any = None  # the node in the file's own format, which only that format's folder reads

    def __str__(self) -> str:
        if self.parts:
            return str(self.parts[-1])
        return f"{self.op_type} {self.name or next(iter(self.outputs), '')!r}"


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A branch, or a loop's body. Its names are distinct from all others in the network."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    shapes: tuple[tuple[int, ...], ...] = ()  # of its outputs, with 0 for a size that the file leaves open

    @property
    def captured(self) -> tuple[str, ...]:
        """What it reads from outside."""
        own = {"", *self.inputs, *(name for node in self.nodes for name in node.outputs)}
        read = (*(name for node in self.nodes for name in node.inputs), *self.outputs)
        return tuple(name for name in dict.fromkeys(read) if name not in own)


def with_inner(nodes: Iterable[Node]) -> Iterator[Node]:
    """Each node, after those of its bodies."""
    for node in nodes:
        for body in node.bodies.values():
            yield from with_inner(needed_for(body.nodes, body.outputs))
        yield node


def needed_for(nodes: Sequence[Node], names: Iterable[str]) -> list[Node]:
    """The nodes that some values depend on, in order."""
    needed, found = set(names), []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.update(filter(None, node.inputs))
            found.append(node)
    return found[::-1]


def just_in_time(nodes: Sequence[Node], constants: Collection[str]) -> list[Node]:
    """With the nodes that only unpack constants put off until needed, so that their results are short-lived."""
    result: list[Node] = []
    waiting: dict[str, Node] = {}

    def add(node: Node) -> None:
        for name in node.inputs:
            if name in waiting:
                add(waiting.pop(name))
        result.append(node)

    for node in nodes:
        if len(node.outputs) == 1 and all(not name or name in constants or name in waiting for name in node.inputs):
            waiting[node.outputs[0]] = node
        else:
            add(node)
    while waiting:
        add(waiting.pop(next(iter(waiting))))
    return result


class NodeGraph:
    """Nodes in running order, with what is known of their values. Those in `kept` are read from outside."""

    def __init__(self, nodes: Sequence[Node], constants: Mapping[str, np.ndarray], kept: Collection[str]) -> None:
        self.nodes, self.constants, self.kept = needed_for(nodes, kept), constants, kept
        self._producers = {name: node for node in self.nodes for name in node.outputs}
        self.consumers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                self.consumers[name].append(node)

    def producer(self, name: str, op_type: str | None = None) -> Node | None:
        """The node that computes a value, if it is of that operator."""
        node = self._producers.get(name)
        return node if node and op_type in (None, node.op_type) else None

    def number(self, name: str) -> float | None:
        """A constant's value, if it has only one, and no axes that it could add to a vector."""
        known = self.constants.get(name)
        return float(known.item()) if known is not None and known.shape in ((), (1,)) else None

    def replaced(self, changes: Mapping[Node, Node]) -> NodeGraph:
        """With some nodes swapped for others, and without those that are then unused."""
        return NodeGraph([changes.get(node, node) for node in self.nodes], self.constants, self.kept)
