"""The kernels that a discrete GPU gets, run on whatever device there is."""

import os
import re
from dataclasses import replace

import numpy as np
import pytest

import gcompute as gc
from gcompute import Conv, Model, reference
from gcompute.compiler import selection
from gcompute.kernels.gemm import Direct
from gcompute.runtime import tuning
from gcompute.runtime.program import Program
from tests import harness
from tests.harness import check, default_only, values
from tests.models import model, runtime


@pytest.fixture(params=harness.setups("discrete"))
def gpu(request, opened):
    return opened(request.param)


def tiled(names):
    return [name for name in names if name.startswith(("matrix", "tiled"))]


def ends_of_each_family(names):
    families = [[name for name in names if name.startswith(family)] for family in ("matrix", "tiled")]
    return [name for family in families for name in family[1:2] + family[-1:]]


def test_every_tile(gpu):
    x, w = values((2, 72, 9, 11), "float16"), values((136, 72, 3, 2), "float16")
    check(gpu, Conv, x, w, values((136,)), padding=1, stride=(1, 2), activation="silu", variants=tiled)
    conv = Conv()
    conv.configure(gpu.tensor(x), w)
    assert conv.variant.startswith("matrix" if gpu.info.limits.matrix_shapes else "tiled")
    assert gpu.info.limits.matrix_shapes or "GCOMPUTE_TEST_MATRICES" not in os.environ


@pytest.mark.parametrize(
    ("x", "w", "dtype", "options"),
    [
        ((1, 3, 20, 21), (10, 3, 5, 5), "float16", {"stride": 2, "padding": 2}),
        ((1, 26, 6, 7), (38, 13, 3, 3), "float16", {"groups": 2, "dilation": 2, "padding": "same"}),
        ((2, 45, 5, 6), (21, 45, 2, 1), "float16", {"tensors": [0]}),
        ((1, 32, 5, 6), (48, 16, 1, 1), "float16", {"groups": 2, "tensors": [0]}),
        ((1, 48, 6, 6), (32, 48, 3, 3), "int8", {"padding": 1, "scale": 1e-3}),
        ((1, 37, 30), (9, 37, 3), "int8", {}),
        ((1, 24, 3, 4, 5), (12, 24, 2, 2, 2), "bfloat16", {"padding": 1}),
    ],
    ids=["stem", "groups", "tensor weights", "grouped tensor weights", "int8", "ragged int8", "bfloat16 3-D"],
)
def test_tiles_take_any_convolution(gpu, x, w, dtype, options):
    check(gpu, Conv, values(x, dtype), values(w, dtype), variants=ends_of_each_family, **options)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_groups_that_share_a_long_sum_agree_on_every_run(gpu, dtype):
    x, w, conv = values((1, 700, 5, 7), dtype), values((40, 700, 3, 3), dtype), Conv()
    check(gpu, Conv, x, w, padding=1, variants=ends_of_each_family)
    source = gpu.tensor(x)
    out = conv.configure(source, w, padding=1, variant="tiled_32x32")
    assert "arrivals" in conv.program.stages[0].commands[0].pipeline.shader.source
    results = []
    for given in (x, x // 2, x, x):
        source.write(given)
        conv.run()
        results.append(out.numpy())
    assert reference.matches(results[1], reference.conv(x // 2, w, padding=1))
    assert results[0].tobytes() == results[2].tobytes() == results[3].tobytes()


def sharing_weights(names):
    return [name for name in names if name.startswith(("broadcast", "uniform", "subgroup", "packed"))]


@pytest.mark.parametrize(
    ("x", "w", "options"),
    [((1, 3, 12, 13), (10, 3, 3, 3), {"stride": 2}), ((2, 78, 9, 8), (70, 39, 2, 3), {"groups": 2, "padding": 1})],
    ids=["stem", "groups"],
)
def test_groups_that_share_weights(gpu, x, w, options):
    check(gpu, Conv, values(x, "float16"), values(w, "float16"), values(w[:1]), variants=sharing_weights, **options)


def test_float16_chains_run_only_on_request(gpu):
    x, w = gpu.tensor(values((1, 64, 40, 40), "float16")), values((64, 64, 1, 1), "float16")
    conv = Conv()
    conv.configure(x, w)
    for fast_math in (False, True):
        offered = "packed_4x2" in tuning.contenders(conv.program, fast_math)
        assert offered == (fast_math and gpu.info.limits.half_arithmetic)
    assert not conv.variant.startswith("packed")


def test_a_nan_or_an_infinite_weight_stays_where_it_is(gpu):
    x, w = np.abs(values((1, 20, 6, 6), "float16")), values((9, 20, 1, 1), "float16")
    x[0, 19, 5, 5], w[8, 19] = np.nan, np.inf
    check(gpu, Conv, x, w, variants=ends_of_each_family)


@pytest.fixture
def posing(backend):
    """Opens a device that takes the kernels of a named GPU."""
    with harness.open_device(backend) as device:

        def pose(name, kind):
            device.info = replace(device.info, name=name, kind=kind)
            return device

        yield pose


def test_the_tiles_of_a_gpu_with_few_registers(posing):
    gpu, x, w = posing("Intel Arc", "discrete"), values((2, 72, 9, 11), "float16"), values((72, 72, 3, 2), "float16")

    def reshaped(names):
        return [name for name in names if name in ("tiled_64x64", "tiled_32x32", "matrix_32x32", "matrix_128x32")]

    check(gpu, Conv, x, w, values((72,)), padding=1, variants=reshaped)
    check(
        gpu, gc.MatMul, values((2, 70, 45), "float16"), values((2, 45, 37), "float16"), tensors=[0], variants=reshaped
    )


@pytest.mark.parametrize("name", ["Mali-T860", "Mali-G52"])
def test_the_kernels_of_a_phone(posing, name):
    gpu, x = posing(name, "integrated"), values((1, 48, 47, 45), "float16")
    check(gpu, Conv, x, values((24, 48, 3, 3), "float16"), variants=default_only)
    check(gpu, gc.DepthwiseConv3x3, x, values((48, 3, 3), "float16"), stride=2, variants=default_only)
    proto, image = block("depthwise and 1x1", 27), values((1, 4, 9, 8))
    loaded = Model(proto, gpu)
    assert reference.matches(loaded.run(image)["y"], runtime(proto, {"x": image})[0])
    assert (loaded.compute(image).layers[-1].variant == "fused_broadcast_1x4") == (name == "Mali-G52")
    check(gpu, gc.Reduce, x, "mean", 1, variants=lambda names: ["tree_16", "tree_128"])
    check(gpu, gc.Softmax, values((5, 1100)), variants=default_only)
    inputs = {name: values((1, 3, 70, 22), seed=seed) for seed, name in enumerate("qkv")}
    proto = model("(float[] q, float[] k, float[] v) => (float[] y) { y = Attention(q, k, v) }", 23)
    assert reference.matches(Model(proto, gpu).run(inputs)["y"], runtime(proto, inputs)[0])


def widest_access(function):
    source = function.program.stages[0].commands[0].pipeline.shader.source
    return re.findall(r"buffer \w+ \{ (\w+) (?:x|source0|epilogue0)_data", source)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"])
def test_memory_bound_kernels_move_16_bytes_at_a_time(gpu, dtype):
    x = values((2, 16, 9, 40), dtype)
    for function, args, options in (
        (
            gc.DepthwiseConv3x3,
            [values((16, 3, 3), dtype), values((16,), "int32" if dtype == "int8" else dtype)],
            {"padding": 1},
        ),
        (gc.Pool, ["max", 2], {}),
        (gc.FillBorder, [2], {"mode": "reflect"}),
        (gc.Reduce, ["max", (2, 3)], {}),
        (gc.Reduce, ["min", 1], {"keepdims": True}),
        (gc.Arithmetic, ["max", values((2, 1, 9, 40), dtype)], {}),
    ):
        check(gpu, function, x, *args, variants=None if dtype == "float16" else default_only, **options)
        configured = function()
        configured.configure(gpu.tensor(x), *args, **options)
        windowed = dtype == "int8" and function in (gc.DepthwiseConv3x3, gc.Pool)  # which take two texels at most
        assert widest_access(configured)[0] == ("uvec2" if windowed else "uvec4"), function


def test_the_device_s_own_rounding_is_to_nearest_even(gpu):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.concatenate(
        [ties, -np.nextafter(ties, 0), np.nextafter(ties, 1e9), np.float32([65520, -1e9, np.inf, np.nan])]
    )
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16)
    np.testing.assert_array_equal(check(gpu, gc.Cast, x, "float16", expected=expected, variants=default_only), expected)


BLOCKS = {
    "depthwise and 1x1": """b = Conv<group = {c}, pads = [1, 1, 1, 1], strides = [2, 1]>(a, each, bias)
        d = Relu(b)  y = Conv(d, out)""",
    "squeeze and excite": """b = GlobalAveragePool(a)  d = Conv(b, down)  e = Relu(d)  f = Conv(e, up, bias)
        g = Sigmoid(f)  h = Mul(a, g)  y = Conv(h, out)""",
    "pooling and a classifier": "b = GlobalAveragePool(a)  d = Flatten(b)  y = MatMul(d, matrix)",
}


def block(name, c):
    weights = {"w": (c, 4, 1, 1), "each": (c, 1, 3, 3), "bias": (c,), "out": (18, c, 1, 1), "matrix": (c, 37)}
    text = f"(float[N, 4, H, W] x) => (float[] y) {{ a = Conv(x, w)  {BLOCKS[name].format(c=c)} }}"
    return model(text, down=(6, c, 1, 1), up=(c, 6, 1, 1), **weights)


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize(("shape", "c", "dtype"), [((1, 4, 7, 6), 40, "float16"), ((3, 4, 70, 50), 27, "float32")])
def test_fusions_and_their_undoing(gpu, monkeypatch, name, shape, c, dtype):
    proto, x, ran = block(name, c), values(shape), set()
    (expected,) = runtime(proto, {"x": x})
    for pick in (0, 1, -3, -2, -1):  # apart; and the first and last of the tiles, and the two without shared memory

        def chosen(problem, profile, allowed, pick=pick):
            ran.add((variant := allowed[max(pick, -len(allowed))]).name)
            return variant

        monkeypatch.setattr(selection.fused, "default", chosen)
        assert reference.error(Model(proto, gpu, dtype).run(x)["y"], expected) <= reference.TOLERANCES[dtype], ran
        gpu.guards.check()
    assert "apart" in ran and len(ran) > 1


def test_a_value_that_never_reaches_memory_is_still_guarded(gpu):
    text = "(float[1, 8, 6, 6] x) => (float[] y) { a = Conv(x, w)  b = Conv<group = 8>(a, each)  y = Conv(b, w) }"
    proto = model(text, w=(8, 8, 1, 1), each=np.full((8, 1, 3, 3), 50, np.float32))
    loaded, x = Model(proto, gpu, "float16"), values((1, 8, 6, 6))
    assert loaded.compute(x).layers[-1].variant.startswith("fused")
    assert reference.error(loaded.run(x * 3000)["y"], runtime(proto, {"x": x * 3000})[0]) < 2e-3


def test_tuning_can_undo_a_fusion(gpu, own_cache, monkeypatch):
    monkeypatch.setattr(selection.conv, "VARIANTS", [Direct(1, 1)])
    monkeypatch.setattr(selection.fused, "VARIANTS", selection.fused.VARIANTS[:2])
    monkeypatch.setattr(Program, "time", lambda program: [1 + program.stages[0].variant.startswith("fused")])
    loaded, x = Model(block("pooling and a classifier", 8), gpu), values((1, 4, 7, 7))
    assert loaded.compute(x).layers[-1].variant == "fused_pooling"
    assert loaded.tune(x)["y"] == {"apart": 1, "fused_pooling": 2}
    assert loaded.compute(x).layers[-1].variant == "apart"
