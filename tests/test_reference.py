"""The reference, checked against ONNX Runtime; and the checker, checked that it can fail."""

import numpy as np
import pytest

from gcompute import Elu, LeakyRelu, reference
from tests.harness import values
from tests.models import model, runtime

X, W, B = values((2, 6, 9, 8)), values((6, 3, 3, 2)), values((6,))
PLACED, PLACING = "strides = [2, 1], pads = [1, 0, 2, 1]", {"stride": (2, 1), "padding": [(1, 2), (0, 1)]}
POOLED = f"kernel_shape = [3, 2], ceil_mode = 1, {PLACED}"
CASES = {
    f"Conv<group = 2, dilations = [1, 2], {PLACED}>(x, w, b)": lambda: reference.conv(
        X, W, B, groups=2, dilation=(1, 2), **PLACING
    ),
    'Conv<group = 2, auto_pad = "SAME_LOWER", strides = [2, 3]>(x, w)': lambda: reference.conv(
        X, W, groups=2, stride=(2, 3), padding="same_begin"
    ),
    f"ConvTranspose<group = 2, output_padding = [1, 0], {PLACED}>(x, w, b)": lambda: reference.conv_transpose(
        X, W, B, groups=2, output_padding=(1, 0), **PLACING
    ),
    f"MaxPool<{POOLED}>(x)": lambda: reference.pool(X, "max", (3, 2), ceil_mode=True, **PLACING),
    f"AveragePool<{POOLED}>(x)": lambda: reference.pool(X, "average", (3, 2), ceil_mode=True, **PLACING),
    f"AveragePool<count_include_pad = 1, {POOLED}>(x)": lambda: reference.pool(
        X, "average", (3, 2), ceil_mode=True, count_padding=True, **PLACING
    ),
    f"LpPool<p = 3, {POOLED}>(x)": lambda: reference.pool(X, "lp", (3, 2), ceil_mode=True, p=3, **PLACING),
    'Pad<mode = "reflect">(x, pads)': lambda: reference.fill_border(X, [(1, 3), (2, 0)], mode="reflect"),
    "ReduceMean<keepdims = 0>(x, axes)": lambda: reference.reduce(X, "mean", (0, 2)),
    "LogSoftmax<axis = 1>(x)": lambda: reference.softmax(X, 1, log=True),
    "InstanceNormalization(x, b, b)": lambda: reference.instance_norm(X, B, B),
    "GroupNormalization<num_groups = 2>(x, b, b)": lambda: reference.group_norm(X, 2, B, B),
    "LayerNormalization<axis = 2>(x, plane, plane)": lambda: reference.layer_norm(X, X[0, 0], X[0, 0], axis=(2, 3)),
    "BatchNormalization(x, b, b, b, positive)": lambda: reference.batch_norm(X, B, B, B, B * B),
    "LRN<size = 3, alpha = 0.5>(x)": lambda: reference.local_response_norm(X, 3, alpha=0.5),
    'Resize<mode = "linear">(x, "", scales)': lambda: reference.resize(X, scale=(2.5, 0.5), mode="linear"),
    'Resize<nearest_mode = "round_prefer_ceil">(x, "", scales)': lambda: reference.resize(X, scale=(2.5, 0.5)),
    "LeakyRelu<alpha = 0.3>(x)": lambda: reference.activate(X, LeakyRelu(0.3)),
    "Elu<alpha = 2.0>(x)": lambda: reference.activate(X, Elu(2)),
    'Gelu<approximate = "tanh">(x)': lambda: reference.activate(X, "gelu_tanh"),
    **{
        f"{name}(x)": lambda name=name: reference.activate(X, name.lower())
        for name in ("Relu", "Sigmoid", "HardSwish", "Gelu", "Mish", "Softplus")
    },
}


@pytest.mark.parametrize("node", CASES)
def test_the_reference_agrees_with_onnx_runtime(node):
    constants = {"w": W, "b": B, "positive": B * B, "plane": X[0, 0], "axes": np.array([0, 2])}
    constants |= {"pads": np.array([0, 0, 1, 2, 0, 0, 3, 0]), "scales": np.array([1, 1, 2.5, 0.5], np.float32)}
    (expected,) = runtime(model(f"(float[2, 6, 9, 8] x) => (float[] y) {{ y = {node} }}", 21, **constants), {"x": X})
    assert reference.error(CASES[node](), expected) < 1e-5


@pytest.mark.parametrize("damage", [np.negative, lambda v: np.nan, lambda v: np.inf, lambda v: v + 1e-3])
def test_one_wrong_element_is_reported(damage):
    wrong = X.copy()
    wrong[1, 2, 3, 4] = damage(wrong[1, 2, 3, 4])
    assert reference.matches(X, X)
    assert not reference.matches(wrong, X)
    assert not reference.matches(X, wrong)


def test_shapes_and_integers_must_be_exact():
    assert not reference.matches(X[:1], X[0])
    assert not reference.matches(np.array([10**9 + 1], np.int32), [10**9])
    assert not reference.matches(np.array([1e-9], np.float32), [0])
