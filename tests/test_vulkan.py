"""What only the Vulkan back end has: barriers, staging and its own allocator."""

import json
import mmap
import os
import re
import shutil
import sys
import textwrap
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import vulkan as vk
from hypothesis import given
from hypothesis import strategies as st

import gcompute as gc
from gcompute.backends.commands import Binding, Block, Copy, Dispatch, Shader, barriers
from gcompute.backends.vulkan import backend as vulkan_backend
from gcompute.backends.vulkan.adapters import adapters, transfer_family
from gcompute.backends.vulkan.memory import ANY, CACHED, LOCAL, MAPPABLE, Chunk, memory_types
from gcompute.kernels.profile import Profile
from tests import harness, models


def test_the_validation_layer_would_catch_a_missing_barrier(monkeypatch, capfd):
    with gc.Device("vulkan") as device:
        first, second = gc.Activate(), gc.Activate()
        second.configure(first.configure(device.tensor(np.ones(64)), "neg"), "neg")
        monkeypatch.setattr(vulkan_backend.recording, "barriers", lambda dispatches: [False] * len(dispatches))
        gc.Sequence([first, second])
    assert "SYNC-HAZARD" in capfd.readouterr().out


def test_independent_dispatches_share_a_barrier():
    with gc.Device("vulkan") as device:
        x, (left, right, add) = device.tensor(np.ones(64)), (gc.Activate(), gc.Activate(), gc.Arithmetic())
        add.configure(left.configure(x, "neg"), "add", right.configure(x, "neg"))
        recording = gc.Sequence([left, right, add, left])._program.recording
        assert barriers(recording.commands) == [False, False, True, True]


def test_barriers_go_by_buffer_and_byte_range():
    whole, other = Block("one", 256, 1024), Block("two", 256, 1024)

    def waits(*copies):
        return barriers([Copy(*copy) for copy in copies])

    written = other.part(0, 256), whole.part(256, 256)
    for offset, clash in ((0, False), (1, True), (511, True), (512, False)):
        near = Block("one", 256 + offset, 256)
        assert waits(written, (near, other.part(512, 256))) == [False, clash], "read after write"
        assert waits(written, (other.part(512, 256), near)) == [False, clash], "write after write"
        assert waits(written[::-1], (other.part(512, 256), near)) == [False, clash], "write after read"
        assert waits(written[::-1], (near, other.part(512, 256))) == [False, False], "read after read"
    apart = other.part(512, 1), other.part(513, 1)
    assert waits(written, apart, written, apart, apart) == [False, False, True, False, True]


def test_a_barrier_among_dispatches_names_the_compute_stage_alone():
    with gc.Device("vulkan") as device:
        first, second = gc.Activate(), gc.Activate()
        second.configure(first.configure(device.tensor(np.ones(64)), "neg"), "neg")
        work, copy = gc.Sequence([first, second])._program.recording.commands, Copy(Block(0, 0, 1), Block(1, 0, 1))
    compute, transfer = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, vk.VK_PIPELINE_STAGE_TRANSFER_BIT
    both = compute | transfer
    expected = [(both, transfer), (both, compute), (compute, compute), (both, transfer)]
    assert vulkan_backend.recording.stages([copy, *work, copy]) == expected


def test_what_is_dropped_retires_by_its_fence(monkeypatch):
    with gc.Device("vulkan") as device:
        x, negate = device.tensor(np.ones(64)), gc.Activate()
        address = negate.configure(x, "neg").block.offset
        negate.run()
        with monkeypatch.context() as patch:
            patch.setattr(device.backend, "reached", lambda fence: False)
            patch.setattr(device.backend, "wait", None)
            del negate
            kept = [device.empty(64) for _ in range(4)]
            assert address not in [tensor.block.offset for tensor in kept]
        device.finish()
        assert address in [tensor.block.offset for tensor in [device.empty(64) for _ in range(4)]]


def test_memory_that_the_host_cannot_see_is_staged(monkeypatch):
    assert vulkan_backend.memory_wishes("discrete") == [LOCAL, ANY]
    monkeypatch.setattr(vulkan_backend, "memory_wishes", lambda kind: [LOCAL])
    with harness.open_device("vulkan") as device:
        x = device.tensor(harness.values((3, 5), "int8"))
        assert x.block.buffer.host is None
        assert x.item(2, 3) == harness.values((3, 5), "int8")[2, 3]
        harness.check(
            device, gc.Conv, harness.values((1, 5, 9, 9)), harness.values((6, 5, 3, 3)), variants=harness.default_only
        )


def test_a_full_type_of_memory_gives_way_to_the_next(monkeypatch):
    def allocate(device, request, callbacks):
        if full.pop():
            raise vk.VkErrorOutOfDeviceMemory
        return plain(device, request, callbacks)

    plain = vk.vkAllocateMemory
    with gc.Device("vulkan") as device:
        heap = device.backend._heap
        best = heap._types[0]
        heap._types = [best, best._replace(mapped=False)]  # lavapipe has but one
        monkeypatch.setattr(vk, "vkAllocateMemory", allocate)
        full = [False, False, True]
        x = device.tensor(np.arange(9.0))
        assert x.block.buffer.host is None and x.item(8) == 8
        del x
        device.finish()
        full = [False]
        assert device.tensor([1.0]).block.buffer.kind == best


def test_the_order_of_a_discrete_gpu_s_memory_types(monkeypatch):
    protected = 0x20
    offered = [(0, 1), (LOCAL | protected, 0), (LOCAL, 0), (MAPPABLE, 1), (LOCAL | MAPPABLE, 2), (MAPPABLE | CACHED, 1)]
    properties = SimpleNamespace(
        memoryTypeCount=len(offered),
        memoryTypes=[SimpleNamespace(propertyFlags=flags, heapIndex=heap) for flags, heap in offered],
        memoryHeaps=[SimpleNamespace(size=size) for size in (8 << 30, 16 << 30, 256 << 20)],
    )
    monkeypatch.setattr(vk, "vkGetPhysicalDeviceMemoryProperties", lambda physical: properties)
    kinds = memory_types(None, vulkan_backend.memory_wishes("discrete"))
    assert [kind.number for kind in kinds] == [2, 4, 0, 3, 5] and not any(kind.mapped for kind in kinds)


GRAPHICS, COMPUTE, TRANSFER, SPARSE, VIDEO = 1, 2, 4, 8, 32
EVERYTHING = GRAPHICS | COMPUTE | TRANSFER | SPARSE


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([EVERYTHING, COMPUTE | TRANSFER, VIDEO | TRANSFER, TRANSFER | SPARSE], 3),
        ([EVERYTHING, SPARSE, COMPUTE | TRANSFER | SPARSE], 2),
        ([COMPUTE | TRANSFER, VIDEO | TRANSFER, SPARSE], None),
    ],
)
def test_a_copy_engine_is_the_first_choice_for_transfers(flags, expected):
    assert transfer_family(flags, 0) == expected


@pytest.fixture
def with_transfer_queue(monkeypatch):
    """A software driver has only one queue, which then serves as both."""
    plain = vulkan_backend.VulkanBackend.__init__

    def opening(backend, adapter):
        plain(backend, replace(adapter, transfer_family=adapter.transfer_family or adapter.family))

    monkeypatch.setattr(vulkan_backend.VulkanBackend, "__init__", opening)
    monkeypatch.setattr(vulkan_backend, "memory_wishes", lambda kind: [LOCAL])
    with harness.open_device("vulkan") as device:
        yield device


def mixing(device, dtype=None):
    """It has a large input and a small one."""
    text = "(float[N, 4, H, W] x, float s) => (float[N, 4, H, W] y) { a = Conv(x, w)  b = Mul(a, s)  y = Conv(b, w) }"
    proto = models.model(text, w=(4, 4, 1, 1))
    return gc.Model(proto, device, dtype), lambda inputs: models.runtime(proto, inputs)[0]


@pytest.mark.device
def test_map_makes_its_large_transfers_between_other_runs(with_transfer_queue, monkeypatch):
    backend, (model, expected), events = with_transfer_queue.backend, mixing(with_transfer_queue), []
    items = [{"x": harness.values((2, 4, 128, 128), seed=i), "s": np.array(i + 1, np.float32)} for i in range(5)]
    assert all(
        gc.reference.matches(out["y"], expected(item)) for out, item in zip(model.map(items), items, strict=True)
    )

    def noting(name, describe):
        plain = getattr(backend, name)
        monkeypatch.setattr(backend, name, lambda *given: (events.append(describe(*given)), plain(*given))[1])

    first = backend.submitted + 1
    noting("transfer", lambda recorded: "down" if recorded.commands[0].source.buffer.host is None else "up")
    noting("submit", lambda *recordings: "run")
    noting("wait", lambda fence: f"wait{fence - first}")
    list(model.map(items[:4]))
    assert " ".join(events) == "up run up run up run wait0 down up run wait1 down wait2 down wait3 down"
    events.clear()
    model.run(items[0])
    assert "up" not in events and "down" not in events, "a lone run has nothing to overlap with"


@pytest.mark.device
def test_overlapping_runs_can_be_repeated_and_take_tensors(with_transfer_queue):
    device, (model, expected) = with_transfer_queue, mixing(with_transfer_queue, "float16")
    x = harness.values((2, 4, 128, 128))
    items = [{"x": x, "s": np.array(scale, np.float32)} for scale in (1, 1e6, 2, 3)]  # the second overflows
    given = [*items[:3], items[3] | {"x": device.tensor(x)}]
    for out, item in zip(model.map(given), items, strict=True):
        assert gc.reference.error(out["y"], expected(item)) < 3e-3
    device.guards.check()


def test_profiling_and_tuning_need_no_timestamps(own_cache, monkeypatch):
    with gc.Device("vulkan") as device:
        device.backend._adapter = replace(device.backend._adapter, tick_bits=0)
        monkeypatch.delattr(vk, "vkCreateQueryPool")
        negate = gc.Activate()
        negate.configure(device.tensor(np.ones(64)), "neg")
        with device.profile() as report:
            negate.run()
        assert [entry.seconds > 0 for entry in report] == [True] and min(negate.tune().values()) > 0


WORKS = "from tests.test_devices import Device, doubles; print(doubles(Device('vulkan')))"


def test_a_portability_driver_is_listed(tmp_path):
    """The loader hides one from a program that does not ask, as it does MoltenVK."""
    driver = {"library_path": "libvulkan_lvp.so", "api_version": "1.1.0", "is_portability_driver": True}
    (tmp_path / "icd.json").write_text(json.dumps({"file_format_version": "1.0.1", "ICD": driver}))
    only_that = dict.fromkeys(("VK_ICD_FILENAMES", "VK_DRIVER_FILES"), str(tmp_path / "icd.json"))
    assert harness.python(WORKS, **only_that).stdout.strip() == "True"
    not_asking = "import vulkan; vulkan.vkEnumerateInstanceExtensionProperties = lambda layer: []\n"
    assert "no Vulkan 1.1 device" in harness.python(not_asking + WORKS, **only_that).stderr


def test_the_portability_subset_is_enabled_where_it_is_offered(monkeypatch):
    def enabled(physical, description, callbacks):
        names = description.ppEnabledExtensionNames
        return [vk.ffi.string(names[i]).decode() for i in range(description.enabledExtensionCount)]

    subset, adapter = "VK_KHR_portability_subset", adapters()[0]
    monkeypatch.setattr(vk, "vkCreateDevice", enabled)
    assert subset in replace(adapter, extensions={subset}).open() and subset not in adapter.open()


def test_a_loader_is_found_where_macos_keeps_it(tmp_path):
    hiding = """
        import _cffi_backend
        class FFI(_cffi_backend.FFI):
            def dlopen(self, name):
                return super().dlopen(name if "/" in name else "missing")
        _cffi_backend.FFI = FFI
    """
    code = textwrap.dedent(hiding) + WORKS
    assert "loader was not found" in harness.python(code, VULKAN_SDK=str(tmp_path)).stderr
    (tmp_path / "lib").mkdir()
    loader = re.search(r"/\S+/libvulkan\.so\S*", Path("/proc/self/maps").read_text())[0]
    (tmp_path / "lib" / "libvulkan.1.dylib").symlink_to(loader)
    assert harness.python(code, VULKAN_SDK=str(tmp_path)).stdout.strip() == "True"


def test_packed_dot_products_run_where_they_are_promised():
    source = """#version 450
        #extension GL_EXT_integer_dot_product : require
        layout(binding = 0) buffer Words { int words[]; };
        void main() { words[0] = dotPacked4x8EXT(words[0], words[1]); }
    """
    with gc.Device("vulkan") as device, device.backend.active():
        backend, factors = device.backend, np.int8([[-128, 127, 3, -4], [-128, -128, 5, 6]])
        assert device.info.limits.integer_dots
        words, (pipeline,) = backend.upload(factors), backend.compile([Shader(source, ("write",))])
        backend.submit(backend.record([Dispatch(pipeline, (Binding(words, ""),), bytes(16), (1, 1))]))
        with backend.mapped(words, write=False) as memory:
            assert memory.view(np.int32)[0] == factors[0].astype(int) @ factors[1]
    quick = replace(device.info, fast_dots=True)
    assert Profile.of(quick).packed_dots
    assert not Profile.of(replace(quick, fast_dots=False)).packed_dots
    assert not Profile.of(replace(quick, limits=quick.limits.within(gc.Limits()))).packed_dots


WITHOUT_SLANGPY = "import sys; sys.modules['slangpy'] = None\n"


@pytest.mark.parametrize("name", ["glslang", "glslangValidator"])
def test_a_system_glslang_stands_in_for_slangpy(name, tmp_path):
    (tmp_path / name).symlink_to(shutil.which("glslangValidator"))
    run = harness.python(WITHOUT_SLANGPY + WORKS, PATH=str(tmp_path), XDG_CACHE_HOME=str(tmp_path))
    assert run.stdout.strip() == "True", run.stderr


def test_both_compilers_blame_the_same_line_of_a_user_s_glsl():
    code = """import gcompute as gc
kernel = gc.custom_kernel("void compute(int i) {\\n    set_y(i, x(i) + oops);\\n}")
kernel().configure(gc.Device("vulkan").tensor([1.0]))"""
    ours, system = (harness.python(start + code).stderr.partition("ValueError")[2] for start in ("", WITHOUT_SLANGPY))
    assert ours == system and "line 2: 'oops' : undeclared identifier" in system


def wrapped_glslang(folder, script):
    """The variables for a process whose glslang runs a shell script first."""
    (folder / "glslang").write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("glslangValidator")} "$@"\n')
    (folder / "glslang").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}", "XDG_CACHE_HOME": str(folder)}


def test_each_compiler_has_cache_entries_of_its_own(tmp_path):
    counts = []
    for start, version in (("", 1), (WITHOUT_SLANGPY, 1), (WITHOUT_SLANGPY, 1), (WITHOUT_SLANGPY, 2)):
        harness.python(start + WORKS, **wrapped_glslang(tmp_path, f'[ "$1" = --version ] && echo {version}'))
        counts.append([len(list((tmp_path / "gcompute" / part).iterdir())) for part in ("spirv", "pipelines")])
    assert counts == [[n * counts[0][0]] * 2 for n in (1, 2, 2, 3)]


def test_a_device_promises_nothing_that_an_old_glslang_cannot_compile(tmp_path):
    code = "\nlimits = Device('vulkan').info.limits; print(limits.integer_dots, limits.special_values)"
    assert harness.python(WORKS + code).stdout.split() == ["True", "True", "True"]
    renaming = "sed -E 's/GL_EXT_(spirv_intrinsics|integer_dot_product)/GL_unknown/' | glslangValidator \"$@\"; exit"
    run = harness.python(WITHOUT_SLANGPY + WORKS + code, **wrapped_glslang(tmp_path, renaming))
    assert run.stdout.split() == ["True", "False", "False"], run.stderr


@given(st.lists(st.integers(1, 30), max_size=30), st.randoms(use_true_random=False))
def test_sub_allocations_never_overlap_and_all_come_back(sizes, rng):
    chunk, held = SimpleNamespace(gaps=[(0, 200)]), []
    for size in sizes:
        if (start := Chunk.take(chunk, size)) is not None:
            assert all(end <= start or start + size <= other for other, end in held) and start + size <= 200
            held.append((start, start + size))
        if held and rng.random() < 0.4:
            Chunk.give_back(chunk, *held.pop(rng.randrange(len(held))))
    for piece in held:
        Chunk.give_back(chunk, *piece)
    assert chunk.gaps == [(0, 200)]


def test_warm_runs_take_no_more_memory(plain_device):
    """lavapipe can leak a copy of the shader at each dispatch."""

    def resident_bytes():
        plain_device.finish()
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    conv = gc.Conv()
    conv.configure(plain_device.empty((1, 32, 14, 14)), np.ones((192, 32, 1, 1)), variant="direct_13x4")
    conv.run()
    before = resident_bytes()
    for _ in range(100):
        conv.run()
    assert resident_bytes() - before < 20 << 20


@pytest.mark.parametrize(
    ("driver", "mixed_dots", "emulated"),
    [
        ("AMD_PROPRIETARY", False, True),
        ("AMD_OPEN_SOURCE", False, True),
        ("AMD_PROPRIETARY", True, False),
        ("MESA_RADV", False, False),
    ],
)
def test_matrices_that_amd_s_drivers_emulate_are_not_used(monkeypatch, driver, mixed_dots, emulated):
    said = SimpleNamespace(
        driverID=getattr(vk, f"VK_DRIVER_ID_{driver}"),
        integerDotProduct4x8BitPackedMixedSignednessAccelerated=mixed_dots,
    )
    described = sys.modules[adapters.__module__]
    monkeypatch.setattr(described, "_properties", lambda handle, name: said)
    assert described._emulates_matrices(None) == emulated


def test_shaders_ask_for_infinity_and_nan_where_they_may():
    for limits, asks in ((None, True), ("minimum", False)):
        with gc.Device("vulkan", limits=limits) as device:
            softmax = gc.Softmax()
            softmax.configure(device.tensor(np.ones(8)))
            assert ("4461, 32)" in softmax.program.stages[0].commands[0].pipeline.shader.source) == asks
