"""The user's own GLSL."""

import numpy as np
import pytest

import gcompute as gc
from gcompute import reference
from gcompute.core.dtypes import DTYPES
from tests.harness import poisoned, values
from tests.models import model, steps

Shift = gc.custom_kernel(
    """
    void compute(int n, int c, int row, int column) {
        set_y(n, c, row, column, x(n, c, row, column - by));
        set_y(n, c, row + x_shape[2], -column, x(n, c, row, column));  // outside, so nothing
    }
    """,
    "x by",
)
Snake = gc.custom_elementwise("x + sin(x) * sin(x)")
Blend = gc.custom_elementwise("mix(a, b, share)", "a, b, share")
X = values((2, 5, 4, 7))


def shifted(x, by):
    return np.pad(x, [(0, 0)] * 3 + [(by, 0)])[..., :-by]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_kernel_in_every_dtype_and_in_a_sequence(device, dtype):
    x, first, second = values(X.shape, dtype), Shift(), Shift()
    y = second.configure(first.configure(poisoned(device, x), 1), by=2)
    gc.Sequence([first, second]).run()
    assert y.dtype == x.dtype and (y.numpy() == shifted(x, 3)).all()
    assert list(second.tune()) == second.variants
    device.guards.check()


def test_several_outputs_on_a_grid_of_their_own(device):
    source = """void compute(int row) {
        float total = 0.0;
        for (int i = 0; i < x_shape[1]; i++) { total += x(row, i) * weights(i); set_sums(row, i, total); }
        if (total > limit) set_large(row, total);
    }"""
    outputs = {"sums": None, "large": lambda x, *_: x.shape[:1]}
    running = gc.custom_kernel(source, "x weights limit", outputs, grid=lambda x, *_: x.shape[0], dtype="float16")()
    x, weights = values((70, 9)), values((9,))
    sums, large = running.configure(device.tensor(x), weights, 0.5)
    running.run()
    expected = (x * weights).cumsum(1)
    assert reference.matches(sums.numpy(), expected) and reference.matches(
        large.numpy(), expected[:, -1] * (expected[:, -1] > 0.5)
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_expression_in_every_dtype(plain_device, dtype):
    x, larger = values(X.shape, dtype), gc.custom_elementwise("a > b ? a : b", ["a", "b"])()
    y = larger.configure(plain_device.tensor(x, dtype), x[0, 0])
    larger.run()
    assert y.dtype == x.dtype and (y.numpy() == np.maximum(x, x[0, 0])).all()


def test_an_expression_fuses_as_an_activation(plain_device):
    conv, w = gc.Conv(), values((6, 5, 1, 1)) / 4
    y = conv.configure(plain_device.tensor(X), w, activation=Snake)
    conv.run()
    sums = reference.conv(X, w)
    assert len(conv.program.ops) == 1 and reference.error(y.numpy(), sums + np.sin(sums) ** 2) < 1e-3


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_both_serve_as_onnx_operators(plain_device, dtype):
    text = """(float[] x) => (float[] y) { a = Conv(x, w)  b = mine.Blend<share = 0.25>(a, x)
        c = mine.Shift<by = 2>(b)  y = Neg(c) }"""
    w = values((5, 5, 1, 1))
    loaded = gc.Model(model(text, w=w), plain_device, dtype, operators={"mine::Blend": Blend, "mine::Shift": Shift})
    expected = -shifted(0.75 * reference.conv(X, w) + 0.25 * X, 2)
    assert reference.error(loaded.run(X)["y"], expected) < (2e-3 if dtype else 1e-6)
    assert ("a", "b") in [step.label for step in steps(loaded, X)]
    assert "b" in loaded.tune(X)


def test_a_compile_error_points_at_the_users_line(plain_device):
    source = "\ufeffvoid compute(int i) {\r\n\r\n    // {{ naïve }}\r\n    set_y(i, x(i) + oops);\r\n}"
    x = plain_device.tensor(values((3,)))
    with pytest.raises(ValueError, match=r"line 4: .*oops.*\n    set_y\(i, x\(i\) \+ oops\);"):
        gc.custom_kernel(source)().configure(x)
    with pytest.raises(ValueError, match=r"line 1: .*nope"):
        gc.custom_elementwise("x * nope")().configure(x)
    with pytest.raises(ValueError, match="a grid of 1 axes"):
        gc.custom_kernel("void compute(int i, int j) {}")().configure(x)
    mended = gc.custom_kernel(source.replace("oops", "1.0"))()
    y = mended.configure(x)
    mended.run()
    assert (y.numpy() == x.numpy() + 1).all()


def test_bad_arguments_are_named(opened, backend):
    x = opened(f"{backend}-minimum").tensor(X)
    for error, words, call in [
        (ValueError, "GLSL identifiers", lambda: gc.custom_elementwise("x", "x){")),
        (ValueError, "none twice", lambda: gc.custom_kernel("void compute(int i) {}", "x", "x")),
        (ValueError, "void compute", lambda: gc.custom_kernel("void main() {}")),
        (TypeError, "inputs x, by", lambda: Shift().configure(x)),
        (ValueError, "also an input", lambda: Shift().configure(x, 1, out=x)),
        (ValueError, "one input", lambda: gc.Activate().configure(x, Blend)),
        (
            TypeError,
            "custom_kernel",
            lambda: gc.Model(model("(float[] x) => (float[] y) { y = Neg(x) }"), operators={"Neg": abs}),
        ),
        (
            gc.UnsupportedError,
            "can bind 4",
            lambda: gc.custom_kernel("void compute() {}", "a b c d", grid=())().configure(x, x, x, x),
        ),
        (
            gc.UnsupportedError,
            "can bind 4",
            lambda: gc.custom_elementwise("a + b + c + d", "a b c d")().configure(x, X, -X, 2 * X),
        ),
    ]:
        with pytest.raises(error, match=words):
            call()
