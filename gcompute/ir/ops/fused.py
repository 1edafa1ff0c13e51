"""Ops that one dispatch could do together. Whether it does is a choice of variant, like any other."""

from collections.abc import Callable, Mapping
from typing import Self

from gcompute.core import Expr, Storage, View
from gcompute.ir.ops.base import Op
from gcompute.ir.ops.reduction import Reduction


class Fused(Op):
    """Each of `parts` is read only by the next. `out` and `epilogue` are the last one's."""

    PRIORITY = 4

    parts: tuple[Op, ...]

    @classmethod
    def of(cls, *parts: Op) -> Self:
        label = tuple(value for part in parts for value in part.label)
        return cls(out=parts[-1].out, epilogue=parts[-1].epilogue, label=label, parts=parts)

    @property
    def reads(self) -> list[View]:
        inner = [part.out.storage for part in self.parts[:-1]]
        return [view for part in self.parts for view in part.reads if view.storage not in inner]

    @property
    def flops(self) -> int:
        return sum(part.flops for part in self.parts)

    @property
    def signature(self) -> str:
        return " then ".join(part.signature for part in self.parts)

    def on_storages(self, moved: Mapping[Storage, Storage]) -> Self:
        return self.of(*(part.on_storages(moved) for part in self.parts))

    def map_expressions(self, change: Callable[[Expr], Expr]) -> Self:
        return self.of(*(part.map_expressions(change) for part in self.parts))

    def simplified(self) -> Op:
        return self


class PrologueFusion(Fused):
    """A depthwise convolution or a scaling, and the 1x1 convolution that it feeds. Both have the same leading axes."""


class PoolingFusion(Fused):
    """A sum over each map, and the one or two fully connected layers after it. Their one leading axis is the batch."""

    @property
    def pooling(self) -> Reduction:
        assert isinstance(self.parts[0], Reduction)
        return self.parts[0]
