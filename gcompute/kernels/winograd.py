"""Winograd's minimal filtering at stride 1, with 32-bit transforms whatever the dtype.

The input is transformed tile by tile, a grouped product does the multiplications, and the result is
transformed back. Either or both of the last two leading axes take part; other windows stay in the product.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gcompute.core import FLOAT32, UINT8, Call, Expr, Result, Shape, Slide, Storage, View
from gcompute.core import expressions as ex
from gcompute.core.geometry import ceil_div, round_up
from gcompute.core.packing import transfer
from gcompute.core.views import padded_layout
from gcompute.ir.index_maps import IndexMap
from gcompute.ir.ops import Convolution, Op
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.kernels.variant import SOFTWARE_LANES, Variant, texels
from gcompute.kernels.weights import Rows, WeightLayout

Coefficients = tuple[Shape, ...]


class Transform(NamedTuple):
    """y = outputs @ ((weights @ w / divisor) * (inputs @ x)), along one axis."""

    inputs: Coefficients
    weights: Coefficients
    divisor: int
    outputs: Coefficients


_NONE = Transform(((1,),), ((1,),), 1, ((1,),))
_TRANSFORMS = {
    2: Transform(
        inputs=((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)),
        weights=((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
        divisor=2,
        outputs=((1, 1, 1, 0), (0, 1, -1, -1)),
    ),
    3: Transform(
        inputs=((2, -1, -2, 1, 0), (0, -2, -1, 1, 0), (0, 2, -3, 1, 0), (0, -1, 0, 1, 0), (0, 2, -1, -2, 1)),
        weights=((3, 0, 0), (-3, -3, -3), (-1, 1, -1), (1, 2, 4), (0, 0, 6)),
        divisor=6,
        outputs=((1, 1, 1, 1, 0), (0, 1, -1, 2, 0), (0, 1, 1, 4, 1)),
    ),
    4: Transform(
        inputs=(
            (4, 0, -5, 0, 1, 0),
            (0, -4, -4, 1, 1, 0),
            (0, 4, -4, -1, 1, 0),
            (0, -2, -1, 2, 1, 0),
            (0, 2, -1, -2, 1, 0),
            (0, 4, 0, -5, 0, 1),
        ),
        weights=((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24)),
        divisor=24,
        outputs=((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1)),
    ),
}


def _depends_on_result(expr: Expr) -> bool:
    return expr is Result.FLOAT or any(arg is Result.FLOAT for node in ex.operations(expr) for arg in node.args)


def _saturates(epilogue: Expr) -> bool:
    """Whether results stay small however large the sums are."""
    while isinstance(epilogue, Call):
        if epilogue.name in ("tanh", "sigmoid", "hardsigmoid", "erf") or (
            epilogue.name == "clip" and epilogue.args[2] != math.inf
        ):
            return True
        dependent = [arg for arg in epilogue.args if _depends_on_result(arg)]
        if len(dependent) != 1:  # as in x * sigmoid(x)
            return False
        epilogue = dependent[0]
    return False


def _sketch(shape: Shape, dtype: np.dtype) -> View:
    """Like `View.new`, at any size: scratch that is too large is measured, but never allocated."""
    strides, size = padded_layout(shape)
    return View(Storage(dtype, size), shape, strides)


@dataclass(frozen=True)
class Transformed(Rows):
    """Rows of the weights' transform, with an axis in front for its points."""

    tile: int


@dataclass(frozen=True)
class Winograd(Variant):
    """F(tile, 3). F(3, 3) takes longer windows too, three taps at a time: each piece meets the next tile."""

    tile: int

    @property
    def name(self) -> str:
        return f"winograd_{self.tile}"

    def needs_fast_math(self, op: Convolution) -> bool:
        return op.result is Result.FLOAT

    def is_candidate(self, op: Convolution, profile: Profile) -> bool:
        points = math.prod(len(transform.inputs) for transform in self._transforms(op))
        return 40 + 4 * points <= profile.registers  # a transform holds a whole tile

    def layout(self, op: Convolution, profile: Profile) -> WeightLayout:
        return Transformed(self.tile)

    def _transforms(self, op: Convolution) -> list[Transform]:
        def applies(index_map: IndexMap) -> bool:
            if not isinstance(index_map, Slide) or index_map.stride > 1 or index_map.dilation > 1:
                return False
            return index_map.window >= 3 if self.tile == 3 else index_map.window == 3

        last_two = (None, None, *op.index_maps)[-3:-1]
        return [_TRANSFORMS[self.tile] if applies(index_map) else _NONE for index_map in last_two]

    def _shift(self, op: Convolution) -> int:
        """Integers cannot divide the weights, so their sums come out times 2 ** this."""
        divisor = math.prod(transform.divisor for transform in self._transforms(op))
        return (divisor & -divisor).bit_length() - 1 if op.result is Result.INT else 0

    def why_unsupported(self, op: Convolution, profile: Profile) -> str | None:
        if all(transform is _NONE for transform in self._transforms(op)):
            window = "3 or more" if self.tile == 3 else "3"
            return f"it needs a window of {window}, with stride and dilation 1, on one of the last two axes"
        if not op.w.is_constant:
            return "it needs constant weights"
        if op.exact:
            return "it would round sums that must be exact"
        if self.tile > 2 and op.out.dtype == FLOAT32 and _saturates(op.epilogue):
            return "its rounding error grows with the sums, which float32 shows once an activation bounds them"
        if shift := self._shift(op):
            sizes = np.abs(op.w.unbroadcast().array(), dtype=np.int16)
            if (255 if op.x.dtype == UINT8 else 128) * int(sizes.sum((*op.slides, -2)).max()) >= 2 ** (31 - shift):
                return "its scaled integer sums could overflow with these weights"
        return None

    def product(self, op: Convolution) -> Convolution:
        """The multiplications, between scratch views whose first axis counts the transformed points."""
        op = op.with_outer(2)
        dtype, transforms = ex.computed_in(op.result), self._transforms(op)
        x, out, index_maps = list(op.x.shape), list(op.out.shape), list(op.index_maps)
        stored, w = list(op.w.unbroadcast().shape), list(op.w.shape)
        for axis, transform in zip((-3, -2), transforms, strict=True):
            if transform is not _NONE:
                out[axis], pieces = ceil_div(out[axis], self.tile), ceil_div(w[axis - 1], 3)
                x[axis], stored[axis - 1] = out[axis] + pieces - 1, pieces
                w[axis - 1], index_maps[axis] = (pieces, Slide(pieces)) if pieces > 1 else (out[axis], None)
        points = math.prod(len(transform.inputs) for transform in transforms)
        return Convolution(
            out=_sketch((points, *out), dtype),
            epilogue=op.result,
            x=_sketch((points, *x), dtype),
            w=_sketch((points, *stored), dtype).broadcast((points, *w)),
            index_maps=(None, *index_maps),
            label=op.label,
        )

    def buffer_usage(self, op: Convolution, profile: Profile) -> float:
        """Large maps are split into tiles of rows, which bounds the scratch and keeps it in a CPU's cache."""
        product = self.product(op)
        x, w, out = (view.storage.nbytes for view in (product.x, product.w, product.out))
        budget = max(profile.cache_bytes, 2 * w)
        return max(max(x, w, out) / profile.binding_capacity, (x + out) / budget)

    def transform_cost(self, op: Convolution) -> float:
        """A software driver's time for both transforms, counted in loads. A store costs about four."""
        product = self.product(op)
        points, outputs = product.x.shape[0], math.prod(len(t.outputs) for t in self._transforms(op))
        tiles = math.prod(product.out.shape[1:-1])
        forward, back = 6 * points * texels(product.x), (2 * points + 4 * outputs) * texels(product.out)
        return tiles * (forward + back) / SOFTWARE_LANES + 10_000  # and two more dispatches

    def _with_weights(self, op: Convolution, product: Convolution) -> Convolution:
        shape, shift = product.w.unbroadcast().shape, self._shift(op) if op.result is Result.INT else None
        change = partial(_transform_weights, transforms=self._transforms(op), shape=shape, shift=shift)
        size, layout = (product.w.storage.size,), Transformed(self.tile)
        data = op.w.unbroadcast().transformed(layout, size, product.w.dtype, change)
        return product.replace(w=product.w.on(data.storage))

    def build(self, op: Convolution, profile: Profile) -> list[Launch | Op]:
        op = op.with_outer(2)
        product, (down, across) = self._with_weights(op, self.product(op)), self._transforms(op)
        group = profile.heavy_group

        forward = Launch("winograd_input.comp", op, profile, group, down=down.inputs, across=across.inputs)
        forward.constants["tile"] = len(down.outputs), len(across.outputs)
        forward.bind("x", op.x)
        forward.sizes("x", op.x)
        forward.bind("y", product.x, write=True)
        for axis, transform in enumerate((down, across), op.outer - 2):
            forward.parameters[f"before{axis}"] = 0 if transform is _NONE else op.slides[axis].before
        forward.grid((*product.x.shape[1:-1], texels(product.x)))

        back = Launch("winograd_output.comp", op, profile, group, down=down.outputs, across=across.outputs)
        back.constants["shift"] = self._shift(op)
        back.bind("x", product.out)
        back.sizes("y", op.out)
        back.finish(op)
        back.grid((*product.out.shape[1:-1], texels(product.out)))
        return [forward, product, back]


def _transform_weights(w: np.ndarray, transforms: Sequence[Transform], shape: Shape, shift: int | None) -> np.ndarray:
    """`shape` is (points, ..., pieces, pieces, C, K). Integers, which have a `shift`, come out times 2 ** shift."""
    down, across = transforms
    taps = [len(transform.weights[0]) for transform in transforms]
    padded = np.zeros((*taps, *shape[1:-1], round_up(shape[-1], 4)), w.dtype)  # zeros where a last piece is short
    for i, j in np.ndindex(*taps):
        part = w[..., i :: taps[0], j :: taps[1], :, :]
        transfer(padded[(i, j, *map(slice, part.shape))], part)
    matrix, divisor = np.kron(down.weights, across.weights), down.divisor * across.divisor
    flat = padded.reshape(matrix.shape[1], -1).astype(np.float32, copy=False)
    if shift is None:
        return (matrix / divisor).astype(np.float32) @ flat
    odd_inverse = pow(divisor >> shift, -1, 2**32)  # int32 arithmetic wraps, so an odd divisor has an exact inverse
    sums = (matrix.astype(np.float32) @ flat).astype(np.int32)
    return (sums.view(np.uint32) * np.uint32(odd_inverse)).view(np.int32)
