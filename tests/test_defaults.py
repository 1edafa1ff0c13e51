"""The kernels that real GPUs would get, from their described limits; and strict GLSL ES."""

import re
import subprocess
from dataclasses import replace
from types import SimpleNamespace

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
from gcompute.ir.ops.base import main_op
from gcompute.ir.ops.convolution import Convolution
from gcompute.kernels import matrix_gemm
from gcompute.kernels.profile import Profile
from gcompute.runtime.program import Program, Stage
from gcompute.runtime.tuning import contenders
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


@pytest.mark.parametrize(
    ("layer", "dtype", "pi", "mali", "amd", "nvidia"),
    [
        ("stem", "float32", "direct_2x1", "direct_2x2", "tiled_128x32", "tiled_128x32"),
        ("large 1x1", "float32", "direct_2x1", "direct_2x2", "tiled_128x128", "tiled_128x128"),
        ("large 1x1", "float16", "direct_2x1", "direct_2x2", "tiled_128x128", "matrix_128x128"),
        ("deep 1x1", "float32", "split_sum", "split_sum", "tiled_16x16", "tiled_16x16"),
        ("deep 1x1", "float16", "split_sum", "split_sum", "tiled_16x16", "matrix_16x32"),
        ("small 3x3", "float32", "direct_2x1", "direct_2x2", "tiled_16x16", "tiled_16x16"),
        ("3x3", "int8", "direct_2x1", "direct_2x1", "winograd_4", "winograd_4"),
        ("depthwise", "float16", "row_2", "row_4", "tile_2x2", "tile_2x2"),
        ("small depthwise", "float32", "loop", "loop", "tile_1x1", "tile_1x1"),
        ("sum over HW", "float32", "tree_16", "tree_16", "tree_16_split", "tree_16_split"),
    ],
)
def test_the_default_for_each_device(layer, dtype, pi, mali, amd, nvidia):
    problem = typical.problems(layer, dtype)[0]
    chosen = [Selector(Profile.of(device)).choose(problem).name for device in (PI, MALI, AMD, NVIDIA)]
    assert chosen == [pi, mali, amd, nvidia]


@pytest.mark.parametrize(
    ("device", "expected"),
    [
        (PI, {"direct_1x1", "direct_2x1", "split_sum"}),
        (MALI, {"direct_1x1", "direct_1x4", "direct_2x1", "direct_2x2", "split_sum"}),
    ],
)
def test_tuning_leaves_out_what_would_overflow_the_registers(device, expected):
    (problem,) = typical.problems("small 3x3", "float32")
    described_device = SimpleNamespace(info=device, flushes_halves=False)
    assert set(contenders(Program(described_device, [Stage("", [], [problem])]), fast_math=True)) == expected


def test_no_gpu_tunes_a_cpu_s_blocks():
    (problem,) = typical.problems("small 3x3", "float32")
    suited = {
        variant.name for variant in selection.variants(problem) if variant.is_candidate(problem, Profile.of(NVIDIA))
    }
    assert "tiled_128x128" in suited and not suited & {"direct_14x2", "direct_7x4", "direct_13x4"}


def test_a_channel_mean_takes_no_shared_memory_on_mali():
    """Mesa 25.0 reserves it for every group."""
    graph = Graph()
    graph.map(reduction.reduce(graph, View.new((4, 64, 512, 512), dtypes.FLOAT32, channel_order(4)), "mean", (1,)))
    for device, shares in ((MALI, False), (PI, True)):
        selector, problem = Selector(Profile.of(device)), graph.ops[0].simplified()
        assert any(launch.shared for launch in selector.lower(problem, selector.choose(problem))) == shares


def test_more_cores_get_smaller_tiles():
    (problem,) = typical.problems("3x3", "float16")
    profiles = [Profile.of(replace(NVIDIA, cores=cores)) for cores in (4, 132)]
    few, many = (Selector(profile).choose(problem).work(problem, profile).groups for profile in profiles)
    assert few < 66 < many


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("network", described.MOST_DISPATCHES)
def test_dispatches_and_turns_on_a_large_gpu(network, dtype):
    steps = described.layers(getattr(architectures, network)(), dtype, described.LARGE_GPU)
    assert 30 < described.dispatches(steps) <= described.MOST_DISPATCHES[network]
    assert described.iterations_while_idle(steps, 132) <= described.MOST_ITERATIONS
    assert all(step.variant.startswith(("matrix", "fused_", "tile_")) for step in steps) == (dtype == "float16")


def test_a_fusion_that_costs_more_than_it_saves_is_not_made():
    def ending(batch):
        return described.layers(architectures.resnet50(), "float16", described.LARGE_GPU, batch)[-1].variant

    assert (ending(1), ending(32)) == ("fused_pooling", "apart")


@pytest.mark.parametrize("device", [PI, MALI, AMD, NVIDIA, MINIMUM], ids=lambda device: device.name)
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
    (problem,) = typical.problems("strided 3x3", "float32")
    pixels = [launch.parameters["pixels"] for launch in typical.launches("strided 3x3", "float32", PI)]
    assert sum(pixels) == problem.pixels
    assert problem.flops * max(pixels) / problem.pixels <= Profile.of(PI).max_dispatch_cost


def test_a_discrete_gpu_s_work_is_not_cut():
    steps = described.layers(architectures.resnet50(), "float32", described.LARGE_GPU, batch=512)
    assert max(main_op(step.ops).flops for step in steps) > 2**36
    assert all(len(step.launches) == 1 for step in steps if isinstance(main_op(step.ops), Convolution))


@pytest.mark.parametrize("dtype", dtypes.DTYPES[:4])
def test_every_variant_is_strict_glsl_es_310(dtype, tmp_path):
    plain = DeviceInfo("gles", 0, "", "", "discrete", Limits(16, 256, 32768))
    fetching = DeviceInfo("gles", 0, "", "", "software", Limits(16, 256, 32768, texel_buffers=True))
    sources, names = set(), set()
    graph = Graph()  # the elementwise and reshape shaders, which the typical layers fuse away or do not need
    graph.map(call("abs", graph.reshape_slowly(View.new((3, 5, 7), dtypes.as_dtype(dtype)), (7, 15))))
    layers = "stem", "small 3x3", "depthwise", "pool", "border", "max over all", "argmax over C"
    for problem in (*graph.ops, *(problem for layer in layers for problem in typical.problems(layer, dtype))):
        for variant in (
            variant
            for variant in selection.variants(problem)
            if not variant.why_unsupported(problem, Profile.of(plain))
        ):
            names.add(variant.name)
            for device in (plain, fetching) if dtype == "float32" else (plain,):
                sources |= {
                    launch.to_shader().source for launch in Selector(Profile.of(device)).lower(problem, variant)
                }
    assert names == {
        variant.name
        for family in (selection.conv, selection.window, selection.reduce, selection.copies)
        for variant in family.VARIANTS
    } - {"subgroup", "subgroup_split", *(variant.name for variant in matrix_gemm.VARIANTS)}
    for i, source in enumerate(sources):
        assert source.startswith("#version 310 es\n")
        (tmp_path / f"{i}.comp").write_text(source)
    run = subprocess.run(["glslangValidator", *tmp_path.iterdir()], capture_output=True, text=True)
    assert run.returncode == 0 and "WARNING" not in run.stdout, run.stdout


def with_matrices(subgroup, half, byte):
    return replace(NVIDIA, limits=Limits(16, 1024, 65536, GIB, 65535, False, True, subgroup, half, half, byte, True))


MATRIX_DEVICES = {
    "NVIDIA": with_matrices(32, ((16, 8, 8), (16, 16, 16)), ((16, 16, 32),)),
    "AMD": with_matrices(64, ((16, 16, 16),), ((16, 16, 16),)),
    "Intel": with_matrices(16, ((8, 16, 16),), ((8, 16, 32),)),
}


@pytest.mark.parametrize("maker", MATRIX_DEVICES)
def test_every_variant_is_valid_spir_v(maker):
    """With the matrix kernels and the fusions, which no driver here can run."""
    profile, names, sources = Profile.of(MATRIX_DEVICES[maker]), set(), set()
    layers = {"stem": "float16", "small 3x3": "bfloat16", "medium 1x1": "int8", "attention": "float16"}
    problems = [problem for layer, dtype in layers.items() for problem in typical.problems(layer, dtype)]
    problems += [
        problem for layer in ("depthwise", "max over all", "border") for problem in typical.problems(layer, "float16")
    ]
    planned = described.layers(architectures.efficientnet_b0(), "float16", MATRIX_DEVICES[maker])
    problems += [*planned[2].ops, *planned[3].ops]
    problems += described.layers(architectures.mobilenetv2(), "float16", MATRIX_DEVICES[maker])[1].ops
    for problem in problems:
        for variant in selection.variants(problem):
            general = problem in problems[1:4] and variant not in matrix_gemm.VARIANTS and variant.name in names
            if not general and not variant.why_unsupported(problem, profile):
                names.add(variant.name)
                sources |= {launch.to_shader().source for launch in Selector(profile).lower(problem, variant)}
    every = {
        variant.name
        for family in ("conv", "window", "reduce", "copies")
        for variant in getattr(selection, family).VARIANTS
    }
    assert names > every | {"fused_pooling", "fused_matrix_16x32", "fused_tiled_64x64"}
    assert all(glslang.is_valid(glslang.spirv(source)) for source in sources)
    assert not glslang.is_valid(glslang.spirv(min(sources))[:-4])


def test_every_class_of_gpu_has_a_bound_on_a_submit():
    """34 layers of 64 channels at 1080p, which would take an RX 580 several seconds."""
    x, graph = View.new((1, 64, 1080, 1920), dtypes.FLOAT32, channel_order(4)), Graph()
    convolution.conv(graph, x, View.full((64, 64, 3, 3), 1.0), [Slide(3, 1, 1, 1, 1)] * 2, 1)
    problem = graph.ops[0].simplified()
    for device, most in ((replace(AMD, cores=36), 2**39), (MINIMUM, 2**35), (MALI, 2**31)):
        selector = Selector(Profile.of(device))
        launches = selector.lower(problem, selector.choose(problem)) * 34
        submits = runs_within_a_submit([launch.share for launch in launches])
        assert 34 * problem.flops / most <= len(submits) and max(share for _, share in submits) <= 1
