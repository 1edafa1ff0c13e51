"""Operators at every opset and in every type, against ONNX Runtime. `make soak` runs each type at each opset."""

import math
from fractions import Fraction

import numpy as np
import pytest
from onnx import TensorProto

from gcompute import Model, UnsupportedError
from gcompute.engine.operators import OPERATORS
from tests import harness
from tests.models import model
from tests.operator_cases import CASES, POSITIVE, SCALES, X, case
from tests.operator_sweep import build, check, in_every_type, opsets_of
from tools.operator_table import by_definition


@pytest.fixture
def one_device(opened):
    return opened(harness.BACKENDS[-1])


def test_every_operator_in_the_table_has_a_case():
    assert set(CASES) == {*OPERATORS, *by_definition()}


@pytest.mark.parametrize("op", sorted(CASES))
def test_an_operator_at_every_opset(one_device, op):
    assert opsets_of(op)
    for opset in opsets_of(op):
        check(one_device, op, opset, CASES[op])


@pytest.mark.parametrize("op", sorted(CASES))
def test_an_operator_in_every_type(one_device, op):
    newest = opsets_of(op)[-1]
    for described in in_every_type(op, newest).values():
        check(one_device, op, newest, described)


@pytest.mark.parametrize(
    ("opset", "dtype", "precision", "wanted"),
    [
        (21, "float16", {}, [91, 333]),
        (23, "float16", {}, [90, 333]),
        (23, "float16", {"precision": TensorProto.FLOAT}, [91, 333]),
        (23, "float32", {"precision": TensorProto.FLOAT16}, [90, 333]),
        (23, "float32", {"precision": TensorProto.BFLOAT16}, [90, 334]),
    ],
)
def test_quantising_divides_in_the_precision_that_is_asked_for(one_device, opset, dtype, precision, wanted):
    """The quotients are 90.52 and 333.3. Near the first, float16's step is 1/16; near the second, bfloat16's is 2."""
    described = case(np.array([1901, 7000], dtype), np.array(21, dtype), np.int16(0), **precision)
    for fed in ("none", "first", "all"):
        proto, feeds = build("QuantizeLinear", opset, described, fed)
        assert Model(proto, one_device).run(feeds)["out0"].tolist() == wanted, fed


def test_a_scale_of_integers_may_be_an_input(one_device):
    described = case(np.int32([7, -900, 25]), np.array(10, np.int32), np.int8(1))
    proto, feeds = build("QuantizeLinear", 23, described, "all")
    assert Model(proto, one_device).run(feeds)["out0"].tolist() == [2, -89, 3]


def test_a_constant_product_of_bytes_is_exact(one_device):
    proto, _ = build("MatMulInteger", 10, case(np.full((2, 4), 255, "uint8"), np.full((4, 2), 127, "int8")), "none")
    assert (Model(proto, one_device).run({})["out0"] == 4 * 255 * 127).all()


def test_an_8_bit_float_comes_back_from_the_cpu_as_a_float(one_device):
    text = "(double[3] x) => (float[] y) { small = Cast<to = 17>(x)  y = Cast<to = 1>(small) }"
    loaded = Model(model(text, 21), one_device, fallback=True)
    assert loaded.run(np.array([-1.5, 0.26, 300]))["y"].tolist() == [-1.5, 0.25, 288] and loaded.on_cpu


@pytest.mark.parametrize(
    ("op", "opset", "described"),
    [
        ("BatchNormalization", 7, case(X, X[0], -X[0], X[0] / 2, POSITIVE[0], spatial=0)),
        ("Div", 13, case(np.int32([7, -7, 7, -7, 2**31 - 1]), np.int32([2, 2, -2, -2, 3]))),
        ("Pow", 15, case(np.float32([10, -2, 3]), np.array(3))),
        ("Shrink", 9, case(np.uint8([3, 9]), lambd=5.0)),
        ("Resize", 10, case(scales=SCALES)),
        ("Upsample", 7, case(scales=np.float32([1, 1, 1.5, 2]), mode="linear")),
    ],
)
def test_corners(one_device, op, opset, described):
    check(one_device, op, opset, described)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["align_corners", "tf_crop_and_resize"])
def test_a_scale_that_gives_a_fractional_size(one_device, coordinates, mode):
    roi = np.float32([0, 0, 0.1, 0.3, 1, 1, 0.9, 0.8])
    settings = {"coordinate_transformation_mode": coordinates, "mode": mode, "roi": roi}
    check(one_device, "Resize", 18, case(scales=np.float32([1, 1, 0.7, 2.5]), **settings))


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
def test_resize_ties_are_exact(one_device, coordinates, rounding):
    half = Fraction(1, 2)
    round_off = {
        "round_prefer_floor": lambda p: math.ceil(p - half),
        "round_prefer_ceil": lambda p: math.floor(p + half),
    }
    for n, m in ((20, 6), (14, 46), (22, 10), (100, 58), (7, 21)):
        position = {
            "half_pixel": lambda i, n=n, m=m: (i + half) * n / m - half,
            "asymmetric": lambda i, n=n, m=m: Fraction(i * n, m),
            "align_corners": lambda i, n=n, m=m: Fraction(i * (n - 1), m - 1),
        }[coordinates]
        wanted = np.clip(
            [(round_off.get(rounding) or getattr(math, rounding))(position(i)) for i in range(m)], 0, n - 1
        )
        x, settings = (
            np.arange(n, dtype=np.float32),
            {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding},
        )
        for size in ({"sizes": [m]}, {"scales": np.float32([m / n])}):
            proto, feeds = build("Resize", 18, case(x, **size, **settings), "first")
            result = Model(proto, one_device).run(feeds)["out0"]
            assert ("sizes" not in size and len(result) != m) or result.tolist() == wanted.tolist(), (n, m, size)


@pytest.mark.parametrize("fed", ["first", "none"])
def test_an_older_opset_is_right_or_refused(one_device, fed):
    x = -np.ones((1, 3, 1, 3), np.float32)
    with pytest.raises(UnsupportedError, match=r"PRelu"):
        proto, feeds = build("PRelu", 6, case(x, np.float32([1, 2, 3])), fed)
        Model(proto, one_device).run(feeds)
    proto, feeds = build("Abs", 6, case(x), fed)
    assert (Model(proto, one_device).run(feeds)["out0"] == 1).all()
