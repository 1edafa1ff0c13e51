"""Reading and writing at positions that the device has computed."""

from collections.abc import Callable, Sequence
from typing import Self

from gcompute.core import Expr, Result, View
from gcompute.core import expressions as ex
from gcompute.core.geometry import round_up
from gcompute.ir.ops.base import Op, chained


def _in_two(flat: View) -> tuple[View, View]:
    middle = round_up(flat.size // 2, 4)
    return flat.slice(0, 0, middle), flat.slice(0, middle, None)


class Indirect(Op):
    """x's axes have nothing to do with out's, so it is not among the INPUTS."""

    x: View

    @property
    def reads(self) -> list[View]:
        return [self.x, *super().reads]

    @property
    def result(self) -> Result:
        return ex.result_of(self.x)

    def relocated(self, change: Callable[[View], View]) -> Self:
        return self.map_views(change).replace(x=change(self.x))


class Lookup(Indirect):
    """out = the elements of x's storage at `positions`, or their sum over the taps, times `weights`.

    Those two are (*leading, taps, C). x is a flat part of its storage; a position outside it reads 0.
    """

    INPUTS = SLICED = ("positions", "weights")

    positions: Expr
    weights: View | None = None
    whole_texels: bool = False  # each four positions along C are one texel of x

    @property
    def iterations(self) -> int:
        return ex.views(self.positions)[0].shape[-2]

    @property
    def flops(self) -> int:
        return self.out.size * self.iterations

    @property
    def nbytes(self) -> int:
        return super().nbytes - max(self.x.size - self.flops, 0) * self.x.dtype.itemsize

    @property
    def signature(self) -> str:
        return f"Lookup {self.out.shape} {self.iterations} {self.x.dtype} {self.whole_texels}"

    def relocated(self, change: Callable[[View], View]) -> Self:
        """Positions count from the start of the storage, so they move with x."""
        moved = super().relocated(change)
        shift = moved.x.offset - self.x.offset
        return moved.replace(positions=ex.call("add", moved.positions, shift)) if shift else moved

    def sequential_parts(self) -> Sequence[Op] | None:
        if self.x.size <= 4:
            return None
        first, second = _in_two(self.x)
        return chained(self, self.replace(x=first), self.replace(x=second), "add")


class Claim(Op):
    """out[targets[i]] = max(that, i). Both are flat, and both count from the start of their storages."""

    INPUTS = ("targets",)

    epilogue: Expr = Result.INT
    targets: View

    def simplified(self) -> Op:
        return self

    def sequential_parts(self) -> Sequence[Op] | None:
        return [self.replace(targets=half) for half in _in_two(self.targets)] if self.targets.size > 4 else None
