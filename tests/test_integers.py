"""Integers are exact or an error."""

import numpy as np
import pytest

import gcompute as gc
from gcompute import Model
from gcompute.core import dtypes
from tests.harness import check, default_only, values
from tests.models import model, runtime

BIG = np.array(
    [0, -1, 3 * 10**9, -(3 * 10**9), 2**31, -(2**31) - 1, 2**32, 2**53 + 1, 2**63 - 1, -(2**63), 2**31 - 1, 7]
)


def run(device, text, x, dtype=None, **weights):
    return Model(model(text, **weights), device, dtype).run(x)["y"]


def test_floats_to_int64(device):
    x = np.float32([3e9, -3e9, 0.99, -0.99, -1.5, 2**31, -(2**32), 2**62, -(2**63), 1e-30, 16777215, 4294967040, -0.0])
    y = run(device, "(float[N] x) => (int64[] y) { y = Cast<to = 7>(x) }", x)
    assert y.dtype == np.int64 and y.tolist() == [int(value) for value in x]


def test_int64_to_floats_is_rounded_once(plain_device):
    x = np.concatenate([BIG, [2**40 + 2**16, 2**40 + 2**16 + 1, 2**40 + 3 * 2**16, -(2**62) - 2**38 - 1]])
    assert (
        run(plain_device, "(int64[N] x) => (float[] y) { y = Cast<to = 1>(x) }", x).tolist() == x.astype("f4").tolist()
    )


@pytest.mark.parametrize(
    "body",
    [
        'y = Clip(x, "", top)',
        "y = Clip(x, low, high)",
        "y = Max(x, low, backwards)",
        "y = Min(x, backwards)",
        "y = Concat<axis = 0>(x, backwards, pads)",
        "a = Reshape(x, shape)  y = Transpose(a)",
        "y = Pad(x, pads, low)",
        "y = Gather(x, pads)",
        "a, y = Split<num_outputs = 2>(x)",
        "a = Reshape(x, shape)  y = ArgMax<axis = 1>(a)",
        "a = Reshape(x, shape)  y = ArgMin<axis = 0>(a)",
    ],
)
@pytest.mark.parametrize("x", [BIG, np.arange(-6, 6)], ids=["wide", "narrow"])
def test_64_bits_are_kept(device, body, x):
    constants = {
        "top": 2**63 - 1,
        "low": -(2**31) - 5,
        "high": 2**32,
        "backwards": BIG[::-1],
        "shape": [3, 4],
        "pads": [2, 1],
    }
    proto = model(f"(int64[12] x) => (int64[] y) {{ {body} }}", **{k: np.array(v) for k, v in constants.items()})
    expected = {"y = Max": np.maximum(np.maximum(x, constants["low"]), BIG[::-1]), "y = Min": np.minimum(x, BIG[::-1])}
    wanted = expected[body[:7]] if body[:7] in expected else runtime(proto, {"x": x})[0]
    assert Model(proto, device).run(x)["y"].tolist() == wanted.tolist()


def test_what_needs_32_bits_refuses_more(plain_device):
    resize = Model(model('(int64[N] x) => (int64[] y) { y = Resize(x, "", s) }', s=np.float32([2])), plain_device)
    with pytest.raises(ValueError, match="Resize 'y' was given an integer that does not fit int32"):
        resize.run(BIG)
    assert resize.run([5])["y"].tolist() == [5, 5]

    cast = Model(model("(float[1] x) => (int64[1] y) { y = Cast<to = 7>(x) }"), plain_device)
    y = cast.compute([5.0]).tensors["y"]
    with pytest.raises(ValueError, match="'y' holds an integer that does not fit int32"):
        cast.compute([3e9])
    with pytest.raises(gc.StaleError):
        y.numpy()
    assert cast.compute([-6.0]).tensors["y"].numpy() == -6
    assert cast.run([3e9])["y"] == 3 * 10**9


def test_bytes_are_not_held_to_their_range_once_cast(plain_device):
    text = "(uint8[2] x) => (int32[] y) { a = Cast<to = 6>(x)  y = Pad(a, pads, value) }"
    y = run(plain_device, text, np.uint8([1, 255]), pads=np.array([1, 0]), value=np.int32(-300))
    assert y.tolist() == [-300, 1, 255]


def test_powers(plain_device):
    special = [0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, 10, 300, 301, np.inf, -np.inf, np.nan]
    x, y = (grid.astype(np.float32).ravel() for grid in np.meshgrid(special, special))
    power = gc.Arithmetic()
    out = power.configure(plain_device.tensor(x), "pow", plain_device.tensor(y))
    power.run()
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(float), y).astype(np.float32)
    np.testing.assert_allclose(out.numpy(), expected, 1e-5, 1e-37)
    whole = (y >= 0) & (y == np.floor(y)) & (np.abs(expected) < 2**24) & (expected == np.floor(expected))
    assert out.numpy()[whole].tolist() == expected[whole].tolist()


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_whole_results_survive_truncation(plain_device, dtype):
    n = np.arange(1, 200, dtype=np.float32)
    numbers = {"three": np.float32(3), "half": np.float32(0.5), "n": n}
    for body, x, expected in (
        ("a = Pow(x, three)", n, n**3),
        ("a = Pow(x, half)", n * n, n),
        ("a = Sqrt(x)", n * n, n),
        ("a = Div(x, n)", n * n[::-1], n[::-1]),
        ("b = Concat<axis = 0>(x, x)  a = Neg(b)", n + 4098, -np.tile(n + 4098, 2)),
    ):
        y = run(plain_device, f"(float[N] x) => (int32[] y) {{ {body}  y = Cast<to = 6>(a) }}", x, dtype, **numbers)
        assert y.tolist() == expected.tolist(), body


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_indices_are_not_stored_in_16_bits(plain_device, dtype):
    text = """(float[1, 5000] x) => (float[] y) {
        i = ArgMax<axis = 1>(x)  f = Cast<to = 1>(i)  c = Concat<axis = 1>(f, x)  p = Pad(c, pads)  y = Neg(p) }"""
    x = np.eye(1, 5000, 4099, dtype=np.float32)
    assert run(plain_device, text, x, dtype, pads=np.array([1, 0, 0, 0]))[1, 0] == -4099


def test_a_static_input_is_not_kept_by_reference(plain_device):
    text = "(float[9] x, int64[2] ids) => (float[] y, int64[] same) { y = Gather(x, ids)  same = Identity(ids) }"
    loaded, ids, x = Model(model(text), plain_device), np.array([1, 2]), np.arange(9.0)
    names = ["y", "same", "ids"]
    loaded.run({"x": x, "ids": ids}, names)["ids"][:] = 0
    ids[:] = 7, 8
    assert [array.tolist() for array in loaded.run({"x": x, "ids": ids}, names).values()] == [[7, 8]] * 3
    assert [array.tolist() for array in loaded.run({"x": x, "ids": [1, 2]}, names).values()] == [[1, 2]] * 3


@pytest.mark.parametrize("source", dtypes.DTYPES)
@pytest.mark.parametrize("target", dtypes.DTYPES)
def test_casts(plain_device, source, target):
    x = values((2, 5, 3, 4), source)
    options = {"scale": [0.5, 1, -2, 4, 64], "offset": 0.25, "channels_last": source == "uint8"}
    assert check(plain_device, gc.Cast, x, target, variants=default_only, **options).dtype.name == target


def test_casts_to_integers_round_to_even_and_saturate(device):
    x = np.float32([0.5, 1.5, 2.5, -0.5, 254.5, 255.5, 3e9, -3e9, np.inf, -np.inf, np.nan])
    assert check(device, gc.Cast, x, "uint8").tolist() == [0, 2, 2, 0, 254, 255, 255, 0, 255, 0, 0]
    assert check(device, gc.Cast, x, "int32").tolist()[6:] == [2**31 - 1, -(2**31)] * 2 + [0]
    big = np.int32([2**24 + 1, 2**30, -(2**30) - 2, 2**30 - 1])
    assert check(device, gc.Cast, big, "int32", scale=2, offset=1).tolist() == [
        2**25 + 3,
        2**31 - 1,
        -(2**31),
        2**31 - 1,
    ]


def test_functions_take_bytes(device):
    x, quick = values((1, 3, 6, 7), "uint8"), {"variants": default_only}
    assert check(device, gc.Arithmetic, x, "add", 100, **quick).max() == 255
    assert check(device, gc.Resize, x, scale=2, **quick).dtype == np.uint8
    assert check(device, gc.Pool, x, "max", 2, **quick).dtype == np.uint8
    assert check(device, gc.Conv, x, values((4, 3, 3, 3), "int8"), scale=1e-3, **quick).dtype == np.int8
