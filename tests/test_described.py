"""The tool that plans for described GPUs."""

import numpy as np
import onnx
import pytest

from gcompute import Model
from gcompute.backends.commands import Dispatch, barriers
from tests.models import classifier, model
from tools import described


def test_it_counts_what_a_real_device_is_given(plain_device):
    loaded = Model(classifier(), plain_device)
    stages = loaded.stages(np.ones((2, 3, 20, 24), np.float32))
    real = [command for stage in stages for command in stage.commands if isinstance(command, Dispatch)]
    plan, graph_break = described.lowered(loaded.network, {"image": (2, 3, 20, 24)}, None, plain_device.info)
    assert [launch.uniforms() for launch in plan.launches] == [dispatch.parameters for dispatch in real]
    assert described.costs(plan)[:3] == (len(real), sum(barriers(real)), 1) and not graph_break


def test_a_file_on_every_gpu(tmp_path, capfd):
    onnx.save(model("(float[N, 250000] x) => (float[] y) { y = Neg(x) }"), tmp_path / "net.onnx")
    assert described.main([str(tmp_path / "net.onnx"), "--shape", "x=2x250000"]) == 0
    rows = [line.replace("|", " ").split() for line in capfd.readouterr().out.splitlines()[3:]]
    assert rows == [[name, "1", "0", "1", "4.0"] for name in described.GPUS]


def test_it_asks_for_sizes_that_the_file_leaves_open(tmp_path, capfd):
    onnx.save(classifier(), tmp_path / "net.onnx")
    with pytest.raises(SystemExit):
        described.main([str(tmp_path / "net.onnx")])
    assert "give its sizes with --shape image=" in capfd.readouterr().err
