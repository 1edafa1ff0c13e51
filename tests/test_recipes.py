"""Everything on the page of recipes, as it is written."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from gcompute.apps.vision.pictures import generated_picture
from gcompute.apps.vision.videos import read_frames
from tests import apps, models
from tests.test_ray import private_ray

command = apps.command
PAGE = (Path(__file__).parent.parent / "docs" / "recipes.md").read_text()


def furnish():
    onnx.save(models.classifier(), "net.onnx")
    picture = "(float[1, 3, H, W] x) => (float[1, {}, A, B] y) {{ y = {} }}"
    apps.save_model("segmenter.onnx", picture.format(5, "Conv(x, w)"), w=(5, 3, 1, 1))
    apps.save_model("upscaler.onnx", picture.format(3, 'Resize(x, "", twice)'), twice=np.float32([1, 1, 2, 2]))
    text = """(float[1, 3, 32, 32] x) => (float[1, 1, 6] y) {
        most = ReduceMax<keepdims = 0>(x)  nothing = Mul(most, zero)  y = Add(nothing, box) }"""
    apps.save_model("detector.onnx", text, zero=np.float32(0), box=np.float32([[[4, 8, 12, 16, 0.9, 2]]]))
    os.mkdir("photos")
    cat = generated_picture(size=48)
    for name, photo in {"cat.jpg": cat, "copy.jpg": cat, "other.png": Image.new("RGB", (30, 20), "red")}.items():
        photo.save(f"photos/{name}")
    Path("names.txt").write_text("\n".join("abcdefghij"))
    apps.video("clip.mkv", 3)


def test_the_recipes(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    furnish()
    printed = []
    with private_ray() as env:
        for language, text in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
            for line in [text] if language == "python" else text.splitlines():
                if language == "sh" and "--ray" not in line:
                    command(line.removeprefix("gcompute"))
                    continue
                words = ["-c", line] if language == "python" else ["-m", *line.split()]
                run = subprocess.run(
                    [sys.executable, *words], env=apps.environment(**env), capture_output=True, text=True, timeout=240
                )
                assert run.returncode == 0, run.stderr
                printed += run.stdout.splitlines()

    best = {Path(row["file"]).name: row["class"] for row in apps.rows("classes.csv")}
    assert list(best) == ["cat.jpg", "copy.jpg", "other.png"]
    assert [row["score"] for row in apps.rows("all.csv")] == [row["score"] for row in apps.rows("classes.csv")]
    assert {f"{name} {number}" for name, number in best.items()} | {"photos/cat.jpg photos/copy.jpg"} <= set(printed)
    assert [json.loads(line)["boxes"][0]["left"] for line in Path("boxes.jsonl").read_text().splitlines()] == [4] * 3
    assert len(list(read_frames(Path("drawn.mp4")))) == len(os.listdir("masks")) == 3 < len(os.listdir("sheets"))
    assert Image.open("large.png").size == (96, 96)
