"""Elementwise operators over the whole range of their types."""

import numpy as np
import pytest
from onnx import helper

from gcompute import Model
from tests.models import model

SIZES = np.concatenate(
    [10 ** np.linspace(-30, 38, 400), np.linspace(0, 12, 400), np.pi / 2 * np.arange(200), [1, np.inf, np.nan]]
)
FLOATS = np.concatenate([SIZES, -SIZES]).astype(np.float32)
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def run(device, nodes, outputs, **inputs):
    typed = ", ".join(f"{array.dtype.name.replace('float32', 'float')}[N] {name}" for name, array in inputs.items())
    results = Model(model(f"({typed}) => ({outputs}) {{ {nodes} }}", 28), device).run(inputs)
    return list(results.values())


@pytest.mark.parametrize(
    "name", ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]
)
def test_trigonometry_is_good_to_a_few_bits(plain_device, name):
    (found,) = run(plain_device, f"y = {name.title()}(x)", "float[N] y", x=FLOATS)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(FLOATS.astype(float)).astype(np.float32)
    np.testing.assert_allclose(found, expected, rtol=1e-5 if "h" in name else 2e-6)


def test_remainders_of_floats_are_exact(plain_device):
    b = np.random.default_rng(0).permutation(FLOATS)
    (found,) = run(plain_device, "y = Mod<fmod = 1>(a, b)", "float[N] y", a=FLOATS, b=b)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, np.fmod(FLOATS, b), 0, 2e-38)


def test_nothing_compares_with_nan(plain_device):
    a, b = np.float32([np.nan, 1, np.nan, 0]), np.float32([1, np.nan, np.nan, -0.0])
    found = run(
        plain_device,
        "p = Equal(a, b)  q = Less(a, b)  r = GreaterOrEqual(a, b)",
        "bool[] p, bool[] q, bool[] r",
        a=a,
        b=b,
    )
    assert [each.tolist() for each in found] == [[0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 1]]


def whole_numbers(dtype, seed):
    rng, info = np.random.default_rng(seed), np.iinfo(dtype)
    spread = rng.integers(info.min, info.max, 200, dtype, endpoint=True) >> rng.integers(0, info.bits, 200).astype(
        dtype
    )
    return np.concatenate([spread, rng.permutation(np.array([info.min, info.max, 1, 2], dtype))])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_as_in_numpy(device, dtype):
    a, b = whole_numbers(dtype, 0), whole_numbers(dtype, 1)
    b[(b == 0) | (b.astype(float) == -1)] = 3
    n = (b % 70).astype(dtype)
    nodes = {
        "Add(a, b)": a + b,
        "Sub(a, b)": a - b,
        "Mul(a, b)": a * b,
        "Div(a, b)": (a - np.fmod(a, b)) // b,
        "Mod(a, b)": a % b,
        "Mod<fmod = 1>(a, b)": np.fmod(a, b),
        "Max(a, b)": np.maximum(a, b),
        "Abs(a)": np.abs(a),
        "BitwiseNot(a)": ~a,
        'BitShift<direction = "LEFT">(a, n)': a << n,
        'BitShift<direction = "RIGHT">(a, n)': a >> n,
    }
    text = " ".join(f"y{i} = {node}" for i, node in enumerate(nodes))
    found = run(device, text, ", ".join(f"{dtype}[N] y{i}" for i in range(len(nodes))), a=a, b=b, n=n)
    for (node, expected), result in zip(nodes.items(), found, strict=True):
        np.testing.assert_array_equal(result, expected, node, strict=True)


def test_int64_that_starts_small_outgrows_32_bits(plain_device):
    a = np.array([2**31 - 1, -(2**31), 46341, 3])
    found = run(
        plain_device,
        "s = Add(a, a)  p = Mul(a, a)  q = Pow(a, n)",
        "int64[] s, int64[] p, int64[] q",
        a=a,
        n=np.array([2, 1, 4, 39]),
    )
    assert [each.tolist() for each in found] == [(a + a).tolist(), (a * a).tolist(), (a ** [2, 1, 4, 39]).tolist()]


@pytest.mark.parametrize("source", INTEGERS)
def test_every_cast_from_integers(plain_device, source):
    x, targets = whole_numbers(source, 2), [*INTEGERS, "bool", "float32"]
    nodes = " ".join(
        f"y{i} = Cast<to = {helper.np_dtype_to_tensor_dtype(np.dtype(t))}>(x)" for i, t in enumerate(targets)
    )
    found = run(
        plain_device, nodes, ", ".join(f"{t.replace('float32', 'float')}[N] y{i}" for i, t in enumerate(targets)), x=x
    )
    for target, result in zip(targets, found, strict=True):
        np.testing.assert_array_equal(result, x.astype(target), target, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_an_integer_divided_by_zero_is_an_error(plain_device, op, dtype):
    with pytest.raises(ValueError, match=f"{op} 'y' divides an integer by zero"):
        run(plain_device, f"y = {op}(a, b)", f"{dtype}[N] y", a=np.array([7, 7], dtype), b=np.array([2, 0], dtype))


def test_an_integer_that_float64_would_hold_is_never_rounded(plain_device):
    nodes = "d = Cast<to = 11>(x)  y = Cast<to = 7>(d)"
    assert run(plain_device, nodes, "int64[] y", x=np.array([2**24, -5]))[0].tolist() == [2**24, -5]
    with pytest.raises(ValueError, match="would round"):
        run(plain_device, nodes, "int64[] y", x=np.array([2**24 + 1]))
