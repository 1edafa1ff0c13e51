"""The work that probes run, at any size. The smallest is a few milliseconds for a Raspberry Pi."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from gcompute import reference
from gcompute.core import FLOAT16, FLOAT32, INT8, Result, Shape, Slide, View, call, dtypes
from gcompute.core.views import channel_order
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import attention, blocked, convolution, reduction
from gcompute.ir.ops import Custom
from gcompute.kernels.launch import Launch, Shared
from gcompute.kernels.profile import Profile

GROUP, ITERATIONS = 64, 32  # of shaders/probe.comp
REPEATS = {"arithmetic": 48, "loads": 8, "chase": 1, "shared": 8}  # in an iteration, of work on a texel
_CHAINS, _RESULTS = 6, 1024
_CHANNELS, _WIDTH = 64, 27
_SAME = [Slide(3, 1, 1, 1, 1)] * 2


class Problem(NamedTuple):
    graph: Graph
    x: View
    y: View
    expected: Callable[[np.ndarray], np.ndarray] | None = None  # y, from x


def values(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """The same on every run, and exact in every dtype."""
    whole = np.random.default_rng(len(shape)).integers(-8, 9, shape)
    return (whole if dtypes.is_integer(dtype) else whole / 8).astype(dtype)


@cache
def _weights(shape: Shape, dtype: np.dtype) -> View:
    return View.constant(values(shape, dtype))


def _image(rows: int, dtype: np.dtype = FLOAT32, channels: int = _CHANNELS) -> View:
    return View.new((1, channels, rows, _WIDTH), dtype, channel_order(4))


def _synthetic(kind: str, groups: int, iterations: int, texels: int = 1024, gap: int = 0, count: int = 1) -> Problem:
    """`count` dispatches of shaders/probe.comp. Its loads are `gap` apart, among so many `texels`: a power of two."""
    x, y, graph = View.new([4 * texels], FLOAT32), View.new([4 * _RESULTS], FLOAT32), Graph()

    def launches(profile: Profile) -> list[Launch]:
        launch = Launch("probe.comp", None, profile, GROUP, kind=kind, repeats=REPEATS[kind])
        launch.constants |= {"chains": _CHAINS, "results": _RESULTS}
        launch.parameters |= {"iterations": iterations, "gap": gap, "mask": texels - 1, "zero": 0}
        launch.shared = [Shared("tile", "vec4", GROUP)] if kind == "shared" else []
        if kind in ("loads", "chase"):
            launch.bind("x", x)
        launch.bind("y", y, write=True)
        return [launch.grid([groups * GROUP])] * count

    graph.add(Custom(out=y, operands=(x,), launches=launches))
    return Problem(graph, x, y)


def dispatches(count: int) -> Problem:
    """Each does nothing, and waits for the one before."""
    return _synthetic("arithmetic", 1, 0, count=count)


def arithmetic(groups: int) -> Problem:
    return _synthetic("arithmetic", groups, ITERATIONS)


def one_group(iterations: int) -> Problem:
    return _synthetic("arithmetic", 1, iterations)


def near_loads(groups: int) -> Problem:
    """From 4 KiB, which the nearest cache holds."""
    return _synthetic("loads", groups, ITERATIONS, texels=256, gap=32)


def cached_loads(groups: int) -> Problem:
    """From 1 MiB, which only the last cache holds."""
    return _synthetic("loads", groups, ITERATIONS, texels=1 << 16, gap=61 * GROUP)


def chase(groups: int, iterations: int = ITERATIONS) -> Problem:
    """Through 4 MiB, with each load waiting for the one before."""
    return _synthetic("chase", groups, iterations, texels=1 << 18, gap=1021 * GROUP)


def latency(iterations: int) -> Problem:
    return chase(1, iterations)


def shared_loads(groups: int) -> Problem:
    return _synthetic("shared", groups, ITERATIONS)


def copy(kibibytes: int) -> Problem:
    x, graph = View.new([kibibytes, 256], FLOAT32), Graph()
    return Problem(graph, x, graph.copy(x, View.new(x.shape, FLOAT32)))


def conv(rows: int, dtype: np.dtype = FLOAT32) -> Problem:
    x, w, graph = _image(rows, dtype), _weights((_CHANNELS, _CHANNELS, 3, 3), dtype), Graph()
    y = convolution.conv(graph, x, w, _SAME, 1)
    return Problem(graph, x, y, lambda x: reference.conv(x.astype(FLOAT32), w.array().astype(FLOAT32), padding=1))


def byte_product(rows: int) -> Problem:
    x, w, graph = View.new((rows * _WIDTH, 512), INT8), _weights((512, _CHANNELS), INT8), Graph()
    return Problem(graph, x, convolution.matmul(graph, x, w, zero=3), lambda x: (x - 3.0) @ w.array())


def long_product(rows: int) -> Problem:
    """It has few enough outputs that any GPU splits its sums."""
    x, w, graph = View.new((rows * _WIDTH, 2048), FLOAT32), _weights((2048, _CHANNELS), FLOAT32), Graph()
    return Problem(graph, x, convolution.matmul(graph, x, w), lambda x: x @ w.array())


def blocked_product(rows: int) -> Problem:
    """With 4-bit weights."""
    x, integers, graph = View.new((rows, 512), FLOAT32), values((512, _CHANNELS), INT8) % 16 - 8, Graph()
    scales = _weights((16, _CHANNELS), FLOAT32)
    w = blocked.from_integers(View.constant(integers), (-8, 7), 32, scales, 0.0)
    return Problem(graph, x, blocked.matmul(graph, x, w), lambda x: x @ (integers * scales.array().repeat(32, 0)))


def self_attention(heads: int, dtype: np.dtype = FLOAT32) -> Problem:
    """Causal, so that some tiles are skipped."""
    x, graph = View.new((1, heads, 100, 16), dtype), Graph()
    score = call("where", call("less_equal", 0, View.counter((100, 100), (1, -1))), Result.FLOAT, -math.inf)
    y = attention.grouped(graph, x, x, x, score)
    return Problem(graph, x, y, lambda x: reference.attention(x, x, x, causal=True, scale=1))


def row_sums(rows: int) -> Problem:
    x, graph = View.new((rows, 2000), FLOAT32), Graph()
    return Problem(graph, x, reduction.reduce(graph, x, "sum", [1]), lambda x: x.sum(1, keepdims=True))


def separable(rows: int) -> Problem:
    """A depthwise convolution, and the 1x1 convolution that it may be fused with."""
    x, graph = _image(rows), Graph()
    filters, w = _weights((_CHANNELS, 1, 3, 3), FLOAT32), _weights((32, _CHANNELS, 1, 1), FLOAT32)
    y = convolution.conv(graph, convolution.conv(graph, x, filters, _SAME, _CHANNELS), w, [Slide(1)] * 2, 1)
    depthwise = partial(reference.conv, weights=filters.array(), padding=1, groups=_CHANNELS)
    return Problem(graph, x, y, lambda x: reference.conv(depthwise(x), w.array()))


def pooled(samples: int) -> Problem:
    """A sum over each map, and the fully connected layer that it may be fused with."""
    x, graph = View.new((samples, 256, 7, 7), FLOAT32, channel_order(4)), Graph()
    w = _weights((_CHANNELS, 256, 1, 1), FLOAT32)
    y = convolution.conv(graph, reduction.reduce(graph, x, "sum", [2, 3]), w, [Slide(1)] * 2, 1)
    return Problem(graph, x, y, lambda x: reference.conv(x.sum((2, 3), keepdims=True), w.array()))


def rounding(rows: int) -> Problem:
    """To float16, with ties among the values."""
    x, graph, scale = View.new((rows, 64), FLOAT32), Graph(), 2051.0
    y = graph.copy(call("mul", x, scale), View.new(x.shape, FLOAT16))
    return Problem(graph, x, y, lambda x: (x * scale).astype(FLOAT16))
