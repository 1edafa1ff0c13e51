"""Winograd's minimal filtering at stride 1, with 32-bit transforms whatever the dtype.

The input is transformed tile by tile, a grouped product does the multiplications, and the result is
transformed back. Either or both of the last two leading axes take part; other windows stay in the product.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gcompute.backends.base import DeviceInfo
from gcompute.core.expressions import Expr, Op, Result, nodes
from gcompute.core.geometry import Shape, Slide, ceil_div, round_up
from gcompute.core.packing import FLOAT32, transfer
from gcompute.core.views import Storage, View
from gcompute.ir.problems import Conv, Problem, working_dtype
from gcompute.ir.rules import Rule
from gcompute.kernels.launch import Launch
from gcompute.kernels.variant import GROUP, SOFTWARE_GROUP, SOFTWARE_LANES, Variant, binding_room, texels

Rows = tuple[Shape, ...]


class Transform(NamedTuple):
    """y = outputs @ ((weights @ w / divisor) * (inputs @ x)), along one axis."""

    inputs: Rows
    weights: Rows
    divisor: int
    outputs: Rows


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


def _saturates(tail: Expr) -> bool:
    """Whether results stay small however large the sums are."""
    while isinstance(tail, Op):
        if tail.name in ("tanh", "sigmoid", "hardsigmoid", "erf") or (tail.name == "clip" and tail.args[2] != math.inf):
            return True
        fed = [arg for arg in tail.args if Result.FLOAT in nodes(arg)]
        if len(fed) != 1:  # as in x * sigmoid(x)
            return False
        tail = fed[0]
    return False


def _sketch(shape: Shape, dtype: np.dtype) -> View:
    """A view laid out like `View.new`'s, at any size: a scratch that is too large is only ever measured."""
    padded = (*shape[:-1], round_up(shape[-1], 4))
    return View(Storage(dtype, math.prod(padded)), shape, View.counter(padded).strides)


@dataclass(frozen=True)
class Winograd(Variant):
    """F(tile, 3). F(3, 3) takes longer windows too, three taps at a time: each piece meets the next tile."""

    tile: int

    @property
    def name(self) -> str:
        return f"winograd_{self.tile}"

    def _transforms(self, problem: Conv) -> list[Transform]:
        def suits(rule: Rule) -> bool:
            if not isinstance(rule, Slide) or rule.stride > 1 or rule.dilation > 1:
                return False
            return rule.window >= 3 if self.tile == 3 else rule.window == 3

        return [_TRANSFORMS[self.tile] if suits(rule) else _NONE for rule in (None, None, *problem.rules)[-3:-1]]

    def _shift(self, problem: Conv) -> int:
        """Integers cannot divide the weights, so their sums come out times 2 ** this."""
        divisor = math.prod(transform.divisor for transform in self._transforms(problem))
        return (divisor & -divisor).bit_length() - 1 if problem.result is Result.INT else 0

    def refusal(self, problem: Conv, device: DeviceInfo) -> str | None:
        if all(transform is _NONE for transform in self._transforms(problem)):
            window = "3 or more" if self.tile == 3 else "3"
            return f"it needs a window of {window}, with stride and dilation 1, on one of the last two axes"
        if not problem.w.is_constant:
            return "it needs constant weights"
        if self.tile > 2 and problem.out.dtype == FLOAT32 and _saturates(problem.tail):
            return "its rounding error grows with the sums, which float32 shows once an activation bounds them"
        if shift := self._shift(problem):
            sizes = np.abs(problem.w.unbroadcast().array(), dtype=np.int16)
            if 128 * int(sizes.sum((*problem.slides, -2)).max()) >= 2 ** (31 - shift):
                return "its scaled integer sums could overflow with these weights"
        return None

    def product(self, problem: Conv) -> Conv:
        """The multiplications, between scratch views whose first axis counts the transformed points."""
        problem = problem.with_rank(2)
        dtype, transforms = working_dtype(problem.result), self._transforms(problem)
        x, out, rules = list(problem.x.shape), list(problem.out.shape), list(problem.rules)
        stored, w = list(problem.w.unbroadcast().shape), list(problem.w.shape)
        for axis, transform in zip((-3, -2), transforms, strict=True):
            if transform is not _NONE:
                out[axis], pieces = ceil_div(out[axis], self.tile), ceil_div(w[axis - 1], 3)
                x[axis], stored[axis - 1] = out[axis] + pieces - 1, pieces
                w[axis - 1], rules[axis] = (pieces, Slide(pieces)) if pieces > 1 else (out[axis], None)
        points = math.prod(len(transform.inputs) for transform in transforms)
        sources = _sketch((points, *x), dtype), _sketch((points, *stored), dtype).broadcast((points, *w))
        return Conv(out=_sketch((points, *out), dtype), tail=problem.result, sources=sources, rules=(None, *rules))

    def excess(self, problem: Conv, device: DeviceInfo) -> float:
        """Large maps go in bands, which bounds the scratch and keeps it in a CPU's cache."""
        product = self.product(problem)
        x, w, out = (view.storage.nbytes for view in (product.x, product.w, product.out))
        band = max((2 if device.is_software else 64) << 20, 2 * w)
        return max(max(x, w, out) / binding_room(device), (x + out) / band)

    def transform_cost(self, problem: Conv) -> float:
        """A software driver's time for both transforms, counted in loads. A store costs about four."""
        product = self.product(problem)
        points, outputs = product.x.shape[0], math.prod(len(t.outputs) for t in self._transforms(problem))
        tiles = math.prod(product.out.shape[1:-1])
        forward, back = 6 * points * texels(product.x), (2 * points + 4 * outputs) * texels(product.out)
        return tiles * (forward + back) / SOFTWARE_LANES + 10_000  # and two more dispatches

    def _transform_weights(self, problem: Conv, target: View) -> None:
        down, across = transforms = self._transforms(problem)
        w, exact = problem.w.unbroadcast().array(), problem.result is Result.INT
        taps = [len(transform.weights[0]) for transform in transforms]
        *outer, rows, columns, channels, filters = target.unbroadcast().shape[1:]
        # (tap, tap, ..., piece, piece, C, K), with zeros where a last piece is short
        padded = np.zeros((*taps, *outer, rows, columns, channels, round_up(filters, 4)), w.dtype)
        for i, j in np.ndindex(*taps):
            part = w[..., i :: taps[0], j :: taps[1], :, :]
            transfer(padded[(i, j, *map(slice, part.shape))], part)
        matrix, divisor = np.kron(down.weights, across.weights), down.divisor * across.divisor
        flat = padded.reshape(matrix.shape[1], -1).astype(np.float32, copy=False)
        data = (matrix / (1 if exact else divisor)).astype(np.float32) @ flat
        if exact:  # int32 arithmetic wraps, so an odd divisor has an exact inverse
            inverse = pow(divisor >> self._shift(problem), -1, 2**32)
            data = (data.astype(np.int32).view(np.uint32) * np.uint32(inverse)).view(np.int32)
        target.storage.data = data.reshape(-1)

    def build(self, problem: Conv, device: DeviceInfo) -> list[Launch | Problem]:
        problem = problem.with_rank(2)
        product, (down, across) = self.product(problem), self._transforms(problem)
        self._transform_weights(problem, product.w)
        group = SOFTWARE_GROUP if device.is_software else GROUP

        forward = Launch("winograd_input.comp", problem, device, group, down=down.inputs, across=across.inputs)
        forward.constants["tile"] = len(down.outputs), len(across.outputs)
        forward.bind("x", problem.x)
        forward.sizes("x", problem.x)
        forward.bind("y", product.x, write=True)
        for axis, transform in enumerate((down, across), problem.rank - 2):
            forward.parameters[f"before{axis}"] = 0 if transform is _NONE else problem.slides[axis].before
        forward.grid((*product.x.shape[1:-1], texels(product.x)))

        back = Launch("winograd_output.comp", problem, device, group, down=down.outputs, across=across.outputs)
        back.constants["shift"] = self._shift(problem)
        back.bind("x", product.out)
        back.sizes("y", problem.out)
        back.finish(problem)
        back.grid((*product.out.shape[1:-1], texels(product.out)))
        return [forward, product, back]
