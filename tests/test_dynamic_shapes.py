"""Sizes that depend on data, branches and loops, against ONNX Runtime."""

from random import Random

import numpy as np
import pytest

from gcompute import Infer, Model, StaleError, UnsupportedError
from tests.dynamic_chains import Chain, frame
from tests.harness import values
from tests.models import agrees, model

NUMBERS = {
    **{name: np.array([n]) for name, n in {"zero": 0, "one": 1, "two": 2, "four": 4, "nine": 9, "rest": -1}.items()},
    **{"first": np.array(0), "step": np.array(1), "cut": np.float32(0), "half": np.float32([0.5])},
}
# `rows` is (n, 4) and `scores` is (n,), for the rows of x whose first number is positive.
CHOOSE = """column = Gather<axis = 1>(x, first)  mask = Greater(column, cut)  found = NonZero(mask)
    at = Transpose(found)
    rows = GatherND(x, at)  scores = GatherND(column, at)  n = Shape(scores)"""
FRAMES = [values((40, 4), seed=seed) + np.float32(shift) for seed, shift in enumerate([0, 0.5, -1, 1, -0.3, 9])]
NOTHING = FRAMES[0] - 9

ENDINGS = {
    "arithmetic": "s = Unsqueeze(scores, one)  a = Mul(rows, s)  y = Softmax(a)",
    "reshapes": """a = Reshape(rows, rest)  b = Neg(a)  s = Concat<axis = 0>(n, two, rest)  c = Reshape(b, s)
        y = Flatten<axis = 2>(c)""",
    "slices": "a = Slice(rows, one, nine, zero, two)  p, y = Split<axis = 1, num_outputs = 2>(a)",
    "totals": "a = ReduceSum(rows, zero)  b = ReduceMax<keepdims = 0>(rows)  c = Max(b, cut)  y = Add(a, c)",
    "top": "k = Min(n, nine)  best, order = TopK(scores, k)  y = Gather(rows, order)",
    "joined": "a = Concat<axis = 0>(rows, x, rows)  s = Shape(a)  b = ConstantOfShape(s)  y = Concat<axis = 1>(a, b)",
    "counted": "m = Squeeze(n)  a = Range(first, m, step)  b = Cast<to = 1>(a)  c = Cast<to = 1>(n)  y = Div(b, c)",
    "padded": """a = Slice(scores, zero, nine)  m = Shape(a)  gap = Sub(nine, m)  p = Concat<axis = 0>(zero, gap)
        b = Pad(a, p)  y = Reshape(b, nine)""",
    "scattered": """a = Neg(rows)  b = ScatterND(x, at, a)  s = Shape(a)  i = Expand(at, s)
        y = ScatterElements(b, i, rows)""",
    "multiplied": "w = Transpose(x)  y = MatMul(rows, w)",
    "compressed": "m = Less(scores, half)  y = Compress<axis = 0>(rows, m)",
    "suppressed": """b = Unsqueeze(rows, zero)  axes = Concat<axis = 0>(zero, one)  s = Unsqueeze(scores, axes)
        kept = NonMaxSuppression(b, s, nine, half)  i = Gather<axis = 1>(kept, two)  j = Squeeze(i, one)
        k = Slice(j, zero, four, zero)  y = Gather(rows, k)""",
}


def after_choosing(ending):
    return model(f"(float[40, 4] x) => (float[] y) {{ {CHOOSE} {ending} }}", **NUMBERS)


@pytest.mark.parametrize("name", ENDINGS)
def test_one_plan_serves_every_count(plain_device, plans, name):
    agrees(after_choosing(ENDINGS[name]), plain_device, *FRAMES, *[NOTHING] * (name != "reshapes"))
    assert len(plans) == 1


@pytest.mark.parametrize(
    "ending",
    [
        "y = CumSum<reverse = 1>(rows, first)",
        "y = ReduceMean(rows, zero)",
        "a = Transpose(rows)  y = MatMul(a, rows)",
        "y = Tile(scores, n)",
    ],
)
def test_anything_else_is_planned_for_each_count(plain_device, plans, ending):
    loaded = agrees(after_choosing(ending), plain_device, *FRAMES)
    made = len(plans)
    assert [outputs["y"].tolist() for outputs in loaded.map(FRAMES)] == [loaded.run(x)["y"].tolist() for x in FRAMES]
    assert len(plans) == made


@pytest.mark.parametrize(
    "ending",
    [
        "s = Concat<axis = 0>(zero, zero)  e = Concat<axis = 0>(n, rest)  y = Slice(x, s, e)",
        """s = Concat<axis = 0>(zero, rest)  low = Neg(nine)  e = Concat<axis = 0>(n, low)
            a = Concat<axis = 0>(zero, one)  by = Concat<axis = 0>(one, rest)  y = Slice(x, s, e, a, by)""",
        "s = Concat<axis = 0>(one, n, rest)  y = Reshape(rows, s)",
    ],
    ids=["a negative end", "a reversed axis", "a count of 0 in a shape"],
)
def test_the_rules_for_plain_numbers_still_hold(plain_device, ending):
    agrees(after_choosing(ending), plain_device, *FRAMES, NOTHING)


@pytest.mark.parametrize("first", [0, 40])
def test_random_chains(plain_device, first):
    for seed in range(first, first + 40):
        Chain(Random(f"{plain_device.info.backend} {seed}")).check(plain_device)


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_only_a_zero_that_counts_is_a_division_by_zero(plain_device, op):
    ending = f"a = Ceil(scores)  b = Cast<to = 7>(a)  c = {op}(nine, b)  d = {op}(nine, n)  e = Add(c, d)"
    loaded = agrees(after_choosing(f"{ending}  y = Cast<to = 1>(e)"), plain_device, *FRAMES)
    with pytest.raises(ValueError, match=f"{op} 'd' divides an integer by zero"):
        loaded.run(NOTHING)


@pytest.mark.parametrize("declared", ["float[2]", "float[]"])
@pytest.mark.parametrize("turns", [0, 1, 3])
def test_what_a_loop_collects_keeps_its_shape(plain_device, turns, declared):
    text = f"""(float[2] x) => (float[] y, float[] all) {{
        y, each = Loop(turns, go, x) <body = turn (int64 i, bool c, float[2] v) => (bool d, float[2] w, {declared} o) {{
            d = Identity(c)  w = Add(v, x)  o = Neg(w) }}>
        all = Concat<axis = 0>(each, each) }}"""
    agrees(model(text, turns=np.array(turns), go=np.array(True)), plain_device, values((2,)))


def test_a_scan_of_nothing_keeps_its_shape(plain_device):
    text = """(float[2] s, float[N, 2] x) => (float[] y, float[] all) {
        y, all = Scan<num_scan_inputs = 1, scan_output_axes = [1], body = turn (float[2] v, float[2] item)
            => (float[2] w, float[2] o) { w = Add(v, item)  o = Neg(w) }>(s, x) }"""
    assert Model(model(text), plain_device).run({"s": values((2,)), "x": values((0, 2))})["all"].shape == (2, 0)


def test_branches_may_name_their_outputs_as_the_if_does(plain_device):
    text = """(float[2] x, bool flag) => (float[] y) { y = If(flag) <
        then_branch = a () => (float[] y) { y = Neg(x) }, else_branch = b () => (float[] y) { y = Relu(x) }> }"""
    agrees(model(text), plain_device, *({"x": values((2,)), "flag": np.array(flag)} for flag in (True, False)))


def test_a_count_of_one_may_broadcast(plain_device):
    ending = "big = Greater(column, five)  other = Compress(column, big)  y = Add(scores, other)"
    proto = model(f"(float[40, 4] x) => (float[] y) {{ {CHOOSE} {ending} }}", five=np.float32(5), **NUMBERS)
    one = FRAMES[0].copy()
    one[7] = 6
    agrees(proto, plain_device, FRAMES[-1], one, FRAMES[-1])


def test_heavy_work_is_planned_by_powers_of_two(plain_device, plans):
    proto = model(f"(float[999, 4] x) => (float[] y) {{ {CHOOSE} y = MatMul(rows, w) }}", w=(4, 5), **NUMBERS)
    agrees(
        proto,
        plain_device,
        *(np.float32(np.arange(999)[:, None] < count) * np.abs(values((999, 4))) for count in range(0, 120, 7)),
    )
    assert len(plans) == 1 + 3


def test_an_index_into_the_padding_is_an_error(plain_device):
    loaded = Model(after_choosing("y = Gather(scores, nine)"), plain_device)
    assert loaded.run(FRAMES[-1])["y"] == FRAMES[-1][9, 0]
    with pytest.raises(ValueError, match="index outside its axis"):
        loaded.run(NOTHING)


def test_tensors_get_the_exact_size(plain_device):
    loaded = Model(after_choosing("y = Neg(scores)"), plain_device)
    first = loaded.compute(FRAMES[0]).tensors["y"]
    assert first.numpy().tolist() == loaded.run(FRAMES[0])["y"].tolist()
    assert loaded.compute(FRAMES[-1]).tensors["y"].shape == (40,)
    with pytest.raises(StaleError):
        first.numpy()
    with pytest.raises(UnsupportedError, match="a size that depends on data"):
        Infer().configure(loaded, plain_device.tensor(FRAMES[0]))
    infer = Infer()
    y = infer.configure(Model(after_choosing(ENDINGS["padded"]), plain_device), plain_device.tensor(FRAMES[-1]))["y"]
    infer.run()
    assert (y.numpy() == FRAMES[-1][:9, 0]).all()


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_a_branch_on_data_makes_a_plan_for_each_side(plain_device, plans, dtype):
    ending = """size = Size(rows)  none = Equal(size, first)
        y = If(none) <then_branch = a () => (float[] r) { r = Abs(x) }, else_branch = b () => (float[] r) {
        r = Neg(rows) }>"""
    agrees(after_choosing(ending), plain_device, *FRAMES, NOTHING, *FRAMES, dtype=dtype, tolerance=1e-3)
    assert len(plans) == 3


def test_a_value_that_leaves_float16_after_a_pause_is_widened(plain_device):
    text = """(float[4] x) => (float[] y) { total = ReduceSum<keepdims = 0>(x)  up = Greater(total, cut)
        y = If(up) <then_branch = a () => (float[] r) { p = Mul(x, x)  q = Concat<axis = 0>(p, x)  r = Add(q, q) },
                    else_branch = b () => (float[] r) { r = Neg(x) }> }"""
    agrees(
        model(text, **NUMBERS),
        plain_device,
        np.float32([1, 2, 3, 4]),
        np.float32([1, 2, 3, 900]),
        dtype="float16",
        tolerance=1e-3,
    )


def test_a_while_loop_with_a_growing_value(plain_device, plans):
    text = """(float[2] x) => (float[] y, float[] totals) {
        yes = Constant<value = bool {1}>()
        y, totals = Loop("", yes, x) <body = turn (int64 i, bool going, float[] v)
        => (bool more, float[] grown, float[] total) {
            step = Cast<to = 1>(i)  next = Add(x, step)  grown = Concat<axis = 0>(v, next)
            total = ReduceSum<keepdims = 0>(grown)  more = Less(total, limit) }> }"""
    proto = model(text, limit=np.float32(30))
    agrees(proto, plain_device, np.float32([0, 1]), np.float32([5, 4]), np.float32([0.5, 0.5]), np.float32([40, 0]))
    assert len(plans) <= 10


def test_a_loop_over_detections_fills_a_sequence(plain_device):
    ending = """count = Squeeze(n)  empty = SequenceEmpty()  start = SequenceInsert(empty, half)
        every = Loop(count, "", start) <body = turn (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {
            d = Identity(c)  row = Gather(rows, i)  t = SequenceInsert(s, row) }>
        shorter = SequenceErase(every)  last = SequenceAt(every, minus)  again = SequenceInsert(shorter, last, first)
        y = ConcatFromSequence<axis = 0>(again)"""
    proto = model(f"(float[40, 4] x) => (float[] y) {{ {CHOOSE} {ending} }}", minus=np.array(-1), **NUMBERS)
    agrees(proto, plain_device, FRAMES[2], FRAMES[4], NOTHING)


def test_a_scan_backward_along_another_axis(plain_device):
    text = """(float[3] start, float[3, 5] x) => (float[] last, float[] every) {
        last, every = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1],
            body = turn (float[3] s, float[3] item) => (float[3] t, float[3] shown) { t = Add(s, item)
            shown = Mul(t, s) }>(start, x) }"""
    agrees(model(text), plain_device, {"start": values((3,)), "x": values((3, 5))})


def test_a_loop_without_end_is_refused(plain_device):
    text = """(float[2] x) => (float[] y) {
        y = Loop("", "", x) <body = turn (int64 i, bool c, float[] v) => (bool d, float[] w) { d = Identity(c)
        w = Identity(v) }> }"""
    with pytest.raises(UnsupportedError, match="at most 10,000 iterations"):
        Model(model(text), plain_device).run(np.ones(2))


def test_sizes_whose_product_could_overflow(plain_device):
    ending = "s = Concat<axis = 0>(n, n, n, n, n, n, n)  p = ReduceProd(s)  y = Cast<to = 1>(p)"
    agrees(after_choosing(ending), plain_device, *FRAMES)


def test_a_model_that_pauses_can_be_tuned(plain_device, own_cache):
    loaded = Model(after_choosing(ENDINGS["top"].replace("y =", "a =") + "  y = CumSum(a, first)"), plain_device)
    before = loaded.run(FRAMES[0])["y"]
    assert "y" in loaded.tune(FRAMES[0]) and np.allclose(loaded.run(FRAMES[0])["y"], before)


@pytest.mark.parametrize("reshape", ["Flatten<axis = 0>(none)", "Flatten(none)", "Reshape<allowzero = 1>(none, shape)"])
def test_reshaping_chosen_rows_that_have_no_columns(plain_device, reshape):
    text = f"""(float[6, 4] x) => (float[] y) {{ column = Gather<axis = 1>(x, zero)  mask = Greater(column, cut)
        rows = Compress<axis = 0>(x, mask)  none = Slice(rows, one, one, one)  y = {reshape} }}"""
    proto = model(text, zero=np.array(0), cut=np.float32(0), one=np.array([1]), shape=np.array([3, 0]))
    agrees(proto, plain_device, *map(frame, (2, 0, 6)))
