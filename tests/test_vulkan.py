"""What only the Vulkan back end has: barriers, staging and its own allocator."""

import mmap
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import vulkan as vk
from hypothesis import given
from hypothesis import strategies as st

import gcompute as gc
from gcompute.backends.commands import Binding, Block, Copy, Dispatch, Shader, barriers
from gcompute.backends.vulkan import backend as vulkan_backend
from gcompute.backends.vulkan.memory import LOCAL, Chunk
from gcompute.kernels.profile import Profile
from tests import harness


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
    assert vulkan_backend.memory_wishes("discrete") == [LOCAL]
    monkeypatch.setattr(vulkan_backend, "memory_wishes", lambda kind: [LOCAL])
    with harness.open_device("vulkan") as device:
        x = device.tensor(harness.values((3, 5), "int8"))
        assert x.block.buffer.host is None
        assert x.item(2, 3) == harness.values((3, 5), "int8")[2, 3]
        harness.check(
            device, gc.Conv, harness.values((1, 5, 9, 9)), harness.values((6, 5, 3, 3)), variants=harness.default_only
        )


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
