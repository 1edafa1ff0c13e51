"""Shapes, axes and padding. No device is needed."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gcompute.core.checks import integer, integers, one_of
from gcompute.core.errors import UnsupportedError

Shape = tuple[int, ...]
Ints = int | Sequence[int]
Pads = tuple[tuple[int, int], ...]
Padding = str | int | Sequence[int | Sequence[int]]

MAX_RANK = 6
MAX_ELEMENTS = 2**29  # a tensor's size, and any stride or padded length: sums of two stay within int32
BORDERS = ("constant", "edge", "reflect", "symmetric", "wrap")
PADDINGS = ("valid", "same", "same_end", "same_begin")


class Slide(NamedTuple):
    """A window sliding along one axis: output i starts at input i * stride - before."""

    window: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.window - 1) * self.dilation + 1

    def outputs(self, size: int, ceil_mode: bool = False) -> int:
        """In ceil mode a last, partial window counts too, unless it would start past the input."""
        slack = size + self.before + self.after - self.reach
        if not ceil_mode:
            return slack // self.stride + 1
        last = ceil_div(slack, self.stride)
        return last + 1 if last * self.stride < size + self.before else last


@lru_cache(maxsize=1024)
def common_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast together") from None


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def with_item(values: tuple, index: int, value: object) -> tuple:
    index %= len(values)
    return (*values[:index], value, *values[index + 1 :])


def c_steps(shape: Sequence[int]) -> Shape:
    """How far apart neighbours along each axis are, when the elements are counted in C order."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def per_axis(name: str, value: Ints, rank: int, minimum: int = 1) -> Shape:
    values = integers(name, value, minimum) * (1 if np.iterable(value) else rank)
    if len(values) != rank:
        raise ValueError(f"{name} must be an int, or {rank} of them (one per spatial axis); got {value!r}")
    return values


def axis_index(axis: object, rank: int, name: str = "axis") -> int:
    index = integer(name, axis)
    if not -rank <= index < rank:
        raise ValueError(f"{name} {index} is out of range for a tensor of rank {rank}")
    return index % rank


def axis_indices(axes: Ints | None, rank: int, name: str = "axis") -> Shape:
    """Distinct non-negative axes in the given order; None means all."""
    if axes is None:
        return tuple(range(rank))
    indices = tuple(axis_index(axis, rank, name) for axis in integers(name, axes))
    if len(set(indices)) != len(indices):
        raise ValueError(f"{name} names an axis twice: {axes!r}")
    return indices


def explicit_pads(padding: Any, rank: int) -> Pads:
    entries = list(padding) if np.iterable(padding) else [padding] * rank
    if not isinstance(padding, str) and len(entries) == rank:
        pairs = [integers("padding", entry, 0) * (1 if np.iterable(entry) else 2) for entry in entries]
        if all(len(pair) == 2 for pair in pairs):
            return tuple((before, after) for before, after in pairs)
    raise ValueError(
        f"padding must be an int, or an int or (before, after) pair for each of the {rank} spatial axes; "
        f"got {padding!r}"
    )


def slides(size: Ints, window: Ints, stride: Ints, padding: Padding, dilation: Ints) -> tuple[Slide, ...]:
    """Check and resolve the arguments that convolution and pooling share."""
    sizes = integers("size", size, 0)
    rank = len(sizes)
    steps = per_axis("window", window, rank), per_axis("stride", stride, rank)
    bare = [Slide(*values) for values in zip(*steps, per_axis("dilation", dilation, rank), strict=True)]
    if isinstance(padding, str):
        one_of("padding", padding, PADDINGS)
        pads = tuple(_named_pad(padding, slide, n) for slide, n in zip(bare, sizes, strict=True))
    else:
        pads = explicit_pads(padding, rank)
    result = tuple(slide._replace(before=b, after=a) for slide, (b, a) in zip(bare, pads, strict=True))
    for slide, n in zip(result, sizes, strict=True):
        if max(*slide, n + slide.before + slide.after) > MAX_ELEMENTS:
            raise UnsupportedError(f"strides and padded sizes are limited to {MAX_ELEMENTS:,}; got {slide}")
    return result


def _named_pad(padding: str, slide: Slide, size: int) -> tuple[int, int]:
    total = max((ceil_div(size, slide.stride) - 1) * slide.stride + slide.reach - size, 0)
    if padding == "valid":
        return 0, 0
    half = total // 2
    return (total - half, half) if padding == "same_begin" else (half, total - half)


def transposed_slides(
    size: Shape, window: Ints, stride: Ints, padding: Padding, dilation: Ints, output_padding: Ints
) -> tuple[Slide, ...]:
    """For a transposed convolution: `before` and `after` are cut from the full result, or added if negative."""
    enlarged = [n * step for n, step in zip(size, per_axis("stride", stride, len(size)), strict=True)]
    same = isinstance(padding, str) and padding != "valid"
    extra = per_axis("output_padding", output_padding, len(size), minimum=0)
    return tuple(
        slide._replace(after=slide.after - more - (max(slide.stride - slide.reach, 0) if same else 0))
        for slide, more in zip(slides(enlarged, window, stride, padding, dilation), extra, strict=True)
    )


def slid_shape(size: Shape, axes: Sequence[Slide], ceil_mode: bool = False) -> Shape:
    shape = tuple(slide.outputs(n, ceil_mode) for slide, n in zip(axes, size, strict=True))
    if any(out < (1 if n else 0) for out, n in zip(shape, size, strict=True)):
        reach = tuple(slide.reach for slide in axes)
        raise ValueError(f"the window spans {reach}, more than the input {size} and its padding; pad more")
    return shape


def pad_sizes(size: Ints, window: Ints, stride: Ints = 1, padding: Padding = "valid", dilation: Ints = 1) -> Pads:
    """The (before, after) padding of each spatial axis."""
    return tuple((slide.before, slide.after) for slide in slides(size, window, stride, padding, dilation))


def output_shape(size: Ints, window: Ints, stride: Ints = 1, padding: Padding = "valid", dilation: Ints = 1) -> Shape:
    """The spatial shape of a convolution's result."""
    return slid_shape(integers("size", size, 0), slides(size, window, stride, padding, dilation))


def reshaped(old: Shape, new: Ints) -> Shape:
    """A new shape for the same elements, with its -1 worked out."""
    wanted = integers("shape", new, -1)
    try:
        return np.broadcast_to(0, old).reshape(wanted).shape
    except ValueError:
        raise ValueError(f"shape {wanted} does not hold the elements of a tensor of shape {old}") from None
