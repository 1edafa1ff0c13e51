"""A use of each operator in docs/operators.md."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper

from gcompute.engine.operators import OPERATORS
from tests.harness import values

X = values((1, 4, 5, 7))
POSITIVE, CHANNELS = np.abs(X) + 0.5, values((4,))
POOLED = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
WHOLE, BYTES = np.random.default_rng(0).integers(-(2**42), 2**42, X.shape), values(X.shape, "uint8")
# Without VNNI, ONNX Runtime's sums of products of bytes saturate, unless one factor is small.
FILTERS, MATRIX = values((3, 4, 2, 2), "uint8") // 4, values((7, 3), "uint8") // 4
INDEX = np.argsort(X, 2)[:, :, :3]
BOTH_WAYS = {"hidden_size": 3, "direction": "bidirectional"}
# Scales with their zero points.
STEP, OTHER_STEP = (np.float32(0.3), np.uint8(120)), (np.float32(0.11), np.uint8(7))
RESULT_STEP = np.float32(0.4713), np.uint8(99)
COARSE, FINE = (np.float32(90), np.uint8(9)), (np.float32(1 / 256), np.uint8(0))
ROWS, BIAS = X[0, 0], values((3,))
SCALES = np.float32([1, 1, 0.6, 2.5])


class Case(NamedTuple):
    inputs: Sequence[np.ndarray]
    settings: Mapping[str, Any]
    outputs: int = 1
    text: str = ""


def case(*inputs, outputs=1, **settings):
    """A setting becomes an attribute or an input, whichever the opset has; it is dropped if it has neither."""
    return Case(inputs or (X,), settings, outputs)


def graph(text, *inputs, outputs=1):
    """For an operator that needs others around it. The text makes out0... of in0..., and $T is its floats' type."""
    return Case(inputs, {}, outputs, text)


def of_a_pair(text):
    """The text makes `items` of the sequence `pair`, and perhaps of in2 and the position in3."""
    whole = f"pair = SequenceConstruct(in0, in1)  {text}  out0 = ConcatFromSequence<axis = 1>(items)"
    return graph(whole, X, -X[:, :2], POSITIVE, np.array(-1))


CASES = {
    **{op: case() for op in ("Abs", "Erf", "Exp", "HardSwish", "Identity", "Mish", "Neg", "Relu", "Sigmoid", "Tanh")},
    **{op: case() for op in ("Dropout", "GlobalAveragePool", "GlobalMaxPool", "LogSoftmax", "Softplus", "Expm1")},
    **{op: case(POSITIVE) for op in ("Log", "Log1p", "Reciprocal", "Sqrt")},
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
    **{op: case(X * 2, alpha=0.7) for op in ("Celu", "ThresholdedRelu", "Softsign", "Swish")},
    **{op: case(np.array(9), periodic=0) for op in ("BlackmanWindow", "HammingWindow", "HannWindow")},
    **{op: case(axis=np.array(2), reverse=1) for op in ("CumSum", "CumProd")},
    **{op: case(X, POSITIVE) for op in ("GeGLU", "SwiGLU")},
    **{op: case(X, X[0, 0], axis=2) for op in ("RMSNormalization", "SimplifiedLayerNormalization")},
    **{
        op: case(X, INDEX[:, 0].repeat(2, 1)[:, :5] % 4, CHANNELS**2, ignore_index=1)
        for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    },
    "AffineGrid": case(X[0, :, :2, :3], np.array([4, 1, 3, 5])),
    "BitCast": case(X, to=TensorProto.UINT32),
    "CausalConvWithState": case(X[0], values((5, 1, 3)), values((5,)), values((4, 5, 2)), outputs=2),
    "GroupedMatMul": case(ROWS, values((4, 7, 3)), INDEX[0, :2, 0, :5].T % 4, values((4, 3))),
    "LinearAttention": case(
        *(x[0, :2, :3, :6] for x in (X, -X, POSITIVE)),
        values((2, 2, 3, 3)),
        outputs=2,
        q_num_heads=2,
        kv_num_heads=2,
        update_rule="linear",
    ),
    "LogCumSumExp": case(axis=2),
    "Pack": case(BYTES % 8, bits=3),
    "RotaryEmbedding": case(X[..., :6], values((9, 3)), values((9, 3), seed=1), np.array([[3, 0, 8, 1, 1]])),
    "Unpack": case(BYTES, np.array(18), bits=3),
    "CenterCropPad": case(X, np.array([3, 10]), axes=[2, 3]),
    "MeanVarianceNormalization": case(),
    "ReduceLogSum": case(POSITIVE, axes=[1, 3], keepdims=0),
    "Attention": case(X, -X, POSITIVE, is_causal=1),
    "ConvInteger": case(BYTES, FILTERS, np.uint8(7), pads=[1, 0, 0, 1]),
    "DeformConv": case(X, values((3, 4, 2, 2)), values((1, 8, 4, 6))),
    "MatMulInteger": case(BYTES, MATRIX, np.uint8(7)),
    "MaxUnpool": case(X[:, :1, :2, :2], np.array([[[[0, 7], [9, 14]]]]), kernel_shape=[2, 2], strides=[2, 2]),
    "QLinearConv": case(BYTES, *STEP, FILTERS, *STEP, *COARSE),
    "QLinearMatMul": case(BYTES, *STEP, MATRIX, *STEP, *COARSE),
    "STFT": case(X.reshape(1, -1, 1), np.array(8), POSITIVE.ravel()[:16]),
    "TensorScatter": case(X, -X[:, :, :2], np.array([1])),
    "Shrink": case(X * 4, lambd=5.0, bias=1.0),
    "Acosh": case(POSITIVE + 0.5),
    "BitShift": case(WHOLE.astype(np.uint64), np.arange(7, dtype=np.uint64) * 10, direction="RIGHT"),
    "BitwiseNot": case(WHOLE),
    "CastLike": case(X * 100, np.int16(0)),
    "Col2Im": case(X[:, :, 0, :6], image_shape=[4, 5], block_shape=[2, 2], strides=[2, 2], pads=[0, 1, 0, 0]),
    "Compress": case(X, CHANNELS > 0, axis=2),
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

CASES |= {
    "If": graph(
        """out0 = If(in2) <then_branch = a () => ($T[1, 4, 5, 7] p) { p = Identity(in1) },
            else_branch = b () => ($T[1, 4, 5, 7] q) { q = Identity(in0) }>""",
        X,
        POSITIVE,
        np.array(False),
    ),
    "Loop": graph(
        """out0, out1, out2 = Loop(in2, in3, in0, in1) <body = swap (int64 i, bool on, $T[5, 7] a, $T[5, 7] b)
            => (bool more, $T[5, 7] c, $T[5, 7] d, $T[5, 7] each)
            { more = Identity(on)  c = Identity(b)  d = Identity(a)  each = Identity(a) }>""",
        ROWS,
        X[0, 1],
        np.array(3),
        np.array(True),
        outputs=3,
    ),
    "Scan": graph(
        """out0, out1 = Scan(in1, in0) <num_scan_inputs = 1, body = delay ($T[7] last, $T[7] row)
            => ($T[7] kept, $T[7] each) { kept = Identity(row)  each = Identity(last) }>""",
        ROWS,
        X[0, 1, 0],
        outputs=2,
    ),
    **{
        op: graph("held = Optional(in0)  out0 = OptionalGetElement(held)", X)
        for op in ("Optional", "OptionalGetElement")
    },
    "OptionalHasElement": graph("held = Optional(in0)  out0 = OptionalHasElement(held)", X),
    **{op: of_a_pair("items = SequenceConstruct(in1, in2, in0)") for op in ("SequenceConstruct", "ConcatFromSequence")},
    "SequenceAt": of_a_pair("item = SequenceAt(pair, in3)  items = SequenceConstruct(item)"),
    "SequenceEmpty": of_a_pair("none = SequenceEmpty<dtype = $code>()  items = SequenceInsert(none, in0)"),
    "SequenceErase": of_a_pair("items = SequenceErase(pair, in3)"),
    "SequenceInsert": of_a_pair("items = SequenceInsert(pair, in2, in3)"),
    "SequenceLength": graph("pair = SequenceConstruct(in0, in0)  out0 = SequenceLength(pair)", X),
    "SequenceMap": of_a_pair(
        "items = SequenceMap(pair) <body = turn ($T[] a) => ($T[] b) { b = Transpose<perm = [0, 1, 3, 2]>(a) }>"
    ),
    "SplitToSequence": graph(
        "items = SplitToSequence<axis = 2>(in0, in1)  out0 = SequenceAt(items, in2)", X, np.array([2, 3]), np.array(1)
    ),
}

_MICROSOFT = {
    "QLinearAdd": case(BYTES, *STEP, BYTES[0, 1], *OTHER_STEP, *RESULT_STEP),
    "QLinearMul": case(BYTES, *STEP, BYTES[0, 1], *OTHER_STEP, np.float32(7.3), np.uint8(99)),
    "QLinearSigmoid": case(BYTES, np.float32(0.03), np.uint8(120), *FINE),
    "QLinearSoftmax": case(BYTES, np.float32(0.03), np.uint8(120), *FINE, axis=-1, opset=13),
    "QLinearLeakyRelu": case(BYTES, *STEP, *RESULT_STEP, alpha=0.3),
    "QLinearGlobalAveragePool": case(BYTES, *STEP, *OTHER_STEP, channels_last=1),
    "QLinearAveragePool": case(BYTES, *STEP, *RESULT_STEP, **POOLED),
    "QLinearConcat": case(*RESULT_STEP, BYTES, *STEP, BYTES[:, :2], *OTHER_STEP, axis=1),
    "QLinearWhere": case(X > 0, BYTES, *STEP, BYTES[0, 1], *OTHER_STEP, *RESULT_STEP),
    "QGemm": case(BYTES[0, 0], *STEP, MATRIX, *STEP, np.int32([900, -7, 0]), *COARSE, alpha=0.5),
    "MatMulIntegerToFloat": case(BYTES, MATRIX, STEP[0], BIAS, np.uint8(7), MATRIX[0], BIAS),
    "DynamicQuantizeMatMul": case(X, MATRIX, BIAS, MATRIX[0], BIAS),
    "MatMulNBits": case(values((5, 32)), values((3, 2, 8), "uint8"), values((3, 2)), K=32, N=3, block_size=16, bits=4),
    **{op: CASES[op] for op in ("QuantizeLinear", "DequantizeLinear")},
}
CASES |= {f"com.microsoft::{op}": described for op, described in _MICROSOFT.items()}

# In place of those above, where their settings or values do not suit every type.
FOR_ANY_TYPE = {
    "Mod": case(X * 20, POSITIVE * 3, fmod=1),
    "OneHot": case(INDEX, np.array(5), np.float32([-1, 2]), axis=1),
    "Resize": case(roi=np.float32([]), scales=SCALES),
    "Unpack": case(BYTES[..., :1], np.array(2), bits=3),
}
