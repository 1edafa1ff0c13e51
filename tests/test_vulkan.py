"""What only the Vulkan back end has: barriers, staging and its own allocator."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import gcompute as gc
from gcompute.backends.vulkan import backend as vulkan_backend
from gcompute.backends.vulkan.memory import LOCAL, Chunk
from tests import harness


def test_the_validation_layer_would_catch_a_missing_barrier(monkeypatch, capfd):
    with gc.Device("vulkan") as device:
        first, second = gc.Activate(), gc.Activate()
        second.configure(first.configure(device.tensor(np.ones(64)), "neg"), "neg")
        monkeypatch.setattr(vulkan_backend, "barriers", lambda dispatches: [False] * len(dispatches))
        gc.Sequence([first, second])
    assert "SYNC-HAZARD" in capfd.readouterr().out


def test_independent_dispatches_share_a_barrier():
    with gc.Device("vulkan") as device:
        x, (left, right, add) = device.tensor(np.ones(64)), (gc.Activate(), gc.Activate(), gc.Arithmetic())
        add.configure(left.configure(x, "neg"), "add", right.configure(x, "neg"))
        recording = gc.Sequence([left, right, add, left])._program._recording
        assert vulkan_backend.barriers(recording.dispatches) == [False, False, True, True]


def test_memory_that_the_host_cannot_see_is_staged(monkeypatch):
    assert vulkan_backend.memory_wishes("discrete") == [LOCAL]
    monkeypatch.setattr(vulkan_backend, "memory_wishes", lambda kind: [LOCAL])
    with harness.open_device("vulkan") as device:
        x = device.tensor(harness.values((3, 5), "int8"))
        assert x._block.buffer.host is None
        assert x.item(2, 3) == harness.values((3, 5), "int8")[2, 3]
        harness.check(
            device, gc.Conv, harness.values((1, 5, 9, 9)), harness.values((6, 5, 3, 3)), variants=harness.default_only
        )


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
