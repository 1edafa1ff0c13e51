"""The kernels that lavapipe gets from Mesa 25.1 on, whichever version is installed."""

from dataclasses import replace

import numpy as np
import pytest

import gcompute as gc
from gcompute import Conv
from tests import harness, test_gpu_like
from tests.harness import check, default_only, values
from tests.models import agrees, model
from tests.test_attention import qkv


@pytest.fixture(scope="module", params=[name for name in harness.BACKENDS if name.startswith("vulkan")])
def lavapipe(request):
    with harness.open_device(request.param, like_gpu=False) as device:
        if not device.info.limits.pointers:
            pytest.skip("these kernels are lavapipe's alone")
        device.info = replace(device.info, fast_pointers=True)
        yield device


def vectors(names):
    return [name for name in names if name.startswith("simd")]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"])
def test_one_row_reads_narrow_weights(lavapipe, dtype):
    check(lavapipe, gc.MatMul, values((2, 1, 75), dtype), values((2, 75, 37), dtype), variants=lambda _: ["simd_1x8"])


@pytest.mark.parametrize("batch", [1, 4])
def test_recurrent_steps_on_vectors(lavapipe, batch):
    proto = model("(float[] x) => (float[] y) { y = LSTM<hidden_size = 21>(x, w, r) }", w=(1, 84, 6), r=(1, 84, 21))
    agrees(proto, lavapipe, values((3, batch, 6)))


def test_its_own_quotients_and_roots_are_exact(lavapipe):
    test_gpu_like.test_quotients_and_roots_are_rounded_correctly(lavapipe)
    test_gpu_like.test_quantising_within_a_few_steps_of_a_tie(lavapipe)


def test_attention_on_vectors(lavapipe):
    for sizes in ((70, 131, 22, 37), (9, 7, 140, 150)):
        check(lavapipe, gc.Attention, *qkv(*sizes), causal=True, variants=vectors)


@pytest.mark.parametrize(
    ("x", "w", "dtype", "options"),
    [
        ((2, 3, 11, 13), (35, 3, 3, 5), "float32", {"stride": 2, "padding": 2, "dilation": (1, 2)}),
        ((1, 24, 5, 5), (9, 24, 1, 1), "float16", {"activation": "relu6"}),
        ((1, 74, 6, 7), (10, 37, 3, 3), "float32", {"groups": 2, "padding": 1}),
        ((1, 32, 9), (40, 32, 2), "int8", {"padding": 3}),
    ],
    ids=["stem", "1x1", "groups", "int8"],
)
def test_vector_convolutions(lavapipe, x, w, dtype, options):
    check(lavapipe, Conv, values(x, dtype), values(w, dtype), variants=vectors, **options)


def test_the_vector_follows_the_filters(lavapipe):
    def variant(pixels, filters):
        conv = Conv()
        conv.configure(lavapipe.empty((1, 64, pixels)), values((filters, 64, 1)))
        return conv.variant

    chosen = [variant(*sizes) for sizes in ((900, 64), (900, 16), (900, 8), (1, 64))]
    assert chosen == ["simd_3x8", "simd_6x4", "simd_8x2", "simd_1x8"]


def test_padding_hides_no_nan_and_makes_none(lavapipe):
    x, w = values((1, 18, 4, 4)), values((5, 18, 3, 3))
    x[0, 17, 0, 0] = np.nan
    assert np.isnan(check(lavapipe, Conv, x, w, padding=1, variants=default_only)).sum() == 5 * 4


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_wide_stores_and_plain_comparisons(lavapipe, dtype):
    x, y = values((2, 16, 5, 9), dtype), values((2, 16, 5, 9), dtype, seed=1)
    if dtype != "int8":
        x[0, :3, 0, 0], y[0, 2:5, 0, 0] = (np.nan, -np.inf, np.inf), (np.nan, np.nan, np.inf)
    check(lavapipe, gc.Activate, x, "relu", variants=default_only)
    check(lavapipe, gc.Pool, x[:, :7], "max", 2, variants=default_only)
    check(lavapipe, gc.Arithmetic, x, "min", y, tensors=[1], variants=default_only)


def test_fast_math_still_brings_winograd(lavapipe):
    proto = model("(float[1, 64, 22, 22] x) => (float[] y) { y = Conv(x, w) }", w=(64, 64, 3, 3))
    assert gc.Model(proto, lavapipe, fast_math=True).compute(values((1, 64, 22, 22))).layers[0].variant == "winograd_4"
