import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gcompute import UnsupportedError, output_shape, pad_sizes
from gcompute.core.dtypes import FLOAT32
from gcompute.core.packing import transfer
from gcompute.core.views import View


def test_the_documented_values():
    assert output_shape((224, 224), (3, 3), stride=2, padding="same", dilation=1) == (112, 112)
    assert pad_sizes((224, 224), (3, 3), stride=2, padding="same_begin") == ((1, 0), (1, 0))
    assert pad_sizes((224, 224), (3, 3), stride=2, padding="same") == ((0, 1), (0, 1))
    assert pad_sizes((5, 5), 3, padding=(1, (0, 2))) == ((1, 1), (0, 2))


@given(
    st.integers(1, 50),
    st.integers(1, 7),
    st.integers(1, 5),
    st.integers(1, 4),
    st.sampled_from(["same_end", "same_begin"]),
)
def test_same_gives_the_size_over_the_stride(size, window, stride, dilation, padding):
    (out,) = output_shape([size], [window], stride, padding, dilation)
    ((before, after),) = pad_sizes([size], [window], stride, padding, dilation)
    assert out == math.ceil(size / stride)
    assert before + after == max((out - 1) * stride + (window - 1) * dilation + 1 - size, 0)
    assert (after - before if padding == "same_end" else before - after) in (0, 1)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"stride": 0}, ValueError, "stride must be at least 1"),
        ({"stride": 1.5}, TypeError, "stride must be an integer"),
        ({"dilation": (1, 1, 1)}, ValueError, "dilation must be an int, or 2"),
        ({"padding": "full"}, ValueError, "padding must be one of valid"),
        ({"padding": -1}, ValueError, "padding must be at least 0"),
        ({"padding": (1, 1, 1, 1)}, ValueError, "each of the 2 spatial axes"),
        ({"dilation": 4}, ValueError, "the window spans"),
        ({"padding": 2**31}, UnsupportedError, "limited to"),
    ],
)
def test_bad_arguments_are_named(options, error, words):
    with pytest.raises(error, match=words):
        output_shape((5, 5), (3, 3), **options)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.randoms(use_true_random=False))
def test_views_follow_numpy(shape, rng):
    view = View.new(shape, FLOAT32, rng.sample(range(len(shape)), len(shape)))
    elements = np.arange(view.storage.size, dtype=np.float32)
    order, cut = (
        rng.sample(range(len(shape)), len(shape)),
        rng.choice([(None, None, None), (None, None, -2), (0, 3, 1)]),
    )
    array, view = view.array(elements).transpose(order)[slice(*cut)], view.permute(order).slice(0, *cut)
    np.testing.assert_array_equal(view.array(elements), array)
    assert view.span == (array.min(), array.max() + 1)

    first = rng.choice([n for n in range(1, array.size + 1) if array.size % n == 0])
    reshaped = array.reshape(first, -1)
    result = view.try_reshape(reshaped.shape)
    assert (result is not None) == np.shares_memory(reshaped, array)
    if result:
        np.testing.assert_array_equal(result.array(elements), reshaped)


@pytest.mark.parametrize("shape", [(1, 3, 200, 150), (3, 70, 45, 50), (2, 300, 1, 400), (40000, 9, 1, 1)])
def test_packing_round_trips(shape):
    x, view = (np.random.default_rng(0).standard_normal(shape, np.float32), View.new(shape, FLOAT32, (0, 2, 3, 1)))
    memory, back = np.zeros(view.storage.size, np.float32), np.empty_like(x)
    transfer(view.array(memory), x)
    transfer(back, view.array(memory))
    np.testing.assert_array_equal(memory.reshape(shape[0], *shape[2:], -1)[..., : shape[1]], x.transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(back, x)


@given(
    st.lists(st.sampled_from([1, 3, 16, 64, 70]), min_size=4, max_size=4).filter(lambda shape: np.prod(shape) < 3e5),
    st.permutations(range(4)),
    st.sampled_from(["as it is", "reversed", "broadcast"]),
    st.sampled_from([np.int8, np.float16, np.float32]),
)
def test_any_array_is_packed_whole(shape, order, how, dtype):
    x = np.random.default_rng(0).integers(-100, 100, shape).astype(dtype)
    x = {"reversed": x[:, ::-1, :, ::-1], "broadcast": np.broadcast_to(x[:, :, :1], shape)}.get(how, x)
    view, back = View.new(shape, x.dtype, order), np.empty(shape, dtype)
    packed = view.array(np.zeros(view.storage.size, dtype))
    transfer(packed, x)
    transfer(back, packed)
    assert np.array_equal(packed, x) and np.array_equal(back, x)
