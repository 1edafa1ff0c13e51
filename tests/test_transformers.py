"""Normalisation, attention and recurrent layers: right, and in few dispatches."""

import numpy as np
import pytest

import gcompute as gc
from gcompute import Model, reference
from gcompute.ir.ops.attention import Attention
from gcompute.ir.ops.elementwise import Map
from gcompute.ir.ops.reshaping import Reshaping
from gcompute.ir.ops.rows import Rows
from gcompute.kernels import strided
from tests import harness
from tests.harness import values
from tests.models import agrees, each_variant, model, steps

NUMBERS = {
    "last": np.array([-1]),
    "two": np.float32(2),
    "one": np.float32(1),
    "tiny": np.float32(1e-5),
    "g": (22,),
    "b": (22,),
}
VARIANCE = "s = Pow(d, two)  v = ReduceMean(s, last)  e = Add(v, tiny)  root = Sqrt(e)"


@pytest.mark.parametrize(
    "nodes",
    [
        "y = LayerNormalization(x, g, b)",
        "y = RMSNormalization(x, g)",
        "y = Softmax<axis = 1>(x)",
        "y = LogSoftmax(x)",
        f"m = ReduceMean(x, last)  d = Sub(x, m)  {VARIANCE}  n = Div(d, root)  scaled = Mul(n, g)  y = Add(scaled, b)",
        f"{VARIANCE.replace('(d,', '(x,')}  r = Reciprocal(root)  n = Mul(x, r)  y = Mul(g, n)",
        f"{VARIANCE.replace('(d,', '(x,')}  r = Div(one, root)  y = Mul(r, x)",
        "m = ReduceMax(x, last)  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e, last)  y = Div(e, s)",
    ],
)
def test_a_normalisation_is_one_step(plain_device, nodes):
    x = values((2, 7, 22)) + 3
    loaded = agrees(model(f"(float[2, 7, 22] x) => (float[] y) {{ {nodes} }}", 23, **NUMBERS), plain_device, x)
    work = [step for step in steps(loaded, x) if step.label]
    assert [type(step) for step in work] == [Rows]


@pytest.mark.parametrize(
    ("shape", "axis"), [((5, 70), -1), ((2, 9, 40, 3), 2), ((2, 9, 6, 5), (1, 2, 3)), ((2, 9000), 1)]
)
def test_rows_in_every_variant(any_device, shape, axis):
    harness.check(any_device, gc.Softmax, 9 * values(shape), axis, log=True)
    harness.check(any_device, gc.LayerNorm, values(shape) + 3, axis=axis)


def qkv(queries, keys, depth, width, heads=2):
    return {
        "q": values((2, heads, queries, depth)),
        "k": values((2, 2, keys, depth), seed=1),
        "v": values((2, 2, keys, width), seed=2),
    }


@pytest.mark.parametrize(
    ("sizes", "options"),
    [((9, 37, 6, 10), ""), ((13, 13, 8, 8, 4), "<is_causal = 1>"), ((3, 70, 70, 76), "<softcap = 2.0>")],
)
def test_the_attention_operator(any_device, sizes, options):
    inputs = qkv(*sizes)
    inputs["mask"] = (values((sizes[0], sizes[1])) > -1) | np.eye(*sizes[:2], dtype=bool)
    proto = model(
        f"(float[] q, float[] k, float[] v, bool[] mask) => (float[] y) {{ y = Attention{options}(q, k, v, mask) }}", 23
    )
    assert sum(isinstance(step, Attention) for step in steps(agrees(proto, any_device, inputs), inputs)) == 1


@pytest.mark.parametrize(
    "nodes",
    [
        "s = MatMul(q, t)  a = Mul(s, scale)  b = Add(a, mask)  p = Softmax(b)  y = MatMul(p, v)",
        """a = Mul(q, scale)  b = Mul(t, scale)  s = MatMul(a, b)  c = Add(s, mask)  r = Softmax(c)  bad = IsNaN(r)
            p = Where(bad, zero, r)  y = MatMul(p, v)""",
    ],
)
def test_attention_that_is_spelled_out_is_one_step(plain_device, nodes):
    inputs = qkv(9, 11, 8, 8) | {"mask": values((9, 11))}
    inputs["mask"][2], inputs["mask"][3, :5] = -np.inf, -np.inf
    inputs |= {name: inputs[name].transpose(0, 3, 1, 2) for name in "qkv"}  # so that the last axes become the channels
    turns = " ".join(f"{name} = Transpose<perm = [0, 2, 3, 1]>({name}0)" for name in "qkv")
    text = f"""(float[] q0, float[] k0, float[] v0, float[] mask)
        => (float[] y) {{ {turns} t = Transpose<perm = [0, 1, 3, 2]>(k)  {nodes} }}"""
    inputs = {name + "0" * (name != "mask"): np.ascontiguousarray(array) for name, array in inputs.items()}
    loaded = agrees(model(text, scale=np.float32(0.4), zero=np.float32(0)), plain_device, inputs)
    assert [type(step) for step in steps(loaded, inputs) if not isinstance(step, Map | Reshaping)] == [Attention]
    shares = loaded.run(inputs, ["p"])["p"]
    assert reference.error(np.delete(shares, 2, 2).sum(-1), np.ones((2, 2, 8))) < 1e-6


def test_attention_takes_memory_in_proportion_to_the_sequence(plain_device):
    loaded = Model(
        model("(float[] q, float[] k, float[] v) => (float[] y) { y = Attention<is_causal = 1>(q, k, v) }", 23),
        plain_device,
    )
    short, long = (loaded.compute(qkv(n, n, 8, 8)).activation_bytes for n in (128, 1024))
    assert long <= 8.1 * short


@pytest.mark.parametrize(
    ("node", "gates"),
    [
        ("LSTM<clip = 0.7, ", 4),
        ("LSTM<input_forget = 1, ", 4),
        ("GRU<linear_before_reset = 1, ", 3),
        ("GRU<", 3),
        ('RNN<activations = ["Relu", "Tanh"], ', 1),
    ],
)
def test_recurrent_layers_with_sequences_of_their_own_lengths(device, node, gates):
    more = ", h, p" * (gates == 4)
    text = f"""(float[] x, int32[] lengths, float[] h) => (float[] y, float[] last) {{
        y, last = {node}hidden_size = 5, direction = "bidirectional">(x, w, r, b, lengths, h{more}) }}"""
    proto = model(text, w=(2, 5 * gates, 6), r=(2, 5 * gates, 5), b=(2, 10 * gates), p=(2, 15))
    agrees(proto, device, {"x": 3 * values((4, 3, 6)), "lengths": np.int32([4, 1, 3]), "h": values((2, 3, 5))})


@pytest.mark.parametrize(
    ("node", "gates", "most"), [("LSTM<", 4, 1), ("GRU<linear_before_reset = 1, ", 3, 1), ("GRU<", 3, 2)]
)
@pytest.mark.parametrize("kind", ["", "-discrete"])
def test_dispatches_of_a_recurrent_step(opened, backend, kind, node, gates, most):
    text = f'(float[] x) => (float[] y) {{ y = {node}hidden_size = 22, direction = "bidirectional">(x, w, r, b) }}'
    proto = model(text, w=(2, 22 * gates, 6), r=(2, 22 * gates, 22), b=(2, 44 * gates))
    inputs = values((3, 1, 6)), values((8, 1, 6))
    loaded = agrees(proto, opened(backend + kind), *inputs)
    short, long = (sum(len(stage.commands) for stage in loaded.stages(x)) for x in inputs)
    assert long - short <= 5 * most


@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_a_recurrent_step_in_every_variant(plain_device, monkeypatch, direction, count):
    text = f'(float[] x) => (float[] y) {{ y = LSTM<hidden_size = 9, direction = "{direction}">(x, w, r) }}'
    for _ in each_variant(monkeypatch, strided):
        agrees(model(text, w=(count, 36, 6), r=(count, 36, 9)), plain_device, values((3, 1, 6)), values((2, 5, 6)))


def test_a_rotary_embedding_is_one_step(plain_device):
    text = """(float[3, 16] x) => (float[] y) { low, high = Split<axis = 1, num_outputs = 2>(x)  minus = Neg(high)
        turned = Concat<axis = 1>(minus, low)  a = Mul(turned, sin)  b = Mul(x, cos)  y = Add(a, b) }"""
    loaded = agrees(model(text, sin=(3, 16), cos=(3, 16)), plain_device, values((3, 16)))
    assert len([step for step in steps(loaded, values((3, 16))) if step.label]) == 1


@pytest.mark.parametrize(
    "head", ["turned = Transpose<perm = [1, 0]>(table)  z = MatMul(x, turned)", "z = Gemm<transB = 1>(x, table)"]
)
def test_tied_weights_are_on_the_device_once(plain_device, head):
    text = f"(int64[N] ids) => (float[] y) {{ e = Gather(table, ids)  x = Tanh(e)  {head}  y = Relu(z) }}"
    proto, before = model(text, table=(9001, 64)), plain_device.allocated_bytes
    loaded = agrees(proto, plain_device, np.array([77]))
    assert plain_device.allocated_bytes - before < 1.2 * 4 * 9001 * 64
    agrees(proto, plain_device, np.array([5, 9000, 3]))
    assert loaded.run(np.array([5]))["y"].shape == (1, 9001)
