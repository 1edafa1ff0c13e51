"""Indices on the device, sorting and sampling, against ONNX Runtime."""

import numpy as np
import pytest

from gcompute import Model
from tests.harness import values
from tests.models import agrees, model, steps

RNG = np.random.default_rng


def indices(shape, n):
    return RNG(n).integers(-n, n, shape)


@pytest.mark.parametrize(
    ("node", "shape", "index"),
    [
        ("Gather<axis = 0>", (300, 12), indices((2, 9), 300)),
        ("Gather<axis = 1>", (2, 9, 5, 7), indices((6,), 9)),
        ("Gather<axis = 3>", (2, 6, 5, 40), indices((), 40)),
        ("GatherElements<axis = 1>", (3, 50, 11), indices((2, 70, 11), 50)),
        ("GatherND<batch_dims = 1>", (3, 20, 21, 5), indices((3, 4, 2), 20)),
    ],
)
def test_gathers(any_device, node, shape, index):
    proto = model(f"(float[] x, int64[] i) => (float[] y) {{ a = Neg(x)  y = {node}(a, i) }}")
    agrees(proto, any_device, {"x": values(shape), "i": index}, tolerance=0)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max"])
def test_scatters_with_repeated_indices(any_device, reduction):
    text = f"""(float[] x, int64[] i, float[] u, int64[] j, float[] v) => (float[] y, float[] z) {{
        y = ScatterElements<axis = 1, reduction = "{reduction}">(x, i, u)
        z = ScatterND<reduction = "{reduction}">(x, j, v) }}"""
    i, j = indices((3, 9, 2), 5), np.array([[2], [0], [-1], [2]])
    agrees(
        model(text),
        any_device,
        {"x": values((3, 5, 90)), "i": i, "u": values(i.shape), "j": j, "v": values((4, 5, 90))},
    )


@pytest.mark.parametrize(
    "node", ["Gather(x, i)", "GatherElements(x, i)", "GatherND(x, i)", "ScatterND(x, i, x)", "ScatterElements(x, i, x)"]
)
@pytest.mark.parametrize("wrong", [3, -4, 2**32 + 1, -(2**31)])
def test_an_index_out_of_range_is_an_error(plain_device, node, wrong):
    loaded, x = (
        Model(model(f"(float[3, 1] x, int64[3, 1] i) => (float[] y) {{ y = {node} }}"), plain_device),
        values((3, 1)),
    )
    with pytest.raises(ValueError, match="'y' was given an index outside an axis of 3"):
        loaded.run({"x": x, "i": [[0], [wrong], [2]]})
    assert (loaded.run({"x": x, "i": [[0], [1], [-1]]})["y"].ravel() == x.ravel()).all()
    plain_device.guards.check()


def test_token_ids_are_data(plain_device, plans):
    before, table = plain_device.allocated_bytes, values((3000, 64))
    proto = model("(int64[1, 12] ids) => (float[] y) { y = Gather(table, ids) }", table=table)
    loaded = agrees(proto, plain_device, *(RNG(seed).integers(3000, size=(1, 12)) for seed in range(5)), tolerance=0)
    assert len(plans) == 1 and loaded.device.allocated_bytes - before < 1.1 * table.nbytes


@pytest.mark.parametrize(
    ("n", "k", "largest"),
    [(1000, 37, 1), (333, 333, 0), (5, 1, 1), (1, 1, 0), (90, 16, 0), (1000, 5, 1), (30_001, 7, 0)],
)
def test_top_k_is_stable(plain_device, n, k, largest):
    text = f"(float[] x) => (float[] y, int64[] i) {{ y, i = TopK<axis = 1, largest = {largest}>(x, k) }}"
    agrees(model(text, k=np.array([k])), plain_device, (values((2, n, 3)) * 9).round(), tolerance=0)


def dispatches(loaded, inputs):
    """Without the copies of the inputs and outputs."""
    return sum(len(stage.commands) for stage in loaded.stages(inputs) if stage.name)


@pytest.mark.parametrize(("n", "most"), [(1000, 1), (50_257, 2)])
def test_a_small_top_k_is_one_dispatch_or_two(plain_device, n, most):
    proto, x = model("(float[] x) => (float[] y, int64[] i) { y, i = TopK(x, k) }", k=np.array([5])), values((1, n))
    assert dispatches(agrees(proto, plain_device, x, tolerance=0), x) == most


def test_top_k_s_indices_can_be_used_before_its_values(plain_device):
    text = """(float[] x) => (float[] y, float[] z) {
        best, i = TopK(x, k)  y = GatherElements<axis = 1>(x, i)  z = Relu(best) }"""
    agrees(model(text, k=np.array([4])), plain_device, values((3, 200)), tolerance=0)


def test_a_long_sort(plain_device):
    proto = model("(float[] x) => (float[] y, int64[] i) { y, i = TopK(x, k) }", k=np.array([3000]))
    agrees(proto, plain_device, (values((9, 5000)) * 99).round(), tolerance=0)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_of_the_extreme_integers(plain_device, largest):
    text = f"(int32[] x) => (int32[] y, int64[] i) {{ y, i = TopK<largest = {largest}>(x, k) }}"
    x = np.int32([[2**31 - 1] * 200, [-(2**31)] * 200])
    agrees(model(text, k=np.array([6])), plain_device, x, x[:, :6])


def test_suppression_among_a_detector_s_boxes_takes_few_dispatches(plain_device):
    text = (
        "(float[] boxes, float[] scores) => (int64[] y) { y = NonMaxSuppression(boxes, scores, most, overlap, least) }"
    )
    corners = RNG(0).uniform(0, 640, (1, 8400, 2)).astype(np.float32)
    inputs = {"boxes": np.concatenate([corners, corners + 60], -1), "scores": values((1, 80, 8400))}
    proto = model(text, most=np.array([100]), overlap=np.float32([0.4]), least=np.float32([2.5]))
    assert len([step for step in steps(agrees(proto, plain_device, inputs), inputs) if step.label]) <= 15


def test_suppression_that_keeps_too_many_for_one_dispatch(plain_device):
    text = "(float[] boxes, float[] scores) => (int64[] y) { y = NonMaxSuppression(boxes, scores, most, overlap) }"
    corners = RNG(0).uniform(0, 1000, (1, 9000, 2)).astype(np.float32)
    inputs = {"boxes": np.concatenate([corners, corners + 5], -1), "scores": values((1, 1, 9000))}
    agrees(model(text, most=np.array([9000]), overlap=np.float32([0.2])), plain_device, inputs)


def per_class(columns, thresholds):
    """As torchvision's SSD is exported."""
    nodes = [
        f"""column{i} = Constant<value_int = {column}>()  s{i} = Gather<axis = 1>(scores, column{i})
        cut{i} = Constant<value_float = {threshold}>()  m{i} = Greater(s{i}, cut{i})  n{i} = NonZero(m{i})
        at{i} = Transpose<perm = [1, 0]>(n{i})  over{i} = GatherND(s{i}, at{i})  own{i} = GatherND(boxes, at{i})
        shape{i} = Shape(over{i})  count{i} = Gather(shape{i}, zero)  one{i} = Unsqueeze(count{i}, first)
        both{i} = Concat<axis = 0>(most, one{i})  least{i} = ReduceMin<keepdims = 0>(both{i})
        k{i} = Reshape(least{i}, single)  best{i}, order{i} = TopK(over{i}, k{i})  b{i} = Gather(own{i}, order{i})
        size{i} = Shape(best{i})  label{i} = ConstantOfShape<value = int64[1] {{{column}}}>(size{i})"""
        for i, (column, threshold) in enumerate(zip(columns, thresholds, strict=True))
    ]
    joins = [
        f"{name} = Concat<axis = 0>({', '.join(f'{name}{i}' for i in range(3))})" for name in ("b", "best", "label")
    ]
    text = (
        f"(float[] scores, float[] boxes) => (float[] b, float[] best, int64[] label) {{ {' '.join(nodes + joins)} }}"
    )
    return model(text, zero=np.array(0), first=np.array([0]), single=np.array([1]), most=np.array([20]))


@pytest.mark.parametrize(
    ("columns", "thresholds", "together"),
    [((1, 2, 3), (0.5,) * 3, True), ((1, 3, 2), (0.5,) * 3, False), ((1, 2, 3), (0.5, 0.5, 0.7), False)],
)
def test_each_class_s_best_boxes_are_found_together(plain_device, columns, thresholds, together):
    scores = (values((150, 4)) * 4).round() / 4 - np.float32([0, 0, 1.5, 9])
    feeds = [{"scores": scores + shift, "boxes": values((150, 4), seed=1)} for shift in (0, -9, 9)]
    loaded = agrees(per_class(columns, thresholds), plain_device, *feeds, tolerance=0)
    assert (dispatches(loaded, feeds[0]) < 20) == together


@pytest.mark.parametrize(("most", "centred"), [(2**63 - 1, 0), (40, 1), (600, 0)])
def test_non_max_suppression_over_several_blocks(device, most, centred):
    text = f"""(float[] boxes, float[] scores) => (int64[] y) {{
        y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, most, overlap, least) }}"""
    corners, sizes = RNG(0).uniform(0, 100, (2, 1500, 2)), RNG(1).uniform(2, 12, (2, 1500, 2))
    boxes = np.concatenate([corners, sizes if centred else corners - sizes], -1).astype(np.float32)
    proto = model(text, most=np.array([most]), overlap=np.float32([0.3]), least=np.float32([-1]))
    agrees(proto, device, *({"boxes": boxes, "scores": values((2, 2, 1500)) - shift} for shift in (0, 3, 9)))


def test_long_running_sums_are_exact(any_device):
    text = "(int64[] x) => (int64[] y, int64[] total) { y = CumSum<exclusive = 1>(x, axis)  total = ReduceSum(x) }"
    agrees(model(text, axis=np.array(0)), any_device, indices((70,), 2**31), indices((9,), 2**50))
    text = "(bool[] x) => (int64[] y, int64[] at) { a = Cast<to = 7>(x)  y = CumSum(a, axis)  at = NonZero(x) }"
    agrees(model(text, axis=np.array(-1)), any_device, values((2, 700)) > 0)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("padding", "corners"), [("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1)])
def test_grid_sample(plain_device, mode, padding, corners):
    text = f"""(float[] x, float[] grid) => (float[] y) {{
        y = GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}>(x, grid) }}"""
    grid = values((2, 5, 6, 2)) if mode != "cubic" else np.tanh(values((2, 5, 6, 2)))
    agrees(model(text, 20), plain_device, {"x": values((2, 6, 7, 9)), "grid": grid})


def test_deformable_convolution(any_device):
    text = """(float[] x, float[] moves, float[] mask) => (float[] y) {
        y = DeformConv<group = 2, offset_group = 2, strides = [2, 1], pads = [1, 0, 1, 1]>(x, w, moves, b, mask) }"""
    inputs = {"x": values((2, 12, 7, 6)), "moves": 2 * values((2, 24, 4, 6)), "mask": values((2, 12, 4, 6))}
    agrees(model(text, 19, w=(4, 6, 3, 2), b=(4,)), any_device, inputs)


def test_pooling_indices_unpool(device):
    text = """(float[] x) => (int64[] i, float[] y) {
        a, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(a, i) }"""
    agrees(model(text), device, values((2, 5, 6, 8)).round(), tolerance=0)


def test_indices_that_are_known_to_fit_are_not_checked(plain_device):
    text = """(float[8, 9] x) => (float[] y) { i = ArgMax<axis = 1>(x)  half = Div(i, two)
        y = GatherElements<axis = 1>(x, half) }"""
    loaded = agrees(model(text, two=np.array(2)), plain_device, values((8, 9)))
    assert not any(step.out.storage.watch for step in steps(loaded, values((8, 9))))


def test_parts_of_a_concat_that_lie_where_they_did_in_their_sources(plain_device):
    text = """(float[2] x) => (float[] y) {
        a = Neg(x)  b = Exp(x)  p = Gather(a, second)  q = Gather(b, second)  y = Concat<axis = 0>(p, q) }"""
    agrees(model(text, second=np.array([1])), plain_device, values((2,)))


@pytest.mark.parametrize(("rows", "is_a_copy"), [((0, 1, 2), True), ((0, 2, 1), False), ((0, 1), False)])
def test_a_scatter_of_every_slice_in_order_is_a_copy(plain_device, rows, is_a_copy):
    proto = model("(float[] x, float[] u) => (float[] y) { y = ScatterND(x, at, u) }", at=np.array(rows)[:, None])
    inputs = {"x": values((3, 8)), "u": values((len(rows), 8), seed=1)}
    assert (dispatches(agrees(proto, plain_device, inputs, tolerance=0), inputs) <= 1) == is_a_copy
