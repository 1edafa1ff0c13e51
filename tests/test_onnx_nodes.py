"""ONNX's own node tests, through gcompute.onnx.backend."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from gcompute import UnsupportedError
from gcompute.onnx import backend
from gcompute.onnx.operators import OPERATORS
from tests.models import runtime

REFUSED = Path(__file__).with_name("refused_node_cases.txt")
KNOWN = {*OPERATORS, "Constant", "Shape"}


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@cache
def cases():
    """Those made only of supported operators."""
    with warnings.catch_warnings(action="ignore"):
        every = sorted(load_model_tests(kind="node"), key=lambda case: case.name)
    return [case for case in every if all(node.op_type in KNOWN and not node.domain for node in case.model.graph.node)]


def passes(case, device):
    """False if it is refused. A wrong result fails the test."""
    for inputs, outputs in case.data_sets:
        try:
            results = backend.prepare(case.model, device).run([_array(value) for value in inputs])
        except UnsupportedError:
            return False
        if case.name in AS_ONNX_RUNTIME:
            feeds = {value.name: _array(array) for value, array in zip(case.model.graph.input, inputs, strict=True)}
            outputs = runtime(case.model, feeds)
        for result, expected in zip(results, map(_array, outputs), strict=True):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype), case.name
            rtol = max(case.rtol, 2**-6 * (expected.dtype.name == "bfloat16"))  # as ONNX's own runner has it
            np.testing.assert_allclose(result.astype(float), expected.astype(float), rtol, case.atol, err_msg=case.name)
    return True


# ONNX's reference spans a fractional output length here. ONNX Runtime and PyTorch agree on the whole one.
AS_ONNX_RUNTIME = {
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


def test_node_cases(device):
    refused = [case.name for case in cases() if not passes(case, device)]
    assert len(cases()) > 700
    assert refused == [line for line in REFUSED.read_text().splitlines() if line and not line.startswith("#")]
