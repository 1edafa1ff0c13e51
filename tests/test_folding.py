"""Constants are folded on the host, exactly, and without ONNX Runtime."""

import math

import numpy as np
import onnx
import pytest

from gcompute import Model, UnsupportedError
from tests.harness import python
from tests.models import model


def folded(text, opset=21, **weights):
    loaded = Model(model(text, opset, **weights))
    assert loaded.network.schedule(loaded.network.outputs) == []
    return loaded.run({})["y"]


def test_only_fallback_needs_onnx_runtime(tmp_path):
    text = "(float[2] x) => (float[2] y) { p = Pow(w, w)  m = MatMul(p, v)  y = Add(m, x) }"
    onnx.save(model(text, w=np.float32([[1, 2], [3, 1]]), v=np.float32([1, 2])), tmp_path / "net.onnx")
    code = """
        import sys
        sys.modules["onnxruntime"] = None
        from gcompute import Model
        loaded = Model(sys.argv[1])
        print(loaded.values, loaded.run([1.0, 2.0])["y"])
        Model(sys.argv[1], fallback=True)
    """
    run = python(code, tmp_path / "net.onnx")
    assert run.stdout.strip() == "['y'] [10. 31.]"
    assert "this needs gcompute's 'onnxruntime' extra" in run.stderr


def test_quantising_saturates_however_large_the_value():
    x = np.float32([-3.4e38, -np.inf, -1e10, 0.5, 1.5, 1e10, np.inf])
    y = folded("() => (int8[7] y) { y = QuantizeLinear(x, s, z) }", x=x, s=np.float32(1), z=np.int8(-3))
    assert y.tolist() == [-128, -128, -128, -3, -1, 127, 127]


def test_float64_keeps_its_digits():
    assert folded("() => (double[1] y) { y = Erf(x) }", x=np.array([0.3])).tolist() == [math.erf(0.3)]
    text = '() => (double[3] y) { y = Resize<mode = "linear">(x, , , n) }'
    assert folded(text, x=np.array([1, 1 + 2e-12]), n=np.array([3])).tolist() == [1, 1 + 1e-12, 1 + 2e-12]


def test_16_bit_floats_are_summed_in_32():
    text = "() => (float16[3000] y) { y = CumSum(x, axis) }"
    assert folded(text, x=np.ones(3000, np.float16), axis=np.array(0))[-1] == 3000


@pytest.mark.parametrize("operator", ["Div", "Mod"])
def test_an_integer_divided_by_zero_is_an_error(operator):
    with pytest.raises(ValueError, match="divides an integer by zero"):
        Model(model(f"() => (int64[1] y) {{ y = {operator}(a, b) }}", a=np.array([3]), b=np.array([0]))).run({})


def test_a_mode_that_does_not_exist_is_refused_on_constants_too():
    text = '() => (float[3] y) { y = Resize<mode = "area">(x, , , n) }'
    with pytest.raises(UnsupportedError, match="mode='area' is not supported"):
        Model(model(text, x=np.float32([1, 2]), n=np.array([3]))).run({})


ONES, SQUARE = np.ones(2, np.float32), np.ones((2, 2), np.float32)


@pytest.mark.parametrize(
    ("text", "opset", "weights", "expected"),
    [
        ("CumSum(a, b)", 21, {"a": np.array([1, 1]), "b": np.array([0])}, [1, 2]),
        ("Clip(a, b, b)", 21, {"a": np.float32(3), "b": ONES[:1]}, 1),
        ("NonZero(a)", 21, {"a": np.float32(1)}, [[0]]),
        ("ReduceL2(a)", 11, {"a": np.int32([50000, 60000])}, [78102]),
        ("ReduceMean(a)", 11, {"a": np.int32([2**30] * 4)}, [2**30]),
        ("OneHot(a, b, c)", 9, {"a": np.array([-1]), "b": np.array(3), "c": np.float32([0, 1])}, [[0, 0, 0]]),
    ],
)
def test_corners_where_onnx_s_reference_differs_from_onnx_runtime(text, opset, weights, expected):
    proto = model(f"() => (float[] y) {{ y = {text} }}", opset, **weights)
    proto.graph.output[0].ClearField("type")
    assert Model(proto).run({})["y"].tolist() == expected


@pytest.mark.parametrize(
    ("text", "opset", "weights", "message"),
    [
        ("Add<broadcast = 1, axis = 0>(a, b)", 6, {"a": SQUARE, "b": ONES}, "opsets before 7"),
        ("Tile(a, b)", 21, {"a": SQUARE, "b": np.array([2])}, "do not fit"),
        ("ScatterND(a, b, c)", 21, {"a": SQUARE, "b": np.array([[1]]), "c": SQUARE[:1, :1]}, "do not fit"),
        ("QuantizeLinear<axis = 0, block_size = 1>(a, b)", 21, {"a": SQUARE.ravel(), "b": ONES.cumsum()}, "do not fit"),
        ("Cast<to = 99>(a)", 21, {"a": ONES}, "Cast 'y' has a damaged attribute"),
    ],
)
def test_a_bad_node_on_constants_is_an_error(text, opset, weights, message):
    with pytest.raises((ValueError, UnsupportedError), match=message):
        Model(model(f"() => (float[] y) {{ y = {text} }}", opset, **weights)).run({})
