"""Random problems for every function, as keyword arguments for harness.check.

`form` decides what is compiled into a shader and `size` the rest, so that many sizes can share few shaders.
"""

import math

import numpy as np

import gcompute as gc
from gcompute.core.geometry import BORDERS
from gcompute.ir.lowering.reduction import OPS
from tests.harness import values

FLOATS = ["float32", "float32", "float16", "bfloat16"]
EVERY_DTYPE = [*FLOATS, "int8", "int32"]


class Draw:
    def __init__(self, form, size):
        self.form, self.size = form, size

    def chance(self, p=0.5):
        return self.form.random() < p

    def extent(self, most):
        """Being 1 changes the shader."""
        return 1 if self.chance(0.15) else self.size.randint(2, most)

    def channels(self, most):
        """So does the remainder modulo four."""
        return self.form.randint(1, 4) + (4 * self.size.randint(1, max(most // 4 - 1, 1)) if self.chance(0.75) else 0)

    def array(self, shape, dtype):
        return values(tuple(shape), dtype, self.size.getrandbits(32))

    def tensor(self, dtypes, low=0, high=6):
        rank = self.form.randint(low, high)
        return self.array(
            [self.extent(max(round(3000 ** (1 / rank)), 3)) for _ in range(rank)], self.form.choice(dtypes)
        )

    def image(self, dtypes, channels, reach=(1, 1, 1), rank=None):
        rank = rank or self.form.choice([1, 2, 2, 3])
        size = [least + self.size.randint(1, [40, 13, 4][rank - 1]) for least in reach[:rank]]
        return self.array([self.extent(3), channels, *size], self.form.choice(dtypes))

    def placement(self, rank):
        def each(*options):
            return [self.form.choice(options) for _ in range(rank)]

        pads = list(zip(each(0, 1, 2), each(0, 1, 3), strict=True))
        padding = self.form.choice(["valid", "same", "same_begin", 1, pads])
        return {"stride": each(1, 1, 1, 2, 3), "dilation": each(1, 1, 1, 2), "padding": padding}

    def ending(self, x, filters):
        integer = x.dtype == np.int8
        options = {
            "activation": self.form.choice(
                [None, "relu"] if integer else [None, "relu", "hardswish", gc.LeakyRelu(0.2)]
            )
        }
        if self.chance(0.7):
            options["bias"] = self.array([filters], "int32" if integer else x.dtype)
        if integer and self.chance():
            options["scale"] = np.abs(self.array([filters], "float32")) / 500
        return options


def _weighted(d, function, x, w, filters, **options):
    options |= d.ending(x, filters)
    tensors = [key for key in (0, "bias") if d.chance(0.2)]
    if d.chance(0.3):
        shape = gc.reference.conv(
            x, w, **{k: options[k] for k in ("stride", "dilation", "padding")}, groups=x.shape[1] // w.shape[1]
        ).shape
        options["add"], tensors = d.array(shape, x.dtype), [*tensors, "add"]
    return function, x, [w], {**options, "tensors": tensors, "channels_last": d.chance(0.3)}


def conv(d):
    groups, channels, filters = d.form.choice([1, 1, 1, 2, 3]), d.channels(20), d.channels(24)
    x = d.image([*FLOATS, "int8"], groups * channels, reach=(5, 5, 5))
    w = d.array([groups * filters, channels, *(d.form.choice([1, 2, 3, 3]) for _ in x.shape[2:])], x.dtype)
    border = d.form.choice(BORDERS) if d.chance(0.2) else "constant"
    return _weighted(d, gc.Conv, x, w, len(w), groups=groups, border=border, **d.placement(x.ndim - 2))


def depthwise(d):
    x = d.image([*FLOATS, "int8"], d.channels(20), reach=(5, 5), rank=2)
    w = d.array([x.shape[1] * d.form.choice([1, 1, 2, 3, 6]), 1, 3, 3], x.dtype)
    return _weighted(d, gc.DepthwiseConv3x3, x, w, len(w), **d.placement(2))


def conv_transpose(d):
    groups, channels, filters = d.form.choice([1, 1, 2, 5]), d.channels(8), d.channels(8)
    x = d.image([*FLOATS, "int8"], groups * channels, reach=(5, 5), rank=d.form.choice([1, 2]))
    w = d.array([x.shape[1], filters, *(d.form.randint(1, 4) for _ in x.shape[2:])], x.dtype)
    options = {"groups": groups, "output_padding": d.form.randint(0, 1), **d.placement(x.ndim - 2)}
    return gc.ConvTranspose, x, [w], options | d.ending(x, groups * filters) | {"channels_last": d.chance(0.3)}


def border(d):
    x = d.image(EVERY_DTYPE, d.channels(20))
    pads = [(d.size.randint(0, 9), d.size.randint(1, 9)) if d.chance(0.8) else (0, 0) for _ in x.shape[2:]]
    return (gc.FillBorder, x, [pads], {"mode": d.form.choice(BORDERS), "value": -3, "channels_last": d.chance(0.3)})


def _off_zero(x):
    """The tolerance is relative to the largest result, so a lone sum must not cancel to nothing."""
    return x if x.dtype.kind == "i" else (x.astype(float) + 3).astype(x.dtype)


def reduce(d):
    x, op = d.tensor(EVERY_DTYPE), d.form.choice(OPS)
    if op == "prod":
        x = (x % 2 * 2 - 1 if x.dtype.kind == "i" else 1 + x.astype(float) / 100).astype(x.dtype)
    axis = None if d.chance(0.2) else tuple(a for a in range(x.ndim) if d.chance())
    return gc.Reduce, _off_zero(x) if op in ("sum", "mean") else x, [op, axis], {"keepdims": d.chance()}


def pool(d):
    x = d.image(FLOATS, d.channels(12), reach=(7, 7, 7))
    options = {
        **d.placement(x.ndim - 2),
        "ceil_mode": d.chance(),
        "count_padding": d.chance(),
        "p": d.form.choice([1, 2, 3]),
    }
    window = [d.form.randint(2, 4) for _ in x.shape[2:]]
    return (gc.Pool, x, [d.form.choice(["max", "average", "lp"]), window], options | {"channels_last": d.chance(0.3)})


def arithmetic(d):
    x = d.tensor(EVERY_DTYPE, low=1)
    y = d.array([n if d.chance(0.7) else 1 for n in x.shape[d.form.randint(0, x.ndim) :]], x.dtype)
    op = d.form.choice(["add", "sub", "mul", "min", "max", "absdiff", "prelu"])
    return gc.Arithmetic, x, [op, y], {"tensors": [1] * d.chance(0.7)}


def matmul(d):
    stack, inner = [d.extent(3) for _ in range(d.form.randint(0, 2))], d.channels(40)
    x = _off_zero(d.array([*stack, d.extent(20), inner], d.form.choice([*FLOATS, "int8"])))
    y = _off_zero(d.array([*(n if d.chance() else 1 for n in stack), inner, d.channels(24)], x.dtype))
    return gc.MatMul, x, [y], d.ending(x, y.shape[-1]) | {"tensors": [0] * d.chance()}


def softmax(d):
    x = d.tensor(FLOATS, 1, 4)
    return gc.Softmax, x, [d.form.randrange(x.ndim)], {}


def attention(d):
    dtype, groups, keys, depth = d.form.choice(FLOATS), d.extent(2), d.extent(150), d.channels(20)
    q = d.array([d.extent(2), groups * d.extent(3), d.extent(40), depth], dtype)
    k, v = (d.array([len(q), groups, keys, n], dtype) for n in (depth, d.channels(20)))
    mask = [np.arange(keys) < d.size.randint(0, keys)] * d.chance()
    return gc.Attention, q, [k, _off_zero(v), *mask], {"causal": d.chance(), "tensors": [0, 1] * d.chance()}


def group_norm(d):
    groups = d.form.randint(1, 3)
    x = d.image(FLOATS, groups * d.channels(8), reach=(3, 3, 3))
    return (
        gc.GroupNorm,
        x,
        [groups, *(d.array(x.shape[1:2], "float32") for _ in "sb")],
        {"channels_last": d.chance(0.3)},
    )


def resize(d):
    x = d.image(FLOATS, d.channels(8))
    options = {
        "mode": d.form.choice(["nearest", "linear"]),
        "coordinates": d.form.choice(["half_pixel", "align_corners", "asymmetric"]),
    }
    return (gc.Resize, x, [[d.size.randint(2, 3 * n) for n in x.shape[2:]]], options | {"channels_last": d.chance(0.3)})


def transpose(d):
    x = d.tensor(EVERY_DTYPE)
    return gc.Transpose, x, [d.form.sample(range(x.ndim), x.ndim)], {}


def slicing(d):
    x = d.tensor(EVERY_DTYPE, low=1)
    cuts = [
        [slice(None), slice(d.size.randrange(n), None), slice(None, None, -2), d.size.randrange(-n, n)] for n in x.shape
    ]
    return gc.Slice, x, [tuple(map(d.form.choice, cuts))], {}


def reshape(d):
    x = d.tensor(EVERY_DTYPE, low=2)
    sizes, cut = d.form.sample(x.shape, x.ndim) if d.chance() else x.shape, d.form.randint(0, x.ndim - 1)
    return gc.Reshape, x, [(*sizes[:cut], math.prod(sizes[cut : cut + 2]), *sizes[cut + 2 :])], {}


def cast(d):
    x = d.tensor([*EVERY_DTYPE, "uint8"])
    return gc.Cast, x, [d.form.choice(["float32", "float16", "int8", "uint8", "int32"])], {"scale": 2, "offset": -3}


KINDS = [
    cast,
    conv,
    depthwise,
    conv_transpose,
    border,
    reduce,
    pool,
    arithmetic,
    matmul,
    softmax,
    attention,
    group_norm,
    resize,
    transpose,
    slicing,
    reshape,
]
