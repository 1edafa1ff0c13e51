"""Batches on a real Ray cluster of two nodes, on loopback."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from gcompute import DeviceInfo
from gcompute.apps.batch import claims
from gcompute.apps.batch.placement import ON_LOOPBACK
from gcompute.apps.ray_data import Predictor, Preprocessing
from tests import apps

command = apps.command


@contextmanager
def private_ray():
    """The environment of a Ray that meets no other, and stays off the network."""
    with tempfile.TemporaryDirectory() as folder:  # a short path, as sockets go there
        yield ON_LOOPBACK | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(), "TMPDIR": folder}


def test_every_picture_appears_once_when_a_node_and_then_a_worker_are_killed(tmp_path, monkeypatch):
    script = Path(__file__).with_name("ray_cluster.py")
    (tmp_path / "job").mkdir()
    monkeypatch.chdir(tmp_path / "job")
    apps.mean_colour("net.onnx", padding=8)
    apps.album("album", 500)
    apps.video("clip.mkv", 40)
    Path("album/0100-bad.png").write_text("nonsense")

    def finished():
        return len(list(Path().glob("each/album/*.npz")))

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}
    with (
        private_ray() as env,
        subprocess.Popen([sys.executable, script], env=apps.environment(**env), **pipes) as nodes,
    ):
        line = f"run net.onnx clip.mkv album {apps.PLAIN} -o r.npz -o each --ray {nodes.stdout.readline()}"
        with apps.start(line, **env) as run:
            try:
                apps.wait_for(finished, run)
                print("kill a node", "kill a worker", sep="\n", file=nodes.stdin, flush=True)
                said = list(run.stderr)
                run.wait()
            finally:
                run.kill()
    assert run.returncode == 1 and "540 done" in said[-1] and "1 skipped" in said[-1], said
    assert sum("0100-bad.png" in line for line in said) == 1
    assert sum("software driver" in line or " GPU)" in line for line in said) == 2, "a worker on each node"
    assert "Sharing out its items" in "".join(said) and "Ray has restarted it" in "".join(said), said
    assert apps.numbers_in(np.load("r.npz")["y"]) == [*range(40), *range(500)]


_DEADLY = """
import os, sys
from gcompute.apps.batch import cluster
from gcompute.apps.cli import main

class Deadly:
    def __reduce__(self):
        return os._exit, (1,)

read = cluster._with_data
cluster._with_data = lambda item: item._replace(data=Deadly()) if "0005" in item.path else read(item)
sys.exit(main("run net.onnx album -o r.csv --ray".split()))
"""


def test_an_item_that_kills_every_worker_ends_the_run_with_a_message(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    apps.mean_colour("net.onnx")
    apps.album("album", 6)
    with private_ray() as env:
        run = subprocess.run(
            [sys.executable, "-c", _DEADLY], env=apps.environment(**env), capture_output=True, text=True, timeout=240
        )
    assert run.returncode == 2 and "keep failing at or soon after album/0005.png" in run.stderr, run.stderr
    assert "Traceback" not in run.stderr and len(apps.rows("r.csv")) == 5


def test_a_workers_refusal_is_one_plain_message(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    apps.save_model("net.onnx", "(float[1, 3, 4, 4] x) => (float[1, 3, 4, 4] y) { y = com.microsoft.FastGelu(x) }")
    apps.album("album", 4)
    with private_ray() as env, apps.start("run net.onnx album -o r.csv --ray", **env) as run:
        _, *said = run.communicate(timeout=240)[1].splitlines()
    assert run.returncode == 2 and said[0].startswith("error: the model") and "--fallback" in said[-1], said


def test_each_claim_takes_another_of_the_best_devices_until_it_is_given_up(tmp_path, monkeypatch):
    kinds = {("gles", 0): "discrete", ("vulkan", 0): "integrated", ("vulkan", 1): "discrete", ("vulkan", 2): "discrete"}
    found = [DeviceInfo(*place, "any vendor's", "", kind) for place, kind in kinds.items()]
    monkeypatch.setattr(claims, "devices", lambda: found)
    monkeypatch.setattr(tempfile, "tempdir", os.fspath(tmp_path))
    held = [claims.claim(None) for _ in range(3)]
    assert [name for name, _ in held] == ["vulkan:1", "vulkan:2", "vulkan:1"]
    held[1][1].release()
    assert claims.claim(None)[0] == "vulkan:2"


def test_the_predictor_gives_each_row_its_outputs(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", os.fspath(tmp_path))
    apps.bright_spots(path := tmp_path / "net.onnx")
    pixels = np.stack([np.asarray(apps.spotted(count)) for count in (1, 3)])
    batch = Predictor(path, "photo", Preprocessing(mean=[0], std=[1]))({"id": np.array([7, 8]), "photo": pixels})
    assert list(batch) == ["id", "boxes", "scores", "labels"]
    assert [labels.tolist() for labels in batch["labels"]] == [[0], [0, 1, 2]]

    apps.save_model(path, "(float[N, 2] a, float[1, 2] b) => (float[N, 2] sum) { sum = Add(a, b) }")
    rows = np.float32([[1, 2], [3, 4]])
    assert Predictor(path)({"a": rows, "b": 10 * rows})["sum"].tolist() == [[11, 22], [33, 44]]
    with pytest.raises(ValueError, match="no column 'b'"):
        Predictor(path)({"a": rows})


def test_an_address_that_ray_data_cannot_use(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    apps.mean_colour("net.onnx")
    apps.album("album", 1)
    assert "HOST:PORT" in command("run net.onnx album --ray ray://head", status=2)
