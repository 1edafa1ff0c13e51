"""Graph breaks: the host reads a size, a condition or a CPU node's inputs before the run can go on.

A model with graph breaks is a tree of plans. Each goes on from where another stopped, for what the host read there.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gcompute.core import Storage, View
from gcompute.engine.inputs import Feed
from gcompute.engine.values import GraphBreak, Size, with_known_sizes
from gcompute.ir.nodes import Node

Readings = tuple[tuple[Any, Any], ...]  # what the host read: each Size with its number, and each name with its Feed
_MIN_CAPACITY = 32  # that a size is rounded up to


@dataclass(frozen=True, eq=False)
class Continuation:
    """The rest of a model, after a graph break."""

    cause: GraphBreak
    nodes: tuple[Node, ...]
    values: dict[str, Any]  # that those nodes read
    carried: list[View]  # the whole storages of those values, each of which is left in a tensor
    bounds: dict[Storage, tuple[int, int]]  # of those that hold integers

    def readings(self, downloaded: Mapping[Hashable, Any]) -> Readings:
        numbers = {size: int(downloaded[size]) for size in self.cause.sizes}
        if self.cause.bucketed:
            numbers = {size: min(_rounded_up(n), size.max) for size, n in numbers.items()}
        return *numbers.items(), *((name, Feed.of_array(downloaded[name], static=True)) for name in self.cause.names)

    def values_given(self, readings: Readings) -> dict[str, Any]:
        sizes = {size: n for size, n in readings if isinstance(size, Size)}
        if self.cause.bucketed:
            sizes = {size: replace(size, max=n, bucketed=True) for size, n in sizes.items()}
        return {name: with_known_sizes(value, sizes) for name, value in self.values.items()}


def _rounded_up(n: int) -> int:
    return max(1 << (n - 1).bit_length(), _MIN_CAPACITY)
