"""Models and functions on the device together; and runs that nobody waits for."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest

import gcompute as gc
from gcompute import Infer, Model, Sequence, StaleError, reference
from gcompute.backends.vulkan import backend as vulkan_backend
from gcompute.backends.vulkan.memory import LOCAL
from gcompute.compiler import selection
from gcompute.core import dtypes
from gcompute.kernels.gemm import Direct
from gcompute.kernels.winograd import Winograd
from gcompute.runtime.program import Program
from tests import harness
from tests.harness import values
from tests.models import classifier, model, runtime

W = values((4, 4, 1, 1)) / 3
CHAIN = model("(float[1, 4, H, W] x) => (float[] y) { a = Conv(x, w)  b = Conv(a, w)  y = Conv(b, w) }", w=W)
X = values((1, 4, 6, 6))


def chained(x):
    return runtime(CHAIN, {"x": np.float32(x)})[0]


def is_close(result, expected):
    return reference.error(result, expected) < 2e-3


@pytest.fixture(params=[*harness.BACKENDS, "staged"])
def any_memory(request, opened, monkeypatch):
    """Each back end; and Vulkan with memory that the host cannot see, as on a discrete GPU."""
    if request.param != "staged":
        yield opened(request.param)
        return
    monkeypatch.setattr(vulkan_backend, "memory_wishes", lambda kind: [LOCAL])
    with harness.open_device("vulkan") as device:
        yield device


@contextmanager
def counting(device, monkeypatch):
    """Counts calls to the back end."""
    calls = Counter()

    def counted(name, call):
        return lambda *args, **options: (calls.update([name]), call(*args, **options))[1]

    with monkeypatch.context() as patch:
        for name in ("submit", "wait", "allocate", "record", "compile", "upload"):
            patch.setattr(device.backend, name, counted(name, getattr(device.backend, name)))
        yield calls


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_from_a_camera_s_bytes_to_the_answer(any_memory, dtype):
    loaded = Model(classifier(), any_memory, dtype)
    x = any_memory.empty((1, 24, 32, 3), "uint8", channels_last=True)
    cast, resize, turn, infer, top = gc.Cast(), gc.Resize(), gc.Transpose(), Infer(), gc.Reduce()
    floats = cast.configure(x, dtype, scale=1 / 255)
    picture = turn.configure(resize.configure(floats, (16, 16), mode="linear"), (0, 3, 1, 2))
    scores = infer.configure(loaded, picture)["scores"]
    best = top.configure(scores, "argmax", 1)
    everything = Sequence([cast, resize, turn, infer, top])
    for seed in range(2):
        frame = values(x.shape, "uint8", seed)
        x.write(frame)
        everything.run()
        loaded.run(values((1, 3, 16, 16)))  # in the same scratch memory
        seen = reference.resize(frame.transpose(0, 3, 1, 2) / 255, (16, 16), mode="linear")
        (expected,) = runtime(classifier(), {"image": np.float32(seen)})
        assert is_close(scores.numpy(), expected) and best.numpy() == expected.argmax()
    any_memory.guards.check()


def test_the_layout_after_a_transposition(plain_device):
    last = plain_device.tensor(values((1, 8, 8, 3)), channels_last=True)
    first = gc.Transpose().configure(last, (0, 3, 1, 2))
    assert gc.Pool().configure(first, "max", 2).shape == (1, 3, 4, 4)
    assert gc.Transpose().configure(first, (0, 2, 3, 1)).channels_last
    assert gc.Transpose().configure(last, (0, 2, 1, 3)).channels_last
    assert gc.Transpose().configure(last, (3, 0, 1, 2)).channels_last
    assert gc.Transpose().configure(last, (0, 3, 1, 2), channels_last=True).channels_last
    assert not gc.Reshape().configure(last, (1, 8, 24), channels_last=False).channels_last
    out = plain_device.empty((1, 8, 8, 3))
    assert gc.Transpose().configure(first, (0, 2, 3, 1), out=out) is out


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_tensors_and_arrays_of_every_dtype_as_inputs(any_memory, dtype):
    text = "(float[1, 4, 6, 6] x, uint8[3] k) => (float[] y, uint8[] j) { y = Conv(x, w)  j = Pad(k, pads) }"
    loaded, x = Model(model(text, w=W, pads=np.array([1, 0])), any_memory), values(X.shape, dtype)
    tensors = {"x": any_memory.tensor(x, channels_last=True), "k": any_memory.tensor([1, 2, 255])}
    infer = Infer()
    outputs = infer.configure(loaded, tensors | {"k": [1, 2, 255]})
    infer.run()
    for results in (loaded.run(tensors), loaded.run(tensors | {"x": x}), {k: v.numpy() for k, v in outputs.items()}):
        assert reference.matches(results["y"], reference.conv(x, W)) and results["y"].dtype == np.float32
        assert results["j"].tolist() == [0, 1, 2, 255] and results["j"].dtype == np.uint8
    tensors["k"].write([1, 2, 256])
    with pytest.raises(ValueError, match="input 'k' holds a value that does not fit uint8"):
        loaded.run(tensors)


def test_anything_with_dlpack(plain_device):
    class Foreign:
        __dlpack__, __dlpack_device__ = X.__dlpack__, X.__dlpack_device__

    assert is_close(Model(CHAIN, plain_device).run(Foreign())["y"], chained(X))


def test_misuse_is_named(plain_device):
    loaded = Model(model("(float[2, 3] x, int64[1] a) => (float[] y) { y = ReduceSum(x, a) }"), plain_device)
    x = plain_device.tensor(np.ones((2, 3)))
    with pytest.raises(gc.UnsupportedError, match="give it as an array"):
        Infer().configure(loaded, {"x": x, "a": plain_device.tensor([0])})
    with gc.Device(plain_device.info.backend) as other, pytest.raises(ValueError, match="on another Device"):
        loaded.run({"x": other.tensor(np.ones((2, 3))), "a": [0]})
    with pytest.raises(TypeError, match="model must be a Model"):
        Infer().configure("net.onnx", x)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("resident", [False, True])
def test_a_warm_run_is_one_submit_and_one_wait(any_memory, monkeypatch, dtype, resident):
    loaded, x = Model(CHAIN, any_memory, dtype), any_memory.tensor(X) if resident else X
    loaded.run(x)
    with counting(any_memory, monkeypatch) as calls:
        assert is_close(loaded.run(x)["y"], chained(X))
    assert calls == {"submit": 1, "wait": 1}


def test_nothing_but_a_read_waits(any_memory, monkeypatch):
    loaded, x, infer = Model(CHAIN, any_memory, "float16"), any_memory.tensor(X), Infer()
    infer.configure(loaded, x)
    loaded.submit(X)
    with counting(any_memory, monkeypatch) as calls:
        infer.run()
    assert calls == {"submit": 1}
    with monkeypatch.context() as patch:
        patch.setattr(any_memory.backend, "_allocate", any_memory.guards.allocate_plainly)
        with counting(any_memory, monkeypatch) as calls:
            x.write(X)
            any_memory.empty(1000)
            any_memory.empty(1000)  # which frees the last
            pending = [loaded.submit(X) for _ in range(3)]
    assert not calls["wait"] and is_close(pending[-1].result()["y"], chained(X))


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_several_runs_in_flight(any_memory, dtype):
    loaded, tensor, array = Model(CHAIN, any_memory, dtype), any_memory.empty(X.shape), X.copy()
    inputs, pending = [X * gain for gain in (1, 2, 1e7, 3, 1e-7, 4)], []
    for x in inputs:
        array[...] = x
        tensor.write(x)
        pending += [(x, loaded.submit(array)), (x, loaded.submit(tensor))]
    any_memory.finish()
    for x, run in reversed(pending):
        assert run.done() and run.result() is run.result()
        assert reference.error(run.result()["y"], chained(x)) < reference.TOLERANCES[dtype]


def test_map_is_lazy_and_in_order_and_loses_nothing(any_memory):
    taken = []

    def items():
        for n in range(1, 9):
            taken.append(n)
            yield np.full((1, 4, 1 + n % 2, 3), n, np.float32) if n < 8 else np.ones(3)

    results = Model(CHAIN, any_memory).map(items())
    assert not taken
    for n in range(1, 8):
        assert is_close(next(results)["y"], chained(np.full((1, 4, 1 + n % 2, 3), n)))
        assert min(n + 1, 8) <= len(taken) <= n + 2
    with pytest.raises(ValueError, match="must have shape"):
        next(results)


@pytest.mark.parametrize("gain", [1e7, 1e-7])
@pytest.mark.parametrize("together", [False, True])
def test_leaving_float16_s_range_under_infer_is_put_right(any_memory, monkeypatch, gain, together):
    x, infer, negate = any_memory.tensor(X), Infer(), gc.Activate()
    out = negate.configure(infer.configure(Model(CHAIN, any_memory, "float16"), x)["y"], "neg")
    runs = [Sequence([infer, negate]).run] if together else [infer.run, negate.run]
    for i, level in enumerate((1, gain, 2, gain)):
        x.write(X * level)
        with counting(any_memory, monkeypatch) as calls:
            for run in runs:
                run()
            assert is_close(out.numpy(), -chained(X * level))
        assert i < 3 or calls["submit"] <= len(runs) + 1, "it should have settled"


def test_a_run_that_cannot_be_repeated_is_an_error_at_every_read(plain_device):
    x, infer, negate = plain_device.tensor(X * 1e7), Infer(), gc.Activate()
    loaded = Model(CHAIN, plain_device, "float16")
    y = infer.configure(loaded, x)["y"]
    out = negate.configure(y, "neg")
    Sequence([infer, negate]).run()
    x.write(X)
    for read in (
        out.numpy,
        y.numpy,
        lambda: out.item(0, 0, 0, 0),
        lambda: loaded.run(y),
        lambda: loaded.submit(y).result(),
    ):
        with pytest.raises(StaleError, match=r"left float16's range.*run again"):
            read()
    np.testing.assert_array_equal(x.numpy(), X)
    x.write(X * 1e7)
    Sequence([infer, negate]).run()
    assert is_close(out.numpy(), -chained(X * 1e7))


def test_a_sum_over_frames_is_not_repeated(plain_device):
    x, total = plain_device.tensor(X * 1e7), plain_device.tensor(np.zeros(X.shape))
    infer, add, keep = Infer(), gc.Arithmetic(), gc.Cast()
    y = infer.configure(Model(CHAIN, plain_device, "float16"), x)["y"]
    keep.configure(add.configure(total, "add", y), "float32", out=total)
    Sequence([infer, add, keep]).run()
    with pytest.raises(StaleError):
        total.numpy()


def test_writing_one_output_changes_no_other(device):
    text = """(float[1, 4, 6, 6] x) => (float[] a, float[] b, float[] c, float[] d, float[] e) {
        c = Conv(x, w)  a, b = Split<axis = 1, num_outputs = 2>(c)  d = Identity(c)  e = Identity(x) }"""
    loaded, x, infer = Model(model(text, w=W), device), device.tensor(X), Infer()
    expected = loaded.run(X)
    for tensors in (loaded.compute(x).tensors, infer.configure(loaded, x)):
        infer.run() if infer._program else None
        while tensors:
            name, tensor = tensors.popitem()
            np.testing.assert_array_equal(tensor.numpy(), expected[name])
            tensor.write(np.zeros(tensor.shape))
    np.testing.assert_array_equal(x.numpy(), X)


def test_a_function_on_computed_tensors_follows_the_model(plain_device):
    proto = model(
        "(float[1, 4, H, W] x) => (float[] y) { a = Neg(x)  b = Conv(a, w)  y = Neg(b) }",
        w=np.eye(4, dtype="f4")[..., None, None],
    )
    loaded, copy = Model(proto, plain_device, "float16", plan_bytes=1), gc.Cast()
    out = copy.configure(loaded.compute(np.ones(X.shape)).tensors["y"], "float32")
    for level, way in ((2, loaded.compute), (1e-4, loaded.compute), (3, loaded.run), (4, loaded.compute)):
        loaded.compute(np.ones((1, 4, 2, 2)))  # which takes the only place for a plan
        way(np.full(X.shape, float(level)))
        copy.run()
        assert out.numpy() == pytest.approx(level, 1e-3)


def test_a_computed_tensor_that_has_to_widen_is_an_error(plain_device):
    loaded, copy = Model(CHAIN, plain_device, "float16"), gc.Cast()
    old = loaded.compute(X, ["a"]).tensors["a"]
    out = copy.configure(old, "float32")
    assert is_close(loaded.compute(X * 1e7, ["a"]).tensors["a"].numpy(), reference.conv(X * 1e7, W))
    copy.run()
    for tensor in (old, out):
        with pytest.raises(StaleError, match="moved 'a' to another tensor"):
            tensor.numpy()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_new_shape_uploads_no_weight_and_compiles_no_shader(plain_device, monkeypatch, dtype):
    loaded = Model(classifier(), plain_device, dtype)
    loaded.run(values((1, 3, 24, 60)))
    weights = set(plain_device._constants)
    widths = range(31, 131, 2)
    with counting(plain_device, monkeypatch) as calls:
        for width in (width for width in widths if 40 < width < 90):
            loaded.run(values((1, 3, 24, width)))
    assert not calls["compile"]
    for width in widths:
        loaded.run(values((1, 3, 24, width)))
    assert set(plain_device._constants) <= weights
    with counting(plain_device, monkeypatch) as calls:
        for width in widths:
            loaded.run(values((1, 3, 24, width)))
    assert calls == {"submit": 50, "wait": 50}


def test_plans_keep_to_their_budget(backend):
    with gc.Device(backend) as device:
        loaded = Model(CHAIN, device, plan_bytes=2 << 20)
        for width in range(100, 60, -1):
            loaded.run(np.ones((1, 4, 100, width), np.float32))
        assert 1 << 20 < device.allocated_bytes < 3 << 20
        del loaded
        assert device.allocated_bytes == 0


def test_tuning_a_model(plain_device, own_cache, monkeypatch):
    monkeypatch.setattr(selection.conv, "VARIANTS", [Direct(1, 1), Direct(4, 2), Direct(2, 1), Winograd(2)])
    time = Program.time
    monkeypatch.setattr(Program, "time", lambda p: [t + 99 * (p.stages[0].variant != "direct_2x1") for t in time(p)])
    proto = model("(float[1, 4, 6, 6] x) => (float[] y) { a = Conv(x, w)  y = Conv(a, w) }", w=(4, 4, 3, 3))
    loaded = Model(proto, plain_device, "float16")
    seconds = loaded.tune(X)
    assert {name: list(times) for name, times in seconds.items()} == {
        name: ["direct_1x1", "direct_4x2", "direct_2x1"] for name in "ay"
    }
    for tuned in (loaded, Model(proto, plain_device, "float16")):
        with plain_device.profile() as report:
            assert is_close(tuned.run(X)["y"], runtime(proto, {"x": X})[0])
        assert [entry.variant for entry in report] == ["direct_2x1"] * 2
