"""What only a GPU would get wrong, on a software driver that has been made to behave like one.

`make gpu-like` runs all the function, operator and node tests so, and every matrix variant at every maker's shapes.
"""

import re
from itertools import product

import numpy as np
import pytest

import gcompute as gc
from gcompute import Model
from gcompute.compiler import selection
from gcompute.kernels import blocked, matrix_gemm, quantised, templates
from gcompute.kernels.gemm import Direct
from gcompute.passes.ops import exactness
from tests import gpu_like, harness, test_blocked_weights
from tests.harness import check, default_only, values
from tests.models import agrees, each_variant, model
from tests.test_attention import qkv
from tests.test_blocked_weights import n_bits
from tests.test_gpu_kernels import block

VULKAN = [name for name in harness.BACKENDS if name.startswith("vulkan")]
COUNTS = np.arange(1, 201, dtype=np.float32)


@pytest.fixture(params=[*harness.BACKENDS, *(f"{name} like a GPU" for name in VULKAN)])
def gpu(request, opened):
    return opened(request.param.split()[0], like_gpu="like" in request.param)


@pytest.fixture(params=VULKAN)
def fresh(request):
    """One that has compiled nothing yet."""
    with harness.open_device(f"{request.param}-discrete", like_gpu=True) as device:
        yield device


@pytest.fixture
def more_shared_memory(capfd):
    """A GPU has more than lavapipe states, and lavapipe does too. That alone may the validation layer report."""
    yield
    assert set(re.findall(r"Validation Error: \[ (\S+)", capfd.readouterr().out)) <= {
        "VUID-RuntimeSpirv-Workgroup-06530"
    }


def plant(monkeypatch, right, wrong):
    render = templates.render
    monkeypatch.setattr(templates, "render", lambda *arguments: render(*arguments).replace(right, wrong))


def test_quotients_and_roots_are_rounded_correctly(gpu):
    a, b = np.random.default_rng(0).integers(0, 2**32, (2, 1 << 16), np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        subnormal = (np.abs([a, b, a / b]) < np.finfo(np.float32).tiny).any(0)
        special = np.meshgrid(*[np.float32([0, -0.0, 1, -3, np.inf, -np.inf, np.nan])] * 2)
        a, b = (np.concatenate([x[~subnormal], more.ravel()]) for x, more in zip((a, b), special, strict=True))
        quotient, root = a / b, np.sqrt(a)
    found = check(gpu, gc.Arithmetic, a, "div", b, tensors=[1], expected=quotient, variants=default_only)
    np.testing.assert_array_equal(found, quotient)
    np.testing.assert_array_equal(check(gpu, gc.Activate, a, "sqrt", expected=root, variants=default_only), root)


DECISIONS = {
    "a quotient, compared": "a = Identity(x)  b = Div(a, x)  c = GreaterOrEqual(b, one)  y = Cast<to = 6>(c)",
    "a root, truncated": "a = Mul(x, x)  b = Sqrt(a)  y = Cast<to = 6>(b)",
    "a multiply-add, floored": "a = Mul(x, tenth)  b = Sub(a, one)  c = Floor(b)  d = Sub(b, c)  e = Sign(d)"
    "  y = Cast<to = 6>(e)",
    "a mean, truncated": "a = Expand(x, rows)  b = ReduceMean(a, first)  y = Cast<to = 6>(b)",
    "a quotient, rounded": "a = Mul(x, seven)  b = Div(a, fourteen)  c = Round(b)  y = Cast<to = 6>(c)",
    "quotients, ranked": "a = Identity(x)  b = Div(a, x)  c = ArgMin(b)  y = Cast<to = 6>(c)",
}


def decides_as_onnx_runtime(device, name):
    numbers = {"one": 1, "tenth": 0.1, "seven": 7, "fourteen": 14}
    weights = {key: np.float32(value) for key, value in numbers.items()}
    weights |= {"rows": np.array([41, 1]), "first": np.array([0])}
    agrees(model(f"(float[N] x) => (int32[] y) {{ {DECISIONS[name]} }}", **weights), device, COUNTS)


@pytest.mark.parametrize("name", DECISIONS)
def test_the_last_bit_decides_nothing(gpu, name):
    decides_as_onnx_runtime(gpu, name)


@pytest.mark.parametrize("name", ["a quotient, compared", "a root, truncated", "a multiply-add, floored"])
def test_plain_arithmetic_would_be_caught(fresh, monkeypatch, name):
    monkeypatch.setattr(exactness, "with_exact_arithmetic", list)
    with pytest.raises(AssertionError, match="not equal"):
        decides_as_onnx_runtime(fresh, name)


def test_quantising_within_a_few_steps_of_a_tie(gpu):
    rng, count = np.random.default_rng(0), 50_000
    scale = np.where(rng.random(count) < 0.1, 2.0 ** rng.integers(-9, 5, count), np.exp(rng.uniform(-12, 8, count)))
    scale, ties = scale.astype(np.float32), (rng.integers(-30_000, 30_000, count) >> rng.integers(0, 16, count)) + 0.5
    x = ((ties * scale).astype(np.float32).view(np.int32) + rng.integers(-4, 5, count, np.int32)).view(np.float32)
    proto = model("(float[N] x, float[N] s, int16[N] z) => (int16[N] y) { y = QuantizeLinear<axis = 0>(x, s, z) }", 21)
    found = Model(proto, gpu).run({"x": x, "s": scale, "z": np.zeros(count, np.int16)})["y"]
    assert (found == np.rint(x / scale)).all()


def test_dynamic_quantisation(gpu):
    proto = model(
        "(float[N] x) => (uint8[] y, float[] scale, uint8[] zero) { y, scale, zero = DynamicQuantizeLinear(x) }"
    )
    agrees(proto, gpu, *(np.linspace(-3, top, 256, dtype=np.float32) for top in (3, 5, 0.7)), tolerance=0)


@pytest.mark.parametrize("mode", ["half_pixel", "output_half_pixel"])
def test_regions_whose_bins_are_whole_pixels(gpu, mode):
    text = f"""(float[] x, float[] regions, int64[] pictures) => (float[] y) {{ y = RoiAlign<output_height = 7,
        output_width = 7, sampling_ratio = 0, coordinate_transformation_mode = "{mode}">(x, regions, pictures) }}"""
    regions = np.float32([[2, 3, 2 + side, 3 + side] for side in range(7, 64, 7)])
    agrees(model(text), gpu, {"x": values((1, 4, 64, 64)), "regions": regions, "pictures": np.zeros(9, int)})


def suppresses_as_onnx_runtime(device):
    """Each pair of boxes overlaps by just the threshold, or by a little more."""
    text = "(float[] boxes, float[] scores) => (int64[] y) { y = NonMaxSuppression(boxes, scores, most, overlap) }"
    boxes = [[0, 9 * n, n * share, 9 * n + 1] for n in range(1, 301) for share in (10, 3 + (n % 5 == 0))]
    inputs = {"boxes": np.float32([boxes]), "scores": -np.arange(600, dtype=np.float32)[None, None]}
    agrees(model(text, most=np.array([600]), overlap=np.float32([0.3])), device, inputs)


def test_an_overlap_at_the_threshold_suppresses_nothing(gpu):
    suppresses_as_onnx_runtime(gpu)


def test_a_race_in_suppression_would_be_caught(fresh, monkeypatch):
    plant(monkeypatch, "count++;", "count++; if (thread == other) living[other] = 1;")
    with pytest.raises(AssertionError, match="a race at living"):
        suppresses_as_onnx_runtime(fresh)


def test_a_missing_barrier_would_be_caught(fresh, monkeypatch):
    plant(monkeypatch, "\nbarrier();\ncentre =", "\ncentre =")
    softmax = gc.Softmax()
    softmax.configure(fresh.tensor(values((3, 100))), variant="tree_16")
    softmax.run()
    with pytest.raises(AssertionError, match="a race at partial"):
        fresh.guards.check()


def test_a_stray_read_would_be_caught(fresh, monkeypatch):
    plant(monkeypatch, "epilogue0_data[i]", "epilogue0_data[i + 0 * int(epilogue0_data[i + 1].x)]")
    with pytest.raises(AssertionError, match=r"a stray access at epilogue0_data\[16\]"):
        check(fresh, gc.Activate, values((64,)), "neg", variants=default_only)


def test_trusting_comparisons_with_nan_would_be_caught(fresh, monkeypatch):
    plant(monkeypatch, " & ivec4(not(is_nan(a)))", "")
    proto = model("(float[N] x) => (bool[] y) { y = Less(x, one) }", one=np.float32(1))
    assert Model(proto, fresh).run(np.float32([np.nan, 2]))["y"].tolist() == [True, False]


def test_kernels_that_share_memory(fresh):
    x = values((2, 24, 9, 11))
    check(fresh, gc.Conv, x, values((20, 24, 3, 3)), padding=1, variants=lambda names: ["tiled_32x32"])
    check(fresh, gc.Reduce, x, "max", (2, 3), variants=lambda names: ["tree_16", "subgroup"])
    check(fresh, gc.LayerNorm, values((3, 700)), variants=lambda names: ["tree_16"])
    check(fresh, gc.MatMul, values((3, 90)), values((90, 37)), variants=lambda names: ["vector_4x8"])
    check(fresh, gc.Attention, *qkv(40, 75, 6, 10), causal=True, variants=default_only)


def matrix_cases():
    if not harness.ALL_LIKE_GPUS:
        return [("NVIDIA", "int8", "matrix_32x32"), ("AMD", "bfloat16", "matrix_16x32")]
    dtypes, names = ("float16", "bfloat16", "int8"), [variant.name for variant in matrix_gemm.VARIANTS]
    return [(maker, dtype, name) for maker in gpu_like.matrices.MAKERS for dtype in dtypes for name in names]


def multiplies(device, maker, dtype, name):
    gpu_like.pose_with_matrices(device, maker)
    for channels, filters, tensors in ((48, 40, []), (45, 37, [0])):
        x, w, conv = values((1, channels, 5, 7), dtype), values((filters, channels, 2, 1), dtype), gc.Conv()
        given = harness.poisoned(device, w) if tensors else w
        try:
            out = conv.configure(harness.poisoned(device, x), given, padding=1, variant=name)
        except gc.UnsupportedError:
            assert tensors and (maker, dtype) == ("Intel Alchemist", "int8"), "only its rows are under 16 bytes"
            continue
        conv.run()
        device.guards.check()
        assert gc.reference.matches(out.numpy(), gc.reference.conv(x, w, padding=1))


@pytest.mark.parametrize(("maker", "dtype", "name"), matrix_cases())
def test_matrices_of_a_real_shape(fresh, more_shared_memory, maker, dtype, name):
    multiplies(fresh, maker, dtype, name)


@pytest.mark.parametrize("maker", gpu_like.matrices.MAKERS if harness.ALL_LIKE_GPUS else ["NVIDIA"])
def test_attention_on_matrices_of_a_real_shape(fresh, more_shared_memory, maker):
    gpu_like.pose_with_matrices(fresh, maker)
    for dtype, name in [("float16", "matrix_32x32"), ("bfloat16", "matrix_64x32")][: 1 + harness.ALL_LIKE_GPUS]:
        q, k, v = qkv(70, 75, 18, 21, heads=1, groups=1, dtype=dtype)
        check(fresh, gc.Attention, q, k, v, causal=True, variants=lambda _, name=name: [name])


@pytest.mark.parametrize("maker", gpu_like.matrices.MAKERS if harness.ALL_LIKE_GPUS else ["NVIDIA"])
def test_quantised_weights_on_matrices_of_a_real_shape(fresh, more_shared_memory, monkeypatch, maker):
    gpu_like.pose_with_matrices(fresh, maker)
    names = [variant.name for variant in matrix_gemm.VARIANTS] if harness.ALL_LIKE_GPUS else ["matrix_32x32"]
    for variant in each_variant(monkeypatch, blocked, names):
        loaded, x = test_blocked_weights.multiplies(fresh, *n_bits(zeros="packed", dtype="float16"), dtype="float16")
        assert variant.name in [stage.variant for stage in loaded.stages(x)]
    text = "(uint8[] x) => (int32[] y) { y = ConvInteger<pads = [1, 0, 0, 1]>(x, w, zero) }"
    for variant, channels in ((each, n) for each in each_variant(monkeypatch, quantised, names) for n in (32, 19)):
        x, w = values((1, channels, 4, 5), "uint8"), values((21, channels, 2, 2), "int8")
        loaded = agrees(model(text, w=w, zero=np.uint8(7)), fresh, x)
        assert variant.name in [stage.variant for stage in loaded.stages(x)]


@pytest.mark.parametrize("maker", ["NVIDIA", "AMD"] if harness.ALL_LIKE_GPUS else ["NVIDIA"])
def test_fusions_on_matrices_of_a_real_shape(fresh, more_shared_memory, monkeypatch, maker):
    gpu_like.pose_with_matrices(fresh, maker)
    x, ran = values((1, 4, 7, 6)), set()
    names = (
        [f"fused_{variant.name}" for variant in matrix_gemm.VARIANTS]
        if harness.ALL_LIKE_GPUS
        else ["fused_matrix_32x32"]
    )
    for name, kind in product(names, ("depthwise and 1x1", "squeeze and excite")[: 1 + harness.ALL_LIKE_GPUS]):

        def chosen(problem, profile, allowed, name=name):
            ran.add((variant := next((v for v in allowed if v.name == name), allowed[0])).name)
            return variant

        monkeypatch.setattr(selection.fused, "default", chosen)
        monkeypatch.setattr(selection.conv, "default", lambda *_: Direct(1, 1))
        agrees(block(kind, 40), fresh, x, tolerance=2e-3, dtype="float16")
    assert ran >= set(names)


def test_a_wrong_matrix_layout_would_be_caught(fresh, monkeypatch):
    plant(monkeypatch, "u, COLUMNS)", "u, ROWS)")
    with pytest.raises(AssertionError, match="matches"):
        multiplies(fresh, "AMD", "float16", "matrix_32x32")
