"""Memory, the commands that use it, and the barriers between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

ALIGNMENT = 256  # the most that either API may ask of a binding's offset
# "fetch" reads an SSBO's memory through a texel buffer, and "address" through a pointer. The back end puts those
# pointers in front of the uniform block, 16 bytes apart.
Access = Literal["fetch", "address", "read", "write"]
_MAX_PENDING = 256  # ranges since the last barrier: an extra barrier now and then keeps the search short


@dataclass(eq=False, slots=True, weakref_slot=True)
class Block:
    """Device memory: part or all of a driver's buffer."""

    buffer: Any
    offset: int
    nbytes: int
    owner: Block | None = None  # the allocation that it is part of, which it keeps alive

    def part(self, offset: int, nbytes: int) -> Block:
        return Block(self.buffer, self.offset + offset, nbytes, self)

    @property
    def capacity(self) -> int:
        """The bytes from its start to the end of its allocation."""
        return self.owner.capacity - (self.offset - self.owner.offset) if self.owner else self.nbytes

    def overlaps(self, other: Block) -> bool:
        apart = self.offset + self.nbytes <= other.offset or other.offset + other.nbytes <= self.offset
        return self.buffer is other.buffer and not apart


def steady_size(nbytes: int) -> int:
    """At least so many bytes, and a size of texel buffer for which Mesa's CPU drivers compile no shader again.

    They take the size's second byte for a count of mipmap levels, and make one program for 0 and another for the rest.
    """
    return nbytes if nbytes & 0xFF00 else (nbytes & ~0xFF) + 0x100


@dataclass(frozen=True)
class Shader:
    source: str
    accesses: tuple[Access, ...]  # of bindings 0, 1, ...
    subgroup_size: int = 0  # if it needs full subgroups of just that size


@dataclass(eq=False)
class Pipeline:
    shader: Shader
    handle: Any


class Binding(NamedTuple):
    block: Block
    texel: str  # how a texel buffer sees it: "r32ui", "rg32ui", "rgba32ui" or "rgba16f"


class Dispatch(NamedTuple):
    pipeline: Pipeline
    bindings: tuple[Binding, ...]
    parameters: bytes  # the uniform block
    groups: tuple[int, int]
    share: float = 0.0  # of the work that one submit to the driver may hold

    def operands(self) -> Iterator[tuple[Binding, Access]]:
        return zip(self.bindings, self.pipeline.shader.accesses, strict=True)

    def uses(self) -> list[tuple[Block, bool]]:
        """The memory that it touches, and whether it writes there."""
        return [(binding.block, access == "write") for binding, access in self.operands()]


class Copy(NamedTuple):
    """All of `source`, to the start of `target`."""

    source: Block
    target: Block
    share: float = 0.0

    def uses(self) -> list[tuple[Block, bool]]:
        return [(self.source, False), (self.target, True)]


Command = Dispatch | Copy


class Piece(NamedTuple):
    """Recorded commands that go to the driver together."""

    handle: Any
    share: float


@dataclass(eq=False)
class Recording:
    commands: Sequence[Command]  # keeps their memory and pipelines alive
    uniforms: Sequence[Block]
    pieces: Sequence[Piece]


def runs_within_a_submit(shares: Sequence[float]) -> list[tuple[range, float]]:
    """Cut a list into runs whose shares add up to 1 at most, or that are one item; each with its total."""
    runs, start, total = [], 0, 0.0
    for i, share in enumerate(shares):
        if total and total + share > 1:
            runs.append((range(start, i), total))
            start, total = i, 0.0
        total += share
    return [*runs, (range(start, len(shares)), total)]


def barriers(commands: Sequence[Command]) -> list[bool]:
    """For each command, whether it must wait for those before it."""
    needed = []
    pending: list[tuple[Block, bool]] = []
    for command in commands:
        uses = command.uses()
        hazard = len(pending) > _MAX_PENDING or any(
            block.overlaps(other) for block, writes in uses for other, wrote in pending if writes or wrote
        )
        pending = uses if hazard else pending + uses
        needed.append(hazard)
    return needed
