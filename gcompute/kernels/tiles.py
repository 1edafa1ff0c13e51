"""Convolution as an implicit matrix product through shared memory: what its two families have in common."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Hashable
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from gcompute.core import INT32, UINT8, Result, View, call
from gcompute.core import expressions as ex
from gcompute.core.geometry import ceil_div
from gcompute.ir.ops import BlockedProduct, ByteConvolution, Convolution, Op, Window
from gcompute.kernels.cost_model import Work
from gcompute.kernels.gemm import Modelled, blocks, product_grid, product_launch
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.producers import Operands, bind_producer
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import texels, why_group_too_large
from gcompute.kernels.weights import Panels, WeightLayout
from gcompute.kernels.window import bind_slides
from gcompute.kernels.words import bind_words

_MIN_PART_ITERATIONS = 2
_MAX_PARTS = 32
_BLOCKED_LAYOUT = Panels((), 1, 8, of_words=True)  # as for a single row, so that both share one copy


class Geometry(NamedTuple):
    """A group's tile, in elements."""

    pixels: int
    filters: int
    depth: int  # the length of the reduction that one iteration takes
    invocations: int
    unit: int  # texels of x that an invocation loads together


def is_prepacked(conv: Convolution) -> bool:
    """Whether the weights are laid out for the kernel beforehand, rather than as each tile is loaded."""
    return conv.w.is_constant and not isinstance(conv, BlockedProduct)


class Tiled(Modelled):
    template: ClassVar[str]

    @abstractmethod
    def geometry(self, conv: Convolution, profile: Profile) -> Geometry: ...

    @abstractmethod
    def arrangement(self, conv: Convolution, profile: Profile) -> tuple[Shared, dict[str, Hashable]]:
        """Its shared memory, and the template's constants, which lay that out."""

    @abstractmethod
    def arithmetic(self, conv: Convolution, profile: Profile) -> Work:
        """An iteration's multiply-adds and loads from shared memory, and an invocation's registers."""

    @abstractmethod
    def packed_layout(self, conv: Convolution, profile: Profile) -> WeightLayout: ...

    @abstractmethod
    def bind_packed(self, launch: Launch, conv: Convolution) -> None: ...

    def layout(self, op: Op, profile: Profile) -> WeightLayout:
        conv = Operands.of(op).conv
        return _BLOCKED_LAYOUT if isinstance(conv, BlockedProduct) else self.packed_layout(conv, profile)

    def why_unsupported(self, op: Op, profile: Profile) -> str | None:
        conv = Operands.of(op).conv
        if _bindings(op) > profile.limits.storage_buffers and isinstance(conv, ByteConvolution):
            return "it needs more storage buffers than the device has"
        shared, _ = self.arrangement(conv, profile)
        return why_group_too_large(self.geometry(conv, profile).invocations, [shared], profile)

    def is_candidate(self, op: Op, profile: Profile) -> bool:
        if not profile.few_registers:
            return True
        return profile.true_shared_memory and self._unsplit_work(op, profile).registers <= profile.registers

    def buffer_usage(self, op: Op, profile: Profile) -> float:
        return super().buffer_usage(Operands.of(op).conv, profile)

    def work(self, op: Op, profile: Profile) -> Work:
        """Where the tiles are too few to fill the cores, several groups may share each one's sum (split-K)."""
        whole, model = self._unsplit_work(op, profile), profile.cost_model
        fitting = profile.binding_capacity // (whole.groups * whole.part_bytes)
        most = min(whole.iterations // _MIN_PART_ITERATIONS, fitting, _MAX_PARTS)
        counts = {min(per_core * model.cores // whole.groups, most) for per_core in (1, 2, 3)} - {0, 1}
        if not counts or not _can_split(op, profile):
            return whole
        splits = [whole.split(count)._replace(parts=count) for count in sorted(counts)]
        return min(whole, *splits, key=model.seconds)

    def _unsplit_work(self, op: Op, profile: Profile) -> Work:
        conv, producer = Operands.of(op)
        tile = self.geometry(conv, profile)
        arithmetic, values = self.arithmetic(conv, profile), tile.pixels * tile.depth
        w_size = conv.bits / 8 + 4 / conv.block if isinstance(conv, BlockedProduct) else conv.w.dtype.itemsize
        x_bytes, w_bytes = values * conv.x.dtype.itemsize, tile.filters * tile.depth * w_size
        loads = (values + tile.filters * tile.depth) / (4 * tile.unit)
        multiply_adds = arithmetic.multiply_adds
        if isinstance(conv, BlockedProduct):
            multiply_adds += 3 * tile.filters * tile.depth
        if isinstance(producer, Window):
            multiply_adds += values * (producer.taps + 2)
            loads += values * producer.taps / 12  # the taps share most of their addresses
            x_bytes *= min(producer.taps, 4)  # neighbours' taps meet in the nearest cache
        return arithmetic._replace(
            groups=blocks(conv, tile.pixels, tile.filters // 4),
            invocations=tile.invocations,
            iterations=ceil_div(4 * conv.taps * texels(conv.x), tile.depth),
            multiply_adds=multiply_adds,
            loads=loads,
            loaded_bytes=x_bytes + w_bytes,
            shared_bytes=self.arrangement(conv, profile)[0].nbytes,
            memory_bytes=op.nbytes,
            family=self.family,
            part_bytes=4 * tile.pixels * tile.filters,
        )

    def result_width(self, launch: Launch, conv: Convolution) -> int:
        return 1

    def build(self, op: Op, profile: Profile) -> list[Launch]:
        conv, producer = Operands.of(op)
        tile, (shared, constants) = self.geometry(conv, profile), self.arrangement(conv, profile)
        launch = product_launch(self.template, conv, profile, tile.invocations)
        launch.shared = [shared]
        launch.constants["partial_texel"] = False
        width = (
            bind_producer(launch, producer, tile.unit, profile.few_registers)
            if producer
            else self._bind_x(launch, conv, tile)
        )
        launch.constants |= constants | {"BM": tile.pixels, "BN": tile.filters, "U": tile.unit, "x_width": width}
        launch.constants |= {"units": tile.depth // (4 * tile.unit), "packed": is_prepacked(conv), "coding": ""}
        launch.constants["loads"] = tile.unit if producer else tile.unit // width

        window, row = [slide.window for slide in conv.slides.values()], texels(conv.x)
        work = self.work(op, profile)
        launch.iterations, launch.constants["split"] = work.iterations, work.parts > 1
        launch.parameters |= {"reduction_length": conv.taps * row // width, "iterations": launch.iterations}
        launch.space("reduction_size", [*window, row // width])
        if isinstance(conv, BlockedProduct):
            bind_words(launch, conv, _BLOCKED_LAYOUT)
        elif conv.w.is_constant:
            self.bind_packed(launch, conv)
            launch.name_group_steps(conv.group_axes)
        else:
            launch.bind_weights(conv.w)
            launch.parameters["w_reduction_length"] = conv.taps * row
            launch.space("w_reduction_size", [*window, row])
        launch.constants["centred"] = isinstance(conv, ByteConvolution)
        if isinstance(conv, ByteConvolution):
            launch.expression("zero", conv.zero if conv.is_padded else 0, conv.outer)
            conv = _centred_afterwards(conv)
        launch.finish(conv, self.result_width(launch, conv))
        grid = product_grid(conv, tile.pixels, tile.filters // 4)
        if work.parts > 1:
            _bind_parts(launch, conv, work)
            grid = (*grid, work.parts)
        return [launch.grid(grid, item_is_group=True)]

    @staticmethod
    def _bind_x(launch: Launch, conv: Convolution, tile: Geometry) -> int:
        """Returns how many texels one load takes."""
        whole_units = not conv.in_channels % (4 * tile.unit) and conv.x.is_aligned(4 * tile.unit)
        width = tile.unit if whole_units else 1
        bind_slides(launch, conv, conv.slides, width, "read" if width > 1 else None)
        partial_texel = bool(conv.in_channels % 4) or (not conv.w.is_constant and width == 1)
        launch.constants |= {"producer": "", "partial_texel": partial_texel}
        return width


def _centred_afterwards(conv: ByteConvolution) -> ByteConvolution:
    """The kernels multiply x as signed bytes, padded with its zero point. The epilogue takes off what that adds."""
    shift = 128 if conv.x.dtype == UINT8 else 0
    if conv.zero == shift:
        return conv
    w = conv.w.unbroadcast()
    summed = (*conv.slides, w.rank - 2)
    shape = tuple(1 if axis in summed else n for axis, n in enumerate(w.shape))
    repeats = math.prod(conv.w.shape[axis] // w.shape[axis] for axis in summed)
    totals = w.transformed(("totals", summed, repeats), shape, INT32, lambda x: repeats * x.sum(summed, INT32))
    totals = totals.at(-2, 0).broadcast(conv.out.shape).packed_constant()
    centred = call("sub", Result.INT, call("mul", call("sub", conv.zero, shift), totals))
    return conv.replace(epilogue=ex.with_result(conv.epilogue, centred))


def _bindings(op: Op) -> int:
    """Bytes are centred in the epilogue, which binds the zero point again and the sums of the weights."""
    return len(op.reads) + len(op.writes) + (2 if isinstance(op, ByteConvolution) else 0)


def _can_split(op: Op, profile: Profile) -> bool:
    """The parts and their counters take a binding each, and a fused producer's flags may take a third."""
    if profile.few_registers and not Operands.of(op).conv.w.is_constant:  # such a kernel has no register to spare
        return False
    return profile.splits_across_groups and _bindings(op) + 3 <= profile.limits.storage_buffers


def _bind_parts(launch: Launch, conv: Convolution, work: Work) -> None:
    """Each tile has a counter of the groups that have stored their part. A run leaves it at 0, as it found it."""
    partials = View.new([work.groups * work.part_bytes // 4], ex.computed_in(conv.result))
    counters = (4 * work.groups // work.parts,)
    launch.bind("partials", partials, write=True, mode="coherent")
    launch.bind("arrivals", View.lazy(counters, INT32, partial(np.zeros, counters, INT32)), write=True, mode="coherent")
    launch.parameters["parts"] = work.parts
