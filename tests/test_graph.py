"""Folding, fusion and the memory plan. No device is needed."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import gcompute as gc
from benchmarks.common import live_bytes
from gcompute.compiler import memory
from gcompute.core import expressions as ex
from gcompute.core.dtypes import FLOAT32
from gcompute.core.storage import Storage
from gcompute.core.views import View, channel_order
from gcompute.engine.tracing import Tracer
from gcompute.ir.graph import Graph
from gcompute.onnx.importer import import_network
from gcompute.passes.ops.epilogue_fusion import optimise
from tests import models
from tests.harness import values


def steps(proto, shape, kept=None):
    network, graph = import_network(proto), Graph()
    names = tuple(kept or network.outputs)
    traced = dict.fromkeys(network.inputs, View.new(shape, FLOAT32, channel_order(4)))
    Tracer(network, graph, traced).trace(network.schedule(names))
    return optimise(graph.ops, {traced[name].storage for name in names})


def test_a_classifier_fuses_into_its_producers():
    fused = steps(models.classifier(), (2, 3, 16, 16))
    assert [(type(step).__name__, step.label[-1]) for step in fused] == [
        ("Convolution", "swished"),
        ("Window", "silu"),
        ("Reduction", "squeezed"),
        ("Convolution", "share"),
        ("Map", "scaled"),
        ("Convolution", "block"),
        ("Reduction", "pooled"),
        ("Convolution", "scores"),
    ]
    assert len(ex.views(fused[0].epilogue)) == 1, "the batch norm should leave only a bias"


@pytest.mark.parametrize(
    ("first", "k", "folds"),
    [
        ("Sub(a, k)", (4, 1, 1), True),
        ("Sub(k, a)", (4, 1, 1), False),
        ("Mul(a, k)", (6, 1), False),
        ("Mul(a, k)", (6,), False),
        ("Add(a, x)", (1,), False),
        ("Mul(a, k)", np.float32(np.inf), False),
        ("Mul(a, k)", np.float32(3), True),
    ],
)
def test_only_finite_constants_for_each_channel_go_into_weights(plain_device, first, k, folds):
    text = f"(float[1, 4, 6, 6] x) => (float[] y) {{ a = Conv(x, w)  b = {first}  y = Mul(b, scale) }}"
    proto, x = models.model(text, w=(4, 4, 1, 1), k=k, scale=(4, 1, 1)), values((1, 4, 6, 6))
    (step,) = steps(proto, x.shape)
    assert ([node.name for node in ex.operations(step.epilogue)] == ["add"]) == folds
    np.testing.assert_allclose(
        gc.Model(proto, plain_device).run(x)["y"], ReferenceEvaluator(proto).run(None, {"x": x})[0], 1e-4, 1e-5
    )


def test_concats_of_concats_are_written_in_place():
    text = """(float[1, 4, 6, 6] x) => (float[] y) {
        a = Conv(x, w)  b = Conv(x, w)  c = Concat<axis = 1>(a, b)  y = Concat<axis = 1>(c) }"""
    fused = steps(models.model(text, w=(8, 4, 1, 1)), (1, 4, 6, 6))
    assert [type(step).__name__ for step in fused] == ["Convolution"] * 2


def test_a_long_chain_is_cut_into_shaders_of_a_bounded_size():
    chain = " ".join(f"v{i + 1} = Add(v{i}, v0)" for i in range(100))
    fused = steps(models.model(f"(float[1, 4, 6, 6] v0) => (float[] v100) {{ {chain} }}"), (1, 4, 6, 6))
    assert [len(ex.operations(step.epilogue)) for step in fused] == [40, 40, 20]


def test_a_value_that_is_asked_for_is_not_fused_away():
    assert [step.label[-1] for step in steps(models.classifier(), (1, 3, 8, 8), ["normal", "swished"])] == [
        "normal",
        "swished",
    ]


def test_a_pad_folds_through_a_transpose():
    text = """(float[1, 6, 6, 3] x) => (float[] y) {
        a = Pad(x, pads)  b = Transpose<perm = [0, 3, 1, 2]>(a)  y = Conv(b, w) }"""
    fused = steps(models.model(text, w=(4, 3, 3, 3), pads=np.array([0, 2, 1, 0, 0, 0, 3, 0])), (1, 6, 6, 3))
    assert "Gather" not in [type(step).__name__ for step in fused]
    assert [slide.before for slide in fused[-1].slides.values()] == [2, 1]


def test_a_concat_is_written_in_place():
    text = (
        "(float[1, 4, 6, 6] x) => (float[] y) { a = Conv(x, w) b = Conv(x, w) c = Relu(b) y = Concat<axis = 1>(a, c) }"
    )
    first, second = steps(models.model(text, w=(8, 4, 1, 1)), (1, 4, 6, 6))
    assert first.out.storage is second.out.storage and (first.out.offset, second.out.offset) == (0, 8)


@pytest.mark.parametrize("searched", [3, 20])
@given(st.lists(st.tuples(st.integers(1, 1 << 28), st.integers(0, 20), st.integers(1, 8)), max_size=20))
def test_storages_alive_together_never_overlap(searched, items):
    alive = {Storage(FLOAT32, size): range(start, start + length) for size, start, length in items}
    with mock.patch.object(memory, "_MAX_SEARCHED", searched):
        places, sizes = memory.plan(alive)
    assert all(size <= memory.ARENA_BYTES for size in sizes)
    for a, (arena, start) in places.items():
        assert start % 256 == 0 and start + a.nbytes <= sizes[arena]
        for b, other in places.items():
            if a is not b and arena == other.arena and set(alive[a]) & set(alive[b]):
                assert start + a.nbytes <= other.offset or other.offset + b.nbytes <= start


def test_a_long_chain_is_planned_with_a_bounded_search_and_in_little_room():
    chain = [Storage(FLOAT32, 1024) for _ in range(5000)]
    with mock.patch.object(memory, "_lowest_gap", wraps=memory._lowest_gap) as search:
        assert memory.plan(memory.lifetimes([chain[i : i + 2] for i in range(4999)]))[1] == [4 * 4096]
    assert search.call_count < 2000


def test_a_chain_needs_room_for_two():
    chain = [Storage(FLOAT32, 1024) for _ in range(10)]
    assert memory.plan(memory.lifetimes([chain[i : i + 2] for i in range(9)]))[1] == [2 * 4096]


@given(st.lists(st.tuples(st.integers(1, 4000), st.integers(0, 20), st.integers(1, 4)), min_size=1, max_size=20))
def test_the_plan_is_near_the_least_possible(items):
    alive = {Storage(FLOAT32, 64 * size): range(start, start + length) for size, start, length in items}
    least = max(sum(storage.nbytes for storage, life in alive.items() if step in life) for step in range(24))
    assert memory.peak_bytes(alive) == least <= sum(memory.plan(alive)[1]) <= 1.4 * least


def test_long_lived_storages_go_first_where_that_saves_room():
    lives = (4, 2, 4), (5, 0, 3), (6, 0, 2), (6, 3, 5)
    assert memory.plan({Storage(FLOAT32, 64 * n): range(a, b) for n, a, b in lives})[1] == [256 * 11]


def test_a_gap_of_just_the_right_size_is_used():
    lives = (8, 0, 2), (8, 1, 4), (7, 1, 4), (4, 2, 4), (4, 3, 4)
    assert memory.plan({Storage(FLOAT32, 64 * n): range(a, b) for n, a, b in lives})[1] == [256 * 23]


def test_a_model_needs_little_more_than_its_largest_live_set(plain_device):
    plan = gc.Model(models.classifier(), plain_device).compute(np.ones((1, 3, 128, 128)))
    both_inputs = (3 + 4) * 128 * 128 * 4  # as it is uploaded, and with its channels innermost
    assert both_inputs == live_bytes(plan) <= plan.activation_bytes <= 1.01 * both_inputs
