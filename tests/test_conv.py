"""Every convolution variant that accepts a problem, against the reference."""

import numpy as np
import pytest

import gcompute as gc
from gcompute import Conv, ConvTranspose, DepthwiseConv3x3, UnsupportedError
from gcompute.core.geometry import BORDERS
from tests.harness import check, default_only, values


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_every_variant_with_everything_fused(device, dtype):
    x, w = values((2, 13, 11, 9), dtype), values((22, 13, 3, 3), dtype)
    add = values((2, 22, 11, 10), dtype)
    check(device, Conv, x, w, values((22,)), padding=[(1, 1), (2, 1)], add=add, activation="relu", tensors=["add"])


@pytest.mark.parametrize(
    ("x", "w", "dtype", "options"),
    [
        ((1, 136, 5, 15), (70, 136, 1, 1), "bfloat16", {}),
        ((1, 16, 30), (12, 8, 7), "float32", {"groups": 2, "padding": "same"}),
        ((1, 4, 5, 6, 7), (4, 4, 2, 3, 5), "int8", {"stride": (2, 1, 1), "padding": 1}),
    ],
    ids=["1x1", "grouped 1-D", "3-D"],
)
def test_every_variant_in_every_rank(plain_device, x, w, dtype, options):
    check(plain_device, Conv, values(x, dtype), values(w, dtype), **options)


@pytest.mark.parametrize(
    "options", [{"padding": "same"}, {"stride": 2, "padding": 1}, {"stride": (3, 1), "dilation": 2}], ids=str
)
def test_every_depthwise_variant(device, options):
    check(
        device,
        DepthwiseConv3x3,
        values((2, 5, 13, 18)),
        values((15, 3, 3)),
        values((15,)),
        activation="relu",
        **options,
    )


@pytest.mark.parametrize("window", [(5,), (7, 2), (2, 3, 3)], ids=str)
def test_depthwise_of_any_window(plain_device, window):
    x = values((1, 6, *(n + 6 for n in window)), "float16")
    check(plain_device, Conv, x, values((6, 1, *window), "float16"), groups=6, padding="same")


def test_a_wide_image_takes_several_strips(plain_device):
    x, w = values((2, 8, 9, 131), "float16"), values((8, 1, 2, 5), "float16")
    options = {"stride": (2, 1), "dilation": (3, 1), "padding": (1, 3)}
    check(plain_device, Conv, x, w, groups=8, variants=lambda names: ["strip_4"], **options)


@pytest.mark.parametrize("border", BORDERS)
def test_borders(device, border):
    check(device, Conv, values((1, 3, 4, 5)), values((4, 3, 3, 3)), padding=6, border=border, variants=default_only)


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("channels_last", [False, True])
def test_layouts_and_tensor_weights(device, groups, channels_last):
    x, w = values((2, 6, 5, 6)), values((12, 6 // groups, 2, 3))
    options = {"groups": groups, "channels_last": channels_last, "tensors": [0, 1], "variants": default_only}
    check(device, Conv, x, w, values((12,)), **options)
    check(device, ConvTranspose, x, values((6, 12 // groups, 2, 3)), values((12,)), stride=3, padding="same", **options)


def test_a_nan_stays_in_its_group(plain_device):
    x = values((1, 6, 4, 4))
    x[0, 4] = np.nan
    result = check(plain_device, Conv, x, values((9, 2, 1, 1)), groups=3, variants=default_only)
    assert np.isnan(result).any((0, 2, 3)).tolist() == [False] * 6 + [True] * 3


def test_numpy_weights_are_copied_and_tensor_weights_are_read(device):
    x, w = device.tensor(np.ones((1, 1, 2, 2))), np.ones((1, 1, 1, 1), np.float32)
    live, first, second = device.tensor(w), Conv(), Conv()
    copied, read = first.configure(x, w), second.configure(x, live)
    w[...] = 5
    live.write(w)
    first.tune()
    gc.Sequence([first, second]).run()
    assert (copied.numpy() == 1).all() and (read.numpy() == 5).all()


def test_requantising_is_exact(device):
    """Ties, sums past float32's 24 bits, saturation, and zero and negative scales."""
    scale = np.array([0.5, 0.1, -0.25, 0, 3, 2.0**-24, 1 / 3, 5e-8, 1e-30], np.float32)
    bias = np.array([0, 0, 0, 0, 0, 3 * 2**23, 0, 1_010_000_000, 2**30], np.int32)
    x = np.arange(-128, 128, dtype=np.int8).reshape(1, 1, -1)
    result = check(device, Conv, x, np.ones((9, 1, 1), np.int8), bias, scale=scale, variants=default_only)
    assert result.dtype == np.int8
    assert result[0, 0, 128:134].tolist() == [0, 0, 1, 2, 2, 2]
    assert result[0, 5, 127:130].tolist() == [1, 2, 2]


def test_large_sums_under_a_bounded_activation(plain_device):
    x, w = values((1, 1024, 16, 16)), values((32, 1024, 3, 3))
    check(plain_device, Conv, x, w, activation="relu6", variants=lambda names: [n for n in names if "winograd" in n])


def test_int8_extremes_stay_exact_in_winograd(plain_device):
    x, w = np.full((1, 300, 6, 6), -128, np.int8), np.full((4, 300, 3, 3), -128, np.int8)
    check(plain_device, Conv, x, w, variants=lambda names: [name for name in names if "winograd" in name])
    with pytest.raises(UnsupportedError, match="could overflow"):
        Conv().configure(plain_device.tensor(x), w, variant="winograd_4")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"weights": np.ones((4, 2, 3, 3))}, ValueError, "do not fit an input with 3 channels"),
        ({"weights": np.ones((4, 3, 3))}, ValueError, "weights must have rank 4"),
        ({"weights": np.full((4, 3, 3, 3), 1e40)}, ValueError, "weights holds 1e.40, which does not fit float32"),
        ({"bias": np.ones(5)}, ValueError, "bias must have one value for each channel"),
        ({"add": np.ones((1, 4, 8, 8))}, ValueError, r"add must have the result's shape, \(1, 4, 6, 6\)"),
        ({"groups": 0}, ValueError, "groups must be at least 1"),
        ({"activation": "relu); }"}, ValueError, "activation must be one of relu"),
        ({"border": "mirror"}, ValueError, "border must be one of constant"),
        ({"scale": 0.5}, ValueError, "scale is for int8"),
        ({"variant": "fastest"}, ValueError, "variant must be one of direct"),
        ({"variant": "winograd_4", "stride": 2}, UnsupportedError, "stride and dilation 1"),
        ({"x": np.ones((1, 3, 8, 8))}, TypeError, "x must be a Tensor"),
    ],
)
def test_bad_arguments_are_named_and_keep_the_old_setup(plain_device, options, error, words):
    conv, good = Conv(), {"x": plain_device.tensor(np.ones((1, 3, 8, 8))), "weights": np.ones((4, 3, 3, 3))}
    out = conv.configure(**good)
    with pytest.raises(error, match=words):
        conv.configure(**good | options)
    conv.run()
    assert (out.numpy() == 27).all()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8"])
def test_products_of_a_few_rows(plain_device, dtype):
    """With a matrix for each sample, and with lengths that end inside a word and inside a panel."""
    x, w, bias = values((2, 3, 301), dtype), values((2, 301, 37), dtype), values((37,), dtype)
    check(plain_device, gc.MatMul, x, w, bias, variants=lambda names: [name for name in names if "vector" in name])
