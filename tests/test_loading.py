"""Files as they really come: whatever ONNX Runtime loads, loads."""

import os
from random import Random
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

from gcompute import Model, reference
from gcompute.onnx import wire
from gcompute.onnx.loading import load
from tests.harness import values
from tests.models import classifier, model, runtime

X = values((1, 3, 9, 9))


def is_right(source, tolerance=1e-4):
    return reference.error(Model(source).run(X)["scores"], runtime(classifier(), {"image": X})[0]) <= tolerance


def save_apart(path):
    path.parent.mkdir(exist_ok=True)
    onnx.save(classifier(), path, save_as_external_data=True, location="net.data", size_threshold=0)
    return path, path.with_name("net.data")


def test_weights_beside_the_file(tmp_path):
    path, data = save_apart(tmp_path / "folder" / "net.onnx")
    assert is_right(path)
    (tmp_path / "net.data").write_bytes(data.read_bytes())
    data.write_bytes(data.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"net\.onnx.*'net\.data' is cut short"):
        Model(path)
    data.unlink()
    with pytest.raises(ValueError, match=r"weights file 'net\.data' is missing"):
        Model(path)
    proto = onnx.load(path, load_external_data=False)
    for location in ("../net.data", "a/../../net.data", str(tmp_path / "net.data")):
        proto.graph.initializer[-1].external_data[0].value = location
        del proto.graph.initializer[:-1]
        path.write_bytes(proto.SerializeToString())
        with pytest.raises(ValueError, match="leaves the model's folder"):
            Model(path)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_linked_weights(tmp_path, link):
    """As in the Hugging Face cache, where each file of a snapshot leads to a blob of another name."""
    (tmp_path / "snapshot").mkdir()
    for i, file in enumerate(save_apart(tmp_path / "blobs" / "net.onnx")):
        link(file.rename(file.with_name(f"blob{i}")), tmp_path / "snapshot" / file.name)
    assert is_right(tmp_path / "snapshot" / "net.onnx")


def test_a_link_to_the_model_alone(tmp_path):
    (tmp_path / "latest.onnx").symlink_to(save_apart(tmp_path / "folder" / "net.onnx")[0])
    assert is_right(tmp_path / "latest.onnx")


def test_nodes_in_any_order():
    for seed in range(3):
        proto = classifier()
        nodes = Random(seed).sample(list(proto.graph.node), len(proto.graph.node))
        proto.graph.ClearField("node")
        proto.graph.node.extend(nodes)
        assert is_right(proto)
    with pytest.raises(ValueError, match="depends on itself"):
        Model(model("(float[2] x) => (float[2] y) { y = Add(a, x)  a = Neg(y) }"))


def test_onnx_runtime_s_own_float16_conversion():
    assert is_right(convert_float_to_float16(classifier(), keep_io_types=True, op_block_list=["HardSigmoid"]), 4e-3)


def test_what_only_the_checker_objects_to():
    text = "(float[2, 3] x) => (float[] y, float[] y, float[] s) { a = LayerNormalization(x, s)  y = Add(a, sparse) }"
    proto = model(text, 13, s=(3,))
    proto.graph.name, proto.graph.node[1].domain = "", "ai.onnx"
    stored = numpy_helper.from_array(np.float32([5, 7]), "sparse"), numpy_helper.from_array(np.array([1, 5]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*stored, (2, 3)))
    x = values((2, 3))
    results = Model(proto).run(x)
    expected = reference.layer_norm(x, results["s"]) + np.array([[0, 5, 0], [0, 0, 7]])
    assert reference.matches(results["y"], expected)


def test_large_weights_however_they_are_written(tmp_path):
    w, x = values((40, 40)), values((1, 40))
    proto = model(
        "(float[1, 40] x) => (float[] y) { a = MatMul(x, raw)  b = MatMul(a, listed)  y = MatMul(b, c) }", raw=w
    )
    proto.graph.initializer.append(helper.make_tensor("listed", 1, w.shape, w.ravel()))
    proto.graph.node.insert(0, helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(w)))
    onnx.save(proto, path := tmp_path / "net.onnx")
    assert wire.outline(path).ByteSize() < 1000
    loaded = Model(path)
    path.write_bytes(b"")  # nothing is read later
    assert reference.matches(loaded.run(x)["y"], x @ w @ w @ w)


def test_loading_holds_the_weights_once(tmp_path):
    weights = {f"w{i}": np.ones((1024, 1024), np.float32) for i in range(16)}
    body = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(16))
    onnx.save(model(f"(float[1, 1024] v0) => (float[] v16) {{ {body} }}", **weights), tmp_path / "net.onnx")
    loaded = load(tmp_path / "net.onnx")
    assert loaded.model.ByteSize() < 10_000
    assert sum(array.base.nbytes for array in loaded.weights.values()) == 16 * 4 << 20


@pytest.mark.parametrize("large", [False, True])
def test_a_file_cut_anywhere_is_named(tmp_path, large):
    proto, path = classifier(), tmp_path / "net.onnx"
    proto.graph.initializer.append(numpy_helper.from_array(np.ones(1000 * large, np.float32), "spare"))
    whole = proto.SerializeToString()
    for data in (
        *(whole[:n] for n in range(0, len(whole), 197)),
        whole[:-6],
        b"<html>Not found</html>" * (1 + 200 * large),
    ):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"net\.onnx is not (an|a valid) ONNX model"):
            Model(path)


def test_bytes_and_exported_programs_are_sources(plain_device):
    proto = model("(float[2] x) => (float[2] y) { y = Neg(x) }")
    for source in (proto.SerializeToString(), bytearray(proto.SerializeToString()), SimpleNamespace(model_proto=proto)):
        assert Model(source, plain_device).run([1.0, 2.0])["y"].tolist() == [-1, -2]
    with pytest.raises(ValueError, match="not an ONNX model"):
        Model(b"version https://git-lfs")


def test_a_model_whose_weights_were_once_external(plain_device, tmp_path):
    w = np.arange(999, dtype=np.float32)
    onnx.save(
        model("(float[1] x) => (float[] y) { y = Add(x, w) }", w=w), tmp_path / "a.onnx", save_as_external_data=True
    )
    onnx.save(onnx.load(tmp_path / "a.onnx"), tmp_path / "b.onnx")
    assert (Model(tmp_path / "b.onnx", plain_device).run([0.0])["y"] == w).all()


def test_outputs_need_no_type_and_onnx_runtime_s_domain_no_import():
    text = """(float[2, 8] x) => (float[] y, int64[] top) {
        q = com.microsoft.QuantizeLinear(x, scale, zero)  y = com.microsoft.DequantizeLinear(q, scale, zero)
        top = ArgMax(y) }"""
    proto, x = model(text, scale=np.float32(0.1), zero=np.uint8(128)), values((2, 8))
    del proto.opset_import[1]
    for value in proto.graph.output:
        value.ClearField("type")
    for found, expected in zip(Model(proto).run(x).values(), runtime(proto, {"x": x}), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
