"""Small ONNX models for tests, and ONNX Runtime as the independent check."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

from gcompute import Model, reference
from gcompute.onnx.fallback import plain_session
from tests.harness import values


def model(text, opset=18, **weights):
    """From ONNX's text syntax. A weight that is given as a shape gets random values."""
    domains = "".join(f', "{name}" : 1' for name in ("com.microsoft", "mine") if f"{name}." in text)
    proto = parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}{domains}]> test {text}')
    for name, weight in weights.items():
        array = (
            values(weight, seed=list(name.encode())) / np.prod(weight[1:]) ** 0.5
            if isinstance(weight, tuple)
            else weight
        )
        proto.graph.initializer.append(
            numpy_helper.from_array(np.asarray(array, None if array is weight else np.float32), name)
        )
    return proto


def runtime(proto, inputs, names=None):
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names or [])
    return onnxruntime.InferenceSession(copy.SerializeToString()).run(names, inputs)


def compare(loaded, session, inputs, tolerance):
    for (name, found), expected in zip(loaded.run(inputs).items(), session.run(None, inputs), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), name
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(found, expected, name)
        else:
            assert reference.error(found, expected) <= tolerance, name


def agrees(proto, device, *feeds, tolerance=1e-5, **options):
    """Check a model against ONNX Runtime on each of some inputs. Integers must be equal. Returns the model."""
    loaded, session = Model(proto, device, **options), plain_session(proto)
    for inputs in feeds:
        compare(
            loaded, session, inputs if isinstance(inputs, dict) else dict.fromkeys(loaded.inputs, inputs), tolerance
        )
    device.guards.check()
    return loaded


def steps(loaded, inputs):
    return [step for stage in loaded.stages(inputs) for step in stage.ops]


def classifier():
    """Padding, batch norm, depthwise, spelled-out activations, squeeze-and-excite, a residual and shape arithmetic."""
    return model(
        """(float[N, 3, H, W] image) => (float[N, 10] scores)
        <int64[8] pads = {0, 0, 0, 0, 0, 0, 1, 1},
         float zero = {0}, float three = {3}, float six = {6}, int64[1] rest = {-1}> {
            padded = Pad(image, pads)
            stem = Conv<strides = [2, 2]>(padded, w1)
            normal = BatchNormalization(stem, gamma, beta, mean, variance)
            shifted = Add(normal, three)
            clipped = Clip(shifted, zero, six)
            gated = Mul(normal, clipped)
            swished = Div(gated, six)
            spread = Conv<group = 8, pads = [1, 1, 1, 1]>(swished, w2, b2)
            gate = Sigmoid(spread)
            silu = Mul(spread, gate)
            squeezed = GlobalAveragePool(silu)
            excited = Conv(squeezed, w3)
            share = HardSigmoid(excited)
            scaled = Mul(silu, share)
            mixed = Conv(scaled, w4)
            summed = Add(mixed, swished)
            block = Relu(summed)
            pooled = GlobalMaxPool(block)
            batch = Shape<end = 1>(pooled)
            shape = Concat<axis = 0>(batch, rest)
            flat = Reshape(pooled, shape)
            scores = Gemm<transB = 1>(flat, w5, b5)
        }""",
        **dict.fromkeys(("gamma", "beta", "mean", "b2"), (8,)),
        **dict.fromkeys(("w3", "w4"), (8, 8, 1, 1)),
        w1=(8, 3, 3, 3),
        w2=(8, 1, 3, 3),
        w5=(10, 8),
        b5=(10,),
        variance=np.linspace(0.5, 2, 8, dtype=np.float32),
    )


def each_variant(monkeypatch, family, names=None):
    """Makes each of a family's variants in turn its default, wherever it can run."""
    usual = family.default
    for wanted in [variant for variant in family.VARIANTS if names is None or variant.name in names]:

        def default(op, profile, allowed, wanted=wanted):
            is_part = wanted.name == "split_sum" and op.group_axes
            return wanted if wanted in allowed and not is_part else usual(op, profile, allowed)

        monkeypatch.setattr(family, "default", default)
        yield wanted
