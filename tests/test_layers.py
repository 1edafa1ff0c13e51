"""The functions other than convolutions, against the reference."""

from itertools import combinations

import numpy as np
import pytest

import gcompute as gc
from gcompute import reference
from gcompute.core import activations, dtypes
from gcompute.core.geometry import BORDERS
from gcompute.ir.lowering.reduction import OPS
from tests.harness import check, default_only, poisoned, values

X = values((2, 6, 5, 7))
AXES = [axes for count in range(5) for axes in combinations(range(4), count)]


@pytest.mark.parametrize("mode", BORDERS)
def test_border_modes(device, mode):
    check(device, gc.FillBorder, X, [(0, 12), (17, 3)], mode=mode, value=2.5)
    check(device, gc.FillBorder, X[..., :1, :2], [(3, 1), (4, 5)], mode=mode, variants=default_only)


@pytest.mark.parametrize("dtype", dtypes.DTYPES)
def test_border_and_reduce_take_every_dtype(device, dtype):
    x = values(X.shape, dtype)
    assert (
        check(device, gc.FillBorder, x, 1, value=7 if dtype == "uint8" else -7, variants=default_only).dtype == x.dtype
    )
    wide = {"sum": "int32", "mean": "float32"} if "int" in dtype else {}
    for op in ("sum", "mean", "min"):
        assert check(device, gc.Reduce, x, op, (2, 3), variants=default_only).dtype.name == wide.get(op, dtype)


@pytest.mark.parametrize("op", OPS)
def test_every_op_over_every_set_of_axes(device, op):
    x = 1 + X / 8 if op == "prod" else X.round() + 2  # with ties
    for axes in AXES:
        check(device, gc.Reduce, x, op, axes, keepdims=len(axes) == 2, variants=default_only)


@pytest.mark.parametrize(("shape", "axes"), [((2, 21, 37, 41), (2, 3)), ((1, 3, 190, 211), None), ((3, 9001), 1)])
def test_every_reduce_variant(device, shape, axes):
    x = values(shape) + 1
    check(device, gc.Reduce, x, "sum", axes)
    x.flat[-2] = np.nan
    check(device, gc.Reduce, x, "max", axes)


def test_integer_sums_and_products_wrap_like_int32(plain_device):
    x = np.array([2**30, 2**30, 7, -3, 2**30 + 1], np.int32)
    assert check(plain_device, gc.Reduce, x, "sum") == x.sum(dtype=np.int32)
    assert check(plain_device, gc.Reduce, x[2:], "prod", variants=default_only) == x[2:].prod(dtype=np.int32)


@pytest.mark.parametrize(
    "activation",
    [*activations.NAMES, gc.Clip(-1, 0.5), gc.LeakyRelu(0.3), gc.Elu(2), gc.HardSigmoid(0.2, 0.4)],
    ids=str,
)
def test_activations(plain_device, activation):
    for x in (np.linspace(-9, 9, 1000), np.linspace(-1e-3, 1e-3, 1000), np.array([np.nan, -np.nan, 1, 2, 3, 4, 5, 6])):
        check(plain_device, gc.Activate, x.astype(np.float32), activation, variants=default_only)


@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "pow", "min", "max", "absdiff", "prelu"])
def test_arithmetic_broadcasts(device, op):
    y = values((6, 1, 7)).round() if op == "pow" else values((6, 1, 7))
    check(device, gc.Arithmetic, X, op, y, tensors=[1], variants=default_only)


def test_integer_arithmetic(plain_device):
    x = values((3, 9), "int8")
    check(plain_device, gc.Arithmetic, x, "mul", 3)
    check(plain_device, gc.Arithmetic, x.astype(np.int32), "div", x[0])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_results_round_to_nearest_even(plain_device, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtypes.as_dtype(dtype))
    with np.errstate(all="ignore"):
        x = every[~(np.abs(every.astype(np.float32)) < 1e-30)]  # drivers may flush float32's subnormals
        expected = (x.astype(np.float32) * np.float32(1.5)).astype(x.dtype)
    result = check(plain_device, gc.Arithmetic, x, "mul", 1.5, expected=expected, variants=default_only)
    np.testing.assert_array_equal(result.astype(float), expected.astype(float))


@pytest.mark.parametrize("op", ["max", "average", "lp"])
def test_pooling(device, op):
    check(
        device, gc.Pool, X, op, 3, stride=2, padding=1, ceil_mode=True, variants=None if op == "max" else default_only
    )
    check(device, gc.Pool, X, op, (2, 3), dilation=2, stride=1, padding="same", variants=default_only)
    check(device, gc.Pool, X, op, channels_last=True, variants=default_only)


CHANNELS = values((6,))


@pytest.mark.parametrize(
    ("function", "args", "options"),
    [
        (gc.MatMul, [values((6, 7, 3)), values((3,))], {"activation": "tanh"}),
        (gc.MatMul, [values((7,))], {"tensors": [0]}),
        (gc.FullyConnected, [values((9, 210)), values((9,))], {}),
        (gc.Softmax, [(1, 3)], {}),
        (gc.Softmax, [1], {"log": True}),
        (gc.BatchNorm, [CHANNELS, -CHANNELS, CHANNELS / 2, CHANNELS**2], {"activation": "relu"}),
        (gc.BatchNorm, [CHANNELS, -CHANNELS, CHANNELS / 2, CHANNELS**2], {"tensors": range(4), "channels_last": True}),
        (gc.InstanceNorm, [CHANNELS, -CHANNELS], {}),
        (gc.GroupNorm, [2], {}),
        (gc.LayerNorm, [values((6, 7))], {"axis": (1, 3)}),
        (gc.LocalResponseNorm, [4], {"alpha": 0.7}),
        (gc.Slice, [np.s_[..., None, ::-2, -1]], {}),
        (gc.Slice, [np.s_[1, 1:]], {}),
        (gc.Transpose, [], {}),
        (gc.Reshape, [(7, -1, 3)], {}),
        (gc.Resize, [], {"scale": 2}),
        (gc.Resize, [(3, 16)], {"mode": "linear", "coordinates": "align_corners"}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_layers(device, function, args, options):
    check(device, function, X, *args, variants=default_only, **options)


def test_normalising_does_not_lose_a_small_spread_on_a_large_mean(plain_device):
    check(plain_device, gc.InstanceNorm, X + 100, variants=default_only)


@pytest.mark.parametrize("axis", range(4))
def test_concat_of_twelve(device, axis):
    parts = [
        values((*X.shape[:axis], n, *X.shape[axis + 1 :]), "float16", n) for n in (1, 2, 4, 0, 3, 9, 1, 1, 8, 5, 2, 7)
    ]
    concat = gc.Concat()
    out = concat.configure([poisoned(device, part) for part in parts], axis)
    concat.run()
    np.testing.assert_array_equal(out.numpy(), reference.concat(parts, axis))
    device.guards.check()


def test_empty_tensors(device):
    empty = np.zeros((2, 0, 4, 4), np.float32)
    check(device, gc.Conv, empty.swapaxes(0, 1), values((3, 2, 3, 3)))
    check(device, gc.Conv, empty, np.zeros((3, 0, 3, 3)), values((3,)))
    check(device, gc.FillBorder, empty.swapaxes(1, 2), 1, value=4)
    check(device, gc.Reduce, empty, "sum", 1)
    check(device, gc.Reduce, empty, "prod")
    check(device, gc.Reduce, empty, "max", 0)
    check(device, gc.Activate, empty, "relu")
    with pytest.raises(ValueError, match="empty axis"):
        gc.Reduce().configure(device.tensor(empty), "max", 1)
    with pytest.raises(ValueError, match="only the constant mode"):
        gc.FillBorder().configure(device.tensor(empty.swapaxes(1, 2)), 1, mode="edge")


@pytest.mark.parametrize(
    ("function", "args", "words"),
    [
        (gc.Reduce, ["median"], "op must be one of sum"),
        (gc.Reduce, ["sum", 4], "axis 4 is out of range"),
        (gc.Reduce, ["sum", (1, -3)], "axis names an axis twice"),
        (gc.FillBorder, ["same"], "padding must be an int"),
        (gc.DepthwiseConv3x3, [np.ones((7, 3, 3))], "multiple of x's 6 channels"),
        (gc.Arithmetic, ["add", np.ones(3)], "do not broadcast"),
        (gc.MatMul, [np.ones((3, 3))], "cannot be multiplied"),
        (gc.Reshape, [(4, 4)], "does not hold"),
        (gc.Slice, [9], "does not fit shape"),
        (gc.Transpose, [(0, 1)], "each of x's 4 axes"),
        (gc.GroupNorm, [4], "groups must divide"),
        (gc.Resize, [], "exactly one of size and scale"),
    ],
)
def test_bad_arguments_are_named(plain_device, function, args, words):
    with pytest.raises(ValueError, match=words):
        function().configure(plain_device.tensor(X), *args)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_border_moves_every_16_bit_pattern_unchanged(plain_device, dtype):
    x, fill = np.arange(1 << 16, dtype=np.uint16).view(dtypes.as_dtype(dtype)).reshape(1, 8, 64, 128), gc.FillBorder()
    out = fill.configure(plain_device.tensor(x), 1, value=-0.1)
    fill.run()
    expected = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=x.dtype.type(-0.1))
    assert out.numpy().tobytes() == expected.tobytes()
