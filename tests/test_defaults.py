"""The kernels that real GPUs would get, from their described limits; and strict GLSL ES."""

import re
import subprocess

import pytest

from gcompute import DeviceInfo, Limits
from gcompute.core import dtypes
from gcompute.core.expressions import op
from gcompute.core.views import View
from gcompute.ir.graph import Graph
from gcompute.kernels import lowering
from gcompute.kernels.lowering import Chooser
from gcompute.kernels.profile import Profile
from tools import typical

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
    ("layer", "dtype", "mobile", "amd", "nvidia"),
    [
        ("stem", "float32", "direct_4x2", "tiled_128x32", "tiled_128x32"),
        ("medium 1x1", "float32", "direct_4x2", "tiled_64x64", "tiled_64x64"),
        ("large 1x1", "float32", "direct_4x2", "tiled_128x128", "tiled_128x128"),
        ("large 1x1", "float16", "direct_4x2", "tiled_128x128", "matrix"),
        ("deep 1x1", "float32", "split_sum", "split_sum", "split_sum"),
        ("3x3", "float16", "winograd_4", "winograd_4", "matrix"),
        ("small 3x3", "float32", "winograd_2", "winograd_2", "winograd_2"),
        ("depthwise", "float16", "tile_2x2", "tile_2x2", "tile_2x2"),
        ("5x5 depthwise", "float16", "row_4", "row_4", "row_4"),
        ("small depthwise", "float32", "loop", "loop", "loop"),
        ("sum over HW", "float32", "tree_16", "tree_16_split", "tree_16_split"),
    ],
)
def test_the_default_for_each_device(layer, dtype, mobile, amd, nvidia):
    problem = typical.problems(layer, dtype)[0]
    assert [Chooser(Profile.of(device), fast_math=True).choose(problem).name for device in (PI, MALI, AMD, NVIDIA)] == [
        mobile,
        mobile,
        amd,
        nvidia,
    ]


@pytest.mark.parametrize("device", [PI, MALI, AMD, NVIDIA, MINIMUM], ids=lambda device: device.name)
def test_defaults_keep_to_the_limits(device):
    limits = device.limits
    for launch in (launch for name in typical.LAYERS for launch in typical.launches(name, "float16", device)):
        source = launch.to_shader().source
        arrays = re.findall(r"^shared (\w+) \w+\[(\d+)\](?:\[(\d+)\])?", source, re.MULTILINE)
        assert (
            sum((8 if kind == "f16vec4" else 16) * int(rows) * int(columns or 1) for kind, rows, columns in arrays)
            <= limits.shared_bytes
        )
        assert launch.group <= limits.invocations
        assert len(launch.ranges) <= limits.storage_buffers
        assert max(bound.nbytes for bound in launch.ranges) <= limits.binding_bytes
        assert ("f16vec4" in source) <= limits.half_storage and "texelFetch" not in source


def test_long_work_is_cut_for_a_mobile_watchdog():
    (problem,) = typical.problems("strided 3x3", "float32")
    pixels = [launch.parameters["pixels"] for launch in typical.launches("strided 3x3", "float32", PI)]
    assert sum(pixels) == problem.pixels
    assert problem.flops * max(pixels) / problem.pixels <= Profile.of(PI).most_work
    assert len(list(typical.launches("strided 3x3", "float32", AMD))) == 1


@pytest.mark.parametrize("dtype", dtypes.DTYPES[:4])
def test_every_variant_is_strict_glsl_es_310(dtype, tmp_path):
    plain = DeviceInfo("gles", 0, "", "", "discrete", Limits(16, 256, 32768))
    fetching = DeviceInfo("gles", 0, "", "", "software", Limits(16, 256, 32768, texel_buffers=True))
    sources, names = set(), set()
    graph = Graph()  # the elementwise and reshape shaders, which the typical layers fuse away or do not need
    graph.map(op("abs", graph.reshape_slowly(View.new((3, 5, 7), dtypes.as_dtype(dtype)), (7, 15))))
    layers = "stem", "small 3x3", "depthwise", "pool", "border", "max over all", "argmax over C"
    for problem in (*graph.steps, *(problem for layer in layers for problem in typical.problems(layer, dtype))):
        for variant in (
            variant for variant in lowering.variants(problem) if not variant.refusal(problem, Profile.of(plain))
        ):
            names.add(variant.name)
            for device in (plain, fetching) if dtype == "float32" else (plain,):
                sources |= {launch.to_shader().source for launch in Chooser(Profile.of(device)).lower(problem, variant)}
    assert names == {
        variant.name
        for family in (lowering.conv, lowering.window, lowering.reduce, lowering.copies)
        for variant in family.VARIANTS
    } - {"matrix", "subgroup", "subgroup_split"}
    for i, source in enumerate(sources):
        assert source.startswith("#version 310 es\n")
        (tmp_path / f"{i}.comp").write_text(source)
    run = subprocess.run(["glslangValidator", *tmp_path.iterdir()], capture_output=True, text=True)
    assert run.returncode == 0 and "WARNING" not in run.stdout, run.stdout
