"""No output harms an input or an earlier result, and a checkpoint from a released version goes on."""

import json
import os
import resource
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from gcompute.apps.batch.checkpoint import stamp
from gcompute.apps.vision.videos import read_frames
from tests import apps
from tests.apps import PLAIN, numbers_in, rows

command, stop_after = apps.command, apps.stop_after
pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    apps.mean_colour("net.onnx")
    apps.save_model("same.onnx", "(float[1, 3, H, W] x) => (float[1, 3, H, W] y) { y = Relu(x) }")
    apps.album("photos", 6)


def everything():
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in Path().rglob("*")}


@pytest.mark.parametrize(
    "line",
    [
        "run same.onnx clips -o clips/holiday.mkv",
        "run same.onnx clips -o alias/holiday.mkv",
        "run same.onnx clips/holiday.mkv -o hard.mkv",
        "run same.onnx alias -o r.csv -o soft.mkv",
        "run same.onnx clips/other.partial.mkv -o clips/other.mkv",
        "run same.onnx photos -o photos/2024",
        "run same.onnx photos -o r.csv -o year",
        "run same.onnx . -o photos",
        "run same.onnx photos -o photos/../photos",
        "run same.onnx photos -o links",
        "run same.onnx photos -o new/../photos",
        "run same.onnx photos/0001.png -o photos/new/..",
        "run same.onnx clips/holiday.mkv frames -o out",
        "run same.onnx photos/0001.png -o year/../0001.png",
        "run net.onnx arrays -o arrays/b.npy",
        "run net.onnx photos --labels names.csv -o names.csv",
        "run model.npz photos -o model.npz",
        "run split.onnx photos -o weights.npy",
        "view same.onnx sheets/000-input.png --export sheets",
        "view same.onnx sheets/000-input.png --export new/../sheets",
    ],
)
def test_no_output_may_be_or_cover_an_input(command, line):
    apps.album("photos/2024", 2)
    for name in ("clips", "links", "arrays", "sheets", "frames"):
        os.mkdir(name)
    for name in ("holiday", "other.partial"):
        apps.video(f"clips/{name}.mkv", 2)
    os.link("clips/holiday.mkv", "hard.mkv")
    os.makedirs("out/clips/holiday.mkv.frames")
    shutil.copy("photos/0001.png", "out/clips/holiday.mkv.frames/000001.png")
    links = {"alias": "clips", "soft.mkv": "clips/holiday.mkv", "year": "photos/2024"}
    links |= {"links/0003.png": "../photos/0004.png", "frames/a.png": "../out/clips/holiday.mkv.frames/000001.png"}
    for link, target in links.items():
        os.symlink(target, link)
    for name in "ab":
        np.save(f"arrays/{name}.npy", np.zeros((1, 3, 32, 32), np.float32))
    Path("names.csv").write_text("red\ngreen\nblue\n")
    shutil.copy("net.onnx", "model.npz")
    shutil.copy("photos/0001.png", "sheets/000-input.png")
    onnx.save(onnx.load("net.onnx"), "split.onnx", save_as_external_data=True, location="weights.npy", size_threshold=0)
    before = everything()
    output = command(line, status=2)
    assert "would overwrite the input" in output or "is a folder of inputs" in output
    assert everything() == before


def test_results_may_lie_among_the_inputs_and_are_not_taken_for_them(command, stop_after):
    line = "run same.onnx photos -o photos/drawn -o photos/all.mp4 -o photos/all.mkv"
    stop_after(2)
    command(line, status=130)
    assert "4 done" in command(line) and "6 done" in command(line)
    shutil.copy("photos/0001.png", "photos/drawn/mine.png")
    assert "photos/drawn/mine.png" in command(line, status=2)


def test_a_complete_result_stays_until_the_new_one_is_complete(command, stop_after):
    command(f"run net.onnx photos {PLAIN} -o r.npz -o r.csv")
    old, line = Path("r.npz").read_bytes(), "run net.onnx photos --mean 0 --std 0.5 -o r.npz -o r.csv"
    stop_after(2)
    assert "r.npz is left as it was" in command(line, status=130)
    assert Path("r.npz").read_bytes() == old and len(rows("r.csv")) == 6 and len(rows("r.partial.csv")) == 2
    Path("photos/0004.png").rename("aside.png")
    Path("photos/0004.png").write_text("nonsense")
    assert "are in r.partial.npz" in command(line, status=1)
    assert Path("r.npz").read_bytes() == old and len(rows("r.partial.csv")) == 5
    Path("aside.png").replace("photos/0004.png")
    assert "1 done" in command(line)
    assert numbers_in(np.load("r.npz")["y"] / 2) == list(range(6))
    assert sorted(os.listdir()) == ["net.onnx", "photos", "r.csv", "r.npz", "same.onnx"]


def test_a_file_that_only_has_the_partial_name_stays(command, stop_after):
    command("run net.onnx photos -o r.csv")
    Path("r.partial.csv").write_text("mine")
    stop_after(2)
    command("run net.onnx photos -o r.csv", status=130)
    command("run net.onnx photos -o r.csv")
    assert Path("r.partial.csv").read_text() == "mine"


def test_a_result_with_skipped_files_gives_way_only_to_a_run_that_has_ended(command, stop_after):
    Path("photos/bad.png").touch()
    command("run net.onnx photos -o r.csv", status=1)
    stop_after(2)
    command("run net.onnx photos -o r.csv --top 1", status=130)
    assert len(rows("r.csv")) == 6 and "class_2" in rows("r.csv")[0]
    command("run net.onnx photos -o r.csv --top 1", status=1)
    assert len(rows("r.csv")) == 6 and "class_2" not in rows("r.csv")[0]


def test_a_full_disk_leaves_the_old_result(command):
    command(line := "run same.onnx photos -o r.npz")
    old, limits = Path("r.npz").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with apps.start(line) as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (len(old) * 2 // 3, limits[1]))
        assert "Traceback" not in process.communicate()[1] and process.returncode == 2
    assert Path("r.npz").read_bytes() == old


def version_1(place, model, wants, results, mean="(0.0,)", std="(1.0,)"):
    """A checkpoint as that version wrote it."""
    settings = (
        f"({stamp(model)!r}, None, Preprocessing(mean={mean}, std={std}, size=None, crop=None, bgr=False, layout=None, "
        f"levels=None), Asked(labels=None, task=None, scores=None, top=5, threshold=0.25, levels=None), {wants})"
    )
    with closing(sqlite3.connect(place)) as database, database:
        database.execute("CREATE TABLE run (settings TEXT, ended INTEGER)")
        database.execute("""CREATE TABLE results (path BLOB, frame INTEGER, stamp TEXT, last INTEGER, suffix TEXT,
            record TEXT, forms TEXT, data BLOB, marked BLOB, PRIMARY KEY (path, frame))""")
        database.execute("INSERT INTO run VALUES (?, 0)", [settings])
        for path, frame, *rest in results:
            row = os.fsencode(os.path.abspath(path)), frame, stamp(path), frame < 0, *rest
            database.execute("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


@pytest.mark.parametrize("std", ["(1.0,)", "None"])
def test_a_checkpoint_of_version_1_goes_on(command, std):
    """Its results are made up, to show that they are kept. It has only the first item of the array."""
    apps.video("clip.mkv", 4)
    record = json.dumps({"classes": [{"class": 1, "label": "old", "score": 0.5}]})
    kept = "", record, '[["y", "<f4", [1, 3]]]', np.float32([99 / 255, 0, 0]).tobytes(), b""
    results = [("photos/0000.png", -1, *kept), ("clip.mkv", 0, *kept), ("clip.mkv", 1, *kept)]
    version_1(".r.csv.progress", "net.onnx", ["arrays", "record"], results, std=std)
    Path("r.csv").write_text("what it had finished")
    line = f"run net.onnx photos/0000.png clip.mkv photos/0005.png {PLAIN} -o r.csv -o r.npy"
    assert "other options" in command(line + " --top 1", status=2)
    output = command(line)
    assert "from an earlier version, and are kept" in output and "3 done" in output
    assert numbers_in(np.load("r.npy")) == [99, 99, 99, 2, 3, 5] and not list(Path().glob(".*"))
    found = [(row["label"], row["time"]) for row in rows("r.csv")]
    assert found[:4] == [("old", ""), ("old", "0.0"), ("old", "0.04"), ("class 2", "0.08")]


def test_version_1s_frames_and_files_are_kept(command):
    apps.video("clip.mkv", 3)
    os.mkdir("photos/out")
    Image.new("RGB", (32, 32), "white").save("white.jpg")
    Image.new("RGB", (40, 30), "white").save("photos/out/0000.png")
    kept = ".png", "", "[]", b"", Path("white.jpg").read_bytes()
    version_1(".r.mp4.progress", "same.onnx", ["marked"], [("clip.mkv", 0, *kept)])
    version_1("photos/out/.progress", "same.onnx", ["file"], [("photos/0000.png", -1, *kept)])
    command(f"run same.onnx clip.mkv {PLAIN} -o r.mp4")
    assert [frame.picture().getpixel((9, 9))[0] > 200 for frame in read_frames("r.mp4")] == [True, False, False]
    assert "5 done" in command(f"run same.onnx photos {PLAIN} -o photos/out")
    assert Image.open("photos/out/0000.png").getpixel((0, 0)) == (255, 255, 255)


def test_the_items_that_version_1_dropped_are_made_good(command):
    apps.save_model("net.onnx", "(float[N, 3] x) => (float[N, 3] y) { y = Softmax(x) }")
    np.save("three.npy", np.eye(3, dtype=np.float32))
    record = json.dumps({"classes": [{"class": 0, "label": "class 0", "score": 0.5}]})
    version_1(".r.csv.progress", "net.onnx", ["record"], [("three.npy", -1, "", record, "[]", b"", b"")])
    command(f"run net.onnx three.npy {PLAIN} -o r.csv")
    assert [row["class"] for row in rows("r.csv")] == [*"012"]
