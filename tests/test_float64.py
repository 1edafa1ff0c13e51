"""float64 is the same as in float32, or refused, or left to the CPU."""

import numpy as np
import pytest

from gcompute import Model, UnsupportedError
from tests.harness import values
from tests.models import agrees, model

READINGS = 101325 + 5 * values((1000,))
NUMBERS = {"tenth": np.float64([0.1]), "three": np.float64([3]), "few": np.array([4, 1])}


def in_doubles(nodes):
    return model(f"(float[N] x) => (float[] y) {{ d = Cast<to = 11>(x)  {nodes}  y = Cast<to = 1>(e) }}", **NUMBERS)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Abs(d)  b = Gather(a, few)  e = Max(b, three)",
        "a = Floor(d)  e = Div(d, a)",
        "e = Mul(d, three)",
        "e = Sqrt(d)",
    ],
)
def test_what_float32_gets_right_runs(plain_device, nodes):
    agrees(in_doubles(nodes), plain_device, READINGS, tolerance=0)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Mul(d, d)  b = ReduceMean(a)  m = ReduceMean(d)  c = Mul(m, m)  e = Sub(b, c)",
        "a = Div(d, three)  b = Floor(a)  e = Sub(a, b)",
        "e = Mul(d, tenth)",
        "e = Sin(d)",
    ],
)
def test_the_rest_needs_the_cpu_or_consent(plain_device, nodes):
    proto = in_doubles(nodes)
    with pytest.raises(UnsupportedError, match=r"(?s)float64.*dtype='float32'.*fallback=True"):
        Model(proto, plain_device).run(READINGS)
    agrees(proto, plain_device, READINGS, READINGS + 1, fallback=True)
    agrees(proto, plain_device, np.float32([0.5, 1, 2, 4]), dtype="float32")


def test_an_input_is_narrowed_only_by_a_cast_to_a_float(plain_device):
    x = np.array([2.0**24 + 1, 1e-60])
    agrees(model("(double[N] x) => (float[] y) { y = Cast<to = 1>(x) }"), plain_device, x, tolerance=0)
    proto = model("(double[N] x) => (int64[] y) { y = Cast<to = 7>(x) }")
    with pytest.raises(UnsupportedError, match="float64"):
        Model(proto, plain_device).run(x)
    agrees(proto, plain_device, x, fallback=True)


def test_a_value_that_was_rounded_cannot_be_asked_for(plain_device):
    with pytest.raises(UnsupportedError, match="'e' cannot be asked for"):
        Model(in_doubles("e = Sqrt(d)"), plain_device).run(READINGS, ["e"])
