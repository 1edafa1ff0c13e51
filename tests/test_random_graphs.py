"""Seeded random graphs against ONNX Runtime, so that views and fusion meet in ways that nobody planned."""

from random import Random

import numpy as np
import pytest

from gcompute import Model, reference
from tests import harness
from tests.models import model, runtime


class RandomGraph:
    """Each `add_*` method makes one node on value `a`, whose shape is `s`, and returns its text."""

    def __init__(self, seed):
        self.rng = rng = Random(seed)
        self.x = harness.values(tuple(map(rng.choice, ([1, 2], [1, 3, 4, 8], [1, 4, 6], [1, 4, 5]))), seed=seed)
        self.shapes, self.weights, self.lines = {"x": self.x.shape}, {}, []
        for i in range(rng.randint(2, 8)):
            a = rng.choice(list(self.shapes)[-3:])
            add = getattr(self, rng.choice([name for name in dir(self) if name.startswith("add_")]))
            self.lines.append(f"v{i} = {add(a, self.shapes[a], rng.randrange(len(self.shapes[a])))}")
            self.shapes[f"v{i}"] = runtime(self.proto(), {"x": self.x})[0].shape

    def proto(self):
        signature = f"(float{list(self.x.shape)} x) => (float[] v{len(self.lines) - 1})"
        return model(f"{signature} {{ {'  '.join(self.lines)} }}", **self.weights)

    def constant(self, value):
        """Random floats for a tuple, which is their shape; or a list of integers."""
        self.weights[name := f"c{len(self.weights)}"] = np.array(value) if isinstance(value, list) else value
        return name

    def divisor(self, n):
        return self.rng.choice([d for d in range(1, n + 1) if n % d == 0])

    def add_activation(self, a, s, axis):
        return f"{self.rng.choice(['Relu', 'Sigmoid', 'Neg', f'Softmax<axis = {axis}>'])}({a})"

    def add_conv(self, a, s, axis):
        if len(s) != 4:
            return f"MatMul({a}, {self.constant((s[-1], self.rng.choice([1, 4, 5])))})"
        groups = self.divisor(s[1])
        filters = groups * self.rng.choice([1, 2, 4])
        operands = f"{a}, {self.constant((filters, s[1] // groups, 3, 3))}, {self.constant((filters,))}"
        return f"Conv<group = {groups}, pads = [1, 1, 1, 1]>({operands})"

    def add_arithmetic(self, a, s, axis):
        fitting = [
            b for b, t in self.shapes.items() if all(m in (1, n) for n, m in zip(s[::-1], t[::-1], strict=False))
        ]
        b = self.rng.choice(fitting) if axis % 2 else self.constant(tuple(self.rng.choice([1, n]) for n in s))
        return f"{self.rng.choice(['Add', 'Mul', 'Max'])}({', '.join(self.rng.sample([a, b], 2))})"

    def add_transpose(self, a, s, axis):
        return f"Transpose<perm = {self.rng.sample(range(len(s)), len(s))}>({a})"

    def add_reshape(self, a, s, axis):
        first = self.divisor(int(np.prod(s)))
        return f"Reshape({a}, {self.constant([first, self.divisor(int(np.prod(s)) // first), -1, 1][: 3 + axis % 2])})"

    def add_slice(self, a, s, axis):
        step = self.rng.choice([1, 2, -1])
        numbers = self.rng.randrange(s[axis]), 9999 * step, axis, step
        return f"Slice({a}, {', '.join(self.constant([n]) for n in numbers)})"

    def add_concat(self, a, s, axis):
        fitting = [
            b
            for b, t in self.shapes.items()
            if len(t) == len(s) and t[:axis] + t[axis + 1 :] == s[:axis] + s[axis + 1 :]
        ]
        return f"Concat<axis = {axis}>({', '.join(self.rng.sample([a, self.rng.choice(fitting)], 2))})"

    def add_pad(self, a, s, axis):
        return f"Pad({a}, {self.constant([self.rng.choice([0, 0, 1]) for _ in s * 2])})"

    def add_reduction(self, a, s, axis):
        return f"ReduceMax({a}, {self.constant(sorted({axis, self.rng.randrange(len(s))}))})"


@pytest.mark.parametrize("setup", harness.setups("", "minimum", "tiny"))
def test_random_graphs(opened, setup):
    for seed in Random(setup).sample(range(10_000), 25):
        graph = RandomGraph(seed)
        (result,) = Model(graph.proto(), opened(setup)).run(graph.x).values()
        assert reference.matches(result, runtime(graph.proto(), {"x": graph.x})[0]), graph.lines
        opened(setup).guards.check()


def test_an_operand_that_is_bound_twice_counts_twice(device):
    for body in ("a = Conv(x, w, b)  y = Add(a, x)", "a = Pad(x, pads)  c = Add(a, w)  y = Mul(c, x)"):
        proto = model(
            f"(float[1, 4, 1, 1] x) => (float[] y) {{ {body} }}", w=(4, 4, 1, 1), b=(4,), pads=np.array([0] * 7 + [2])
        )
        x = harness.values((1, 4, 1, 1))
        assert reference.matches(Model(proto, device).run(x)["y"], runtime(proto, {"x": x})[0])
