import gc as collector
import pickle

import numpy as np
import pytest

import gcompute as gc
from gcompute.core import dtypes
from tests.harness import values


@pytest.mark.parametrize("dtype", dtypes.DTYPES)
@pytest.mark.parametrize("channels_last", [False, True])
def test_round_trip_in_every_rank(plain_device, dtype, channels_last):
    for rank in range(7):
        x = values((2, 5, 3, 1, 4, 3)[:rank], dtype)
        tensor = plain_device.tensor(x, dtype, channels_last=channels_last)
        assert (tensor.shape, tensor.dtype) == (x.shape, x.dtype)
        assert np.asarray(tensor).tobytes() == x.tobytes()
        assert tensor.item(*[-1] * rank) == x.flat[-1]


def test_the_dtype_follows_the_array(plain_device):
    arrays = [1.5], [1], np.ones(1, np.uint8), np.ones(1, np.float16), [True]
    assert [plain_device.tensor(a).dtype.name for a in arrays] == ["float32", "int32", "int32", "float16", "int32"]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (7e4, "float16"),
        (1e39, "float32"),
        (3.4e38, "bfloat16"),
        (128, "int8"),
        (0.5, "int8"),
        (2**31, "int32"),
        (np.nan, "int32"),
    ],
)
def test_a_value_that_does_not_fit_changes_nothing(plain_device, value, dtype):
    tensor = plain_device.tensor([1, 2], dtype)
    with pytest.raises(ValueError, match=f"does not fit {dtype}"):
        tensor.write([0, value])
    assert tensor.numpy().tolist() == [1, 2]


def test_infinity_and_nan_fit_any_float(plain_device):
    np.testing.assert_array_equal(
        plain_device.tensor([np.inf, np.nan, 65504.0], "float16").numpy(), [np.inf, np.nan, 65504]
    )


def test_bad_tensors_are_named(plain_device):
    with pytest.raises(TypeError, match="real numbers"):
        plain_device.tensor([1j])
    with pytest.raises(ValueError, match="dtype must be one of"):
        plain_device.empty(1, "float64")
    with pytest.raises(ValueError, match="rank must be 0 to 6"):
        plain_device.empty((1,) * 7)
    with pytest.raises(ValueError, match="the tensor's shape"):
        plain_device.empty((2, 3)).write(np.ones(3))
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(plain_device.empty(1))


def test_sizes_past_the_limit_are_refused_before_anything_is_allocated(plain_device):
    x = plain_device.tensor(np.ones((1, 4, 64, 64)))
    collector.collect()
    before = plain_device.allocated_bytes
    for attempt in (
        lambda: plain_device.empty((1 << 20, 1 << 20)),
        lambda: plain_device.tensor(np.broadcast_to(1.0, (1 << 20, 1 << 20))),
        lambda: gc.FillBorder().configure(x, 1 << 40),
        lambda: gc.Conv().configure(x, np.ones((4, 4, 1, 1)), padding=1 << 20),
        lambda: gc.ConvTranspose().configure(x, np.ones((4, 4, 1, 1)), stride=1 << 20),
        lambda: gc.Resize().configure(x, scale=1e9),
    ):
        with pytest.raises(gc.UnsupportedError, match="536,870,912"):
            attempt()
    assert plain_device.allocated_bytes == before


def test_reading_gives_a_copy_and_writing_waits(plain_device):
    x, negate = plain_device.tensor(np.ones(100_000)), gc.Activate()
    out = negate.configure(x, "neg")
    negate.run()
    x.write(np.zeros(100_000))
    out.numpy()[:] = 9
    assert (out.numpy() == -1).all()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8"])
def test_dlpack_gives_a_copy_on_the_host(plain_device, dtype):
    array = np.arange(24).reshape(1, 2, 3, 4)
    tensor = plain_device.tensor(array, dtype)
    copy = np.from_dlpack(tensor)
    assert (copy == array).all() and copy.dtype.name == dtype.replace("bfloat16", "float32")
