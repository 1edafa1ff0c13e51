"""Random problems for the operators that only models have: a model, and inputs for it.

As in tests/problems.py, `form` decides the model and `size` its inputs, so that many problems share one.
"""

import numpy as np

from gcompute.core.geometry import inverse
from gcompute.models.model import Model
from gcompute.onnx.fallback import plain_session
from tests import models

INTEGERS = ["int8", "uint8", "int32", "int64"]


class Problem:
    """Collects a model's text. Each input reaches its operator in a random layout."""

    def __init__(self, d):
        self.d, self.inputs, self.nodes, self.weights = d, {}, [], {}

    def shape(self, low=1, high=4, most=9):
        return [self.d.extent(most) for _ in range(self.d.form.randint(low, high))]

    def given(self, name, array):
        order = self.d.form.sample(range(array.ndim), array.ndim)
        self.inputs[f"{name}0"] = np.array(array.transpose(order), order="C")
        self.nodes.append(f"{name} = {f'Transpose<perm = {inverse(order)}>' if order else 'Identity'}({name}0)")
        return array

    def array(self, name, shape, dtype="float32"):
        array = self.d.array(shape, "float32" if dtype == "float32" else "int32").astype(dtype)
        return self.given(name, np.asarray(array * (2**33 + 1) if dtype == "int64" and self.d.chance() else array))

    def indices(self, name, shape, n):
        return self.given(name, np.random.default_rng(self.d.size.getrandbits(32)).integers(-n, n, shape))

    def ending(self, nodes, outputs="float y"):
        def typed(dtype):
            return dtype.replace("float32", "float")

        inputs = ", ".join(f"{typed(array.dtype.name)}[] {name}" for name, array in self.inputs.items())
        results = ", ".join(typed(output).replace(" ", "[] ") for output in outputs.split(", "))
        return f"({inputs}) => ({results}) {{ {'  '.join(self.nodes)}  {nodes} }}", self.weights, self.inputs


def gather(p):
    dtype, form = p.d.form.choice(["float32", *INTEGERS]), p.d.form
    x = p.array("x", p.shape(most=14), dtype)
    axis = form.randrange(x.ndim)
    if p.d.chance():
        p.indices("i", p.shape(0, 2), x.shape[axis])
        return p.ending(f"y = Gather<axis = {axis}>(x, i)", f"{dtype} y")
    p.indices("i", [p.d.extent(9) if a == axis else n for a, n in enumerate(x.shape)], x.shape[axis])
    return p.ending(f"y = GatherElements<axis = {axis}>(x, i)", f"{dtype} y")


def scatter(p):
    dtype, reduction = p.d.form.choice(["float32", "int64"]), p.d.form.choice(["none", "add", "min"])
    most = 9 if reduction == "none" else 6  # the others sort their indices, of which 4 KiB bindings hold 239
    x = p.array("x", p.shape(1, 3, most), dtype)
    axis = p.d.form.randrange(x.ndim)
    i = p.indices("i", [p.d.extent(most) if a == axis else n for a, n in enumerate(x.shape)], x.shape[axis])
    p.array("u", i.shape, dtype)
    return p.ending(f'y = ScatterElements<axis = {axis}, reduction = "{reduction}">(x, i, u)', f"{dtype} y")


def top_k(p):
    dtype = p.d.form.choice(["float32", "int32", "int64"])
    shape = p.shape(1, 3, 6)
    axis = p.d.form.randrange(len(shape))
    shape[axis] = p.d.size.randint(2, 60)
    p.array("x", shape, dtype)
    p.inputs["k"] = np.array([p.d.size.randint(1, shape[axis])])
    return p.ending(f"y, i = TopK<axis = {axis}, largest = {int(p.d.chance())}>(x, k)", f"{dtype} y, int64 i")


def running_sum(p):
    dtype = p.d.form.choice(["float32", "int32", "int64"])
    x = p.array("x", p.shape(1, 3, 20), dtype)
    p.weights["axis"] = np.array(p.d.form.randrange(x.ndim))
    nodes = f"a = Abs(x)  y = CumSum<exclusive = {int(p.d.chance())}, reverse = {int(p.d.chance())}>(a, axis)"
    return p.ending(nodes, f"{dtype} y")


def chosen(p):
    p.array("x", p.shape(1, 3, 12))
    p.weights |= {"cut": np.float32(p.d.form.uniform(-1, 2)), "rest": np.array([-1])}
    return p.ending(
        """m = Greater(x, cut)  at = NonZero(m)  i = Transpose(at)  a = GatherND(x, i)  b = Neg(a)
        y = Concat<axis = 0>(a, b)  z = ScatterND(x, i, b)""",
        "int64 at, float y, float z",
    )


def integers(p):
    dtype = p.d.form.choice(INTEGERS)
    x = p.array("a", p.shape(), dtype)
    p.array("b", [n if p.d.chance(0.7) else 1 for n in x.shape[p.d.form.randint(0, x.ndim) :]], dtype)
    first, second = (p.d.form.choice(["Add", "Sub", "Mul", "BitwiseXor", "Max"]) for _ in range(2))
    nodes = (
        f"c = {first}(a, b)  d = {second}(c, a)  m = Less(d, b)  y = Cast<to = 7>(d)  n = Neg(y)  z = Where(m, y, n)"
    )
    return p.ending(nodes, "int64 z")


def normalised(p):
    x = p.array("x", [*p.shape(0, 3), p.d.channels(40) + 4])
    axis = p.d.form.randrange(x.ndim)
    p.array("g", x.shape[axis:])
    node = p.d.form.choice(
        ["LayerNormalization<axis = {}>(x, g)", "RMSNormalization<axis = {}>(x, g)", "LogSoftmax<axis = {}>(x)"]
    )
    return p.ending(f"y = {node.format(axis)}")


def attention(p):
    batch, groups, share, queries, keys = (
        p.d.extent(2),
        p.d.extent(2),
        p.d.form.randint(1, 2),
        p.d.extent(12),
        p.d.extent(40),
    )
    depth, width = p.d.form.choice([3, 8, 20]), p.d.form.choice([5, 8])
    p.array("q", [batch, groups * share, queries, depth])
    p.array("k", [batch, groups, keys, depth])
    p.array("v", [batch, groups, keys, width])
    p.array("mask", [queries, keys])
    return p.ending(f"y = Attention<is_causal = {int(p.d.chance())}>(q, k, v{', mask' * p.d.chance()})")


def sampled(p):
    batch, form = p.d.extent(2), p.d.form
    p.array("x", [batch, p.d.channels(9), p.d.size.randint(2, 9), p.d.size.randint(2, 9)])
    p.array("grid", [batch, p.d.size.randint(3, 7), p.d.size.randint(3, 7), 2])
    options = f'padding_mode = "{form.choice(["zeros", "border", "reflection"])}", align_corners = {int(p.d.chance())}'
    return p.ending(f"y = GridSample<{options}>(x, grid)")


def suppressed(p):
    batch, classes, n = p.d.extent(2), p.d.extent(3), p.d.size.randint(2, 90)
    p.array("boxes", [batch, n, 4])
    p.array("scores", [batch, classes, n])
    p.weights |= {"most": np.array([p.d.form.choice([3, 1000])]), "overlap": np.float32([p.d.form.random()])}
    return p.ending("y = NonMaxSuppression(boxes, scores, most, overlap)", "int64 y")


def quantised(p):
    form, dtype = p.d.form, p.d.form.choice(["int8", "uint8"])
    groups, channels, filters, window = (
        form.choice([1, 1, 3]),
        form.randint(1, 13),
        form.randint(1, 13),
        form.randint(1, 3),
    )
    p.array("x", [p.d.extent(2), groups * channels, p.d.size.randint(3, 12), p.d.size.randint(3, 12)], dtype)
    p.array("zero", [], dtype)
    weights = np.random.default_rng(form.getrandbits(32)).integers(
        -128, 128, (groups * filters, channels, window, window)
    )
    p.weights |= {"w": weights.astype(dtype), "w_zero": np.array(form.choice([0, 100]), dtype)}
    options = f"group = {groups}, pads = {[form.randint(0, 1) for _ in range(4)]}, strides = [{form.randint(1, 2)}, 1]"
    return p.ending(f"y = ConvInteger<{options}>(x, w, zero, w_zero)", "int32 y")


def recurrent(p):
    (kind, gates), hidden = p.d.form.choice([("LSTM", 4), ("GRU", 3)]), p.d.form.randint(1, 6)
    p.array("x", [p.d.extent(4), p.d.extent(3), 5])
    p.weights |= {"w": (2, gates * hidden, 5), "r": (2, gates * hidden, hidden), "b": (2, 2 * gates * hidden)}
    return p.ending(f'y = {kind}<hidden_size = {hidden}, direction = "bidirectional">(x, w, r, b)')


KINDS = [
    gather,
    scatter,
    top_k,
    running_sum,
    chosen,
    integers,
    normalised,
    attention,
    sampled,
    suppressed,
    quantised,
    recurrent,
]


class Checker:
    """Keeps the latest model, as the next problem is likely to be for it too."""

    def __init__(self):
        self.key = None

    def check(self, device, kind, draw):
        text, weights, inputs = kind(Problem(draw))
        if (key := (device, text, repr(weights))) != self.key:
            proto = models.model(text, 23, **weights)
            self.pair, self.key = (Model(proto, device, plan_bytes=1 << 22), plain_session(proto)), key
        models.compare(*self.pair, inputs, tolerance=1e-4)
        device.guards.check()
