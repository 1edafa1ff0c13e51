"""Softmax and normalisation kernels."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from gcompute.core import Shape
from gcompute.core.geometry import ceil_div
from gcompute.ir.lowering.rows import decomposed
from gcompute.ir.ops import Rows
from gcompute.kernels.decomposition import Decomposition
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.profile import Profile
from gcompute.kernels.reduce import MAX_RUN
from gcompute.kernels.variant import Variant, texels


def _row(op: Rows) -> Shape:
    return (op.x.shape[-2], texels(op.out)) if op.across else (op.x.shape[-2],)


def _rows(op: Rows) -> Shape:
    return op.x.shape[:-2] if op.across else (*op.x.shape[:-2], texels(op.out))


@dataclass(frozen=True)
class RowKernel(Variant):
    """`threads` invocations cooperate on each row."""

    threads: int

    @property
    def name(self) -> str:
        return f"tree_{self.threads}" if self.threads > 1 else "serial"

    def why_unsupported(self, op: Rows, profile: Profile) -> str | None:
        if math.prod(_row(op)) > self.threads * MAX_RUN:
            return "its rows are too long"
        rows, channels = op.x.shape[-2:]
        spans = [4 * ((rows - 1) * abs(view.strides[-2]) + 4 + channels) for view in (op.out, op.x)]
        return "a row does not fit one binding" if max(spans) > profile.binding_capacity else None

    def is_candidate(self, op: Rows, profile: Profile) -> bool:
        return self.threads <= profile.max_barrier_group

    def _held(self, count: int, profile: Profile) -> int:
        """The texels that an invocation keeps in registers, if it has room for its `count`."""
        if profile.on_cpu or self.threads == 1 or not profile.unrolls:
            return 0
        return next((size for size in (4, 8) if count <= size), 0)  # few sizes make few shaders

    def build(self, op: Rows, profile: Profile) -> list[Launch]:
        group = profile.heavy_group if self.threads == 1 else max(self.threads, profile.max_barrier_group)
        rows = math.prod(_rows(op))
        launch = Launch("rows.comp", op, profile, group, threads=self.threads, kind=op.kind, across=op.across)
        launch.calls |= (
            {"add", "max", "finite_or", "is_zero", "exp", "log1p"} if "softmax" in op.kind else {"add", "sqrt"}
        )
        launch.constants["down"] = op.x.shape[-2] > 1
        launch.expression("source", op.x, op.outer)
        launch.finish(op)
        launch.space("row_size", _rows(op))
        launch.space("position_size", _row(op))
        launch.parameters |= {"rows": rows, "row_texels": math.prod(_row(op))}
        launch.parameters |= {"count": float(op.row_length), "epsilon": op.epsilon}
        launch.iterations = ceil_div(math.prod(_row(op)), self.threads)
        launch.constants["held"] = held = self._held(launch.iterations, profile)
        launch.iterations = 1 if held else launch.iterations
        if self.threads > 1:
            launch.shared = [Shared("partial", "vec4", group)]
        return [launch.cooperative_grid(rows, self.threads)]


_DECOMPOSED = Decomposition(lambda graph, rows: decomposed(graph, rows.x, rows.axes, rows.kind, rows.epsilon))
_KERNELS = RowKernel(1), RowKernel(16), RowKernel(128)
VARIANTS = *_KERNELS, _DECOMPOSED


def default(op: Rows, profile: Profile, allowed: Collection[Variant]) -> Variant:
    steps = math.prod(_row(op))
    neighbours_adjoin = not op.across and math.prod(_rows(op)) >= profile.busy_threads
    if profile.on_cpu or steps < 16 or neighbours_adjoin:
        min_threads = 1
    else:
        min_threads = 128 if steps > 128 and RowKernel(128).is_candidate(op, profile) else 16
    return next((kernel for kernel in _KERNELS if kernel.threads >= min_threads and kernel in allowed), _DECOMPOSED)
