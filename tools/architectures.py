"""The layers of well-known networks as ONNX models, with constant weights: for planning and timing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

_OPSETS = ("", 23), ("com.microsoft", 1)


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.channels = {"image": 3}

    def add(self, op: str, *inputs: str, channels: int = 0, **attributes: Any) -> str:
        name = f"{op.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        self.channels[name] = channels or self.channels.get(inputs[0] if inputs else "", 0)
        return name

    def constant(self, *shape: int, value: float = 0.01) -> str:
        filling = numpy_helper.from_array(np.array([value], np.float32))
        return self.add("ConstantOfShape", self.array(np.array(shape, np.int64)), value=filling)

    def weights(self, *shape: int, terms: int) -> str:
        """Of little gain, so that values stay within float16's range, where the weights are too."""
        return self.constant(*shape, value=max(0.2 / terms, 2**-10))

    def array(self, values: ArrayLike) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(values)))

    def reshape(self, x: str, *shape: int) -> str:
        return self.add("Reshape", x, self.array(shape))

    def conv(self, x: str, filters: int, window: int = 1, stride: int = 1, groups: int = 1, then: str = "") -> str:
        channels = self.channels[x] // groups
        w = self.weights(filters, channels, window, window, terms=channels * window**2)
        placement = {"strides": [stride] * 2, "pads": [window // 2] * 4, "group": groups}
        y = self.add("Conv", x, w, self.constant(filters), channels=filters, **placement)
        if then == "silu":
            return self.add("Mul", y, self.add("Sigmoid", y))
        return self.add(then, y) if then else y

    def classifier(self, x: str) -> onnx.ModelProto:
        features = self.add("Flatten", self.add("GlobalAveragePool", x))
        scores = self.add("Gemm", features, self.constant(1000, self.channels[x]), self.constant(1000), transB=1)
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ("N", 3, 224, 224))
        graph = helper.make_graph(
            self.nodes, "network", [image], [helper.make_tensor_value_info(scores, 1, ("N", 1000))]
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid(*each) for each in _OPSETS])


def _inverted_residuals(stages: Sequence[tuple[int, ...]], activation: str, excite: bool) -> onnx.ModelProto:
    """A stage is its expansion, filters, blocks, first stride and window."""
    net = _Builder()
    x = net.conv("image", 32, 3, 2, then=activation)
    for expansion, filters, blocks, stride, window in stages:
        for block in range(blocks):
            wide = expansion * net.channels[x]
            y = net.conv(x, wide, then=activation) if expansion > 1 else x
            y = net.conv(y, wide, window, 1 if block else stride, wide, activation)
            if excite:
                squeezed = net.conv(net.add("GlobalAveragePool", y), net.channels[x] // 4, then=activation)
                y = net.add("Mul", y, net.conv(squeezed, wide, then="Sigmoid"))
            y = net.conv(y, filters)
            x = net.add("Add", y, x) if block else y
    return net.classifier(net.conv(x, 1280, then=activation))


def mobilenetv2() -> onnx.ModelProto:
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    return _inverted_residuals([(*stage, 3) for stage in stages], "Relu", excite=False)


def efficientnet_b0() -> onnx.ModelProto:
    early = (1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3)
    return _inverted_residuals([*early, (6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3)], "silu", excite=True)


def vit_tiny() -> onnx.ModelProto:
    return _vit(width=192, heads=3)


def vit_small() -> onnx.ModelProto:
    return _vit(width=384, heads=6)


def vit_base() -> onnx.ModelProto:
    return _vit(width=768, heads=12)


def _vit(width: int, heads: int) -> onnx.ModelProto:
    """With the mean of its tokens in place of a class token."""
    net = _Builder()

    def norm(x: str) -> str:
        return net.add("LayerNormalization", x, net.constant(width), net.constant(width))

    def linear(x: str, inputs: int, outputs: int) -> str:
        return net.add("Add", net.add("MatMul", x, net.constant(inputs, outputs)), net.constant(outputs))

    def by_head(x: str, order: Sequence[int]) -> str:
        return net.add("Transpose", net.reshape(linear(x, width, width), 0, -1, heads, width // heads), perm=order)

    patches = net.add("Conv", "image", net.constant(width, 3, 16, 16), net.constant(width), strides=[16, 16])
    x = net.add(
        "Add", net.add("Transpose", net.reshape(patches, 0, width, -1), perm=[0, 2, 1]), net.constant(196, width)
    )
    for _ in range(12):
        y = norm(x)
        scores = net.add("Mul", net.add("MatMul", by_head(y, [0, 2, 1, 3]), by_head(y, [0, 2, 3, 1])), net.constant(1))
        mixed = net.add("MatMul", net.add("Softmax", scores), by_head(y, [0, 2, 1, 3]))
        y = net.reshape(net.add("Transpose", mixed, perm=[0, 2, 1, 3]), 0, -1, width)
        x = net.add("Add", x, linear(y, width, width))
        x = net.add("Add", x, linear(net.add("Gelu", linear(norm(x), width, 4 * width)), 4 * width, width))
    return net.classifier(net.add("Transpose", norm(x), perm=[0, 2, 1], channels=width))


def quantised_blocks() -> onnx.ModelProto:
    """A convolution of each usual kind, in bytes."""
    net = _Builder()
    scale, zero, no_zero = net.constant(), net.array(np.uint8(3)), net.array(np.int8(0))
    x, channels = net.add("QuantizeLinear", "image", scale, zero), 3
    for filters, window, stride, groups in (
        (64, 7, 2, 1),
        (64, 3, 1, 64),
        (128, 3, 2, 1),
        (256, 1, 1, 1),
        (256, 3, 8, 1),
    ):
        w = net.array(np.ones((filters, channels // groups, window, window), np.int8))
        operands = x, scale, zero, w, net.constant(filters), no_zero, scale, zero, net.array(np.ones(filters, np.int32))
        x = net.add("QLinearConv", *operands, strides=[stride] * 2, pads=[window // 2] * 4, group=groups)
        channels = filters
    return net.classifier(net.add("DequantizeLinear", x, scale, zero, channels=channels))


def assorted() -> onnx.ModelProto:
    """The kernels that no classifier reaches, each at the sizes of a model that has it."""
    net = _Builder()
    patches = net.add("Conv", "image", net.weights(512, 3, 14, 14, terms=588), strides=[14, 14])
    tokens = net.add("Transpose", net.reshape(patches, 1, 512, 256), perm=[0, 2, 1])
    last = net.add("Slice", tokens, *(net.array([n]) for n in (255, 256, 1)))
    nibbles = net.array(np.full((512, 16, 16), 0x97, np.uint8)), net.constant(512, 16, value=2**-10)
    zeros = net.array(np.full((512, 8), 0x88, np.uint8))
    sizes: dict[str, Any] = {"K": 512, "N": 512, "block_size": 32, "domain": "com.microsoft"}
    parts = [net.add("MatMulNBits", x, *nibbles, zeros, **sizes) for x in (tokens, last)]
    parts.append(net.add("MatMul", last, net.weights(512, 512, terms=512)))
    for x, heads, causal in ((parts[0], 8, 1), (parts[0], 4, 0), (parts[1], 8, 0)):
        parts.append(net.add("Attention", x, tokens, tokens, q_num_heads=heads, kv_num_heads=heads, is_causal=causal))

    tokens = net.add("MatMul", tokens, net.weights(512, 512, terms=512))  # what follows keeps these in 32 bits
    quantised = net.add(
        "DynamicQuantizeMatMul", tokens, net.array(np.ones((512, 512), np.int8)), net.constant(), domain="com.microsoft"
    )
    steps = net.reshape(last, 4, 1, 128)
    recurrent = net.add("LSTM", steps, *(net.weights(1, 512, 128, terms=128) for _ in "wr"), hidden_size=128)
    parts += [quantised, net.reshape(recurrent, 1, 1, 512)]

    net.nodes.append(helper.make_node("TopK", [tokens, net.array([8])], ["best", "places"]))
    boxes, scores = net.reshape("best", 1, 512, 4), net.reshape(net.add("Neg", "best"), 1, 4, 512)
    kept = net.add("NonMaxSuppression", boxes, scores, net.array([100]), net.constant(1))
    total = net.add("Cast", net.add("ReduceMax", kept, keepdims=0), to=TensorProto.FLOAT)
    return net.classifier(net.add("Transpose", net.add("Sum", total, *parts), perm=[0, 2, 1], channels=512))


def _resnet_stem(net: _Builder) -> str:
    x = net.conv("image", 64, 7, 2, then="Relu")
    return net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)


def resnet18() -> onnx.ModelProto:
    net = _Builder()
    x = _resnet_stem(net)
    for width, stride in ((64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)):
        y = net.conv(net.conv(x, width, 3, stride, then="Relu"), width, 3)
        x = net.add("Relu", net.add("Add", y, x if stride == 1 else net.conv(x, width, stride=stride)))
    return net.classifier(x)


def resnet50() -> onnx.ModelProto:
    net = _Builder()
    x = _resnet_stem(net)
    for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            y = net.conv(net.conv(x, width, then="Relu"), width, 3, 1 if block else stride, then="Relu")
            y = net.conv(y, 4 * width)
            x = net.add("Relu", net.add("Add", y, x if block else net.conv(x, 4 * width, stride=stride)))
    return net.classifier(x)
