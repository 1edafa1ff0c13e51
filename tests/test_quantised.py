"""Quantised models, against ONNX Runtime."""

import logging

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from gcompute import Model
from gcompute.ir.ops.convolution import ByteConvolution, Convolution
from gcompute.kernels import quantised
from tests.harness import values
from tests.models import agrees, model, steps

X = values((2, 3, 12, 10))


@pytest.mark.parametrize(("kind", "weights"), [("uint8", "uint8"), ("int8", "int8")])
def test_integer_convolutions_in_every_variant(any_device, monkeypatch, kind, weights):
    text = f"""({kind}[] x, {kind} zero) => (int32[] y) {{
        y = ConvInteger<group = 2, pads = [1, 2, 0, 1], strides = [2, 1]>(x, w, zero, w_zero) }}"""
    proto = model(text, w=values((22, 7, 3, 2), weights), w_zero=np.array(5, weights))
    for variant in quantised.VARIANTS if kind == "uint8" else quantised.VARIANTS[1:2]:
        monkeypatch.setattr(quantised, "default", lambda *_, variant=variant: variant)
        agrees(proto, any_device, {"x": values((2, 14, 7, 5), kind), "zero": np.array(113, kind)})


def test_zero_points_for_each_row_and_column(device):
    a, b, rows, columns = values((5, 70), "uint8"), values((70, 9), "int8"), values((5,), "uint8"), values((9,), "int8")
    proto = model(
        "(uint8[] a) => (int32[] y) { y = MatMulInteger(a, b, rows, columns) }", b=b, rows=rows, columns=columns
    )
    assert (Model(proto, device).run(a)["y"] == (a.astype(int) - rows[:, None]) @ (b.astype(int) - columns)).all()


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


@pytest.mark.parametrize(("dtype", "share"), [(np.int8, 0.3), (ml_dtypes.int4, 0.17), (ml_dtypes.uint4, 0.17)])
def test_blocked_weights_stay_small(plain_device, dtype, share):
    text = """(float[3, 250] x) => (float[] y) { w = DequantizeLinear<axis = 0, block_size = 64>(q, scale, zero)
        y = MatMul(x, w) }"""
    q, zero = (np.random.default_rng(0).integers(0, 8, shape).astype(dtype) for shape in ((250, 101), (4, 101)))
    proto = model(text, 21, q=q, scale=(4, 101), zero=zero)
    proto.ir_version = 10
    loaded = agrees(proto, plain_device, values((3, 250)))
    constants = {view.storage for step in steps(loaded, values((3, 250))) for view in step.reads if view.is_constant}
    assert sum(storage.nbytes for storage in constants) < share * 4 * q.size


@pytest.mark.parametrize("zeros", ["", ", zeros"])
def test_products_with_four_bit_weights(plain_device, zeros):
    text = f"""(float[] x) => (float[] y) {{
        y = com.microsoft.MatMulNBits<K = 90, N = 7, bits = 4, block_size = 32>(x, q, scales{zeros}) }}"""
    agrees(
        model(text, q=values((7, 3, 16), "uint8"), scales=(7, 3), zeros=values((7, 2), "uint8")),
        plain_device,
        values((2, 5, 90)),
    )


def test_weights_are_dequantised_one_at_a_time(plain_device):
    unpacking = "  ".join(f"w{i} = DequantizeLinear(q{i}, scale)" for i in range(8))
    products = "  ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(8))
    weights = {f"q{i}": values((128, 128), "int8", seed=i) for i in range(8)}
    proto = model(
        f"(float[1, 128] x0) => (float[] x8) {{ {unpacking}  {products} }}", scale=np.float32(1e-3), **weights
    )
    assert agrees(proto, plain_device, values((1, 128))).compute(values((1, 128))).activation_bytes < 5 * 128 * 128
