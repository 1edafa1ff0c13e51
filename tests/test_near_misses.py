"""Graphs that are nearly what a pattern looks for. Fused or not, they must mean what they do to ONNX Runtime."""

import numpy as np
import pytest

from tests import harness
from tests.harness import values
from tests.models import agrees, model

FLOATS = {"two": 2, "four": 4, "small": 0.1, "deep_small": [[[[[0.1]]]]], "deep_two": [[[[[2]]]]], "each": [1, 2, 3, 4]}
INTEGERS = {
    **{"last": [-1], "first": [0], "one": [1], "third": [2], "five": [5], "rest": [-1], "far": [99]},
    **{"around": [0, 0, 1, 1, 0, 0, 1, 1], "cropping": [0, 0, -1, 1, 0, 0, 1, -1], "batch": [1, 0, 0, 0, 0, 0, 0, 0]},
    **{"boxes_shape": [1, 16, 4], "scores_shape": [1, 4, 16]},
}
WEIGHTS = {
    **{name: np.float32(value) for name, value in FLOATS.items()},
    **{name: np.array(value) for name, value in INTEGERS.items()},
    **{"w": (3, 4, 3, 3), "bytes": values((4, 4, 1, 1), "int8"), "zero": np.int8(3), "zeros": np.int8([1, -2, 3, 0])},
    "matrix": values((4, 4), "int8"),
}
# Each pattern: its text, what fills that to make the pattern itself, and the changes that make near misses.
PATTERNS = {
    "layer norm": (
        """m = ReduceMean({mean_of}, {axes})  d = Sub(x, m)  s = Pow(d, {power})  v = ReduceMean{keep}(s, last)
        p = Add(v, {epsilon})  r = Sqrt(p)  y = Div({top}, r)""",
        {"mean_of": "x", "axes": "last", "power": "two", "keep": "", "epsilon": "small", "top": "d"},
        "epsilon=deep_small epsilon=each power=deep_two power=four top=x mean_of=each axes=third keep=<keepdims=0>",
    ),
    "softmax": (
        "m = ReduceMax({max_of}, {axes})  d = Sub(x, m)  e = Exp(d)  s = ReduceSum{keep}(e, last)  y = Div({top}, s)",
        {"max_of": "x", "axes": "last", "keep": "", "top": "e"},
        "max_of=each axes=third keep=<keepdims=0> top=d",
    ),
    "log-sum-exp": (
        "e = Exp(x)  s = {total}(e, {axes})  l = Log(s)  y = Add(l, {other})",
        {"total": "ReduceSum", "axes": "last", "other": "two"},
        "total=ReduceMean total=ReduceSum<keepdims=0> other=s other=e",
    ),
    "chain": (
        "a = Add(x, {shift})  b = Clip(a, small, four)  c = Mul({factor}, b)  y = Div(c, {divisor})",
        {"shift": "two", "factor": "x", "divisor": "four"},
        "shift=deep_two shift=each divisor=deep_two factor=a factor=deep_small",
    ),
    "padded convolution": (
        "p = {pad}(x, {widths}{value})  t = {turn}(p)  y = {conv}(t, w)",
        {"pad": "Pad", "widths": "around", "value": "", "turn": "Transpose<perm=[0,1,3,2]>", "conv": "Conv"},
        """pad=Pad<mode="edge"> widths=cropping widths=batch value=,two turn=Transpose<perm=[0,1,2,3]>
        conv=Conv<auto_pad="SAME_UPPER",strides=[2,2]> conv=Conv<pads=[1,0,0,2]>""",
    ),
    "quantised product": (
        """q = QuantizeLinear(x, small, zero)  a = DequantizeLinear{x_axis}(q, {x_scale})
        b = DequantizeLinear{w_axis}({weights}, each, zeros)  y = {product}(a, b)""",
        {"x_axis": "", "x_scale": "small,zero", "w_axis": "<axis=0>", "weights": "bytes", "product": "Conv"},
        "x_scale=each,zeros x_scale=two w_axis=<axis=1> product=Conv<pads=[1,1,1,1]> weights=matrix;product=MatMul",
    ),
    "attention": (
        """k = Transpose<perm = {keys}>(x)  s = MatMul(x, k)  t = Mul(s, {scale})  p = Softmax<axis = {axis}>(t)
        u = {between}(p)  o = MatMul({mixed})  y = Add(o, {other})""",
        {"keys": "[0,1,3,2]", "scale": "small", "axis": "-1", "between": "Identity", "mixed": "u,x", "other": "two"},
        """keys=[0,2,3,1] scale=each scale=deep_small axis=2 axis=1 between=Sqrt between=Transpose<perm=[0,1,3,2]>
        mixed=x,u mixed=u,u other=p other=s""",
    ),
    "first detections": (
        """b = Reshape(x, boxes_shape)  s = Reshape(x, scores_shape)  n = NonMaxSuppression(b, s, far, small)
        u = {between}(n)  f = Slice(u, {bounds})  y = Cast<to = 1>(f)""",
        {"between": "Identity", "bounds": "first,five,first"},
        """bounds=one,five,first bounds=first,rest,first bounds=first,one,one bounds=first,five,first,third
        bounds=rest,first,first,rest between=Transpose""",
    ),
}


@pytest.mark.parametrize(
    ("name", "changes"), [(name, miss) for name, (_, _, misses) in PATTERNS.items() for miss in ["", *misses.split()]]
)
def test_its_meaning_is_kept(opened, name, changes):
    text, filling, _ = PATTERNS[name]
    changed = dict(change.split("=", 1) for change in changes.split(";") if change)
    proto = model(f"(float[1, 4, 4, 4] x) => (float[] y) {{ {text.format(**filling | changed)} }}", **WEIGHTS)
    agrees(proto, opened(harness.BACKENDS[-1]), values((1, 4, 4, 4)))
