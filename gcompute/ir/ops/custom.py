"""Work that comes with a shader of its own."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from gcompute.core import Expr, Result, Shape, Storage, View
from gcompute.core.user_code import Kernel
from gcompute.ir.ops.base import Op


class Custom(Op):
    """`launches(profile)` reads `operands`, and writes `out` and `more_out`. It is neither fused nor split."""

    epilogue: Expr = Result.FLOAT
    operands: tuple[View, ...] = ()
    more_out: tuple[View, ...] = ()
    launches: Callable[[Any], Iterable[Any]]

    @property
    def reads(self) -> list[View]:
        return list(self.operands)

    @property
    def writes(self) -> list[View]:
        return [self.out, *self.more_out]

    def simplified(self) -> Op:
        return self


class UserKernel(Custom):
    """`operands` and `numbers` are the kernel's inputs, and its outputs have 32-bit dtypes."""

    launches: Callable[[Any], Iterable[Any]] = tuple  # its variant makes them
    kernel: Kernel
    numbers: Mapping[str, int | float]
    grid: Shape

    def on_storages(self, moved: Mapping[Storage, Storage]) -> Self:
        return self.replace(operands=tuple(view.on(moved.get(view.storage, view.storage)) for view in self.operands))
