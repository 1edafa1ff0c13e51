"""Whole models, against ONNX Runtime."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from gcompute import Model, UnsupportedError, reference
from gcompute.onnx import backend as onnx_backend
from tests import harness
from tests.harness import values
from tests.models import classifier, model, runtime


def agrees(proto, device, x, dtype=None, tolerance=1e-4):
    loaded = Model(proto, device, dtype)
    inputs = dict.fromkeys(loaded.inputs, x)
    for result, expected in zip(loaded.run(inputs).values(), runtime(proto, inputs), strict=True):
        assert result.dtype == expected.dtype
        assert reference.error(result, expected) <= tolerance
    return loaded


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-4), ("float16", 2e-3), ("bfloat16", 1.6e-2)])
@pytest.mark.parametrize("setup", harness.setups("", "minimum", "tiny", "discrete"))
def test_a_classifier(opened, setup, dtype, tolerance):
    agrees(classifier(), opened(setup), values((2, 3, 21, 18)), dtype, tolerance)
    opened(setup).guards.check()


NETWORKS = {
    "encoder and decoder": """{
        a = Conv<pads = [1, 1, 1, 1]>(x, w)  b = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
        c = Resize<mode = "linear">(b, "", twice)  d = ConvTranspose<strides = [2, 2]>(b, up)
        e = Concat<axis = 1>(c, a, d)  f = Softmax<axis = 1>(e)  y = ReduceMax<axes = [2]>(f) }""",
    "channel shuffle": """{
        a = Conv(x, w)  b, c = Split<axis = 1>(a)  d = Tanh(c)  e = Concat<axis = 1>(b, d)
        f = Reshape(e, grouped)  g = Transpose<perm = [0, 2, 1, 3]>(f)  h = Reshape(g, plain)  y = Conv(h, up) }""",
    "pixel shuffle": """{
        a = Conv(x, wide)  b = LeakyRelu(a)  c = DepthToSpace<blocksize = 2, mode = "CRD">(b)  y = Sigmoid(c) }""",
    "channels last": """{
        a = Transpose<perm = [0, 2, 3, 1]>(x)  b = MatMul(a, matrix)  c = Erf(b)  d = Mul(b, c)
        e = Transpose<perm = [0, 3, 1, 2]>(d)  y = Conv(e, up) }""",
    "a value and its own transpose": "{ a = Conv(x, w)  b = Transpose<perm = [0, 1, 3, 2]>(a)  y = Sub(a, b) }",
    "many operands": """{
        a = Neg(x)  b = Slice(x, last, first, three, last)  c = Transpose<perm = [0, 1, 3, 2]>(b)
        d = Conv(x, mix)  y = Sum(x, a, b, c, d, d) }""",
    "a scale on grouped filters": """{
        a = Conv<group = 3>(x, each)  b = Mul(a, scale)  c = Sub(scale, b)  y = Mul(c, b) }""",
}


@pytest.mark.parametrize("name", NETWORKS)
def test_networks(device, name):
    shapes = {
        "w": (6, 3, 3, 3),
        "up": (6, 6, 2, 2),
        "wide": (12, 3, 1, 1),
        "matrix": (3, 6),
        "mix": (3, 3, 1, 1),
        "each": (6, 1, 2, 2),
    }
    numbers = {"grouped": [1, 2, 3, -1], "plain": [1, 6, 6, 6], "last": [-1], "first": [-99], "three": [3]}
    constants = (
        shapes
        | {key: np.array(value) for key, value in numbers.items()}
        | {"twice": np.array([1, 1, 2, 2], np.float32)}
    )
    agrees(
        model(f"(float[1, 3, 8, 8] x) => (float[] y) {NETWORKS[name]}", 13, scale=(6, 1, 1), **constants),
        device,
        values((1, 3, 8, 8)),
    )


def test_old_opsets(plain_device):
    text = """(float[1, 3, 8, 8] x) => (float[] y) {
        a = Pad<pads = [0, 0, 1, 0, 0, 0, -2, 3], value = 1.5>(x)  b = Clip<min = -1.0>(a)  c = Upsample(b, scales)
        d = Slice<starts = [1], ends = [99], axes = [3]>(c)  e = Softmax<axis = 2>(d)  y = Unsqueeze<axes = [1]>(e) }"""
    agrees(model(text, 9, scales=np.array([1, 1, 1.5, 2], np.float32)), plain_device, values((1, 3, 8, 8)))


def test_a_byte_picture_in_and_indices_out(plain_device):
    text = """(uint8[1, 6, 7, 3] x) => (int64[] y) {
        a = Cast<to = 1>(x)  b = Transpose<perm = [0, 3, 1, 2]>(a)  c = Conv(b, w)  y = ArgMax<axis = 1>(c) }"""
    agrees(model(text, w=(5, 3, 1, 1)), plain_device, values((1, 6, 7, 3), "int8").view(np.uint8))


def test_any_value_by_name(plain_device):
    proto, x = classifier(), values((1, 3, 9, 9))
    loaded = Model(proto, plain_device)
    names = [*loaded.values[:-1], "shape"]
    for (name, result), expected in zip(loaded.run(x, names).items(), runtime(proto, {"image": x}, names), strict=True):
        assert reference.error(result, expected) < 1e-4, name
    np.testing.assert_array_equal(loaded.run(x, "image")["image"], x)


def test_integer_inputs_are_part_of_the_plan(plain_device):
    loaded = Model(
        model("(float[2, 3] x, int64[1] axes) => (float[] y) { y = ReduceSum<keepdims = 0>(x, axes) }"), plain_device
    )
    assert [loaded.run({"x": np.ones((2, 3)), "axes": [axis]})["y"].tolist() for axis in (0, 1, 0)] == [
        [2] * 3,
        [3] * 2,
        [2] * 3,
    ]


@pytest.mark.parametrize("gain", [1e6, 1e-9])
def test_float16_keeps_what_needs_the_range(device, gain):
    text = """(float[1, 4, 6, 6] x) => (float[] y) {
        a = Conv(x, w1)  b = Conv(a, w2)  c = Conv(b, w3)  d = Conv(c, w2)  y = Tanh(d) }"""
    w = values((4, 4, 1, 1)) / 3
    loaded = agrees(model(text, w1=w * gain, w2=w, w3=w / gain), device, values((1, 4, 6, 6)), "float16", 2e-3)
    tensors = loaded.compute(values((1, 4, 6, 6)), ["a", "b", "c"]).tensors
    assert [tensor.dtype.name for tensor in tensors.values()] == ["float32", "float32", "float16"]


def test_float16_notices_a_later_input_that_overflows(plain_device):
    proto = model("(float[1, 4, 6, 6] x) => (float[] y) { a = Conv(x, w)  y = Conv(a, w) }", w=(4, 4, 1, 1))
    loaded = agrees(proto, plain_device, values((1, 4, 6, 6)), "float16", 2e-3)
    x = values((1, 4, 6, 6)) * 1e7
    assert reference.error(loaded.run(x)["y"], runtime(proto, {"x": x})[0]) < 2e-3


def test_a_float16_file_runs_in_float16(plain_device):
    w = values((4, 4, 1, 1), "float16")
    loaded = agrees(
        model("(float16[1, 4, 6, 6] x) => (float16[] y) { a = Conv(x, w)  y = Conv(a, w) }", w=w),
        plain_device,
        values((1, 4, 6, 6), "float16"),
        None,
        2e-3,
    )
    assert loaded.compute(np.ones((1, 4, 6, 6)), ["a"]).tensors["a"].dtype == np.float16


@pytest.mark.large
def test_1080p_through_32_channels(device):
    text = """(float[1, 3, H, W] x) => (float[] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1)  b = Relu(a)  y = Conv<pads = [1, 1, 1, 1]>(b, w2) }"""
    agrees(model(text, w1=(32, 3, 3, 3), w2=(3, 32, 3, 3)), device, values((1, 3, 1080, 1920)))


def test_threads_and_spawned_processes(plain_device, monkeypatch):
    monkeypatch.delenv("VK_INSTANCE_LAYERS")
    loaded, images = Model(classifier(), plain_device), [values((1, 3, 9, 9), seed=seed) for seed in range(4)]
    expected = [loaded.run(image)["scores"] for image in images]
    for pool in (ThreadPoolExecutor(4), ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))):
        with pool:
            np.testing.assert_allclose([result["scores"] for result in pool.map(loaded.run, images)], expected, 1e-6)


def test_the_backend_runs_a_lone_node():
    assert onnx_backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [np.ones(2, np.float32)])[0].tolist() == [
        -1,
        -1,
    ]
    assert not onnx_backend.is_compatible(model("(float[2] x) => (float[2] y) { y = RandomNormalLike(x) }"))


@pytest.mark.parametrize(
    ("inputs", "error", "words"),
    [
        ({"picture": np.ones((1, 3, 8, 8))}, ValueError, r"named \['image'\]; got \['picture'\]"),
        (np.ones((1, 8, 8, 3)), ValueError, r"input 'image' must have shape \('N', 3, 'H', 'W'\)"),
        (np.ones((1, 3, 8, 8), np.uint8), TypeError, "input 'image' must have dtype float32; got uint8"),
        (np.ones((1, 3, 1, 1)), ValueError, "Conv 'stem' fails for inputs of shapes"),
    ],
)
def test_wrong_inputs_are_named(inputs, error, words):
    with pytest.raises(error, match=words):
        Model(classifier()).run(inputs)


def test_what_is_too_large_or_too_new_is_refused_at_once():
    with pytest.raises(UnsupportedError, match="too large"):
        Model(classifier()).run(np.broadcast_to(1.0, (1, 3, 50_000, 50_000)))
    text = "(float[2] x) => (float[2] y) { r = Range(one, far, one)  m = ReduceMax(r)  y = Add(m, x) }"
    with pytest.raises(UnsupportedError, match=r"Range 'r'.*too large"):
        Model(model(text, one=np.float32(1), far=np.float32(1e11))).run(np.ones(2))
    with pytest.raises(UnsupportedError, match="too large"):
        Model(model("(float[1, 3, 12000, 12000] x) => (float[] y) { y = Relu(x) }"))
    row = np.ones((1, 30_000), np.float32)
    for op in ("Add", "Pow", "MatMul"):  # folded in NumPy, and by ONNX's reference
        text = f"(float[2] x) => (float[2] y) {{ r = {op}(column, row)  m = ReduceMax(r)  y = Add(m, x) }}"
        with pytest.raises(UnsupportedError, match=rf"{op} 'r'.*too large"):
            Model(model(text, row=row, column=row.T.copy())).run(np.ones(2))
    with pytest.raises(UnsupportedError, match="opset 999"):
        Model(model("(float[2] x) => (float[2] y) { y = Relu(x) }", 999))
