"""ONNX's own node tests, through gcompute.onnx.backend."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from gcompute import UnsupportedError, reference
from gcompute.engine import float64
from gcompute.engine.registry import EVERYTHING
from gcompute.onnx import backend
from gcompute.onnx.importer import import_network
from tests.models import runtime

REFUSED = Path(__file__).with_name("refused_node_cases.txt")
SHARDS = 8
TYPES = set(EVERYTHING) - {"float64"}
RANDOM_OR_TEXT = {"Bernoulli", "RandomUniformLike", "TfIdfVectorizer"}

# ONNX's reference spans a fractional output length here. ONNX Runtime and PyTorch agree on the whole one.
AS_ONNX_RUNTIME = {
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
}


# These expect the rounding errors of ONNX's reference: of each step in float16, or of a sum that should be 0.
AS_ROUNDED = {"test_attention_4d_causal_fp16_expanded", "test_dft_inverse", "test_dft_inverse_opset19"}


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def must_pass(case):
    """Whether it is for inference, on tensors of the types that the device holds exactly."""
    graph = case.model.graph
    elements = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)]
    if not all(element and onnx.helper.tensor_dtype_to_np_dtype(element).name in TYPES for element in elements):
        return False
    left_out = any(node.op_type in RANDOM_OR_TEXT or "training" in node.domain for node in graph.node)
    return not left_out and "training" not in case.name


def assert_matches(result, expected, case):
    if isinstance(expected, list):
        for pair in zip(result, expected, strict=True):
            assert_matches(*pair, case)
        return
    expected = np.asarray(_array(expected))
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype), case.name
    if case.name in AS_ROUNDED:
        assert reference.matches(result, expected), case.name
        return
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(result, expected, case.name)
    rtol = max(case.rtol, 2**-6 * (expected.dtype.name == "bfloat16"))  # as ONNX's own runner has it
    np.testing.assert_allclose(result.astype(float), expected.astype(float), rtol, case.atol, err_msg=case.name)


def passes(case, device, dtype=None):
    """False if it is refused. A wrong result fails the test. One that is in float64 inside is given consent."""
    for inputs, outputs in case.data_sets:
        try:
            results = backend.prepare(case.model, device, dtype=dtype).run([_array(value) for value in inputs])
        except UnsupportedError as refusal:
            return float64.REFUSAL in str(refusal) and must_pass(case) and passes(case, device, "float32")
        if case.name in AS_ONNX_RUNTIME:
            feeds = {value.name: _array(array) for value, array in zip(case.model.graph.input, inputs, strict=True)}
            outputs = runtime(case.model, feeds)
        assert_matches(list(results), list(outputs), case)
    return True


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases(device, shard):
    own = cases()[shard * len(cases()) // SHARDS : (shard + 1) * len(cases()) // SHARDS]
    pinned = tuple(line for line in REFUSED.read_text().splitlines() if line and not line.startswith("#"))
    refused = [case.name for case in own if not passes(case, device) and must_pass(case)]
    assert len(own) > 200
    assert refused == [case.name for case in own if must_pass(case) and case.name.startswith(pinned)]


def _on_constants(case):
    proto = onnx.ModelProto()
    proto.CopyFrom(case.model)
    for value, array in zip(proto.graph.input, case.data_sets[0][0], strict=True):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(_array(array)), value.name))
    return proto


def test_node_cases_folded_on_the_host():
    count = 0
    for case in cases():
        if not must_pass(case) or "_expanded" in case.name or case.name in AS_ONNX_RUNTIME:
            continue
        network = import_network(_on_constants(case))
        if network.on_host.issuperset(network.outputs) and not network.schedule(network.outputs):
            results = [network.constants.arrays[name] for name in network.outputs]
            assert_matches(results, list(case.data_sets[0][1]), case)
            count += 1
    assert count > 900
