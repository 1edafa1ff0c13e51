"""Products of floats with quantised weights, which stay as small as they are stored."""

import ml_dtypes
import numpy as np
import pytest

from gcompute import Model, reference
from gcompute.ir.ops import BlockedProduct
from gcompute.kernels import blocked
from tests.harness import values
from tests.models import agrees, each_variant, model, steps

ONE_OF_EACH_KIND = "tiled_32x64", "matrix_64x32", "tiled_64x64", "vector_4x8", "simd_1x8", "vector_1x1"


def n_bits(bits=4, depth=90, block=32, filters=37, zeros=None, dtype="float32"):
    """The model, and its weights as floats."""
    blocks, rng = -(-depth // block), np.random.default_rng(0)
    integers, zero = rng.integers(0, 2**bits, (filters, blocks * block)), rng.integers(0, 2**bits, (filters, blocks))

    def packed(rows):
        rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % (8 // bits))))
        return (rows.reshape(filters, -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)

    weights = {"q": packed(integers).reshape(filters, blocks, -1), "scales": values(zero.shape, dtype) / 2**bits}
    zero = {None: np.full_like(zero, 2 ** (bits - 1)), "packed": zero, "floats": zero + 0.25}[zeros]
    if zeros:
        weights["zeros"] = packed(zero) if zeros == "packed" else zero.astype(dtype)
    kind = "float" if dtype == "float32" else dtype
    text = f"""({kind}[] x) => ({kind}[] y) {{ y = com.microsoft.MatMulNBits<K = {depth}, N = {filters}, bits = {bits},
        block_size = {block}>(x, {", ".join(weights)}) }}"""
    real = (integers.reshape(filters, blocks, block) - zero[..., None]) * weights["scales"][..., None].astype(float)
    return model(text, **weights), real.reshape(filters, -1)[:, :depth].T


def multiplies(device, proto, w, rows=(2, 5), dtype="float32"):
    x, loaded = values((*rows, len(w)), dtype), Model(proto, device)
    assert reference.matches(loaded.run(x)["y"], x.astype(float) @ w)
    device.guards.check()
    return loaded, x


def test_every_variant(any_device, monkeypatch):
    for _ in each_variant(monkeypatch, blocked):
        multiplies(any_device, *n_bits(zeros="packed"))


@pytest.mark.parametrize(
    "options",
    [
        {"bits": 2, "depth": 200, "block": 16},
        {"bits": 8, "depth": 128, "block": 64, "zeros": "floats"},
        {"depth": 24, "zeros": "packed", "dtype": "float16"},
    ],
)
def test_other_widths_and_zero_points(plain_device, monkeypatch, options):
    for _ in each_variant(monkeypatch, blocked, ONE_OF_EACH_KIND):
        multiplies(plain_device, *n_bits(**options), dtype=options.get("dtype", "float32"))


@pytest.mark.parametrize("zeros", [None, "packed"])
def test_the_file_s_layout_is_onnx_runtime_s(plain_device, zeros):
    agrees(n_bits(zeros=zeros)[0], plain_device, values((90,))[None])


def test_weights_larger_than_a_binding(opened, backend):
    multiplies(opened(f"{backend}-tiny"), *n_bits(depth=1100, filters=9, zeros="packed"), rows=(1,))


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("kind", ["", "-discrete"])
def test_nothing_is_expanded(opened, backend, kind, rows):
    loaded, x = multiplies(opened(backend + kind), *n_bits(depth=512, filters=256), rows=(rows,))
    plan = loaded.compute(x)
    assert plan.activation_bytes < 3 * x.nbytes + 4096
    assert (
        sum(op.nbytes for op in plan.program.ops if isinstance(op, BlockedProduct)) <= 512 * 256 * 5 / 8 + 2 * x.nbytes
    )


def test_weights_that_are_inputs(plain_device):
    text = """(float[] x, uint8[] q) => (float[] y) {
        y = com.microsoft.MatMulNBits<K = 90, N = 7, bits = 4, block_size = 32>(x, q, scales, zeros) }"""
    proto = model(text, scales=(7, 3), zeros=values((7, 2), "uint8"))
    agrees(proto, plain_device, {"x": values((2, 5, 90)), "q": values((7, 3, 16), "uint8")})


def test_sizes_that_do_not_fit(plain_device):
    with pytest.raises(ValueError, match="do not fit K = 90"):
        Model(n_bits()[0], plain_device).run(values((2, 91)))


@pytest.mark.parametrize(
    ("dtype", "attributes", "parameters", "product", "is_blocked"),
    [
        (np.int8, "<axis = 0, block_size = 64>", (4, 101), "MatMul(x, w)", True),
        (ml_dtypes.int4, "<axis = 0, block_size = 64>", (4, 101), "MatMul(x, w)", True),
        (ml_dtypes.uint4, "<axis = 1, block_size = 64>", (101, 4), "Gemm<transB = 1, alpha = 2.0>(x, w, b)", True),
        (np.uint8, "<axis = 0>", (101,), "Gemm<transB = 1>(x, w)", True),
        (np.int8, "<axis = -1>", (101,), "MatMul(x, w)", True),
        (np.int8, "", (), "MatMul(x, w)", True),
        (np.int8, "<axis = 0>", (250,), "MatMul(x, w)", False),
        (np.int8, "<axis = 0, block_size = 50>", (5, 101), "MatMul(x, w)", False),
        (np.int8, "<axis = 1, block_size = 32>", (250, 4), "MatMul(x, w)", False),
    ],
)
def test_dequantised_weights(plain_device, dtype, attributes, parameters, product, is_blocked):
    text = f"(float[3, 250] x) => (float[] y) {{ w = DequantizeLinear{attributes}(q, scale, zero)  y = {product} }}"
    low = -8 if "uint" not in np.dtype(dtype).name else 0
    shapes = (101, 250) if "transB" in product else (250, 101), parameters
    q, zero = (np.asarray(np.random.default_rng(0).integers(low, 8, shape)).astype(dtype) for shape in shapes)
    proto = model(text, 21, q=q, scale=np.asarray(values(parameters)), zero=zero, b=(101,))
    proto.ir_version, x = 10, values((3, 250))
    loaded = agrees(proto, plain_device, x)
    assert any(isinstance(step, BlockedProduct) for step in steps(loaded, x)) == is_blocked
    constants = {view.storage for step in steps(loaded, x) for view in step.reads if view.is_constant}
    assert sum(storage.nbytes for storage in constants) < (0.7 if "int4" in np.dtype(dtype).name else 1.25) * q.size


def test_other_weights_are_dequantised_one_at_a_time(plain_device):
    unpacking = "  ".join(f"w{i} = DequantizeLinear<axis = 0>(q{i}, scale)" for i in range(8))
    products = "  ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(8))
    weights = {f"q{i}": values((128, 128), "int8", seed=i) for i in range(8)}
    text = f"(float[1, 128] x0) => (float[] x8) {{ {unpacking}  {products} }}"
    proto = model(text, scale=values((128,)) / 1000, **weights)
    assert agrees(proto, plain_device, values((1, 128))).compute(values((1, 128))).activation_bytes < 5 * 128 * 128
