"""What the tests of the command line, the viewer and the recipes share."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import av
import numpy as np
import onnx
import pytest
from PIL import Image

from gcompute.apps.batch.writer import ResultWriter
from gcompute.apps.cli import main
from tests import models

PLAIN = "--mean 0 --std 1"


@pytest.fixture
def command(capfd):
    def run(line, status=0):
        code = main(line.split() if isinstance(line, str) else line)
        output = capfd.readouterr()
        assert code == status and "Validation Error" not in output.out, output
        return output.out + output.err

    return run


@pytest.fixture
def stop_after(monkeypatch):
    """Ctrl-C, once so many more results have been kept."""

    def arm(count, add=ResultWriter.add):
        left = iter(range(count - 1, -(10**6), -1))

        def counted(writer, result):
            add(writer, result)
            if next(left) == 0:
                raise KeyboardInterrupt

        monkeypatch.setattr(ResultWriter, "add", counted)

    return arm


def save_model(path, text, **weights):
    onnx.save(models.model(text, **weights), path)


def mean_colour(path, padding=0):
    """Its three scores are the picture's mean red, green and blue. `padding` layers of no effect make it slow."""
    eye = np.pad(np.eye(48, dtype=np.float32)[:, :, None, None], [(0, 0), (0, 0), (1, 1), (1, 1)])
    layers = "  ".join(f"h{i + 1} = Conv<pads = [1, 1, 1, 1]>(h{i}, eye)" for i in range(padding))
    text = f"""(float[1, 3, 32, 32] x) => (float[1, 3] y) {{
        h0 = Conv(x, up)  {layers}
        back = Conv(h{padding}, down)  mean = GlobalAveragePool(back)  y = Flatten(mean) }}"""
    up = np.eye(48, 3, dtype=np.float32)[:, :, None, None]
    save_model(path, text, up=up, down=up.swapaxes(0, 1).copy(), **{"eye": eye} if padding else {})


def bright_spots(path):
    """A detector in torchvision's form, with a box for each bright pixel of the top row."""
    text = """(float[1, 3, 4, 4] x) => (float[N, 4] boxes, float[N] scores, int64[N] labels)
        <int64[3] start = {0, 0, 0}, int64[3] end = {1, 1, 1}, int64[1] flat = {-1}, float half = {0.5}> {
        positive = Relu(x)  top = Slice(positive, start, end)  row = Reshape(top, flat)
        bright = Greater(row, half)  where = NonZero(bright)  labels = Reshape(where, flat)
        scores = Gather(row, labels)  boxes = Gather(corners, labels) }"""
    save_model(path, text, corners=np.float32([[x, 0, x + 1, 1] for x in range(4)]))


def spotted(count):
    picture = Image.new("RGB", (4, 4))
    picture.paste("white", (0, 0, count, 1))
    return picture


def spotted_album(folder, counts):
    os.mkdir(folder)
    for number, count in enumerate(counts):
        spotted(count).save(f"{folder}/{number}.png")


def colour(number):
    return number % 256, number // 256, 7


def album(folder, count):
    """Each picture's colour tells its number."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        Image.new("RGB", (40, 30), colour(number)).save(f"{folder}/{number:04}.png")


def numbers_in(scores):
    return (np.round(np.asarray(scores) * 255)[:, :2] @ [1, 256]).astype(int).tolist()


def video(path, count, rate=25):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", rate, width=32, height=32, pix_fmt="bgr0")
        for number in range(count):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (32, 32), colour(number)))))
        container.mux(stream.encode())


def rows(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def environment(**changes):
    """For another process, without the validation layer."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("VK_INSTANCE", "VK_LAYER"))}
    return kept | changes


def start(line, **changes):
    command = [sys.executable, "-m", "gcompute", *line.split()]
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job inherits SIG_IGN
    return subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=environment(**changes), preexec_fn=interruptible
    )


def wait_for(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)
