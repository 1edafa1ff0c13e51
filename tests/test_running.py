"""Sequences, `out=`, the profiler, the tuner and the caches."""

import concurrent.futures
import os
import tracemalloc

import numpy as np
import pytest

import gcompute as gc
from gcompute import Model, reference
from gcompute.core import disk_cache
from gcompute.runtime.program import Program
from tests.harness import values
from tests.models import model


def chain(device):
    x, conv, mean = device.tensor(values((1, 8, 12, 12))), gc.Conv(), gc.Reduce()
    out = mean.configure(conv.configure(x, values((8, 8, 3, 3))), "mean", (2, 3))
    return [conv, mean], out, reference.reduce(reference.conv(x.numpy(), values((8, 8, 3, 3))), "mean", (2, 3))


def test_a_sequence_orders_reads_and_writes(device):
    a, b = device.tensor(np.zeros(5000)), device.empty(5000)
    steps = [gc.Arithmetic() for _ in range(60)]
    for i, step in enumerate(steps):
        step.configure((a, b)[i % 2], "add", 1, out=(b, a)[i % 2])
    sequence = gc.Sequence([gc.Sequence(steps[:10]), *steps[10:]])
    sequence.run()
    sequence.run()
    assert (a.numpy() == 120).all()
    steps[0].configure(a, "add", 1001, out=b)
    sequence.run()
    assert (a.numpy() == 1180).all()


def test_running_compiles_and_allocates_nothing(device, monkeypatch):
    functions, out, expected = chain(device)
    sequence = gc.Sequence(functions)
    with monkeypatch.context() as patch:
        for method in ("compile", "allocate", "record"):
            patch.setattr(device.backend, method, None)
        sequence.run()
        functions[0].run()
    assert reference.matches(out.numpy(), expected)


def test_misuse_is_named(plain_device, backend):
    x, relu = plain_device.tensor(np.ones((1, 4, 3, 3))), gc.Activate()
    for use in (relu.run, relu.tune, lambda: relu.variants, lambda: gc.Sequence([relu])):
        with pytest.raises(gc.GComputeError, match=r"call configure\(\) first"):
            use()
    with pytest.raises(ValueError, match="out is also an input"):
        relu.configure(x, "relu", out=x)
    with pytest.raises(ValueError, match="out must have shape"):
        relu.configure(x, "relu", out=plain_device.empty(x.shape, "float16"))
    with gc.Device(plain_device.info.backend) as other:
        foreign, second = other.tensor(np.ones(x.shape)), gc.Activate()
        with pytest.raises(ValueError, match="y is on another Device"):
            gc.Arithmetic().configure(x, "add", foreign)
        with pytest.raises(ValueError, match="out is on another Device"):
            relu.configure(x, "relu", out=foreign)
        relu.configure(x, "relu")
        second.configure(foreign, "relu")
        with pytest.raises(ValueError, match="all be on one Device"):
            gc.Sequence([relu, second])


def test_the_profile_has_a_row_for_each_function(plain_device):
    functions, out, expected = chain(plain_device)
    with plain_device.profile() as report:
        gc.Sequence(functions).run()
        functions[0].run()
    functions[0].run()
    conv, mean = report
    assert [(conv.name, conv.runs), (mean.name, mean.runs)] == [("Conv", 2), ("Reduce", 1)]
    assert conv.flops == 2 * 8 * 8 * 9 * 100 and conv.ms > 0 and conv.gflops > 0 and mean.gbps > 0
    assert functions[0].variant in str(report) and "GFLOP/s" in str(report)
    assert reference.matches(out.numpy(), expected)


def test_tuning_is_remembered_until_it_is_damaged(plain_device, own_cache, monkeypatch):
    x = plain_device.tensor(values((64, 9)))

    def configured():
        function = gc.Reduce()
        function.configure(x, "sum", 0)
        return function

    function = configured()
    default, real = function.variant, Program.time
    with monkeypatch.context() as patch:  # make a variant that is not the default the fastest
        patch.setattr(Program, "time", lambda p: [real(p)[0] + (p.stages[0].variant != "tree_128") * 99])
        times = function.tune()
    assert list(times) == function.variants
    assert default != function.variant == configured().variant == "tree_128"
    with monkeypatch.context() as patch:
        patch.setattr(gc.kernels.templates, "version", lambda: "other shaders")
        assert configured().variant == default
    for entry in (own_cache / "tuning").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert configured().variant == default


@pytest.mark.parametrize("harm", ["damaged", "unwritable"])
def test_a_bad_cache_only_costs_time(backend, own_cache, harm):
    def works():
        with gc.Device(backend) as device:
            x, negate = device.tensor([1.0, 2.0]), gc.Activate()
            out = negate.configure(x, "neg")
            negate.run()
            return out.numpy().tolist() == [-1, -2]

    if harm == "unwritable":
        own_cache.parent.mkdir(exist_ok=True)
        own_cache.write_text("a file where the folder should be")
    assert works()
    entries = [path for path in own_cache.rglob("*") if path.is_file()]
    assert bool(entries) == (harm == "damaged")
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:40] + b"?" + entry.read_bytes()[41:])
    assert works()


def test_concurrent_writers_never_tear_a_cache_entry(own_cache):
    def churn(byte):
        for _ in range(50):
            disk_cache.remember("section", "key", bytes([byte]) * 100_000)
            assert len(set(disk_cache.recall("section", "key"))) == 1

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))
    assert len(list((own_cache / "section").iterdir())) == 1


def test_the_cache_keeps_to_its_size_and_drops_what_was_used_least_recently(own_cache, monkeypatch):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 5500)
    for i in range(20):
        disk_cache.remember("section", str(i), bytes(1000))
        for entry in (own_cache / "section").iterdir():  # as if time passed
            os.utime(entry, (0, entry.stat().st_mtime - 1))
        assert disk_cache.recall("section", "0")
    assert [i for i in range(20) if disk_cache.recall("section", str(i))] == [0, 16, 17, 18, 19]


def test_plan_bytes_counts_what_is_folded_for_each_size(backend):
    text = """(float[N] x) => (float[] y) { n = Shape(x)  square = Concat<axis = 0>(n, n)
        ones = ConstantOfShape<value = float[1] {1}>(square)  mask = Trilu<upper = 0>(ones)  a = Mul(mask, x)
        y = ReduceSum<keepdims = 0>(a, last) }"""
    budget, lengths = 8 << 20, range(400, 440)
    with gc.Device(backend) as device:
        loaded = Model(model(text, last=np.array([1])), device, plan_bytes=budget)
        loaded.run(np.ones(399, np.float32))
        tracemalloc.start()
        for n in lengths:
            assert loaded.run(np.ones(n, np.float32))["y"].tolist() == list(range(1, n + 1))
        on_host = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert on_host + device.allocated_bytes < budget < sum(4 * n * n for n in lengths) / 2


def test_plan_bytes_counts_the_copies_of_a_weight_that_each_size_needs(backend):
    text = """(float[1, N] x) => (float[] y) { sizes = Shape(x)  n = Gather(sizes, one)
        parts = SplitToSequence(w, n)  top = SequenceAt(parts, zero)  y = MatMul(x, top) }"""
    budget, w = 4 << 20, values((512, 512))
    with gc.Device(backend) as device:
        loaded = Model(model(text, w=w, zero=np.array(0), one=np.array(1)), device, plan_bytes=budget)
        for n in range(480, 500):
            assert gc.reference.matches(loaded.run(values((1, n)))["y"], values((1, n)) @ w[:n])
        assert budget / 2 < device.allocated_bytes < budget + w.nbytes


def test_small_plans_do_not_keep_a_large_ones_scratch(backend):
    text = "(float[N] x) => (float[] y) { y = Neg(x) }"
    with gc.Device(backend) as device:
        loaded = Model(model(text), device, plan_bytes=1 << 20)
        for n in (1 << 20, 5, 6, 7):
            assert (loaded.run(np.ones(n, np.float32))["y"] == -1).all()
        assert device.allocated_bytes < 1 << 20


def test_weights_with_a_batch_norm_folded_in_do_not_count_against_plan_bytes(plain_device, plans):
    text = "(float[N, 512, 1, 1] x) => (float[] y) { a = Conv(x, w)  y = BatchNormalization(a, b, b, b, ones) }"
    proto = model(text, w=(512, 512, 1, 1), b=(512,), ones=np.ones(512, np.float32))
    loaded = Model(proto, plain_device, plan_bytes=1 << 19)
    for rows in (2, 3, 4, 2, 3, 4):
        loaded.run(values((rows, 512, 1, 1)))
    assert len(plans) == 3


def test_weights_do_not_count_against_plan_bytes(plain_device, plans):
    loaded = Model(
        model("(float[N, 512] x) => (float[] y) { y = MatMul(x, w) }", w=(512, 512)), plain_device, plan_bytes=1 << 19
    )
    for rows in (2, 3, 4, 2, 3, 4):
        loaded.run(values((rows, 512)))
    assert len(plans) == 3


def test_a_run_like_the_last_is_still_checked(plain_device):
    text = "(float[N] x, int32[N] i) => (float[N] y) { a = Gather(x, i)  b = Mul(a, a)  y = Add(b, a) }"
    loaded, x, i = Model(model(text), plain_device, "float16"), np.float32([1, 2]), np.int32([1, 0])

    def run(**changes):
        loaded.run({"x": x, "i": i})  # so that the next could take the short way
        return loaded.run({"x": x, "i": i} | changes)["y"]

    first, second = run(), run(x=x[::-1])
    assert (first.tolist(), second.tolist()) == ([6, 2], [2, 6])
    assert run(x=[3.0, 4.0]).tolist() == run(x=np.array([3, 4], ">f4")).tolist() == [20, 12]
    assert run(x=x[:1], i=i[1:]).tolist() == [2]
    with pytest.raises(ValueError, match="index"):
        run(i=i + 1)
    with pytest.raises(ValueError, match="inputs are named"):
        run(z=x)
    assert run(x=x * 1024).tolist() == [2048 * 2049, 1024 * 1025], "it overflows float16"
    run()
    kept = loaded.compute({"x": x, "i": i}).tensors["y"]
    run(x=x + 1)
    assert kept.numpy().tolist() == [12, 6]


def test_a_pending_run_keeps_its_own_memory(plain_device):
    loaded, x = Model(model("(float[2] x) => (float[2] y) { y = Neg(x) }"), plain_device), np.float32([1, 2])
    loaded.run(x)
    pending = loaded.submit(x + 2)
    assert loaded.run(x)["y"].tolist() == [-1, -2] and pending.result()["y"].tolist() == [-3, -4]
