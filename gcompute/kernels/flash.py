"""Flash attention: what its kernels have in common, and those that need no shared memory."""

import math
from abc import abstractmethod
from dataclasses import dataclass

from gcompute.core import FLOAT32, View
from gcompute.core import expressions as ex
from gcompute.core.geometry import ceil_div
from gcompute.ir.ops import Attention
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.splitting import MAX_LOOP_ITERATIONS
from gcompute.kernels.variant import Variant, texels

_SKIPPING_KEYS = range(65, 4 * MAX_LOOP_ITERATIONS)  # fewer are not worth a search of the mask, and more take too long
_MIN_PART_KEYS = 256


def _part_bytes(op: Attention) -> int:
    return 16 * math.prod(op.out.shape[:-1]) * (texels(op.out) + 1)


class Flash(Variant):
    """Where queries are too few to fill the device, their keys are split, and a second launch joins the parts."""

    @abstractmethod
    def iterations(self, op: Attention, profile: Profile) -> int:
        """Of all an invocation's loops, if the keys are not split."""

    @abstractmethod
    def parts_to_fill(self, op: Attention, profile: Profile) -> int: ...

    @abstractmethod
    def launch(self, op: Attention, profile: Profile, parts: int) -> Launch:
        """With its grid, and with q, k and v."""

    def why_unsupported(self, op: Attention, profile: Profile) -> str | None:
        masks = [view for view in ex.views(op.score) if not view.storage.counting]
        if 4 + len(masks) > profile.limits.storage_buffers:
            return "it needs more storage buffers than the device has"
        if 4 * op.keys * max(op.k.shape[-1], op.v.shape[-1], 4) > profile.binding_capacity // 2:
            return "a head's keys do not fit one binding"
        return None

    def _fewest_parts(self, op: Attention, profile: Profile) -> int:
        return ceil_div(self.iterations(op, profile), MAX_LOOP_ITERATIONS)

    def buffer_usage(self, op: Attention, profile: Profile) -> float:
        parts = self._fewest_parts(op, profile)
        return parts * _part_bytes(op) / profile.binding_capacity if parts > 1 else 0

    def parts(self, op: Attention, profile: Profile) -> int:
        fitting = profile.binding_capacity // _part_bytes(op)
        return max(min(self.parts_to_fill(op, profile), fitting), self._fewest_parts(op, profile))

    def build(self, op: Attention, profile: Profile) -> list[Launch]:
        parts = self.parts(op, profile)
        launch = self.launch(op, profile, parts)
        launch.constants |= {"split": parts > 1, "skips": op.may_mask and op.keys in _SKIPPING_KEYS}
        launch.expression("score", op.score, op.outer, "vec4")
        launch.parameters |= {"queries": op.queries, "keys": op.keys, "key_texels": ceil_div(op.keys, 4)}
        launch.parameters["head_size"], launch.iterations = op.q.shape[-1], ceil_div(launch.iterations, parts)
        launches = [launch]
        if parts > 1:
            partials = View.new((*op.out.shape[:-1], parts, 4 * (texels(op.out) + 1)), FLOAT32)
            merge = Launch("attention_merge.comp", op, profile, profile.group)
            launch.bind("partials", partials, write=True)
            merge.bind("partials", partials)
            launches.append(merge.grid((*op.out.shape[:-1], texels(op.out))))
        for each in launches:
            each.constants["zero_if"] = op.zero_if
            each.parameters |= {"parts": parts, "value_texels": texels(op.out)}
            each.calls |= {"exp", "finite_or"}
        launches[-1].finish(op)
        return launches


@dataclass(frozen=True)
class Stream(Flash):
    """An invocation takes `block` queries through the keys. With `simd`, a subgroup's lanes do so together."""

    block: int
    simd: bool = False

    @property
    def name(self) -> str:
        return "simd" if self.simd else f"stream_{self.block}"

    @staticmethod
    def _max_texels(profile: Profile) -> int:
        """The most texels of a query, and of its result, that an invocation keeps. A CPU keeps them on its stack."""
        if not profile.few_registers:
            return 32 if profile.vector_loads else 16
        return 8 if profile.registers >= 128 else 4 if profile.unrolls else 2

    def _depth(self, op: Attention, profile: Profile) -> int:
        return texels(op.q) if texels(op.q) <= self._max_texels(profile) else 0

    def _blocks(self, op: Attention, profile: Profile) -> tuple[int, int]:
        """Of a head's result: across, and down."""
        lanes = profile.limits.subgroup_size if self.simd else 1
        return ceil_div(texels(op.out), self._max_texels(profile)), ceil_div(op.queries, self.block * lanes)

    def why_unsupported(self, op: Attention, profile: Profile) -> str | None:
        if self.simd and not profile.has_simd:
            return "it needs lavapipe"
        return super().why_unsupported(op, profile)

    def is_candidate(self, op: Attention, profile: Profile) -> bool:
        return profile.vector_loads if self.simd else self.block == 1 or profile.on_cpu

    def iterations(self, op: Attention, profile: Profile) -> int:
        inner = 1 if self._depth(op, profile) else texels(op.q) + 1
        return ceil_div(op.keys, 4) * inner

    def parts_to_fill(self, op: Attention, profile: Profile) -> int:
        lanes = profile.limits.subgroup_size if self.simd else 1
        invocations = op.heads * math.prod(self._blocks(op, profile)) * lanes
        return min(profile.busy_threads // invocations, op.keys // _MIN_PART_KEYS)

    def launch(self, op: Attention, profile: Profile, parts: int) -> Launch:
        group = profile.limits.subgroup_size if self.simd else profile.heavy_group
        across, down = self._blocks(op, profile)
        launch = Launch("attention_stream.comp", op, profile, group, block=self.block, simd=self.simd)
        launch.constants |= {"depth": self._depth(op, profile), "partial_texel": bool(op.q.shape[-1] % 4)}
        launch.constants |= {"columns": ceil_div(texels(op.out), across), "whole_rows": across == 1}
        launch.constants["on_cpu"] = profile.on_cpu  # a GPU with vector registers would spill to transpose the keys
        launch.bind("q", op.q)
        for name, view in (("k", op.k), ("v", op.v)):
            launch.bind(name, view, reading="address" if self.simd else None)
        if self.simd:
            launch.extensions.add("GL_KHR_shader_subgroup_arithmetic")
        launch.iterations = self.iterations(op, profile)
        return launch.grid((*op.out.shape[:-2], across, parts, down), item_is_group=self.simd)
