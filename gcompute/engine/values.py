"""The kinds of value that a model has while it is traced.

A tensor whose shape depends on data is padded to its capacity, which is the largest shape that it can have. Its true
lengths stay on the device, so one plan serves every count of boxes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gcompute.core import Shape, View
from gcompute.core.geometry import with_item
from gcompute.ir.graph import Graph
from gcompute.ir.lowering.int64 import INT32_MAX, INT32_MIN, Data, Int64
from gcompute.ir.nodes import Node


@dataclass(frozen=True)
class Size:
    """A dynamic size: an integer that only the device knows, between bounds that the host knows."""

    view: View
    min: int = field(compare=False)
    max: int = field(compare=False)
    bucketed: bool = field(default=False, compare=False)  # a graph break has already lowered `max` to a power of two
    multiple: tuple[View, int] | None = field(default=None, compare=False)  # (base, k) if it is known to be k * base

    @staticmethod
    def of(graph: Graph, view: View) -> Size:
        return Size(view, *graph.bounds(view))


Dim = int | Size
Lengths = tuple[Size | None, ...]  # None for a static axis


@dataclass(frozen=True, eq=False)
class Padded:
    """A tensor with a dynamic shape. Its `shape` is its capacity; the elements beyond its `lengths` are garbage."""

    data: Data
    lengths: Lengths

    @property
    def shape(self) -> Shape:
        return self.data.shape


@dataclass(frozen=True, eq=False)
class Sizes:
    """A dynamic shape, or the result of arithmetic on one: an array of Dims."""

    items: np.ndarray

    @property
    def shape(self) -> Shape:
        return self.items.shape

    def on_device(self, graph: Graph) -> View:
        limits = [limit for n in self.items.flat for limit in bounds(n)]
        if not INT32_MIN <= min(limits) <= max(limits) <= INT32_MAX:
            raise graph_break_for(self)
        parts = [n.view if isinstance(n, Size) else View.full((), int(n)) for n in self.items.flat]
        joined = parts[0] if len(parts) == 1 else graph.bounded(graph.stack(parts), min(limits), max(limits))
        return joined.reshape(self.shape)


# An array is known on the host, a list is a sequence, and None is an optional that is empty.
Value = View | Int64 | np.ndarray | Padded | Sizes | list | None


@dataclass(eq=False)
class GraphBreak(Exception):
    """Raised when tracing cannot go on until the host has read some sizes, or some named values."""

    sizes: tuple[Size, ...] = ()
    bucketed: bool = False  # the sizes stay dynamic, with their capacity lowered to the next power of two
    names: tuple[str, ...] = ()
    on_cpu: Node | None = None  # the values are for this node, which the host then runs

    def __str__(self) -> str:
        if self.on_cpu:
            return f"the inputs of {self.on_cpu}"
        return " and ".join(map(repr, self.names)) or "a size that depends on data"


def bounds(n: Dim) -> tuple[int, int]:
    return (n.min, n.max) if isinstance(n, Size) else (n, n)


def dims_of(x: Padded | Data | np.ndarray) -> list[Dim]:
    """The true shape, with a Size for each dynamic axis."""
    if not isinstance(x, Padded):
        return list(x.shape)
    return [size or n for n, size in zip(x.shape, x.lengths, strict=True)]


def padded(data: Data, dims: Iterable[Dim | None]) -> Padded | Data:
    """A tensor whose axes have these true lengths. It is plain data if none is dynamic."""
    lengths = tuple(n if limit and isinstance(n, Size) else None for n, limit in zip(dims, data.shape, strict=True))
    return Padded(data, lengths) if any(lengths) else data


def padded_along(data: Data, axis: int, length: Dim) -> Padded | Data:
    return padded(data, with_item(data.shape, axis, length))


def sizes_or_array(items: np.ndarray) -> Sizes | np.ndarray:
    return Sizes(items) if any(isinstance(item, Size) for item in items.flat) else items.astype(np.int64)


def sizes_in(value: Value) -> Iterator[Size]:
    if isinstance(value, list):
        yield from (size for item in value for size in sizes_in(item))
    elif isinstance(value, Padded | Sizes):
        items = value.lengths if isinstance(value, Padded) else value.items.flat
        yield from (item for item in items if isinstance(item, Size))


def graph_break_for(*values: Value) -> GraphBreak:
    """The break at which the host reads every dynamic size in these values, so that they become static."""
    return GraphBreak(tuple(dict.fromkeys(sizes_in(list(values)))))


def map_views(value: Any, change: Callable[[View], View]) -> Any:
    """A Value or a Size with each of its views changed."""
    if isinstance(value, View):
        return change(value)
    if isinstance(value, Int64):
        return Int64(*map(change, value))
    if isinstance(value, Size):
        return replace(value, view=change(value.view))
    if isinstance(value, Padded):
        return Padded(map_views(value.data, change), tuple(map_views(size, change) for size in value.lengths))
    if isinstance(value, Sizes):
        return Sizes(_mapped(value.items, lambda item: map_views(item, change)))
    return [map_views(item, change) for item in value] if isinstance(value, list) else value


def views_in(value: Value) -> list[View]:
    found: list[View] = []
    map_views(value, lambda view: found.append(view) or view)  # type: ignore[func-returns-value]
    return found


def _mapped(items: np.ndarray, change: Callable[[Any], Any]) -> np.ndarray:
    return np.array([change(item) for item in items.flat], object).reshape(items.shape)


def cropped(data: Data, shape: Shape) -> Data:
    for axis, n in enumerate(shape):
        data = data.slice(axis, 0, n)
    return data


def with_known_sizes(value: Value, found: dict[Size, int | Size]) -> Value:
    """A value in which some sizes are replaced by numbers, or by sizes with tighter bounds."""
    if isinstance(value, list):
        return [with_known_sizes(item, found) for item in value]
    if isinstance(value, Sizes):
        return sizes_or_array(_mapped(value.items, lambda item: found.get(item, item)))
    if not isinstance(value, Padded):
        return value
    dims = [found.get(n, n) if isinstance(n, Size) else n for n in dims_of(value)]
    return padded(cropped(value.data, tuple(bounds(n)[1] for n in dims)), dims)
