"""The tests of `gcompute check`. Their sizes are those at which a GPU gets each of its default kernels."""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gcompute import reference
from gcompute.apps.arrays import random_array
from gcompute.functions.attention import Attention
from gcompute.functions.border import FillBorder
from gcompute.functions.cast import Cast
from gcompute.functions.conv import Conv, ConvTranspose
from gcompute.functions.elementwise import Activate, Arithmetic
from gcompute.functions.matrix import MatMul
from gcompute.functions.normalisation import GroupNorm, LayerNorm
from gcompute.functions.pool import Pool
from gcompute.functions.reduce import Reduce, Softmax
from gcompute.functions.resize import Resize
from gcompute.functions.shapes import Reshape, Transpose
from gcompute.models.model import Model
from gcompute.runtime.device import Device

_FLOATS = "float32", "float16"
_ALL = *_FLOATS, "int8", "bfloat16"


class Outcome(NamedTuple):
    variant: str
    error: float  # as `reference.error` measures it
    tolerance: float


_Test = Callable[[str, Device], Outcome]  # takes a dtype


class Case(NamedTuple):
    name: str
    dtype: str
    run: Callable[[Device], Outcome]


class _Random:
    """An operand of random values, in the case's dtype."""

    def __init__(self, *shape: int) -> None:
        self.shape = shape


def _test(function_type: type[Any], plain: Callable[..., np.ndarray], *arguments: Any, **options: Any) -> _Test:
    """Of a function against its reference, with the arguments that both take."""

    def run(dtype: str, device: Device) -> Outcome:
        x, *rest = (random_array(value.shape, dtype) if isinstance(value, _Random) else value for value in arguments)
        function = function_type()
        out = function.configure(device.tensor(x), *rest, **options)
        function.run()
        error = reference.error(out.numpy(), plain(x, *rest, **options))
        return Outcome(function.variant, error, reference.TOLERANCES[out.dtype.name])

    return run


def _conv(channels: int, size: int, filters: int, window: int, groups: int = 1, **options: Any) -> _Test:
    x, w = _Random(1, channels, size, size), _Random(filters, channels // groups, window, window)
    return _test(Conv, reference.conv, x, w, padding="same", groups=groups, activation="relu", **options)


_MAPS = _Random(2, 27, 65, 63)  # no size is a multiple of a block's
_QKV = _Random(1, 6, 197, 64), _Random(1, 2, 197, 64), _Random(1, 2, 197, 48)
_TESTS: dict[str, tuple[_Test, tuple[str, ...]]] = {
    "3x3 convolution": (_conv(64, 56, 64, 3), _ALL),
    "first convolution": (_conv(3, 224, 32, 3, stride=2), _ALL),
    "large 1x1 convolution": (_conv(128, 112, 256, 1), _ALL),
    "narrow 1x1 convolution": (_conv(96, 112, 24, 1), _FLOATS),
    "deep 1x1 convolution": (_conv(2048, 7, 160, 1), _ALL),
    "grouped convolution": (_conv(26, 29, 38, 3, groups=2, dilation=2), _FLOATS),
    "transposed convolution": (
        _test(ConvTranspose, reference.conv_transpose, _MAPS, _Random(27, 10, 4, 4), stride=2, padding=1),
        _FLOATS,
    ),
    "depthwise 3x3": (_conv(96, 112, 96, 3, groups=96), _ALL),
    "strided depthwise 5x5": (_conv(240, 56, 240, 5, groups=240, stride=2), _FLOATS),
    "small depthwise": (_conv(96, 7, 96, 3, groups=96), _FLOATS),
    "matrix product": (_test(MatMul, reference.matmul, _Random(6, 197, 197), _Random(6, 197, 64)), _ALL),
    "classifier": (_test(MatMul, reference.matmul, _Random(1, 1280), _Random(1280, 1000)), _FLOATS),
    "max pool": (_test(Pool, reference.pool, _MAPS, "max", 3, stride=2, padding=1), _ALL),
    "average pool": (_test(Pool, reference.pool, _MAPS, "average", 2, ceil_mode=True), _FLOATS),
    "mean of each map": (_test(Reduce, reference.reduce, _MAPS, "mean", (2, 3)), _FLOATS),
    "sum of channels": (_test(Reduce, reference.reduce, _Random(1, 600, 28, 28), "sum", 1), _ALL),
    "maximum of all": (_test(Reduce, reference.reduce, _Random(4, 64, 64, 64), "max"), _FLOATS),
    "argmax": (_test(Reduce, reference.reduce, _MAPS, "argmax", 1), _FLOATS),
    "attention": (_test(Attention, reference.attention, *_QKV, causal=True), _FLOATS),
    "softmax": (_test(Softmax, reference.softmax, _Random(197, 1000)), _FLOATS),
    "layer norm": (_test(LayerNorm, reference.layer_norm, _Random(197, 192), _Random(192)), _FLOATS),
    "group norm": (_test(GroupNorm, reference.group_norm, _MAPS, 3), _FLOATS),
    "border": (_test(FillBorder, reference.fill_border, _MAPS, 3, mode="reflect"), _ALL),
    "resize": (_test(Resize, reference.resize, _MAPS, (100, 90), mode="linear"), _FLOATS),
    "transpose": (_test(Transpose, reference.transpose, _MAPS, (0, 2, 3, 1)), _FLOATS),
    "reshape": (_test(Reshape, reference.reshape, _MAPS, (63, 54, 65)), _FLOATS),
    "multiply": (_test(Arithmetic, reference.arithmetic, _MAPS, "mul", _Random(27, 1, 1)), _ALL),
    "cast to bytes": (_test(Cast, reference.cast, _MAPS, "uint8", scale=64), _FLOATS),
    **{
        name: (_test(Activate, reference.activate, _Random(9, 33, 35), name), ("float32",))
        for name in ("gelu", "silu", "tanh", "softplus", "log")
    },
}

# Every pair of layers that a GPU may run as one dispatch.
_NETWORK = """
    <ir_version: 8, opset_import: ["": 18]>
    network (float[1, 3, 32, 32] x) => (float[1, 37] y) {
        a = Conv<strides = [2, 2]>(x, first)
        b = Conv<group = 48, pads = [1, 1, 1, 1]>(a, each)  c = Relu(b)  d = Conv(c, mix)
        e = GlobalAveragePool(d)  f = Conv(e, down)  g = Relu(f)  h = Conv(g, up)  i = Sigmoid(h)
        j = Mul(d, i)  k = Conv(j, mix)
        l = GlobalAveragePool(k)  m = Flatten(l)  y = MatMul(m, classes)
    }
"""
_WEIGHTS = {
    "first": (48, 3, 3, 3),
    "each": (48, 1, 3, 3),
    "mix": (48, 48, 1, 1),
    "down": (12, 48, 1, 1),
    "up": (48, 12, 1, 1),
    "classes": (48, 37),
}


def _network(dtype: str, device: Device) -> Outcome:
    import onnx
    from onnx.reference import ReferenceEvaluator

    proto, x = onnx.parser.parse_model(_NETWORK), random_array((1, 3, 32, 32), "float32")
    for name, shape in _WEIGHTS.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(random_array(shape, "float32") / 5, name))
    (expected,) = ReferenceEvaluator(proto).run(None, {"x": x})
    error = reference.error(Model(proto, device, dtype).run(x)["y"], expected)
    return Outcome("several", error, reference.TOLERANCES[dtype])


def cases() -> Iterator[Case]:
    """The commonest dtypes first, so that a slow device has tried every kernel by the time that it must stop."""
    runs_models = importlib.util.find_spec("onnx")
    for dtype in _ALL:
        for name, (test, wanted) in _TESTS.items():
            if dtype in wanted:
                yield Case(name, dtype, partial(test, dtype))
        if runs_models and dtype in _FLOATS:
            yield Case("a small network", dtype, partial(_network, dtype))
