"""Attention kernels."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from gcompute.core import Shape
from gcompute.core import expressions as ex
from gcompute.core.geometry import ceil_div
from gcompute.ir.lowering.attention import decomposed
from gcompute.ir.ops import Attention
from gcompute.kernels.decomposition import Decomposition
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.profile import Profile
from gcompute.kernels.splitting import MAX_LOOP_ITERATIONS
from gcompute.kernels.variant import Variant, texels


@dataclass(frozen=True)
class FlashAttention(Variant):
    """`threads` invocations cooperate to take `block` queries through all the keys. One of the two is 1."""

    block: int
    threads: int = 1

    @property
    def name(self) -> str:
        return f"stream_team_{self.threads}" if self.threads > 1 else f"stream_{self.block}"

    @staticmethod
    def _max_texels(profile: Profile) -> int:
        """The most texels of a query, and of its result, that an invocation keeps. Small GPUs have few registers."""
        if not profile.few_registers:
            return 16
        return 8 if profile.registers >= 128 else 4 if profile.unrolls else 2

    def _depth(self, op: Attention, profile: Profile) -> int:
        depth = ceil_div(op.q.shape[-1], 4)
        return depth if depth <= self._max_texels(profile) else 0

    def _iterations(self, op: Attention, profile: Profile) -> int:
        inner = 1 if self._depth(op, profile) else ceil_div(op.q.shape[-1], 4) + 1
        return ceil_div(op.keys, 4 * self.threads) * inner

    def blocks(self, op: Attention, profile: Profile) -> Shape:
        *heads, queries, _ = op.out.shape
        return *heads, ceil_div(texels(op.out), self._max_texels(profile)), ceil_div(queries, self.block)

    def why_unsupported(self, op: Attention, profile: Profile) -> str | None:
        masks = [view for view in ex.views(op.score) if not view.storage.counting]
        if 4 + len(masks) > profile.limits.storage_buffers:
            return "it needs more storage buffers than the device has"
        if 4 * op.keys * max(op.k.shape[-1], op.v.shape[-1], 4) > profile.binding_capacity // 2:
            return "a head's keys do not fit one binding"
        return "it has too many keys" if self._iterations(op, profile) > MAX_LOOP_ITERATIONS else None

    def is_candidate(self, op: Attention, profile: Profile) -> bool:
        return (self.block == 1 or profile.on_cpu) and (self.threads == 1 or profile.cooperative_attention)

    def build(self, op: Attention, profile: Profile) -> list[Launch]:
        group, blocks = profile.heavy_group if self.threads == 1 else 512 // self.threads, self.blocks(op, profile)
        launch = Launch("attention.comp", op, profile, group, block=self.block, threads=self.threads)
        launch.constants |= {"depth": self._depth(op, profile), "partial_texel": bool(op.q.shape[-1] % 4)}
        launch.constants |= {"columns": ceil_div(texels(op.out), blocks[-2]), "zero_if": op.zero_if}
        launch.constants["by_lane"] = profile.unrolls
        for name in "qkv":
            launch.expression(name, getattr(op, name), op.outer)
        launch.expression("score", op.score, op.outer, "vec4")
        launch.calls |= {"exp", "finite_or"}
        launch.finish(op)
        launch.space("block_size", blocks)
        launch.parameters |= {"blocks": math.prod(blocks), "queries": op.out.shape[-2], "keys": op.keys}
        launch.parameters["head_size"], launch.iterations = op.q.shape[-1], self._iterations(op, profile)
        if self.threads > 1:
            launch.shared = [Shared("partial", "vec4", self.threads * (group + 1))]
        return [launch.cooperative_grid(math.prod(blocks), self.threads)]


_DECOMPOSED = Decomposition(lambda graph, a: decomposed(graph, a.q, a.k, a.v, a.score, a.zero_if)[0])
_ONE_THREAD, _COOPERATIVE = FlashAttention(1), (FlashAttention(1, 8), FlashAttention(1, 16))
VARIANTS = FlashAttention(4), _ONE_THREAD, *_COOPERATIVE, _DECOMPOSED


def default(op: Attention, profile: Profile, allowed: Collection[Variant]) -> Variant:
    """A CPU gains most from using each load for several queries, and a GPU from having enough invocations."""
    queries = math.prod(_ONE_THREAD.blocks(op, profile))
    wanted = [FlashAttention(4) if profile.on_cpu and op.out.shape[-2] >= 4 else _ONE_THREAD, *_COOPERATIVE]
    if not profile.on_cpu:
        wanted = [variant for variant in wanted if variant.is_candidate(op, profile)]
        needed = min(profile.busy_threads // queries, op.keys // 8)
        wanted = [variant for variant in wanted if variant.threads >= needed] or wanted[-1:]
    return next((variant for variant in wanted if variant in allowed), _DECOMPOSED)
