"""Single layers, each described for gcompute, for the reference and for ncnn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

import gcompute as gc
from gcompute import reference

_RAW = bytes(4)  # ncnn's mark before float32 weights
_rng = np.random.default_rng(0)


@dataclass
class Case:
    name: str
    function: type[Any]
    plain: Callable[..., np.ndarray]
    inputs: list[np.ndarray]
    call: Callable[..., Any]  # takes `configure` or `plain`, and the inputs
    layer: str
    parameters: str
    weights: Sequence[np.ndarray | bytes] = ()


def normal(*shape: int) -> np.ndarray:
    """Exact in float16 too."""
    return (_rng.standard_normal(shape, np.float32) * 256).round() / 256


def conv(c: int, h: int, w: int, k: int, window: int, stride: int = 1, groups: int = 1, dilation: int = 1) -> Case:
    weights, bias, pad = normal(k, c // groups, window, window) / 8, normal(k), window // 2 * dilation
    options: dict[str, Any] = {"stride": stride, "padding": pad, "dilation": dilation, "activation": "relu"}
    own = groups == c > 1 and window == 3
    name = f"{'depthwise' if groups == c > 1 else 'conv'} {window}x{window}/{stride} {c}x{h}x{w} to {k}"
    return Case(
        name + f", {groups} groups" * (1 < groups < c) + f", dilation {dilation}" * (dilation > 1),
        gc.DepthwiseConv3x3 if own else gc.Conv,
        reference.depthwise_conv3x3 if own else reference.conv,
        [normal(1, c, h, w)],
        lambda f, x: f(x, weights, bias, **options, **({} if own else {"groups": groups})),
        "Convolution" if groups == 1 else "ConvolutionDepthWise",
        f"0={k} 1={window} 2={dilation} 3={stride} 4={pad} 5=1 6={weights.size} 7={groups} 9=1",
        [_RAW, weights, bias],
    )


def border(c: int, h: int, w: int, pad: int, mode: str) -> Case:
    parameters = f"0={pad} 1={pad} 2={pad} 3={pad} 4={('constant', 'edge', 'reflect').index(mode)}"
    name, x = f"border {mode} {pad} {c}x{h}x{w}", normal(1, c, h, w)
    return Case(
        name, gc.FillBorder, reference.fill_border, [x], lambda f, x: f(x, pad, mode=mode), "Padding", parameters
    )


def reduce(c: int, h: int, w: int, op: str, over: str) -> Case:
    axes = ["NCHW".index(letter) for letter in over]
    layer, parameters = "Reduction", f"0={ {'sum': 0, 'mean': 3, 'max': 4}[op] } 1=0 5=1 -23303={len(axes)},"
    parameters += ",".join(str(axis - 1) for axis in axes)
    if over == "HW" and op != "sum":  # as ncnn's converters write it
        layer, parameters = "Pooling", f"0={int(op == 'mean')} 4=1"
    name, x = f"{op} over {over} {c}x{h}x{w}", normal(1, c, h, w) + 1
    return Case(name, gc.Reduce, reference.reduce, [x], lambda f, x: f(x, op, axes), layer, parameters)


def pool(c: int, h: int, w: int, op: str, window: int) -> Case:
    name, parameters = (f"{op} pool {window}x{window}/2 {c}x{h}x{w}", f"0={int(op == 'average')} 1={window} 2=2 5=1")
    return Case(
        name,
        gc.Pool,
        reference.pool,
        [normal(1, c, h, w)],
        lambda f, x: f(x, op, window, stride=2),
        "Pooling",
        parameters,
    )


def fully_connected(c: int, k: int) -> Case:
    weights, bias = normal(k, c) / 8, normal(k)
    described = "InnerProduct", f"0={k} 1=1 2={weights.size}", [_RAW, weights, bias]
    name = f"fully connected {c} to {k}"
    return Case(
        name, gc.FullyConnected, reference.fully_connected, [normal(1, c)], lambda f, x: f(x, weights, bias), *described
    )


def _others(c: int, h: int, w: int) -> Iterator[Case]:
    def case(
        name: str, function: type, plain: Callable[..., Any], call: Callable[..., Any], *described: Any, inputs: int = 1
    ) -> Case:
        return Case(
            f"{name} {c}x{h}x{w}", function, plain, [normal(1, c, h, w) for _ in range(inputs)], call, *described
        )

    scale, bias, up = normal(c), normal(c), normal(c, 16, 4, 4) / 8
    yield case("silu", gc.Activate, reference.activate, lambda f, x: f(x, "silu"), "Swish", "")
    yield case("add", gc.Arithmetic, reference.arithmetic, lambda f, x, y: f(x, "add", y), "BinaryOp", "0=0", inputs=2)
    yield case("concat", gc.Concat, np.concatenate, lambda f, x, y: f([x, y], 1), "Concat", "0=0", inputs=2)
    yield case("softmax over C", gc.Softmax, reference.softmax, lambda f, x: f(x, 1), "Softmax", "0=0 1=1")
    yield case("transpose", gc.Transpose, np.transpose, lambda f, x: f(x, (0, 2, 3, 1)), "Permute", "0=3")
    yield case(
        "linear resize",
        gc.Resize,
        reference.resize,
        lambda f, x: f(x, scale=2, mode="linear"),
        "Interp",
        "0=2 1=2.0 2=2.0",
    )
    norm = "InstanceNorm", f"0={c} 1=0.00001 2=1", [scale, bias]
    yield case("instance norm", gc.InstanceNorm, reference.instance_norm, lambda f, x: f(x, scale, bias), *norm)
    transposed = "Deconvolution", f"0=16 1=4 3=2 4=1 6={up.size}", [_RAW, up.swapaxes(0, 1).copy()]
    yield case(
        "transposed conv 4x4/2",
        gc.ConvTranspose,
        reference.conv_transpose,
        lambda f, x: f(x, up, stride=2, padding=1),
        *transposed,
    )


def mobilenetv2() -> Iterator[Case]:
    shapes, channels, size = [(3, 224, 224, 32, 3, 2, 1)], 32, 112
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    for expand, out, repeats, stride in stages:
        for step in (stride, *[1] * (repeats - 1)):
            wide = channels * expand
            shapes += [(channels, size, size, wide, 1, 1, 1)] * (expand > 1) + [(wide, size, size, wide, 3, step, wide)]
            channels, size = out, size // step
            shapes.append((wide, size, size, out, 1, 1, 1))
    yield from (conv(*shape) for shape in dict.fromkeys([*shapes, (320, 7, 7, 1280, 1, 1, 1)]))
    yield from (reduce(1280, 7, 7, "mean", "HW"), fully_connected(1280, 1000))


def resnet18() -> Iterator[Case]:
    yield from (conv(3, 224, 224, 64, 7, 2), pool(64, 112, 112, "max", 3), conv(64, 56, 56, 64, 3))
    for c, n in ((64, 56), (128, 28), (256, 14)):
        yield from (conv(c, n, n, 2 * c, 3, 2), conv(c, n, n, 2 * c, 1, 2), conv(2 * c, n // 2, n // 2, 2 * c, 3))


def odd(seed: int) -> Iterator[Case]:
    rng = Random(seed)

    def shape(channels: int = 100) -> tuple[int, int, int]:
        return rng.randint(3, channels), rng.randint(9, 120), rng.randint(9, 120)

    for window in (1, 1, 3, 3, 5):
        yield conv(*shape(), rng.randint(3, 100), window, rng.choice([1, 1, 2]))
    yield conv(*shape(), rng.randint(3, 60), 3, dilation=2)
    yield conv(3 * rng.randint(2, 20), *shape()[1:], 3 * rng.randint(2, 20), 3, groups=3)
    for window in (3, 3, 5, 7):
        c, h, w = shape(200)
        yield conv(c, h, w, c, window, rng.choice([1, 2]), groups=c)
    yield from (border(*shape(), rng.randint(1, 5), mode) for mode in ("constant", "edge", "reflect"))
    yield from (
        reduce(*shape(), *how) for how in (("sum", "C"), ("max", "H"), ("mean", "W"), ("max", "HW"), ("sum", "CHW"))
    )
    yield from (pool(*shape(), "average", 2), fully_connected(rng.randint(100, 2000), rng.randint(10, 1000)))
    yield from _others(*shape())
