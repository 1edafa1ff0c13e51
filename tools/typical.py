"""Typical layers, lowered for a described device without opening one."""

from collections.abc import Callable, Iterator

import numpy as np

from gcompute.backends.info import DeviceInfo
from gcompute.compiler.selection import Selector
from gcompute.core import FLOAT32, Expr, View, call, dtypes, geometry
from gcompute.core.activations import activate
from gcompute.core.views import channel_order
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import borders, convolution, pooling, reduction
from gcompute.ir.ops import Op
from gcompute.kernels.launch import Launch
from gcompute.kernels.profile import Profile
from gcompute.passes.ops.epilogue_fusion import optimise

Layer = Callable[[Graph, np.dtype], Expr]


def _image(shape: tuple[int, ...], dtype: np.dtype) -> View:
    return View.new(shape, dtype, channel_order(len(shape)))


def _conv(c: int, size: int, k: int, window: int, stride: int = 1, groups: int = 1) -> Layer:
    def layer(graph: Graph, dtype: np.dtype) -> Expr:
        w = View.constant(np.ones((k, c // groups, window, window), dtype))
        slides = geometry.slides((size, size), window, stride, "same", 1)
        sums = convolution.conv(graph, _image((1, c, size, size), dtype), w, slides, groups)
        bias = View.constant(np.ones((k, 1, 1), sums.dtype))
        return activate(
            call("add", call("add", sums, bias), _image(sums.shape, dtype)),
            "relu" if dtypes.is_integer(dtype) else "silu",
        )

    return layer


def _reduce(name: str, axes: tuple[int, ...]) -> Layer:
    return lambda graph, dtype: reduction.reduce(graph, _image((4, 256, 128, 128), dtype), name, axes)


LAYERS: dict[str, Layer] = {
    "stem": _conv(3, 224, 32, 3, 2),
    "narrow 1x1": _conv(96, 112, 24, 1),
    "medium 1x1": _conv(64, 56, 128, 1),
    "large 1x1": _conv(256, 200, 256, 1),
    "deep 1x1": _conv(2048, 7, 160, 1),
    "3x3": _conv(64, 56, 64, 3),
    "small 3x3": _conv(256, 14, 256, 3),
    "strided 3x3": _conv(128, 200, 256, 3, 2),
    "fully connected": _conv(1280, 1, 1000, 1),
    "attention": lambda graph, dtype: convolution.matmul(
        graph, View.new((6, 197, 197), dtype), View.new((6, 197, 64), dtype)
    ),
    "depthwise": _conv(96, 112, 96, 3, 1, 96),
    "strided depthwise": _conv(96, 224, 96, 3, 2, 96),
    "5x5 depthwise": _conv(240, 56, 240, 5, 1, 240),
    "small depthwise": _conv(96, 7, 96, 3, 1, 96),
    "pool": lambda graph, dtype: pooling.pool(
        graph, _image((1, 64, 224, 224), dtype), "max", geometry.slides((224, 224), 3, 2, 1, 1)
    ),
    "border": lambda graph, dtype: borders.pad(
        graph, _image((1, 64, 224, 224), dtype), ((0, 0), (0, 0), (1, 1), (1, 1)), "edge"
    ),
    "sum over HW": _reduce("sum", (2, 3)),
    "max over all": _reduce("max", (0, 1, 2, 3)),
    "argmax over C": _reduce("argmax", (1,)),
}


def problems(name: str, dtype: str) -> list[Op]:
    graph = Graph()
    result = graph.map(LAYERS[name](graph, dtypes.as_dtype(dtype)))
    out = View.new(result.shape, dtypes.as_dtype(dtype) if result.dtype == FLOAT32 else result.dtype, result.order)
    graph.write(out, result)
    return optimise(graph.ops, {out.storage})


def launches(name: str, dtype: str, device: DeviceInfo) -> Iterator[Launch]:
    selector = Selector(Profile.of(device))
    for problem in problems(name, dtype):
        yield from selector.lower(problem, selector.choose(problem))
