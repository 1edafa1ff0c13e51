"""A 16-bit model may lose 16-bit precision, and no more."""

import re
from dataclasses import replace

import numpy as np
import pytest

import gcompute as gc
from gcompute import Model, reference
from gcompute.core import dtypes
from gcompute.core.dtypes import FLOAT32
from gcompute.core.views import View, channel_order
from gcompute.engine.plan import Plan
from gcompute.engine.tracing import Tracer
from gcompute.ir.graph import Graph
from gcompute.kernels import templates
from gcompute.onnx.importer import import_network
from gcompute.passes.ops import precision
from gcompute.passes.ops.epilogue_fusion import optimise
from gcompute.passes.ops.precision import Precision
from tests import harness
from tests.harness import check, default_only, values
from tests.models import agrees, model, runtime

X, W = values((1, 4, 6, 6)), values((4, 4, 1, 1)) / 3
HEAD = "(float[1, 4, 6, 6] x) => (float[] y)"


def stored(proto, storing="float16", **options):
    """The dtype that each step writes, and that of its weights, by the value that it ends in. No device is needed."""
    network, graph, traced = import_network(proto), Graph(), {"x": View.new(X.shape, FLOAT32, channel_order(4))}
    Tracer(network, graph, traced).trace(network.schedule(("y",)))
    steps = optimise(graph.ops, {traced["y"].storage})
    named = {name: v.storage for name, v in traced.items() if name not in ("x", "y") and isinstance(v, View)}
    out_of_range = [named[name] for name in options.pop("out_of_range", ())]
    wishes = Precision(dict.fromkeys(named.values(), dtypes.as_dtype(storing)), (), out_of_range, **options)
    return {
        step.label[-1]: "/".join(view.dtype.name for view in (step.out, getattr(step, "w", None)) if view)
        for step in precision.narrowed(steps, wishes).ops
        if step.label
    }


@pytest.mark.parametrize(
    ("use", "dtype"),
    [
        *((f"{op}(a)", "float32") for op in ("Log", "Sqrt", "Reciprocal", "Exp", "ReduceL2")),
        ("Pow(a, small)", "float32"),
        ("Pow(x, a)", "float16"),
        ("Div(x, a)", "float32"),
        ("Div(a, x)", "float16"),
        ("InstanceNormalization(a, each, each)", "float32"),
        ("Mul(a, large)", "float32"),
        ("Mul(a, small)", "float16"),
        ("Div(a, small)", "float32"),
        ("Div(a, large)", "float16"),
        ("Conv(a, strong)", "float32"),
        ("Conv(a, w)", "float16"),
        ("Tanh(a)", "float16"),
    ],
)
def test_what_stays_in_float32(use, dtype):
    numbers = {
        "small": np.float32(0.01),
        "large": np.float32(-100),
        "each": (4,),
        "strong": np.full(W.shape, -65, "f4"),
    }
    text = f"{HEAD} {{ a = Conv(x, w)  b = {use}  c = Conv(a, w)  y = Add(b, c) }}"
    assert stored(model(text, w=W, **numbers))["a"] == f"{dtype}/float32"


def test_weights_follow_their_input_if_they_fit():
    text = f"{HEAD} {{ a = Conv(x, w)  b = Conv(a, w)  c = Conv(b, faint)  d = Conv(c, w)  y = Conv(d, w) }}"
    proto = model(text, w=W, faint=W * np.float32(1e-4))
    assert list(stored(proto).values()) == [
        *("float16/float32", "float16/float16", "float16/float32", "float16/float16", "float32/float16")
    ]
    assert stored(proto, "bfloat16")["c"] == "bfloat16/bfloat16"
    assert set(stored(proto, surveying=True).values()) == {"float32/float32"}
    assert [kind[:7] for kind in stored(proto, out_of_range=["c"]).values()][:4] == [
        "float16",
        "float32",
        "float32",
        "float16",
    ]


def test_wide_integers_stay_wide_until_they_meet_weights():
    text = f"""{HEAD} {{ whole = Cast<to = 6>(x)  pooled = MaxPool<kernel_shape = [1, 2]>(whole)
        a = Cast<to = 1>(pooled)  b = MaxPool<kernel_shape = [2, 1]>(a)  c = Conv(b, w)  y = Conv(c, w) }}"""
    kinds = stored(model(text, w=W))
    assert (kinds["b"], kinds["c"][:7]) == ("float32", "float16")


@pytest.mark.parametrize(("peak", "faint"), [(0, False), (1e-4, True), (1e-2, False)])
def test_a_filter_is_faint_but_not_when_it_is_zero(peak, faint):
    w = np.ones(W.shape, "f4") * np.float32([1, 1, 1, peak])[:, None, None, None]
    text = f"{HEAD} {{ a = Conv(x, w)  b = Conv(a, w)  c = Sqrt(b)  d = Conv(b, w)  y = Add(c, d) }}"
    assert stored(model(text, w=w))["b"] == ("float32/float32" if faint else "float32/float16")


def error(device, body, x=X, **weights):
    proto = model(f"{HEAD} {{ {body} }}", **weights)
    return reference.error(Model(proto, device, "float16").run(x)["y"], runtime(proto, {"x": x})[0])


@pytest.mark.parametrize(("faintness", "gains"), [(1e-4, (1, 50, 1e4)), (1e-6, (1, 50, 1e6)), (1e-9, (100, 1e9))])
def test_a_faint_channel_beside_ordinary_ones(plain_device, faintness, gains):
    faint = W * np.float32([1, 1, 1, faintness])[:, None, None, None]
    body = "a = Conv(x, w)  b = Conv(a, faint)  y = Conv(b, picking)"
    for gain in gains:
        picking = np.float32([0, 0, 0, gain]).reshape(1, 4, 1, 1)
        assert error(plain_device, body, w=W, faint=faint, picking=picking) < 2e-3, gain


def test_a_small_spread_on_a_large_mean_is_normalised(plain_device):
    body = "a = Conv(x, w, b)  y = InstanceNormalization(a, each, each)"
    assert error(plain_device, body, w=W, b=np.full(4, 300, "f4"), each=(4,)) < 2e-3


def test_a_logarithm_near_one(plain_device):
    body = "a = Conv(x, w, b)  c = Log(a)  d = Conv(a, w)  y = Add(c, d)"
    assert error(plain_device, body, w=W / 300, b=np.ones(4, "f4")) < 2e-3


@pytest.fixture
def plans(monkeypatch):
    made, make = [], Plan.__init__
    monkeypatch.setattr(Plan, "__init__", lambda *args, **options: made.append(make(*args, **options)))
    return made


def test_the_guard_settles(plain_device, plans):
    text = f"{HEAD} {{ a = Relu(x)  b = Sub(x, a)  c = Conv(b, w)  d = Conv(a, w)  y = Concat<axis = 1>(c, d) }}"
    loaded, x = Model(model(text, w=W), plain_device, "float16"), np.abs(X)
    assert not loaded.run(x)["y"][:, :4].any()
    plans.clear()
    for _ in range(3):
        assert not loaded.run(x)["y"][:, :4].any()
    assert not plans


@pytest.mark.parametrize(
    ("peak", "fits"), [(0, True), (2**-10, True), (0.99 * 2**-10, False), (65504, True), (65505, False), (np.inf, True)]
)
def test_the_edges_of_the_range(device, peak, fits):
    loaded = Model(model("(float[1, 5] x) => (float[] y) { a = Neg(x)  y = Abs(a) }"), device, "float16")
    x = np.float32([[0, 0, peak / 2, 0, peak]])
    assert loaded.compute(x, ["a"]).tensors["a"].dtype == (np.float16 if fits else np.float32)


@pytest.fixture(params=["minimum", "integrated"])
def flushing(request, backend, monkeypatch):
    """A device that, like an Adreno, reads float16 subnormals as zero."""
    render = templates.render
    flush = "vec2 flushed(vec2 v) { return mix(v, vec2(0.0), lessThan(abs(v), vec2(0.00006103515625))); }\n"

    def flushed(*args):
        source = re.sub(r"unpackHalf2x16\([\w.]+\)", r"flushed(\g<0>)", render(*args))
        return source.replace("precision highp int;\n", f"precision highp int;\n{flush}")

    monkeypatch.setattr(templates, "render", flushed)
    with harness.open_device(f"{backend}-{request.param}") as device:
        device.info = replace(device.info, limits=replace(device.info.limits, half_storage=False))
        yield device


def test_a_driver_that_flushes_subnormals(flushing):
    x, small = values((1, 32, 6, 6), "float16"), (values((8, 32, 3, 3)) * 3e-4).astype(np.float16)
    check(flushing, gc.Conv, x, small, values((8,)) / 100, variants=default_only)
    assert flushing.flushes_halves
    check(flushing, gc.Conv, x, small, tensors=[0], variants=default_only)
    check(flushing, gc.DepthwiseConv3x3, x, small[0], variants=default_only)
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(
        check(flushing, gc.Cast, every[np.isfinite(every)], "float32"), every[np.isfinite(every)]
    )
    faint = values((4, 4, 3, 3)) * np.float32(4e-4)
    assert error(flushing, "a = Conv(x, w)  b = Conv(a, faint)  y = Conv(b, w)", w=W, faint=faint) < 2e-3


FREQUENCIES = (10000 ** -np.linspace(0, 1, 16, endpoint=False)).astype(np.float32)
EMBEDDINGS = {
    "rotary": """p = Unsqueeze(x, first)  a = MatMul(column, p)  b = Transpose(a)  c = Concat<axis = 1>(b, b)
        s = Sin(c)  t = Cos(c)  y = Add(s, t)""",
    "timestep": """a = Mul(x, half)  p = Unsqueeze(a, last)  c = MatMul(p, row)  s = Sin(c)  t = Cos(c)
        y = Concat<axis = 1>(s, t)""",
    "gathered": """p = Unsqueeze(x, last)  a = Mul(p, row)  b = Neg(a)  c = Concat<axis = 0>(a, b)  d = Gather(c, some)
        s = Sin(d)  t = Cos(d)  y = Add(s, t)""",
}


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_angles_keep_their_digits(plain_device, name):
    numbers = {"row": FREQUENCIES[None], "column": FREQUENCIES[:, None], "half": np.float32(0.5)}
    numbers |= {"first": np.array([0]), "last": np.array([1]), "some": np.arange(0, 8192, 7)}
    proto = model(f"(float[N] x) => (float[] y) {{ {EMBEDDINGS[name]} }}", **numbers)
    agrees(proto, plain_device, np.arange(4096, dtype=np.float32), tolerance=2e-3, dtype="float16")


def test_an_exact_comparison_keeps_its_operands(plain_device):
    text = "(float[N] x) => (bool[] y) { a = Concat<axis = 0>(x, x)  b = Gather(a, some)  y = Equal(b, missing) }"
    proto = model(text, some=np.array([1, 0, 4]), missing=np.float32(-9999))
    agrees(proto, plain_device, np.float32([3, -9999, -10000]), dtype="float16")


@pytest.mark.parametrize("norm", ["LpNormalization(b)", "Div(b, length)"])
def test_a_faint_row_is_normalised_as_in_float32(plain_device, norm):
    text = f"""(float[2, 8] x) => (float[] y) {{ a = Concat<axis = 0>(x, x)  c = Gather(a, some)  b = Tile(c, twice)
        length = ReduceL2(b, last)  y = {norm} }}"""
    proto = model(text, some=np.array([3, 0]), last=np.array([1]), twice=np.array([1, 2]))
    agrees(proto, plain_device, values((2, 8)) * np.float32([[1], [1e-7]]), tolerance=2e-3, dtype="float16")


NORMALISERS = {
    "length": "y = LpNormalization(c)",
    "spelled": "length = ReduceL2(c, last)  floored = Max(length, tiny)  y = Div(c, floored)",
    "layer": "y = LayerNormalization<epsilon = 1e-15>(c, each)",
    "logarithm": "size = Abs(c)  total = ReduceSum(size, last)  padded = Add(total, tiny)  y = Log(padded)",
}
PRODUCTS = {
    "plain": "a = MatMul(x, w)  b = MatMul(a, w)  c = MatMul(b, w)",
    "activated": "a = Gemm(x, w, zeros)  r = LeakyRelu(a)  b = MatMul(r, w)  s = Add(a, b)  c = MatMul(s, w)",
    "scaled": "a = Gemm(x, w, each)  s = Mul(a, scales)  b = MatMul(s, w)  c = MatMul(b, w)",
    "convolved": """p = Reshape(x, maps)  a = Conv<pads = [1, 1, 1, 1]>(p, filters)
        b = Conv<pads = [1, 1, 1, 1]>(a, filters)  c = Flatten(b)""",
}


@pytest.mark.parametrize("normaliser", NORMALISERS)
@pytest.mark.parametrize("products", PRODUCTS)
def test_a_faint_row_is_normalised_after_products(plain_device, products, normaliser):
    scales = np.float32([[1], [1e-7], [1e-9]])
    numbers = {"last": np.array([1]), "tiny": np.float32(1e-12), "zeros": np.zeros(8, "f4"), "scales": scales}
    text = f"(float[3, 8] x) => (float[] y) {{ {PRODUCTS[products]}  {NORMALISERS[normaliser]} }}"
    proto = model(text, w=(8, 8), filters=(2, 2, 3, 3), each=(8,), maps=np.array([3, 2, 2, 2]), **numbers)
    agrees(proto, plain_device, values((3, 8)) * scales, tolerance=2e-3, dtype="float16")


@pytest.mark.parametrize(
    ("first", "last", "dtype"),
    [
        ("Conv(x, w)", "LpNormalization(c)", "float32"),
        ("Conv(x, w, each)", "LpNormalization(c)", "float16"),
        ("Conv(x, w)", "InstanceNormalization<epsilon = 1e-12>(c, each, each)", "float32"),
        ("Conv(x, w)", "InstanceNormalization(c, each, each)", "float16"),
        ("Conv(x, w)", "LayerNormalization(c, row)", "float16"),
        ("LayerNormalization<epsilon = 1e-12>(x, row)", "LayerNormalization<epsilon = 1e-12>(c, row)", "float16"),
    ],
)
def test_a_bias_an_epsilon_or_an_earlier_normalisation_spares_16_bits(first, last, dtype):
    proto = model(f"{HEAD} {{ a = {first}  b = Conv(a, w)  c = Conv(b, w)  y = {last} }}", w=W, each=(4,), row=(6,))
    assert stored(proto)["b"].startswith(dtype) and stored(proto, "bfloat16")["b"].startswith("bfloat16")
