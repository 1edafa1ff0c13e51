"""The command line and the demos."""

import json
import sys
from pathlib import Path

import av
import numpy as np
import onnx
import pytest
from PIL import Image

import gcompute as gc
from demos import classify, fixed_filters, video
from gcompute.apps.vision.pictures import generated_picture
from gcompute.engine.operators import OPERATORS
from tests import apps, models
from tests.harness import python, values

command = apps.command


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.classifier(), "net.onnx")
    generated_picture(size=64).save("photo.jpg")
    np.save("x.npy", values((2, 3, 12, 12)))
    Path("labels.txt").write_text("".join(f"[bold]kind {i}\n" for i in range(10)))
    return tmp_path


def test_devices(command):
    output = command("devices")
    assert "gles:0" in output and "vulkan:0" in output and "shared bytes" in output
    assert ("software driver" in output) == any(info.is_software for info in gc.devices())


@pytest.mark.parametrize(
    "problem",
    [
        "conv 2 6 9 9 4 3 2 --padding 1,0 --stride 2 --dilation 1,2 --groups 2 --dtype int8",
        "depthwise 1 5 9 9 --multiplier 2 --dtype float16",
        "border 1 3 5 5 --padding 7 --mode wrap --dtype bfloat16",
        "reduce 2 3 40 40 --op prod --axis NW",
        "attention 1 4 9 6 --keys 11 --kv-heads 2 --causal --dtype float16",
    ],
)
def test_bench_as_json(command, problem):
    rows = {row["backend"]: row for row in json.loads(command(f"bench {problem} --iterations 2 --json"))["results"]}
    assert list(rows) == ["cpu", "gles", "vulkan", "cudnn"]
    assert all(
        rows[name]["status"] == "ok" and rows[name]["ms"] > 0 and rows[name]["gbps"] > 0
        for name in ("cpu", "gles", "vulkan")
    )
    assert rows["cudnn"]["ms"] or rows["cudnn"]["status"].startswith("not available")


def test_bench_times_every_variant(command):
    output = command("bench reduce 1 4 9 9 --variants --iterations 2 --device gles")
    assert all(word in output for word in ("serial", "tree_16", "(default)", "GFLOP/s"))


def test_bench_and_profiles_fit_80_columns(folder, command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setitem(sys.modules, "vulkan", None)
    output = command("bench conv 1 8 6 6 8 3 3 --variants --iterations 1")
    assert max(map(len, output.splitlines())) <= 80 and "\nvulkan is not available: " in output
    output = command("run net.onnx x.npy --profile")
    assert 60 < max(len(line) for line in output.splitlines() if line.startswith("|")) <= 80


@pytest.mark.parametrize("damage", [np.negative, lambda value: np.nan])
def test_bench_fails_on_a_wrong_result(command, monkeypatch, damage):
    def damaged(tensor, read=gc.Tensor.numpy):
        array = read(tensor)
        array.flat[np.abs(array).argmax()] = damage(array.flat[np.abs(array).argmax()])
        return array

    monkeypatch.setattr(gc.Tensor, "numpy", damaged)
    assert "WRONG" in command("bench border 1 4 5 5 --iterations 1", status=1)


def test_run_on_a_picture(folder, command):
    output = command("run net.onnx photo.jpg --labels labels.txt --size 32 --top 3 --profile --check")
    assert output.count("[bold]kind") == 3
    assert "Conv+Sigmoid+Mul" in output and "Every layer is within 0.001" in output


def test_run_says_what_it_assumes_and_takes_corrections(folder, command):
    assert all(option in command("run net.onnx photo.jpg --size 32") for option in ("--mean", "--scores sigmoid"))
    output = command("run net.onnx photo.jpg --size 32 --mean 0 --std 1 --scores raw")
    assert "--" not in output and "%" not in output


def test_names_that_the_terminal_cannot_show(folder):
    Path("labels.txt").write_text("café\x1b[2J\n" * 10, "utf-8")
    code = "from gcompute.apps.cli import main; main('run net.onnx x.npy --labels labels.txt'.split())"
    assert "caf\\xe9\\x1b[2J" in python(code, PYTHONIOENCODING="ascii").stdout


def test_compiling_shows_progress_on_a_terminal(folder):
    code = "from gcompute.apps.cli import main; main('run net.onnx x.npy'.split())"
    assert "Compiling shaders" in python(code, TTY_COMPATIBLE="1", TTY_INTERACTIVE="1", TERM="xterm").stderr


def test_run_saves_its_outputs(folder, command):
    (expected,) = models.runtime(models.classifier(), {"image": np.load("x.npy")})
    command("run net.onnx x.npy -o y.npy")
    command("run net.onnx x.npy -o y.npz --device vulkan")
    assert gc.reference.matches(np.load("y.npy"), expected) and gc.reference.matches(
        np.load("y.npz")["scores"], expected
    )


def test_run_with_no_input_times_a_random_one(folder, command):
    assert "ms a run on a random (1, 3, 20, 24)" in command("run net.onnx --size 20x24")


def test_check_names_the_first_layer_that_departs(folder, command, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Sigmoid", OPERATORS["HardSigmoid"])
    assert "| silu " in command("run net.onnx x.npy --check", status=1)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run missing.onnx", "missing.onnx: No such file"),
        ("run photo.jpg", "photo.jpg is not an ONNX model"),
        ("run net.onnx labels.txt", "labels.txt is not a picture"),
        ("run net.onnx x.npy -o x.npy", "would overwrite the input"),
        ("run net.onnx x.npy -o nowhere/y.npy", "nowhere/y.npy: No such file"),
        ("run net.onnx x.npy -o y.txt", "--output must end in"),
        ("run net.onnx photo.jpg --mean 1,2 --std 1", "mean and std must each be 1 or 3"),
        ("run net.onnx --size 12000", "is too large"),
        ("run net.onnx photo.jpg --size 30000", "is too large"),
        ("run net.onnx --device cuda", "device must be gles or vulkan"),
        ("bench conv 1 3 2 2 4 5 5 --padding valid", "the window spans"),
        ("bench conv 9999 9999 9999 9999", "is too large"),
        ("bench reduce --axis Z", "--axis must be"),
        ("view net.onnx --export sheets --layer nothing", "no layer is named 'nothing'"),
    ],
)
def test_mistakes_get_one_line_and_leave_no_files(folder, command, line, words):
    before = set(folder.iterdir())
    assert words in command(line, status=2)
    assert set(folder.iterdir()) == before


def test_the_demo(folder, monkeypatch, capfd):
    monkeypatch.setattr("sys.argv", ["demo", "photo.jpg"])
    assert fixed_filters.main() == 0
    assert capfd.readouterr().out.count("matches the reference") == 4
    assert Image.open("out/feature_maps.png").height > 800


def test_the_hand_built_mobilenet_matches_the_reference(monkeypatch):
    """With random weights, so that no download is needed."""
    rng, weights, channels = np.random.default_rng(0), {}, 8

    def add(conv, norm, *shape):
        weights[f"{conv}.weight"] = rng.standard_normal(shape) / np.prod(shape[1:]) ** 0.5
        weights.update(
            {
                f"{norm}.{part}": rng.uniform(0.5, 1, shape[0])
                for part in ("weight", "bias", "running_mean", "running_var")
            }
        )

    add("conv_stem", "bn1", channels, 3, 3, 3)
    add("conv_head", "bn2", channels, channels, 1, 1)
    for stage, (blocks, _) in enumerate(classify.STAGES):
        for name in (f"blocks.{stage}.{block}" for block in range(blocks)):
            for i, conv in enumerate(("conv_pw", "conv_dw", "conv_pwl") if stage else ("conv_dw", "conv_pw"), 1):
                add(
                    f"{name}.{conv}", f"{name}.bn{i}", channels, *((1, 3, 3) if conv == "conv_dw" else (channels, 1, 1))
                )
    weights |= {"classifier.weight": rng.standard_normal((10, channels)), "classifier.bias": np.zeros(10)}
    x = values((1, 3, 64, 64))
    result = classify.MobileNetV2(gc.Device().tensor(x), weights).classify()

    plain = {
        gc.Conv: gc.reference.conv,
        gc.DepthwiseConv3x3: gc.reference.depthwise_conv3x3,
        gc.Reduce: gc.reference.reduce,
    }
    monkeypatch.setattr(
        classify.MobileNetV2, "add", lambda self, function, *args, **options: plain[type(function)](*args, **options)
    )
    assert gc.reference.matches(result, classify.MobileNetV2(x, weights).scores)


def test_the_video_demo(folder, monkeypatch, capfd):
    with av.open("colours.mkv", "w") as container:
        stream = container.add_stream("ffv1", rate=25, width=64, height=48, pix_fmt="bgr0")
        for colour in ("red", "red", "blue", "lime", "lime"):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 48), colour))))
        container.mux(stream.encode())
    text = "(float[1, 3, 16, 16] x) => (float[1, 3] y) { a = GlobalAveragePool(x)  y = Flatten(a) }"
    onnx.save(models.model(text), "colours.onnx")
    (folder / "colours.txt").write_text("red\ngreen\nblue\n")
    monkeypatch.setattr("sys.argv", ["demo", "colours.onnx", "colours.mkv", "--labels", "colours.txt"])
    assert video.main() == 0
    assert "from frame 0: red\nfrom frame 2: blue\nfrom frame 3: green\n5 frames" in capfd.readouterr().out
    apps.save_model("colours.onnx", "(float[1, 3, 16, 16] x) => (float[1, 3, 16, 16] y) { y = Relu(x) }")
    with pytest.raises(ValueError, match="is not a classifier"):
        video.main()
