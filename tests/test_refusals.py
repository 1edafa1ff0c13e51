"""What a model cannot run: the message, what can still be asked for, and the CPU as a fallback."""

import pickle

import numpy as np
import pytest

from gcompute import Infer, Model, UnsupportedError
from tests.harness import values
from tests.models import agrees, model

X = values((2, 6))
GELU = "(float[N, 6] x) => (float[] y) { a = Relu(x)  b = com.microsoft.FastGelu(a)  c = Neg(b)  y = Add(c, a) }"


def test_a_refusal_is_grouped_and_looks_inside_branches():
    chain = " ".join(f"v{i + 1} = com.microsoft.FastGelu(v{i})" for i in range(40))
    text = f"""(float[2] v0, bool flag, double[2] d) => (float[] y, double[] e, string[] s) {{
        {chain}
        y = If(flag) <then_branch = a () => (float[] r) {{ r = RandomNormalLike(v40) }},
                      else_branch = b () => (float[] r) {{ r = LayerNormalization<stash_type = 11>(v40, v0) }}>
        e = Neg(d)  s = Cast<to = 8>(v0) }}"""
    with pytest.raises(UnsupportedError) as caught:
        Model(model(text))
    message = str(caught.value)
    for words in (
        "FastGelu 'v1' and 39 more (40 nodes)",
        "RandomNormalLike",
        "stash_type=11",
        "float64",
        "string results",
        "fallback=True",
    ):
        assert words in message
    assert len(message.splitlines()) == 7


def test_values_ahead_of_an_unsupported_node_can_be_asked_for(plain_device):
    loaded = Model(model(GELU), plain_device)
    assert (loaded.run(X, ["a"])["a"] == X.clip(0)).all() and not loaded.on_cpu
    for refused in (loaded.require, lambda: loaded.run(X), lambda: loaded.run(X, ["c"])):
        with pytest.raises(UnsupportedError, match="FastGelu 'b'"):
            refused()


def test_fallback_runs_only_the_unsupported_nodes_on_the_cpu(plain_device, plans):
    loaded = agrees(model(GELU), plain_device, X, -X, 2 * X, fallback=True)
    assert loaded.on_cpu == ["com.microsoft::FastGelu 'b'"] and len(plans) == 2
    results = [outputs["y"] for outputs in loaded.map([X, -X, X])]
    assert (results[0] == results[2]).all() and (results[0] != results[1]).any()
    assert (pickle.loads(pickle.dumps(loaded)).run(X)["y"] == results[0]).all()
    with pytest.raises(UnsupportedError, match=r"never waits.*FastGelu"):
        Infer().configure(loaded, plain_device.tensor(X))


def test_float64_keeps_its_digits_on_the_cpu(plain_device):
    text = "(double[2] x) => (double[2] y) { a = Add(x, x)  y = Sqrt(a) }"
    x = np.array([1 + 1e-12, 1e200])
    assert (Model(model(text), plain_device, fallback=True).run(x)["y"] == np.sqrt(2 * x)).all()


def test_what_neither_can_run_is_refused(plain_device):
    with pytest.raises(UnsupportedError, match=r"neither the device nor ONNX Runtime can run mine::Magic"):
        Model(model("(float[2] x) => (float[2] y) { y = mine.Magic(x) }"), plain_device, fallback=True).run(X[0, :2])
