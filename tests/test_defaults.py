"""The kernels that real GPUs would get, from their described limits; and strict GLSL ES."""

import ctypes
import math
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from gcompute import DeviceInfo, Limits
from gcompute.backends.commands import runs_within_a_submit
from gcompute.backends.vulkan import glslang
from gcompute.compiler import selection
from gcompute.compiler.selection import Selector
from gcompute.core import dtypes
from gcompute.core.expressions import call
from gcompute.core.geometry import Slide
from gcompute.core.views import View, channel_order
from gcompute.ir.graph import Graph
from gcompute.ir.lowering import convolution, reduction
from gcompute.ir.ops import Attention, Convolution, Map
from gcompute.ir.ops.base import main_op
from gcompute.kernels import conv
from gcompute.kernels.figures import Figures
from gcompute.kernels.gemm import Direct
from gcompute.kernels.matrix_gemm import MatrixGemm
from gcompute.kernels.matvec import MatVec
from gcompute.kernels.panel_gemm import Broadcast
from gcompute.kernels.profile import Profile
from gcompute.kernels.split_sum import SplitSum
from gcompute.kernels.tiled_gemm import TiledGemm
from gcompute.kernels.variant import supported
from gcompute.kernels.winograd import Winograd
from gcompute.onnx.importer import import_network
from gcompute.runtime import tuning
from gcompute.runtime.program import Program, Stage
from tests.models import model
from tools import architectures, described, typical

GIB = 1 << 30
PI = DeviceInfo("gles", 0, "V3D 7.1", "", "integrated", Limits(8, 256, 16384, GIB))
MALI = DeviceInfo("gles", 0, "Mali-G52", "", "integrated", Limits(16, 128, 32768))
AMD = DeviceInfo(
    "vulkan", 0, "Radeon RX 6800", "", "discrete", Limits(16, 1024, 65536, 2 * GIB - 1, 65535, True, True, 64)
)
NVIDIA = DeviceInfo(
    "vulkan",
    0,
    "RTX 3090",
    "",
    "discrete",
    Limits(16, 1024, 49152, 2 * GIB - 1, 65535, True, True, 32, ((16, 8, 8), (16, 16, 16))),
)
MINIMUM = DeviceInfo("gles", 0, "minimum", "", "discrete")
MOBILE, DESKTOP = (PI, MALI), (AMD, NVIDIA)
CONVOLUTIONS = [name for name in typical.LAYERS if isinstance(typical.problems(name, "float32")[0], Convolution)]


def on_each(*devices):
    return pytest.mark.parametrize("device", devices, ids=lambda device: device.name)


def default(layer, dtype, device):
    return Selector(Profile.of(device)).choose(typical.problems(layer, dtype)[0])


@on_each(*MOBILE, *DESKTOP)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_default_is_supported_exact_and_fits_the_registers(device, dtype):
    profile = Profile.of(device)
    for op in (op for layer in typical.LAYERS for op in typical.problems(layer, dtype)):
        variant = Selector(profile).choose(op)
        assert not variant.why_unsupported(op, profile) and not variant.needs_fast_math(op), variant
        assert variant.is_candidate(op, profile), variant


@on_each(*MOBILE)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_mobile_gpu_convolves_from_registers(device, dtype):
    """A sum is split only where the outputs are few."""
    for layer in CONVOLUTIONS:
        variant, (op,) = default(layer, dtype, device), typical.problems(layer, dtype)
        if isinstance(variant, SplitSum | MatVec):
            assert op.out.size <= 14 * 14 * 256, layer
        else:
            assert isinstance(variant, Direct | Broadcast) and variant.pixels * variant.width > 1, layer
    assert isinstance(default("fully connected", dtype, device), MatVec)


@pytest.mark.parametrize("gpu", described.INTEGRATED)
def test_an_integrated_gpu_s_groups_share_what_they_load(gpu):
    stages = described.layers(architectures.resnet50(), "float32", described.GPUS[gpu])
    assert described.multiply_adds_a_byte(stages) >= 4


@pytest.mark.parametrize("gpu", described.INTEGRATED)
def test_costly_dispatches_bring_more_fusion(gpu):
    info = described.GPUS[gpu]
    built_in = Figures.built_in(info)

    def dispatches(seconds):
        figures = replace(built_in, cost_model=replace(built_in.cost_model, dispatch_seconds=seconds))
        return described.dispatches(described.layers(architectures.mobilenetv2(), "float32", info, figures=figures))

    assert dispatches(3e-4) <= 40 < dispatches(1e-7)


def test_a_large_gpu_splits_a_long_sum_with_few_outputs():
    graph = Graph()
    convolution.matmul(graph, View.new((49, 25088), dtypes.FLOAT32), View.full((25088, 256), 1.0))
    selector, op = Selector(Profile.of(described.LARGE_GPU)), graph.ops[0].simplified()
    product = selector.lower(op, selector.choose(op))[0]
    assert product.items > 0.9 * described.LARGE_GPU.cores


def test_the_parts_of_a_split_sum_fit_one_binding():
    gpu = replace(described.LARGE_GPU, limits=replace(described.LARGE_GPU.limits, binding_bytes=1 << 20))
    (op,) = typical.problems("small 3x3", "float16")
    for variant in conv.TILED:
        launches = Selector(Profile.of(gpu)).lower(op, variant)
        assert max(bound.nbytes for launch in launches for bound in launch.ranges) <= 1 << 20


def test_a_transformer_s_sums_are_split_with_no_further_dispatch():
    stages = described.layers(architectures.vit_base(), "float32", described.LARGE_GPU)
    products = [stage for stage in stages if isinstance(main_op(stage.ops), Convolution)]
    assert all(len(stage.launches) == 1 for stage in products)
    assert described.multiply_adds_a_byte(stages) >= described.LEAST_VIT_REUSE


def test_an_integrated_gpu_s_budget_grows_with_its_cores():
    network = import_network(architectures.resnet50())
    plan, _ = described.lowered(network, {"image": (32, 3, 224, 224)}, None, described.GPUS["780m"])
    assert described.costs(plan)[2] <= 20


def test_more_registers_get_larger_blocks():
    pi, mali = (default("large 1x1", "float32", device) for device in MOBILE)
    assert pi.pixels * pi.width < mali.pixels * mali.width
    pi, mali = (default("depthwise", "float16", device) for device in MOBILE)
    assert 1 < math.prod(pi.block) < math.prod(mali.block)


@on_each(*DESKTOP)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_desktop_gpu_tiles_and_uses_matrices_where_it_has_them(device, dtype):
    expected = MatrixGemm if dtype == "float16" and device.limits.matrix_shapes else TiledGemm
    assert {type(default(layer, dtype, device)) for layer in CONVOLUTIONS if layer != "fully connected"} == {expected}
    assert type(default("fully connected", dtype, device)) in (MatVec, MatrixGemm)


@on_each(*DESKTOP)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_tiles_follow_the_shape_of_the_work(device, dtype):
    stem, large, small, deep = (
        default(layer, dtype, device).geometry(typical.problems(layer, dtype)[0], Profile.of(device))
        for layer in ("stem", "large 1x1", "small 3x3", "deep 1x1")
    )
    assert stem.filters <= 32 < stem.pixels, "the stem has 32 filters and many pixels"
    assert large.pixels * large.filters > max(stem.pixels * stem.filters, small.pixels * small.filters)
    assert deep.pixels <= small.pixels and deep.depth > large.depth, "few pixels and a long sum"
    for layer in ("small 3x3", "deep 1x1"):
        assert next(typical.launches(layer, dtype, device)).items > 0.8 * Profile.of(device).cost_model.cores


@on_each(*DESKTOP)
def test_integers_get_winograd_which_is_exact_for_them(device):
    large, small = (default(layer, "int8", device) for layer in ("3x3", "small 3x3"))
    assert isinstance(large, Winograd) and isinstance(small, Winograd) and large.tile > small.tile


@on_each(*MOBILE, *DESKTOP)
def test_a_window_makes_several_outputs_only_if_that_still_fills_the_gpu(device):
    large, small = default("depthwise", "float16", device), default("small depthwise", "float32", device)
    assert math.prod(small.block) == 1 < math.prod(large.block)
    unrolled_axes = (2, 2) if device in DESKTOP else (1, 0)
    assert (len(large.block), len(small.block)) == unrolled_axes


@on_each(*MOBILE, *DESKTOP)
def test_a_long_sum_is_shared_by_threads_and_split_to_fill_a_large_gpu(device):
    variant = default("sum over HW", "float32", device)
    assert variant.threads > 1 and variant.split == (device in DESKTOP)


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (PI, {"direct_1x1", "direct_2x1", "split_sum"}),
        (MALI, {"direct_1x1", "direct_1x4", "direct_2x1", "broadcast_2x2", "broadcast_1x4", "split_sum"}),
    ],
)
def test_tuning_leaves_out_what_would_overflow_the_registers(device, expected, monkeypatch):
    (op,) = typical.problems("small 3x3", "float32")
    monkeypatch.setattr(tuning, "profile_for", lambda *_: Profile.of(device))
    assert set(tuning.contenders(Program(None, [Stage("", [], [op])]), fast_math=True)) == expected


def test_no_gpu_tunes_a_cpu_s_blocks():
    (op,) = typical.problems("small 3x3", "float32")
    suited = {variant.name for variant in selection.variants(op) if variant.is_candidate(op, Profile.of(NVIDIA))}
    assert "tiled_128x128" in suited and not suited & {"direct_14x2", "direct_7x4", "direct_13x4"}


def test_a_channel_mean_takes_no_shared_memory_on_mali():
    """Mesa 25.0 reserves it for every group."""
    graph = Graph()
    graph.map(reduction.reduce(graph, View.new((4, 64, 512, 512), dtypes.FLOAT32, channel_order(4)), "mean", (1,)))
    for device, shares in ((MALI, False), (PI, True)):
        selector, op = Selector(Profile.of(device)), graph.ops[0].simplified()
        assert any(launch.shared for launch in selector.lower(op, selector.choose(op))) == shares


def test_a_kernel_with_no_shared_memory_launches_all_its_groups_on_mali():
    (launch,) = typical.launches("medium 1x1", "float32", MALI)
    assert launch.item_is_group and math.prod(launch.groups) == launch.items > 128


def test_more_cores_get_smaller_tiles():
    (op,) = typical.problems("3x3", "float16")
    profiles = [Profile.of(replace(NVIDIA, cores=cores)) for cores in (4, 132)]
    few, many = (Selector(profile).choose(op).work(op, profile).groups for profile in profiles)
    assert few < 66 < many


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("network", described.MOST_DISPATCHES)
def test_dispatches_and_iterations_on_a_large_gpu(network, dtype):
    stages = described.layers(getattr(architectures, network)(), dtype, described.LARGE_GPU)
    assert 30 < described.dispatches(stages) <= described.MOST_DISPATCHES[network]
    assert described.iterations_while_idle(stages, 132) <= described.MOST_ITERATIONS
    assert all(stage.variant.startswith(("matrix", "fused_", "tile_")) for stage in stages) == (dtype == "float16")


def test_a_fusion_that_costs_more_than_it_saves_is_not_made():
    def ending(batch):
        return described.layers(architectures.resnet50(), "float16", described.LARGE_GPU, batch)[-1].variant

    assert (ending(1), ending(32)) == ("fused_pooling", "apart")


@on_each(*MOBILE, *DESKTOP, MINIMUM)
def test_defaults_keep_to_the_limits(device):
    limits = device.limits
    for launch in (launch for name in typical.LAYERS for launch in typical.launches(name, "float16", device)):
        source = launch.to_shader().source
        arrays = re.findall(r"^shared [iu]?vec4 \w+\[(\d+)\];", source, re.MULTILINE)
        assert len(arrays) == source.count("\nshared ") and 16 * sum(map(int, arrays)) <= limits.shared_bytes
        assert launch.group <= limits.invocations
        assert len(launch.ranges) <= limits.storage_buffers
        assert max(bound.nbytes for bound in launch.ranges) <= limits.binding_bytes
        assert ("f16vec2" in source) <= limits.half_storage and "texelFetch" not in source


def test_long_work_is_cut_for_a_mobile_watchdog():
    (op,) = typical.problems("strided 3x3", "float32")
    pixels = [launch.parameters["pixels"] for launch in typical.launches("strided 3x3", "float32", PI)]
    assert sum(pixels) == op.pixels
    assert op.flops * max(pixels) / op.pixels <= Profile.of(PI).max_dispatch_cost


def test_a_discrete_gpu_s_work_is_not_cut():
    stages = described.layers(architectures.resnet50(), "float32", described.LARGE_GPU, batch=512)
    assert max(main_op(stage.ops).flops for stage in stages) > 2**36
    assert all(len(stage.launches) == 1 for stage in stages if isinstance(main_op(stage.ops), Convolution))


@pytest.mark.parametrize("gpu", described.GPUS)
def test_attention_shares_its_keys(gpu):
    stages = described.layers(architectures.vit_base(), "float32", described.GPUS[gpu])
    assert described.multiply_adds_a_byte(stages, Attention) >= described.LEAST_ATTENTION_REUSE


@pytest.mark.parametrize("gpu", described.GPUS)
def test_a_vector_product_moves_little_more_than_its_weights(gpu):
    assert max(described.vector_traffic(described.GPUS[gpu]).values()) <= described.MOST_VECTOR_TRAFFIC


@pytest.mark.parametrize(("channels", "size"), [(64, 56), (128, 28), (256, 14), (512, 7)])
def test_no_loop_of_bytes_is_longer_than_that_of_floats(channels, size):
    selector, longest = Selector(Profile.of(described.LARGE_GPU)), []
    for dtype, zero in (("float32", None), ("int8", -128)):
        x, graph = View.new((1, channels, size, size), np.dtype(dtype), channel_order(4)), Graph()
        w = View.constant(np.ones((channels, channels, 3, 3), dtype))
        convolution.conv(graph, x, w, [Slide(3, 1, 1, 1, 1)] * 2, 1, zero=zero)
        op = graph.ops[0].simplified()
        longest.append(max(launch.iterations for launch in selector.lower(op, selector.choose(op))))
    assert longest[1] <= longest[0]


def registered_variants():
    """All but those that only pass on a shader from elsewhere."""
    return {
        variant for family in selection._FAMILIES.values() for variant in family.VARIANTS if variant.name != "custom"
    }


def ops_of_models(device):
    """One for each family that no typical layer reaches."""
    text = """(float[1, 3, 224, 224] x) => (float[] attended, float[] best, int64[] at, float[] put, int32[] sums) {
        attended = Attention(x, x, x)  shares = Softmax(x)  best, at = TopK(shares, five)
        put = ScatterElements<axis = 3>(x, at, best)  bytes = Cast<to = 2>(x)  sums = ConvInteger(bytes, w) }"""
    proto = model(text, 23, five=np.array([5]), w=np.ones((32, 3, 3, 3), np.int8))
    one_of_each = {type(op): op for stage in described.layers(proto, "float32", device) for op in stage.ops}
    excited = described.layers(architectures.efficientnet_b0(), "float16", device)
    inverted = described.layers(architectures.mobilenetv2(), "float16", device)
    halves = described.layers(architectures.assorted(), "float16", device)
    others = {op.signature: op for stage in halves for op in stage.ops if type(op) not in (Map, Convolution)}
    return [*one_of_each.values(), *others.values(), *excited[2].ops, *excited[3].ops, *inverted[1].ops]


def sources_of(op, variant, device):
    return {launch.to_shader().source for launch in Selector(Profile.of(device)).lower(op, variant)}


def supported_variants(op, device):
    return supported(selection.variants(op), op, Profile.of(device), fast_math=True)


@pytest.mark.parametrize("dtype", dtypes.DTYPES[:4])
def test_every_variant_is_strict_glsl_es_310(dtype, tmp_path):
    plain = DeviceInfo("gles", 0, "", "", "discrete", Limits(16, 256, 49152))
    fetching = DeviceInfo("gles", 0, "", "", "software", Limits(16, 256, 32768, texel_buffers=True))
    sources, built = set(), set()
    graph = Graph()  # the elementwise and reshape shaders, which the typical layers fuse away or do not need
    graph.map(call("abs", graph.reshape_slowly(View.new((3, 5, 7), dtypes.as_dtype(dtype)), (7, 15))))
    layers = "stem", "small 3x3", "depthwise", "pool", "border", "max over all", "argmax over C"
    for op in (*graph.ops, *(op for layer in layers for op in typical.problems(layer, dtype)), *ops_of_models(plain)):
        for variant in supported_variants(op, plain):
            built.add(variant)
            sources |= sources_of(op, variant, plain)
            if dtype == "float32":
                sources |= sources_of(op, variant, fetching)
    assert built == {
        variant for variant in registered_variants() if not re.search("subgroup|matrix|simd|packed", variant.name)
    }
    for i, source in enumerate(sources):
        assert source.startswith("#version 310 es\n")
        (tmp_path / f"{i}.comp").write_text(source)
    run = subprocess.run(["glslangValidator", *tmp_path.iterdir()], capture_output=True, text=True)
    assert run.returncode == 0 and "WARNING" not in run.stdout, run.stdout


def with_matrices(subgroup, half, byte):
    limits = Limits(16, 1024, 65536, GIB, 65535, False, True, subgroup, half, half, byte, True)
    return replace(NVIDIA, limits=replace(limits, pointers=True, subgroup_broadcast=True, half_arithmetic=True))


MATRIX_DEVICES = {
    "NVIDIA": with_matrices(32, ((16, 8, 8), (16, 16, 16)), ((16, 16, 32),)),
    "AMD": with_matrices(64, ((16, 16, 16),), ((16, 16, 16),)),
    "Intel": with_matrices(16, ((8, 16, 16),), ((8, 16, 32),)),
}


def is_valid(code):
    """The verdict of the SPIRV-Tools in slangpy's library. It prints its reasons on standard error."""
    validate = glslang._library().glslang_validateSPIRV
    validate.restype = ctypes.c_bool
    return validate(code, len(code) // 4)


@pytest.mark.parametrize("maker", MATRIX_DEVICES)
def test_every_variant_is_valid_spir_v(maker):
    """With the matrix kernels and the fusions, which no driver here can run."""
    device, built, sources = MATRIX_DEVICES[maker], set(), set()
    layers = "stem", "depthwise", "pool", "max over all", "border"
    ops = [*(op for layer in layers for op in typical.problems(layer, "float16")), *ops_of_models(device)]
    for op in ops:
        for variant in supported_variants(op, device):
            built.add(variant)
            sources |= sources_of(op, variant, device)
    for layer, dtype in (("small 3x3", "bfloat16"), ("medium 1x1", "int8"), ("attention", "float16")):
        (op,) = typical.problems(layer, dtype)
        for variant in supported_variants(op, device):
            if isinstance(variant, MatrixGemm) or variant not in built:  # the rest are built once
                built.add(variant)
                sources |= sources_of(op, variant, device)
    assert built == registered_variants(), "add a layer of tools/typical.py that reaches each missing variant"
    assert all(is_valid(glslang.spirv(source)) for source in sources)
    assert not is_valid(glslang.spirv(min(sources))[:-4])


def test_every_class_of_gpu_has_a_bound_on_a_submit():
    """34 layers of 64 channels at 1080p, which would take an RX 580 several seconds."""
    x, graph = View.new((1, 64, 1080, 1920), dtypes.FLOAT32, channel_order(4)), Graph()
    convolution.conv(graph, x, View.full((64, 64, 3, 3), 1.0), [Slide(3, 1, 1, 1, 1)] * 2, 1)
    op = graph.ops[0].simplified()
    for device, most in ((replace(AMD, cores=36), 2**39), (MINIMUM, 2**35), (MALI, 2**31)):
        selector = Selector(Profile.of(device))
        launches = selector.lower(op, selector.choose(op)) * 34
        submits = runs_within_a_submit([launch.share for launch in launches])
        assert 34 * op.flops / most <= len(submits) and max(share for _, share in submits) <= 1
