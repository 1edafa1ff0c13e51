"""Quantised models, against ONNX Runtime."""

import logging

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from gcompute import Model
from gcompute.ir.ops import ByteConvolution, Convolution, Reduction
from gcompute.kernels import quantised
from tests.harness import values
from tests.models import agrees, each_variant, model, steps

X = values((2, 3, 12, 10))


@pytest.mark.parametrize(("kind", "weights"), [("uint8", "uint8"), ("int8", "int8")])
def test_integer_convolutions_in_every_variant(any_device, monkeypatch, kind, weights):
    text = f"""({kind}[] x, {kind} zero) => (int32[] y) {{
        y = ConvInteger<group = 2, pads = [1, 2, 0, 1], strides = [2, 1]>(x, w, zero, w_zero) }}"""
    proto = model(text, w=values((22, 7, 3, 2), weights), w_zero=np.array(5, weights))
    inputs = {"x": values((2, 14, 7, 5), kind), "zero": np.array(113, kind)}
    for _ in each_variant(
        monkeypatch, quantised, None if kind == "uint8" else ("bytes_4x2", "tiled_32x32", "in_floats")
    ):
        agrees(proto, any_device, inputs)


@pytest.mark.parametrize("pads", [0, 1])
def test_deep_integer_convolutions_are_exact(opened, backend, monkeypatch, pads):
    """Their sums are far past 2^24, and their pixels are whole 16-byte units."""
    text = f"(uint8[] x) => (int32[] y) {{ y = ConvInteger<pads = [{pads}, {pads}, 0, 0]>(x, w, zero) }}"
    proto = model(text, w=values((9, 320, 3, 3), "int8") & 63 | 49, zero=np.uint8(3))
    for _ in each_variant(monkeypatch, quantised, ("tiled_16x16", "split_sum", "in_floats")):
        agrees(proto, opened(f"{backend}-discrete"), values((1, 320, 4, 5), "uint8") | 0xC1, fast_math=True)


def test_zero_points_for_each_row_and_column(device, monkeypatch):
    a, b, rows, columns = values((5, 70), "uint8"), values((70, 9), "int8"), values((5,), "uint8"), values((9,), "int8")
    proto = model(
        "(uint8[] a) => (int32[] y) { y = MatMulInteger(a, b, rows, columns) }", b=b, rows=rows, columns=columns
    )
    for _ in each_variant(
        monkeypatch, quantised, ("bytes_4x2", "tiled_32x32", "vector_1x8", "vector_4x8", "in_floats")
    ):
        assert (Model(proto, device).run(a)["y"] == (a.astype(int) - rows[:, None]) @ (b.astype(int) - columns)).all()


@pytest.mark.parametrize("shape", [(), (7,), (3, 5, 6), (2, 7, 9, 11), (300, 1001)])
def test_dynamic_quantisation_reads_its_input_twice_in_all(any_device, shape):
    text = "(float[] x) => (uint8[] y, float[] scale, uint8[] zero) { y, scale, zero = DynamicQuantizeLinear(x) }"
    x = np.asarray(values(shape))
    loaded = agrees(model(text), any_device, x, np.asarray(abs(x) + 1), np.asarray(-abs(x)), tolerance=0)
    assert sum(isinstance(step, Reduction) for step in steps(loaded, x)) == 1


def test_a_dynamically_quantised_product_takes_three_dispatches(opened, backend):
    text = """(float[] x) => (float[] y) { q, scale, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, zero)
        real = Cast<to = 1>(sums)  both = Mul(scale, w_scale)  scaled = Mul(real, both)  y = Add(scaled, b) }"""
    x = values((18, 64))
    proto = model(text, w=values((64, 32), "int8") // 2, w_scale=(32,), b=(32,))  # ONNX Runtime saturates larger ones
    loaded = agrees(proto, opened(f"{backend}-discrete"), x)
    assert sum(len(stage.commands) for stage in loaded.stages(x) if stage.name) == 3


def network():
    text = """(float[2, 3, 12, 10] x) => (float[2, 5] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  gate = Sigmoid(a)  b = Mul(a, gate)
        c = Conv<group = 8, pads = [1, 1, 1, 1]>(b, w2)  d = LeakyRelu(c)  e = Add(d, b)  f = Concat<axis = 1>(e, b)
        g = MaxPool<kernel_shape = [2, 2]>(f)  h = AveragePool<kernel_shape = [3, 3]>(g)  i = GlobalAveragePool(h)
        j = Flatten(i)  k = Gemm<transB = 1>(j, w3, b3)  l = MatMul(k, w4)  y = Softmax(l) }"""
    return model(text, w1=(8, 3, 3, 3), b1=(8,), w2=(8, 1, 3, 3), w3=(6, 16), b3=(6,), w4=(6, 5))


class OneBatch(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [{"x": X}]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_what_the_quantiser_writes_runs_in_integers(plain_device, tmp_path, caplog, form, per_channel):
    caplog.set_level(logging.ERROR)
    path, options = tmp_path / "small.onnx", {"per_channel": per_channel, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(network(), path, **options)
    else:
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            network(), path, OneBatch(), quantization.QuantFormat[form], activation_type=unsigned, **options
        )
    loaded = agrees(onnx.load(path), plain_device, X)
    assert [type(step) for step in steps(loaded, X) if isinstance(step, Convolution)] == [ByteConvolution] * 3
