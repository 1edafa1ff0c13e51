"""ONNX's own node tests, through gcompute.onnx.backend."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from gcompute import UnsupportedError
from gcompute.onnx import backend
from gcompute.onnx.operators import OPERATORS

KNOWN = {*OPERATORS, "Constant", "Shape"}


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@cache
def cases():
    """Those made only of supported operators. The float cases are the ones with no type but float32 and indices."""
    with warnings.catch_warnings(action="ignore"):
        every = load_model_tests(kind="node")
    found = []
    for case in sorted(every, key=lambda case: case.name):
        graph = case.model.graph
        if all(node.op_type in KNOWN and not node.domain for node in graph.node):
            types = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)]
            plain = {onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.BOOL}
            found.append((case, onnx.TensorProto.FLOAT in types and plain.issuperset(types)))
    return found


def passes(case, device):
    """False if it is refused. A wrong result fails the test."""
    for inputs, outputs in case.data_sets:
        try:
            results = backend.prepare(case.model, device).run([_array(value) for value in inputs])
        except UnsupportedError:
            return False
        for result, expected in zip(results, map(_array, outputs), strict=True):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype), case.name
            rtol = max(case.rtol, 2**-6 * (expected.dtype.name == "bfloat16"))  # as ONNX's own runner has it
            np.testing.assert_allclose(result.astype(float), expected.astype(float), rtol, case.atol, err_msg=case.name)
    return True


def test_node_cases(device, capfd):
    outcomes = [(case.name, is_float, passes(case, device)) for case, is_float in cases()]
    refused = [name for name, is_float, passed in outcomes if is_float and not passed]
    floats = sum(is_float for _, is_float, _ in outcomes)
    with capfd.disabled():
        print(f"{floats - len(refused)} of {floats} float cases pass on {device.info}")
    assert floats > 450
    assert len(refused) <= 0.05 * floats, refused
