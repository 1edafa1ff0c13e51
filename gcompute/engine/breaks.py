"""A run that the host has to look into before it can go on: for a size, a branch, or a node that runs on the CPU.

Such a model is a tree of plans. Each goes on from where another paused, for what the host found there.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from gcompute.core.geometry import Shape
from gcompute.core.storage import Storage
from gcompute.engine.inputs import Feed, Given, Input, accepted
from gcompute.engine.values import GraphBreak, Size, knowing
from gcompute.ir.nodes import Node
from gcompute.runtime.device import Device
from gcompute.runtime.program import Stage
from gcompute.runtime.tensor import Tensor

if TYPE_CHECKING:
    from gcompute.onnx.fallback import Fallback

Found = tuple[tuple[Any, Any], ...]  # each Size with its number, and each name with its Feed
_LEAST_ROOM = 32  # that a size is rounded up to


class History(NamedTuple):
    """What a plan does, and the plans before it."""

    stages: Sequence[Stage]
    shapes: Mapping[str, Shape]
    earlier: History | None

    def in_order(self) -> list[History]:
        chain = [self]
        while chain[-1].earlier:
            chain.append(chain[-1].earlier)
        return chain[::-1]


@dataclass(eq=False)
class Pause:
    wait: GraphBreak
    left: tuple[Node, ...]
    values: dict[str, Any]  # that those read
    tensors: list[Tensor]  # which hold them
    bounds: dict[Storage, tuple[int, int]]
    history: History | None = None

    def answer(
        self, read: Mapping[Hashable, Any], fallback: Fallback | None, device: Device
    ) -> tuple[Found, dict[str, Given]]:
        """From what was read back: what decides the next plan, and the arrays that go up to it."""
        wait = self.wait
        if wait.on_cpu and fallback:
            results = fallback.run(wait.on_cpu, {name: read[name] for name in wait.names})
            specs = {name: Input.like(array) for name, array in results.items()}
            given = {name: accepted(name, specs[name], array, device) for name, array in results.items()}
            return tuple((name, Feed.of(value, specs[name].static)) for name, value in given.items()), given
        numbers = {size: int(read[size]) for size in wait.sizes}
        if wait.roughly:
            numbers = {size: min(max(1 << (n - 1).bit_length(), _LEAST_ROOM), size.most) for size, n in numbers.items()}
        return (*numbers.items(), *((name, Feed.of(read[name], static=True)) for name in wait.names)), {}

    def values_after(self, found: Found) -> dict[str, Any]:
        sizes = {
            size: replace(size, most=n, fitted=True) if self.wait.roughly else n
            for size, n in found
            if isinstance(size, Size)
        }
        return {name: knowing(value, sizes) for name, value in self.values.items()}
