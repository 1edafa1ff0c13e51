"""Kinds of fault that GPU libraries are prone to."""

import numpy as np
import pytest

import gcompute as gc
from gcompute.compiler import selection
from gcompute.kernels.gemm import Direct
from gcompute.kernels.winograd import Winograd
from gcompute.runtime.program import Program
from tests import harness, models
from tests.harness import check, default_only, values


def quick(*args, **options):
    return check(*args, variants=default_only, **options)


def test_float16_sums_accumulate_in_float32(device):
    assert (quick(device, gc.Reduce, np.full((1, 4, 256, 256), 2, np.float16), "mean", (2, 3)) == 2).all()


@pytest.mark.parametrize("channels", [1, 3, 5, 13])
def test_leftover_channels_never_leak(device, channels):
    x = values((1, channels, 6, 7))
    quick(device, gc.Conv, x, values((channels, channels, 3, 3)), tensors=[0])
    quick(device, gc.DepthwiseConv3x3, x, values((channels, 3, 3)))
    quick(device, gc.FillBorder, x, 1)
    quick(device, gc.Reduce, x, "max", 1)


def test_a_maximum_starts_from_minus_infinity(device):
    x = np.full((1, 3, 4, 4), -5, np.float32)
    assert quick(device, gc.Reduce, x, "max") == -5
    assert (quick(device, gc.Pool, x, "max", 3, padding=1, stride=1) == -5).all()
    assert quick(device, gc.Reduce, x * np.inf, "max") == -np.inf


@pytest.mark.parametrize("op", ["max", "min", "argmax", "argmin"])
def test_a_nan_wins_wherever_it_is(device, op):
    x = np.where(np.eye(9), np.nan, np.arange(9)).astype(np.float32)
    for axis in (0, 1):
        result = quick(device, gc.Reduce, x, op, axis)
        assert result.tolist() == list(range(9)) if op.startswith("arg") else np.isnan(result).all()


def test_same_with_a_stride(device):
    ones = np.ones((1, 1, 4, 4), np.float32)
    for function in (gc.Conv, gc.DepthwiseConv3x3):
        assert quick(device, function, ones, ones[..., 1:, 1:], stride=2, padding="same_end").tolist() == [
            [[[9, 6], [6, 4]]]
        ]


def test_same_with_dilation(device):
    assert quick(device, gc.Conv, values((1, 2, 22, 27)), values((2, 2, 3, 3)), dilation=2, padding="same").shape[
        2:
    ] == (22, 27)


def test_depth_multiplier(device):
    assert quick(device, gc.DepthwiseConv3x3, values((1, 32, 56, 56)), values((192, 3, 3))).shape[1] == 192


def test_a_border_wider_than_the_axis(device):
    assert quick(device, gc.FillBorder, np.array([[[1, 2]]], np.float32), [(2, 0)], mode="reflect").tolist() == [
        [[1, 2, 1, 2]]
    ]


@pytest.mark.parametrize("axis", range(3))
def test_rank_three_strides(device, axis):
    x = values((2, 3, 5))
    np.testing.assert_array_equal(quick(device, gc.Reduce, x, "max", axis), x.max(axis))


def test_the_ceil_mode_divisor(device):
    result = quick(
        device, gc.Pool, np.ones((1, 1, 4, 4), np.float32), "average", 3, stride=2, ceil_mode=True, count_padding=True
    )
    np.testing.assert_allclose(result, np.ones((1, 1, 2, 2)), 1e-6)


@pytest.mark.parametrize(("dtype", "size"), [("float16", 12), ("float32", 1000), ("float32", 3e38)])
def test_saturating_functions(device, dtype, size):
    x = np.array([-size, size], dtype)
    assert quick(device, gc.Activate, x, "tanh").tolist() == [-1, 1]
    for name in ("sigmoid", "silu", "gelu", "gelu_tanh", "mish", "softplus", "elu", "erf", "hardswish"):
        quick(device, gc.Activate, x, name)


@pytest.mark.large
def test_more_groups_than_one_axis_holds(device):
    x = values((1, 64, 320, 320))
    check(device, gc.DepthwiseConv3x3, x, values((64, 3, 3)), padding=1, variants=lambda names: ["loop"])
    check(device, gc.Conv, x, values((64, 64, 1, 1)), variants=lambda names: ["direct_1x1"])
    check(device, gc.FillBorder, x, 1)
    quick(device, gc.Reduce, x.reshape(2, 32, 320, 320), "sum", 0)


def test_long_loops(device):
    assert quick(device, gc.Reduce, np.ones(3_000_000, np.float32), "sum") == 3_000_000
    x = np.ones((1, 40_000, 3, 3), np.float32)
    assert quick(device, gc.Conv, x, x).item() == 360_000
    row = np.ones((1, 1, 70_001), np.float32)
    assert quick(device, gc.Conv, row, row[..., 1:], expected=np.full((1, 1, 2), 70_000)).tolist() == [[[70_000] * 2]]


@pytest.mark.large
def test_tensors_larger_than_one_binding(device):
    tile = values((1, 32, 40, 1920))
    x = np.tile(tile, (1, 1, 27, 1))
    tensor = device.tensor(x)
    assert x.nbytes > 128 << 20

    def result(function, *args, **options):
        out = function.configure(tensor, *args, **options)
        function.run()
        return out.numpy()

    # The input repeats every 40 rows, so with a wrapped border each result does too.
    for function, w in ((gc.Conv, values((4, 32, 3, 3))), (gc.DepthwiseConv3x3, values((32, 3, 3)))):
        expected = harness.reference_of(function)(tile, w, padding=1, border="wrap").astype(np.float32)
        bands = result(function(), w, padding=1, border="wrap").reshape(1, len(w), 27, 40, 1920)
        assert np.abs(bands - expected[:, :, None]).max() <= 1e-4 * np.abs(expected).max()
    assert np.array_equal(result(gc.FillBorder(), 2, mode="reflect"), gc.reference.fill_border(x, 2, mode="reflect"))
    assert np.array_equal(result(gc.Reduce(), "max", (0, 1)), x.max((0, 1)))
    assert np.array_equal(result(gc.Reduce(), "argmin", 2), tile.argmin(2))


@pytest.mark.parametrize("setup", harness.setups("tiny"))
def test_operands_that_lie_further_apart_than_a_binding(opened, setup):
    device, x = opened(setup), values((3, 5, 19, 21))
    quick(device, gc.Reduce, x, "sum", 0)
    quick(device, gc.Transpose, x)
    quick(device, gc.Reshape, x, -1)
    quick(device, gc.Conv, x[None], values((2, 3, 3, 1, 1)), dilation=2)
    quick(device, gc.FullyConnected, x, values((9, 1995)))


def test_no_state_is_left_from_the_last_run(device):
    x, conv, mean = device.empty((1, 16, 12, 12)), gc.Conv(), gc.Reduce()
    out = mean.configure(conv.configure(x, values((16, 16, 3, 3)), variant="winograd_4"), "mean")
    results = []
    for seed in (1, 2, 1):
        x.write(values(x.shape, seed=seed))
        gc.Sequence([conv, mean]).run()
        results.append(out.numpy())
    assert results[0] == results[2] != results[1]


def test_strided_arrays(plain_device):
    x = values((40, 9, 30))
    frozen = x.copy()
    frozen.flags.writeable = False
    for array in (
        x.transpose(2, 0, 1),
        x[..., ::-1],
        np.asfortranarray(x),
        x.astype(">f4"),
        frozen,
        np.broadcast_to(x[0], x.shape),
    ):
        tensor = plain_device.tensor(array)
        assert tensor.dtype == np.float32
        np.testing.assert_array_equal(tensor.numpy(), array)
    quick(plain_device, gc.Conv, x[:1], x[:5, :, ::-7].astype(">f4"))


@pytest.mark.parametrize("setup", harness.setups("", "integrated", "discrete"))
def test_no_error_crosses_from_one_output_into_another(opened, setup, own_cache):
    device, x, w = opened(setup), values((1, 64, 22, 22)), np.abs(values((64, 64, 3, 3)))
    x[:, :, 11:] = 0
    text = "(float[1, 64, 22, 22] x) => (float[] y) { a = Mul(x, x)  b = Conv(a, w)  c = Add(b, e)  y = Sqrt(c) }"
    loaded = gc.Model(models.model(text, w=w, e=np.float32(1e-8)), device)
    assert not np.isnan(loaded.run(x)["y"]).any()
    x[0, 0, 9, 9] = np.nan
    assert np.isnan(loaded.run(x)["y"]).sum() == 9 * 64


def test_winograd_runs_only_on_request(plain_device, own_cache, monkeypatch):
    x, w = values((1, 64, 22, 22)), values((64, 64, 3, 3))
    proto = models.model("(float[1, 64, 22, 22] x) => (float[] y) { y = Conv(x, w) }", w=w)

    def variant_in_a_model(**options):
        return gc.Model(proto, plain_device, **options).compute(x).layers[0].variant

    assert "winograd" in variant_in_a_model(fast_math=True)
    monkeypatch.setattr(Program, "time", lambda p: [{"winograd_2": 1, "direct_1x1": 2}.get(p.stages[0].variant, 3)])
    monkeypatch.setattr(selection.conv, "VARIANTS", [Direct(1, 1), Direct(4, 2), Winograd(2)])
    conv = gc.Conv()
    conv.configure(plain_device.tensor(x), w)
    assert list(conv.tune()) == ["direct_1x1", "direct_4x2"] and conv.variant == "direct_1x1"
    assert "winograd_2" in conv.tune(fast_math=True) and conv.variant == "winograd_2"
    conv.configure(plain_device.tensor(x), w)
    assert conv.variant == variant_in_a_model() == "direct_1x1"
    assert variant_in_a_model(fast_math=True) == "winograd_2"
