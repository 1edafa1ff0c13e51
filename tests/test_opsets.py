"""Operators at every opset, with its input fed and with it constant, against ONNX Runtime."""

import math
from fractions import Fraction

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from gcompute import Model, UnsupportedError, reference
from gcompute.onnx.folding import plain_session
from gcompute.onnx.loading import version_of
from gcompute.onnx.operators import OPERATORS
from gcompute.onnx.registry import INTEGERS, NEWEST_OPSET, OLDEST_OPSET
from tests import harness
from tests.harness import values

X = values((1, 4, 5, 7))
POSITIVE, CHANNELS = np.abs(X) + 0.5, values((4,))
POOLED = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
WHOLE, BYTES = (X.astype(float) * 2**40).astype(np.int64), values(X.shape, "uint8")
INDEX = np.argsort(X, 2)[:, :, :3]
BOTH_WAYS = {"hidden_size": 3, "direction": "bidirectional"}
STEP = np.float32(0.3), np.uint8(120)
SCALES = np.float32([1, 1, 0.6, 2.5])


def case(*inputs, outputs=1, **settings):
    """A setting becomes an attribute or an input, whichever the opset has; it is dropped if it has neither."""
    return inputs or (X,), settings, outputs


CASES = {
    **{op: case() for op in ("Abs", "Erf", "Exp", "HardSwish", "Identity", "Mish", "Neg", "Relu", "Sigmoid", "Tanh")},
    **{op: case() for op in ("Dropout", "GlobalAveragePool", "GlobalMaxPool", "LogSoftmax", "Softplus")},
    **{op: case(POSITIVE) for op in ("Log", "Reciprocal", "Sqrt")},
    **{op: case(POSITIVE, values((4, 1, 7))) for op in ("Add", "Div", "Mul", "Pow", "Sub")},
    **{op: case(X, -X, POSITIVE) for op in ("Max", "Min", "Sum")},
    **{op: case(axes=[1, 3], keepdims=0) for op in OPERATORS if op.startswith("Reduce")},
    **{op: case(X.round(), axis=2, select_last_index=1) for op in ("ArgMax", "ArgMin")},
    **{op: case(alpha=0.3) for op in ("Elu", "HardSigmoid", "LeakyRelu")},
    **{op: case(X * 3) for op in ("Sin", "Cos", "Tan", "Atan", "Sinh", "Cosh", "Asinh", "Floor", "Ceil", "Round")},
    **{op: case(np.tanh(X)) for op in ("Asin", "Acos", "Atanh", "Sign", "Selu", "Shape", "Size", "IsNaN", "IsInf")},
    **{op: case(X.round(), X[0, 0].round()) for op in ("Less", "Greater", "LessOrEqual", "GreaterOrEqual")},
    **{op: case(X > 0, X[0, 0] > 0) for op in ("And", "Or", "Xor", "Equal")},
    **{op: case(WHOLE, WHOLE[0, 0] | 1) for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mod")},
    **{op: case(X, INDEX, -X[:, :, :3], axis=2) for op in ("Scatter", "ScatterElements")},
    **{
        op: case(X[0], values((2, n * 3, 7)), values((2, n * 3, 3)), values((2, n * 6)), outputs=2, **BOTH_WAYS)
        for op, n in (("RNN", 1), ("GRU", 3), ("LSTM", 4))
    },
    **{op: case(X * 2, alpha=0.7) for op in ("Celu", "ThresholdedRelu", "Softsign")},
    **{op: case(np.array(9), periodic=0) for op in ("BlackmanWindow", "HammingWindow", "HannWindow")},
    "CenterCropPad": case(X, np.array([3, 10]), axes=[2, 3]),
    "MeanVarianceNormalization": case(),
    "ReduceLogSum": case(POSITIVE, axes=[1, 3], keepdims=0),
    "Attention": case(X, -X, POSITIVE, is_causal=1),
    "ConvInteger": case(BYTES, values((3, 4, 2, 2), "uint8"), np.uint8(7), pads=[1, 0, 0, 1]),
    "DeformConv": case(X, values((3, 4, 2, 2)), values((1, 8, 4, 6))),
    "MatMulInteger": case(BYTES, values((7, 3), "uint8"), np.uint8(7)),
    "MaxUnpool": case(X[:, :1, :2, :2], np.array([[[[0, 7], [9, 14]]]]), kernel_shape=[2, 2], strides=[2, 2]),
    "QLinearConv": case(BYTES, *STEP, values((3, 4, 2, 2), "uint8"), *STEP, np.float32(90), np.uint8(9)),
    "QLinearMatMul": case(BYTES, *STEP, values((7, 3), "uint8"), *STEP, np.float32(90), np.uint8(9)),
    "RMSNormalization": case(X, X[0, 0], axis=2),
    "STFT": case(X.reshape(1, -1, 1), np.array(8), POSITIVE.ravel()[:16]),
    "TensorScatter": case(X, -X[:, :, :2], np.array([1])),
    "Shrink": case(X * 4, lambd=5.0, bias=1.0),
    "Acosh": case(POSITIVE + 0.5),
    "BitShift": case(WHOLE.astype(np.uint64), np.arange(7, dtype=np.uint64) * 10, direction="RIGHT"),
    "BitwiseNot": case(WHOLE),
    "CastLike": case(X * 100, np.int16(0)),
    "Col2Im": case(X[:, :, 0, :6], image_shape=[4, 5], block_shape=[2, 2], strides=[2, 2], pads=[0, 1, 0, 0]),
    "Compress": case(X, CHANNELS > 0, axis=2),
    "CumSum": case(axis=np.array(2), reverse=1),
    "DFT": case(X[..., :2], axis=np.array(1)),
    "DequantizeLinear": case(BYTES, np.float32(0.5), np.uint8(7)),
    "Det": case(X[..., :5]),
    "DynamicQuantizeLinear": case(outputs=3),
    "Einsum": case(X, X[0], equation="abcd,bed->cae"),
    "EyeLike": case(X[0, 0], k=-1),
    "GatherElements": case(X, INDEX, axis=2),
    "GatherND": case(X[0], INDEX[0, :2, :, :2] % 4),
    "GlobalLpPool": case(p=3),
    "GridSample": case(X, values((1, 3, 6, 2)), padding_mode="reflection"),
    "Hardmax": case(axis=1),
    "LpNormalization": case(axis=1),
    "Mean": case(X, -X, POSITIVE),
    "NonMaxSuppression": case(X[0, :1, :, :4], X[:, :, :, 0], np.array([3]), np.float32([0.1])),
    "NonZero": case(X.round()),
    "Not": case(X > 0),
    "OneHot": case(INDEX, np.array([5]), np.float32([-1, 2]), axis=1),
    "QuantizeLinear": case(X, np.float32(0.01), np.int8(-7)),
    "Range": case(np.array(10), np.array(-3), np.array(-4)),
    "ReverseSequence": case(X[0], np.array([1, 4, 2, 3, 4])),
    "RoiAlign": case(X, np.float32([[0.3, 1, 6, 4.5], [-3, 2, 9, 3]]), np.array([0, 0]), output_height=2),
    "ScatterND": case(X[0], np.array([[3], [1]]), X[0, :2] * 2),
    "Tile": case(repeats=[2, 1, 3, 2]),
    "TopK": case(X.round(), k=3, K=[3], axis=2, outputs=2),
    "Trilu": case(k=np.array(1)),
    "Unique": case(X.round(), sorted=0, outputs=4),
    "Where": case(X > 0, X[0, 0], np.float32(3)),
    "AveragePool": case(count_include_pad=1, ceil_mode=1, **POOLED),
    "BatchNormalization": case(X, CHANNELS, -CHANNELS, CHANNELS / 2, CHANNELS**2, momentum=0.5),
    "Cast": case(X * 100, to=TensorProto.INT64),
    "Clip": case(min=np.float32(-0.5), max=np.float32(1)),
    "Concat": case(X, POSITIVE, axis=2),
    "ConstantOfShape": case(np.array([2, 3]), value=numpy_helper.from_array(np.array([2**40]))),
    "Conv": case(X, values((6, 2, 3, 2)), values((6,)), group=2, **POOLED),
    "ConvTranspose": case(X, values((4, 3, 3, 2)), values((6,)), group=2, **POOLED),
    "DepthToSpace": case(values((1, 8, 2, 3)), blocksize=2, mode="CRD"),
    "Expand": case(X[:, :, :1], shape=[2, 1, 3, 1]),
    "Flatten": case(axis=2),
    "Gather": case(indices=[[4, 0], [1, 1]], axis=2),
    "Gelu": case(approximate="tanh"),
    "Gemm": case(X[0, 0], values((3, 7)), values((3,)), transB=1, alpha=0.5, beta=2.0),
    "GroupNormalization": case(X, CHANNELS, -CHANNELS, num_groups=4),
    "InstanceNormalization": case(X, CHANNELS, -CHANNELS),
    "LRN": case(size=3, alpha=0.5),
    "LayerNormalization": case(X, X[0, 0], X[0, 1], axis=2),
    "LpPool": case(p=3, **POOLED),
    "MatMul": case(X, values((7, 3))),
    "MaxPool": case(ceil_mode=1, **POOLED),
    "PRelu": case(X, values((4, 1, 1))),
    "Pad": case(pads=[0, 0, 1, -1, 0, 0, 2, 3], value=1.5, constant_value=np.float32(1.5)),
    "Reshape": case(shape=[0, 2, -1]),
    "Resize": case(roi=np.float32([]), scales=SCALES, mode="linear"),
    "Slice": case(starts=[-2, 1], ends=[-99, 6], axes=[2, 3], steps=[-1, 2]),
    "Softmax": case(axis=1),
    "SpaceToDepth": case(values((1, 2, 4, 6)), blocksize=2),
    "Split": case(split=[2, 3], axis=2, outputs=2),
    "Squeeze": case(axes=[0]),
    "Transpose": case(perm=[3, 0, 2, 1]),
    "Unsqueeze": case(axes=[1, 5]),
    "Upsample": case(scales=np.float32([1, 1, 1.5, 2])),
}


def build(op, opset, inputs, settings, outputs, fed):
    schema = onnx.defs.get_schema(op, opset)
    arrays = {f"in{i}": array for i, array in enumerate(inputs)}
    names = [*arrays, *(formal.name * (formal.name in settings) for formal in schema.inputs[len(inputs) :])]
    arrays |= {name: np.asarray(settings[name]) for name in names if name in settings}
    plain = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in settings.items()}
    while not names[-1]:
        names.pop()
    attributes = {name: value for name, value in plain.items() if name in schema.attributes}
    node = helper.make_node(op, names, [f"out{i}" for i in range(outputs)], **attributes)
    feeds = {"in0": arrays.pop("in0")} if fed else {}
    typed = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for k, a in feeds.items()
    ]
    constants = [numpy_helper.from_array(np.ascontiguousarray(a).reshape(a.shape), k) for k, a in arrays.items()]
    graph = helper.make_graph([node], op, typed, list(map(helper.make_empty_tensor_value_info, node.output)), constants)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    return onnx.shape_inference.infer_shapes(proto), feeds


def expected(op, opset, described):
    """By ONNX Runtime, at the newest opset up to this that it has the operator in."""
    proto, feeds = build(op, opset, *described, fed=True)
    try:
        return plain_session(onnxruntime, proto).run(None, feeds)
    except Exception:
        if not version_of(op, opset - 1) or opset <= 20:
            raise
        return expected(op, opset - 1, described)


def agree(device, op, opset, described):
    wanted = expected(op, opset, described)
    for fed in (True, False):
        proto, feeds = build(op, opset, *described, fed=fed)
        for result, array in zip(Model(proto, device).run(feeds).values(), wanted, strict=True):
            assert result.dtype == array.dtype and reference.error(result, array) <= 1e-5, (opset, fed)


@pytest.fixture
def one_device(opened):
    return opened(harness.BACKENDS[-1])


@pytest.mark.parametrize("op", sorted(CASES))
def test_an_operator_at_every_opset(one_device, op):
    opsets = [opset for opset in range(OLDEST_OPSET, NEWEST_OPSET + 1) if version_of(op, opset)]
    # ONNX has withdrawn the other versions of these, or cannot infer their types.
    first = {"GroupNormalization": 21, "Compress": 11}.get(op, 0)
    stop = {"Upsample": 10, "Scatter": 11, "HammingWindow": 29}.get(op, 99)  # ONNX Runtime lacks its new constants
    for opset in (n for n in opsets if first <= n < stop):
        agree(one_device, op, opset, CASES[op])


FOR_ANY_TYPE = {
    "ConvInteger": case(BYTES // 2, values((3, 4, 2, 2), "uint8") // 2, np.uint8(7)),  # ONNX Runtime's pairs saturate
    "Attention": case(X, -X, POSITIVE.astype(np.float16), is_causal=1),
    "RMSNormalization": case(X, X[0, 0].astype(np.float16), axis=2),
    "Mod": case(X * 20, POSITIVE * 3, fmod=1),
    "OneHot": case(INDEX, np.array(5), np.float32([-1, 2]), axis=1),
    "Resize": case(roi=np.float32([]), scales=SCALES),
}


def retyped(op, opset, dtype):
    """Its case, with the first input and those of the same type as another. None if ONNX has no such operator."""
    (inputs, settings, outputs), schema = FOR_ANY_TYPE.get(op, CASES[op]), onnx.defs.get_schema(op, opset)
    kind = schema.inputs[0].type_str
    allowed = [name for c in schema.type_constraints if c.type_param_str == kind for name in c.allowed_type_strs]
    if f"tensor({dtype})" not in allowed:
        return None

    def converted(array):
        array = np.asarray(array)
        if dtype == "float16" or array.dtype.kind != "f":
            return array.astype(dtype)
        whole = np.ceil(np.abs(array)) if dtype[0] == "u" or op == "Pow" else np.ceil(np.abs(array)) * np.sign(array)
        return whole.astype(dtype)

    formals = [schema.inputs[min(i, len(schema.inputs) - 1)] for i in range(len(inputs))]
    inputs = [converted(x) if formal.type_str == kind else x for x, formal in zip(inputs, formals, strict=True)]
    alike = {formal.name for formal in schema.inputs if formal.type_str == kind}
    return inputs, {name: converted(value) if name in alike else value for name, value in settings.items()}, outputs


@pytest.mark.parametrize("op", sorted(set(CASES) & set(OPERATORS) - {"Scatter", "Upsample"}))
def test_an_operator_in_every_type(one_device, op):
    """By ONNX Runtime or, where that has no kernel for the type, by ONNX's reference."""
    opset = 21 if version_of(op, 21) else 24
    for dtype in (name for name in ("float16", *INTEGERS, "bool") if name in OPERATORS[op].types):
        if (op, dtype) != ("Resize", "bool") and (described := retyped(op, opset, dtype)):  # neither has that one
            proto, feeds = build(op, opset, *described, fed=True)
            try:
                wanted = plain_session(onnxruntime, proto).run(None, feeds)
            except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
                declared = [helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type) for v in proto.graph.output]
                wanted = list(map(np.asarray, ReferenceEvaluator(proto).run(None, feeds), declared))
            for result, array in zip(Model(proto, one_device).run(feeds).values(), wanted, strict=True):
                tolerance = reference.TOLERANCES["float16"] if array.dtype.kind == "f" else 0
                assert result.dtype == array.dtype and reference.error(result, array) <= tolerance, dtype


@pytest.mark.parametrize(
    ("op", "opset", "described"),
    [
        ("BatchNormalization", 7, case(X, X[0], -X[0], X[0] / 2, POSITIVE[0], spatial=0)),
        ("Div", 13, case(np.int32([7, -7, 7, -7, 2**31 - 1]), np.int32([2, 2, -2, -2, 3]))),
        ("Pow", 15, case(np.float32([10, -2, 3]), np.array(3))),
        ("Shrink", 9, case(np.uint8([3, 9]), lambd=5.0)),
        ("Resize", 10, case(scales=SCALES)),
        ("Upsample", 7, case(scales=np.float32([1, 1, 1.5, 2]), mode="linear")),
    ],
)
def test_corners(one_device, op, opset, described):
    agree(one_device, op, opset, described)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["align_corners", "tf_crop_and_resize"])
def test_a_scale_that_gives_a_fractional_size(one_device, coordinates, mode):
    roi = np.float32([0, 0, 0.1, 0.3, 1, 1, 0.9, 0.8])
    settings = {"coordinate_transformation_mode": coordinates, "mode": mode, "roi": roi}
    agree(one_device, "Resize", 18, case(scales=np.float32([1, 1, 0.7, 2.5]), **settings))


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
def test_resize_ties_are_exact(one_device, coordinates, rounding):
    half = Fraction(1, 2)
    round_off = {
        "round_prefer_floor": lambda p: math.ceil(p - half),
        "round_prefer_ceil": lambda p: math.floor(p + half),
    }
    for n, m in ((20, 6), (14, 46), (22, 10), (100, 58), (7, 21)):
        position = {
            "half_pixel": lambda i, n=n, m=m: (i + half) * n / m - half,
            "asymmetric": lambda i, n=n, m=m: Fraction(i * n, m),
            "align_corners": lambda i, n=n, m=m: Fraction(i * (n - 1), m - 1),
        }[coordinates]
        wanted = np.clip(
            [(round_off.get(rounding) or getattr(math, rounding))(position(i)) for i in range(m)], 0, n - 1
        )
        x, settings = (
            np.arange(n, dtype=np.float32),
            {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding},
        )
        for size in ({"sizes": [m]}, {"scales": np.float32([m / n])}):
            proto, feeds = build("Resize", 18, *case(x, **size, **settings), fed=True)
            result = Model(proto, one_device).run(feeds)["out0"]
            assert ("sizes" not in size and len(result) != m) or result.tolist() == wanted.tolist(), (n, m, size)


@pytest.mark.parametrize("fed", [True, False])
def test_an_older_opset_is_right_or_refused(one_device, fed):
    x = -np.ones((1, 3, 1, 3), np.float32)
    with pytest.raises(UnsupportedError, match=r"PRelu"):
        proto, feeds = build("PRelu", 6, *case(x, np.float32([1, 2, 3])), fed=fed)
        Model(proto, one_device).run(feeds)
    proto, feeds = build("Abs", 6, *case(x), fed=fed)
    assert (Model(proto, one_device).run(feeds)["out0"] == 1).all()
