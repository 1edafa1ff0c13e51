"""Random chains of operators after a size that depends on data. ONNX Runtime says what they should give."""

import numpy as np

from gcompute import Model
from gcompute.onnx.fallback import plain_session
from tests.harness import values
from tests.models import compare, model

ROWS, END = 6, 2**63 - 1
_START = """column = Gather<axis = 1>(x, zero)  mask = Greater(column, cut)  found = NonZero(mask)
    at = Transpose(found)  n = Shape<end = 1>(at)  rows = GatherND(x, at)"""


def frame(count):
    """An input of which so many rows are chosen."""
    x = values((ROWS, 4), seed=count)
    x[:, 0] = np.abs(x[:, 0]) * np.random.default_rng(count).permutation([1] * count + [-1] * (ROWS - count))
    return x


class Chain:
    """It starts from the chosen `rows`, or from all of `x`; `n` is their count. `shape` is its value's for 3 rows."""

    def __init__(self, rng):
        self.rng, self.nodes, self.constants = rng, [], {"zero": np.array(0), "cut": np.float32(0)}
        self.value, self.shape = rng.choice([("rows", (3, 4)), ("x", (ROWS, 4))])
        moves = [getattr(self, name) for name in dir(self) if name.startswith("move_")]
        for _ in range(rng.randint(1, 4)):
            before = len(self.nodes), self.value
            self.value = rng.choice(moves)() if self.shape else self.add("Unsqueeze", self.value, self.numbers([0]))
            if (result := self.expected(frame(3))) is None or result.size > 2000:
                self.nodes, self.value = self.nodes[: before[0]], before[1]
            else:
                self.shape = result.shape

    def proto(self):
        text = f"(float[{ROWS}, 4] x) => (float[] y) {{ {_START} {'  '.join(self.nodes)}  y = Identity({self.value}) }}"
        return model(text, **self.constants)

    def expected(self, x):
        """None if the chain is not valid for this count."""
        try:
            return plain_session(self.proto()).run(None, {"x": x})[0]
        except Exception:
            return None

    def check(self, device):
        loaded, session = Model(self.proto(), device), plain_session(self.proto())
        for x in map(frame, self.rng.sample([0, 1, 2, 3, 4, ROWS], 6)):
            if self.expected(x) is not None:
                try:
                    compare(loaded, session, {"x": x}, 1e-5)
                except Exception as error:
                    error.add_note(f"{(x[:, 0] > 0).sum()} rows: {self.nodes} {self.constants}")
                    raise
        device.guards.check()

    def add(self, op, *inputs):
        self.nodes.append(f"v{len(self.nodes)} = {op}({', '.join(inputs)})")
        return f"v{len(self.nodes) - 1}"

    def constant(self, array):
        self.constants[name := f"c{len(self.constants)}"] = array
        return name

    def numbers(self, items):
        """A vector, from integers and the names of vectors of one."""
        parts = [item if isinstance(item, str) else self.constant(np.array([item])) for item in items]
        return self.add("Concat<axis = 0>", *parts)

    def count(self):
        """n, or a number made from it."""
        op, other = self.rng.choice([("Add", 0), ("Add", 0), ("Sub", 1), ("Mul", 2), ("Mul", -1), ("Div", 2)])
        return self.add(op, "n", self.numbers([other]))

    def extent(self, axis):
        return self.add(f"Shape<start = {axis}, end = {axis + 1}>", self.value)

    def axis(self):
        return self.rng.randrange(len(self.shape))

    def move_slice(self):
        rng, bounds = self.rng, []
        axes = rng.sample(range(len(self.shape)), rng.randint(1, len(self.shape)))
        for _ in axes:
            plain = [(0, self.count(), 1), (0, -1, 1), (-1, -END, -1), (1, END, 2)]
            step = rng.choice([1, -1, 2])
            far = END if step > 0 else -END  # ONNX Runtime reads END as -END when going backward, unlike ONNX
            wild = rng.choice([-2, 1, self.count()]), rng.choice([-1, 0, 3, far, self.count()]), step
            bounds.append(rng.choice([*plain, wild]))
        starts, ends, steps = map(self.numbers, zip(*bounds, strict=True))
        return self.add("Slice", self.value, starts, ends, self.numbers(axes), steps)

    def move_reshape(self):
        first, last = self.extent(0), self.extent(len(self.shape) - 1)
        forms = [-1], [0, -1], [-1, 2], [2, -1], [first, -1], [-1, last], [last, -1], [first, 2, -1], [1, first, -1]
        forms += ([self.count(), -1], [self.count(), 2], [self.count(), 2, 2], [-1, self.count(), 2], [3, 4])
        form = self.rng.choice(forms)
        literal = int(-1 not in form and self.rng.random() < 0.5)
        return self.add(f"Reshape<allowzero = {literal}>", self.value, self.numbers(form))

    def move_axes(self):
        order = self.rng.sample(range(len(self.shape)), len(self.shape))
        turned, flat = f"Transpose<perm = {order}>", f"Flatten<axis = {self.axis() - 1}>"
        op = self.rng.choice([turned, flat, "Unsqueeze", "Squeeze"])
        return self.add(op, self.value, *[self.numbers([self.axis()])] * ("queeze" in op))

    def move_broadcast(self):
        other = self.rng.choice([self.value, "rows", "x"])
        return self.add(self.rng.choice(["Add", "Max"]), *self.rng.sample([self.value, other], 2))

    def move_concat(self):
        """With a slice of itself: ONNX Runtime, unlike ONNX, would also take an empty part of any other shape."""
        axis, end = self.axis(), self.rng.choice([1, END, self.count()])
        part = self.add("Slice", self.value, *map(self.numbers, ([0], [end], [axis])))
        return self.add(f"Concat<axis = {axis}>", *self.rng.sample([self.value, part], 2))

    def move_reduce(self):
        op = self.rng.choice(["ReduceSum", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceProd"])
        return self.add(f"{op}<keepdims = {self.rng.randint(0, 1)}>", self.value, self.numbers([self.axis()]))

    def move_rows(self):
        return self.add(f"Softmax<axis = {self.axis()}>", self.value)

    def move_pad(self):
        widths = [self.rng.choice([0, 0, 1, -1, "n"]) for _ in 2 * self.shape]
        return self.add("Pad", self.value, self.numbers(widths), self.constant(np.float32(7)))

    def move_expand(self):
        wider = self.add("Unsqueeze", self.value, self.numbers([0]))
        return self.add("Expand", wider, self.numbers([self.rng.choice([2, self.count()]), *[1] * len(self.shape)]))

    def move_gather(self):
        indices = self.constant(np.array(self.rng.choice([0, -1, [0, -1], [[1]]])))
        return self.add(f"Gather<axis = {self.axis()}>", self.value, self.rng.choice([indices, "at"]))

    def move_top(self):
        k, axis = self.rng.choice([self.numbers([1]), self.count()]), self.axis()
        self.nodes.append(f"v{len(self.nodes)}, i{len(self.nodes)} = TopK<axis = {axis}>({self.value}, {k})")
        return f"v{len(self.nodes) - 1}"
