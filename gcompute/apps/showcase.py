"""A small network of fixed filters that uses all four core functions, for the demo and the viewer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gcompute import reference
from gcompute.functions.base import Function, Sequence
from gcompute.functions.border import FillBorder
from gcompute.functions.conv import Conv, DepthwiseConv3x3
from gcompute.functions.reduce import Reduce
from gcompute.runtime.device import Device, Tensor

_SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]) / 4
_DIAGONAL = np.array([[0, 1, 2], [-1, 0, 1], [-2, -1, 0]]) / 4
_LAPLACE = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
_BLUR = np.outer([1, 2, 1], [1, 2, 1]) / 16
_CENTRE = np.pad([[1]], 1)
FILTERS = {  # four for each colour
    "edges": np.stack([_SOBEL, _SOBEL.T, _DIAGONAL, _DIAGONAL[::-1]]),
    "spots": np.stack([_LAPLACE, -_LAPLACE, _CENTRE - _BLUR, _BLUR - _CENTRE]),
    "blur and sharpen": np.stack([_BLUR, np.full((3, 3), 0.125) * (1 - _CENTRE), _CENTRE - _LAPLACE, _CENTRE]),
    "emboss": np.stack([_CENTRE + 4 * np.rot90(_DIAGONAL, turns) for turns in range(4)]),
}
# Brightness, red against green, blue against yellow, and their opposites, for each of the four filters.
_COLOURS = np.array([[0.25, 0.5, 0.25], [1, -1, 0], [-0.5, -0.5, 1]])
_MIXING = np.kron(np.concatenate([_COLOURS, -_COLOURS]), np.eye(4))[:, :, None, None] * _BLUR


@dataclass(frozen=True)
class Settings:
    filter: str = "edges"
    stride: int = 1
    dilation: int = 1
    border: str = "reflect"
    reduction: str = "max"
    dtype: str = "float32"


class Step(NamedTuple):
    name: str
    function: Function
    output: Tensor
    plain: Callable[[np.ndarray], np.ndarray]  # the reference for the same arguments


class Showcase:
    def __init__(self, device: Device, size: tuple[int, int], settings: Settings) -> None:
        """`size` is (width, height)."""
        self.input = device.empty((1, 3, *size[::-1]), settings.dtype)
        self.steps: list[Step] = []
        filters = np.tile(FILTERS[settings.filter], (3, 1, 1))
        window = {"stride": settings.stride, "dilation": settings.dilation}
        self._add("border", FillBorder(), reference.fill_border, 24, mode=settings.border)
        self._add("filters", DepthwiseConv3x3(), reference.depthwise_conv3x3, filters, **window)
        self._add("opponents", Conv(), reference.conv, _MIXING, stride=2, padding="same", activation="relu")
        self._add("summary", Reduce(), reference.reduce, settings.reduction, 1, keepdims=True)
        self._sequence = Sequence(step.function for step in self.steps)

    def _add(self, name: str, function: Any, plain: Callable[..., np.ndarray], *args: Any, **options: Any) -> None:
        output = function.configure(self.steps[-1].output if self.steps else self.input, *args, **options)
        self.steps.append(Step(name, function, output, lambda x: plain(x, *args, **options)))

    def run(self, picture: Image.Image) -> None:
        self.input.write(np.asarray(picture).transpose(2, 0, 1)[None] / np.float32(255))
        self._sequence.run()
