"""`gcompute run` on folders, several files and videos."""

import json
import os
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gcompute import Model
from gcompute.apps.batch.checkpoint import opened_checkpoint
from gcompute.apps.batch.spreadsheets import as_text
from gcompute.apps.vision.videos import rate_and_length, read_frames
from tests import apps
from tests.apps import PLAIN, numbers_in, rows
from tests.harness import python

command, stop_after = apps.command, apps.stop_after

pytestmark = pytest.mark.usefixtures("folder")
RUN = "run net.onnx {} --scores raw " + PLAIN


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    apps.mean_colour("net.onnx")
    apps.album("album", 12)


def test_a_folder_in_every_format(command, backend):
    Path("labels.txt").write_text("red\ngreen\nblue\n")
    command(
        RUN.format("album")
        + f" --labels labels.txt --top 2 --device {backend} -o r.csv -o r.jsonl -o r.npz -o r.npy -o each"
    )
    names = [f"album/{number:04}.png" for number in range(12)]
    table, lines = rows("r.csv"), [json.loads(line) for line in Path("r.jsonl").read_text().splitlines()]
    assert (
        [row["file"] for row in table] == [line["file"] for line in lines] == np.load("r.npz")["file"].tolist() == names
    )
    assert [(row["label"], row["class_2"]) for row in (table[3], table[9])] == [("blue", "0"), ("red", "2")]
    assert float(table[9]["score"]) == lines[9]["classes"][0]["score"] == pytest.approx(9 / 255, rel=1e-4)
    assert numbers_in(np.load("r.npz")["y"]) == numbers_in(np.load("r.npy")) == list(range(12))
    assert numbers_in(np.load("each/0005.npz")["y"]) == [5]
    assert not list(Path().rglob(".*")), "a finished run leaves no checkpoint"


def test_several_files_are_printed_once_each(command):
    output = command(RUN.format("album/0009.png album/0002.png ./album/0009.png") + " --top 1")
    assert output.startswith("album/0009.png: class 0 0.03529\nalbum/0002.png: class 2 0.02745\n")
    assert "2 done" in output


@pytest.mark.parametrize(("batch", "option"), [("4", ""), ("N", "--batch 4")])
def test_pictures_share_runs(command, monkeypatch, batch, option):
    text = f"(float[{batch}, 3, 8, 8] x) => (float[{batch}, 3] y) {{ mean = GlobalAveragePool(x)  y = Flatten(mean) }}"
    apps.save_model("net.onnx", text)
    Path("album/0005.png").write_text("nonsense")
    runs, submit = [], Model.submit
    monkeypatch.setattr(Model, "submit", lambda model, inputs: runs.append(len(inputs["x"])) or submit(model, inputs))
    command(RUN.format("album") + f" -o r.npy {option}", status=1)
    assert numbers_in(np.load("r.npy")) == [n for n in range(12) if n != 5] and runs == [4] * 4


def test_a_video_of_the_results_is_whole_after_a_stop(command, stop_after):
    apps.save_model("net.onnx", "(float[1, 3, H, W] x) => (float[1, 3, H, W] y) { y = Mul(x, k) }", k=np.float32(20))
    apps.video("clip.mkv", 10, rate=12)
    stop_after(4)
    command("run net.onnx clip.mkv -o out.mp4", status=130)
    assert rate_and_length(Path("out.mp4")) == pytest.approx((12, 4), rel=0.01)
    assert "6 done" in command("run net.onnx clip.mkv -o out.mp4")
    reds = [frame.picture().getpixel((16, 16))[0] for frame in read_frames(Path("out.mp4"))]
    assert reds == pytest.approx(range(0, 200, 20), abs=8)


def test_each_picture_may_have_another_count_of_boxes(command):
    apps.bright_spots("net.onnx")
    apps.spotted_album("spots", (2, 0, 1))
    command(RUN.format("spots") + " -o r.csv -o r.npz")
    found = [(row["file"][6], row["right"]) for row in rows("r.csv")]
    assert found == [("0", "1.0"), ("0", "2.0"), ("1", ""), ("2", "1.0")]
    assert np.load("r.npz")["labels"].tolist() == [0, 1, 0] and np.load("r.npz")["boxes_input"].tolist() == [0, 0, 2]


def test_the_cpu_runs_nodes_only_when_asked_and_says_so(command):
    text = """(float[1, 3, 4, 4] x) => (float[1, 3] y) { mean = GlobalAveragePool(x)  large = Add(mean, nine)
        same = com.microsoft.FastGelu(large)  small = Sub(same, nine)  y = Flatten(small) }"""
    apps.save_model("net.onnx", text, nine=np.float32(9))
    refusal = command(RUN.format("album"), status=2)
    assert refusal.count("FastGelu") == 1 and "--fallback" in refusal
    assert command(RUN.format("album") + " --fallback -o r.npy").count("On the CPU: 1 com.microsoft::FastGelu.") == 1
    assert numbers_in(np.load("r.npy")) == list(range(12))
    assert "On the CPU" in command("run net.onnx album/0001.png --fallback")
    command("view net.onnx album --fallback --export sheets")


def test_folders_as_people_have_them(command):
    apps.album("album/more/deeper", 1)
    os.rename("album/0000.png", "album/LOUD.PNG")
    os.symlink("..", "album/more/loop")
    for junk in ("album/.hidden.png", "album/._0001.png", "album/notes.txt", "album/phone.heic"):
        Path(junk).write_text("junk")
    output = command(RUN.format("album") + " -o album/r.csv -o album/out")
    assert "1 .txt" in output and "1 .heic" in output
    assert [row["file"] for row in rows("album/r.csv")][-2:] == ["album/LOUD.PNG", "album/more/deeper/0000.png"]
    assert "13 done" in command(RUN.format("album") + " -o album/r.csv -o album/out")
    assert Path("album/out/more/deeper/0000.npz").exists()


def test_bad_files_are_named_and_skipped_and_alone_are_tried_again(command):
    good = Path("album/0004.png").read_bytes()
    Path("album/0004.png").write_bytes(good[:60])
    Path("album/empty.jpg").touch()
    Path("album/clip.mp4").write_text("nonsense")
    os.symlink("nowhere", "album/link.png")
    np.save("wrong.npy", np.zeros((1, 3, 5, 5)))
    line = RUN.format("album gone.png wrong.npy") + " -o r.npz"
    skipped = [line for line in command(line, status=1).splitlines() if line.startswith("skipped")]
    bad = "0004.png", "clip.mp4", "empty.jpg", "link.png", "gone.png", "wrong.npy"
    assert all(name in line for name, line in zip(bad, skipped, strict=True))
    assert numbers_in(np.load("r.npz")["y"]) == [n for n in range(12) if n != 4]

    Path("album/0004.png").write_bytes(good)
    Image.new("RGB", (9, 9), apps.colour(99)).save("album/0001.png")
    os.remove("album/0002.png")
    assert "2 done" in command(line, status=1)
    assert numbers_in(np.load("r.npz")["y"]) == [0, 99, *range(3, 12)]


def test_videos_go_on_from_the_frame_reached(command, stop_after):
    apps.video("a.mkv", 5)
    apps.video("b.mkv", 9)
    line = RUN.format("a.mkv album/0011.png b.mkv") + " -o r.csv -o r.npz -o each"
    stop_after(8)
    assert "Stopped" in command(line, status=130)
    assert [row["frame"] for row in rows("r.csv")] == [*"01234", "", *"01"]
    assert "unfinished run" in command(line + " --top 1", status=2) and len(rows("r.csv")) == 8
    os.remove("each/a.mkv.frames/000002.npz")
    assert "8 done" in command(line)
    assert numbers_in(np.load("r.npz")["y"]) == [*range(5), 11, *range(9)]
    assert len(list(Path("each").rglob("*.npz"))) == 15


def test_starting_again(command, stop_after):
    stop_after(3)
    command(RUN.format("album") + " -o r.csv", status=130)
    assert "12 done" in command(RUN.format("album") + " -o r.csv --restart --top 1")


def test_a_video_that_is_cut_short_gives_its_frames_and_is_named(command):
    apps.video("clip.mkv", 200, rate=10)
    Path("clip.mkv").write_bytes((data := Path("clip.mkv").read_bytes())[: len(data) // 2])
    assert "skipped: clip.mkv" in command(RUN.format("clip.mkv") + " -o r.npy", status=1)
    found = numbers_in(np.load("r.npy"))
    assert len(found) > 50 and found == list(range(len(found)))


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_real_signal_loses_nothing_that_was_written(command, sent, status):
    apps.mean_colour("net.onnx", padding=4)
    apps.album("album", 300)
    line = RUN.format("album") + " -o r.npy"
    with apps.start(line) as process:
        apps.wait_for(Path("r.npy").exists, process)
        process.send_signal(sent)
        assert "Traceback" not in process.communicate()[1] and process.returncode == status
    kept = len(np.load("r.npy"))
    assert 0 < kept < 300 and f"{300 - kept} done" in command(line)
    assert numbers_in(np.load("r.npy")) == list(range(300))


def test_names_and_labels_stay_text(command):
    names = ["=cmd|x.png", '@a,"b"\n.png', "caf\u00e9.png", os.fsdecode(b"latin\xe9.png")]
    for name in names:
        Image.new("RGB", (8, 8), (30, 20, 10)).save(name)
    Path("labels.txt").write_text("=1+1\n007\n-x\n")
    assert command(
        ["run", "net.onnx", *names, *PLAIN.split(), "--labels", "labels.txt", "-o", "r.csv", "-o", "r.jsonl"]
    )
    table = rows("r.csv")
    assert [row["file"] for row in table] == [f"'{names[0]}", f"'{names[1]}", names[2], "latin\\udce9.png"]
    assert [table[0][key] for key in ("label", "label_2", "label_3")] == ["'=1+1", "'007", "'-x"]
    assert Path("r.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert [json.loads(line)["file"] for line in Path("r.jsonl").read_text().splitlines()] == names


def test_only_what_a_spreadsheet_would_change_is_marked():
    changed = " =A1", "+1", "\t=1", "1e5", "3-4", "1.50", "12:30", "50%", "TRUE", "MARCH1", "1-Sep", "1" * 16, "'a"
    assert [as_text(text) for text in changed] == [f"'{text}" for text in changed]
    plain = "cat", "7", "0", "0001.png", "2024-01-02/a.jpg", "t-shirt", "marmot 2", "e", -1.5, None
    assert tuple(map(as_text, plain)) == plain


def test_arrays_of_other_shapes_and_plain_values(command):
    apps.save_model("net.onnx", "(float[N, M] x) => (float[N, M] y) { y = Neg(x) }")
    os.mkdir("arrays")
    np.save("arrays/a.npy", [[1.0, np.nan]])
    np.savez("arrays/b.npz", x=[[3.0, 4.0], [5.0, 6.0]])
    command("run net.onnx arrays --task values -o r.npz -o r.jsonl")
    assert np.load("r.npz")["y"][:, 0].tolist() == [-1, -3, -5] and np.load("r.npz")["y_input"].tolist() == [0, 1, 1]
    lines = [(line.get("item"), line["values"]["y"]) for line in apps.lines("r.jsonl")]
    assert lines == [(None, [-1, None]), (0, [-3, -4]), (1, [-5, -6])]
    command("run net.onnx arrays/a.npy --task values -o r.csv")
    assert rows("r.csv") == [{"file": "arrays/a.npy", "y_0": "-1.0", "y_1": ""}]
    np.save("arrays/c.npy", [[7.0]])
    command("run net.onnx arrays -o r.npz")
    assert np.load("r.npz")["y/2"].tolist() == [[-7]]
    assert "save them as .npz" in command("run net.onnx arrays -o r.npy", status=2)


def test_pictures_come_out_at_their_own_size_under_their_own_names(command):
    text = "(float[1, 3, H, W] x) => (float[1, 3, H, W] y) { y = Sub(one, x) }"
    apps.save_model("net.onnx", text, one=np.float32(1))
    Image.new("RGB", (5, 7), (10, 20, 30)).save("album/0001.bmp")
    command("run net.onnx album -o out")
    saved = {name: Image.open(f"out/{name}") for name in ("0001.bmp.png", "0001.png.png", "0002.png")}
    found = [(picture.size, picture.getpixel((0, 0))) for picture in saved.values()]
    assert found == [((5, 7), (245, 235, 225)), ((40, 30), (254, 255, 248)), ((40, 30), (253, 255, 248))]


def test_memory_does_not_grow_with_the_results(command):
    apps.save_model("net.onnx", "(float[1, 3, 128, 128] x) => (float[1, 3, 128, 128] y) { y = Neg(x) }")
    apps.album("album", 150)
    tracemalloc.start()
    command("run net.onnx album -o r.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.load("r.npz")["y"].nbytes > 29e6 > 1.5 * peak


def test_a_terminal_gets_a_bar():
    code = "from gcompute.apps.cli import main; main('run net.onnx album -o r.csv'.split())"
    assert "12/12" in python(code, TTY_COMPATIBLE="1", TTY_INTERACTIVE="1", TERM="xterm").stderr


def test_two_runs_do_not_write_the_same_results(command):
    with opened_checkpoint(Path(".r.csv.progress")):
        assert "another run" in command("run net.onnx album -o r.csv", status=2)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("album -o r.png", "--output must end in .csv"),
        ("album -o nowhere/r.csv", "nowhere/r.csv: No such file"),
        ("album -o album", "is a folder of inputs"),
        ("album/0001.png album/0002.png -o album", "would overwrite the input"),
        ("album -o r.csv --mean 1,2 --std 1", "mean and std must each be"),
        ("album -o r.csv --mean 0", "--mean and --std must be given together"),
        ("album -o r.csv --preset imagenet --std 1", "--mean and --std must be given together"),
        ("album -o r.csv --preset detr", "the preset detr does not fit"),
        ("album -o r.csv --size 9", "fixed at 32x32"),
        ("album -o r.csv --task detect", "--task detect needs"),
        ("album -o r.mp4", "a video as --output needs"),
        ("album --batch 2", "takes 1 picture a run"),
        ("album --check", "take one picture"),
        ("-o r.csv", "need inputs"),
        ("empty", "holds no pictures"),
    ],
)
def test_a_mistake_is_said_once_and_changes_nothing(command, line, words):
    os.mkdir("empty")
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    assert command(f"run net.onnx {line}", status=2).count(words) == 1
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_each_item_of_an_array_gets_a_row(command):
    apps.save_model("net.onnx", "(float[N, 3] x) => (float[N, 3] y) { y = Softmax(x) }")
    np.save("three.npy", np.eye(3, dtype=np.float32)[[2, 0, 1]])
    command("run net.onnx three.npy -o r.csv -o r.jsonl")
    assert [(row["item"], row["class"]) for row in rows("r.csv")] == [("0", "2"), ("1", "0"), ("2", "1")]
    assert [line["classes"][0]["class"] for line in apps.lines("r.jsonl")] == [2, 0, 1]
    np.save("one.npy", np.ones((1, 3), np.float32))
    assert "three.npy, item 2: class 1" in command("run net.onnx one.npy three.npy")
    assert command("run net.onnx three.npy --top 1").count("57.6%") == 3


@pytest.mark.parametrize("name", ["pages.tif", "moving.gif", "moving.png", "moving.webp"])
def test_each_page_of_a_picture_gets_a_row(command, name):
    first, *rest = (Image.new("RGB", (9, 9), apps.colour(n)) for n in (10, 20, 30))
    first.save(name, save_all=True, append_images=rest, duration=[100, 300, 100], lossless=True)
    command(RUN.format(name) + " -o r.npy -o r.csv")
    assert numbers_in(np.load("r.npy")) == [10, 20, 30]
    assert [float(row["time"]) for row in rows("r.csv")] == ([0, 0.04, 0.08] if "tif" in name else [0, 0.1, 0.4])


def test_a_tiffs_thumbnail_is_no_page(command):
    thumbnail = Image.new("RGB", (2, 2))
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    Image.new("RGB", (9, 9), apps.colour(10)).save("scan.tif", save_all=True, append_images=[thumbnail])
    command(RUN.format("scan.tif") + " -o r.npy")
    assert numbers_in(np.load("r.npy")) == [10]


def test_a_classifiers_other_heads_are_kept(command):
    text = """(float[1, 3, 4, 4] x) => (float[1, 3] y, float[1, 2] z, float[1, 3, 4, 4] features) {
        features = Relu(x)  mean = GlobalAveragePool(x)  y = Flatten(mean)  z = MatMul(y, w) }"""
    apps.save_model("net.onnx", text, w=np.eye(3, 2, dtype=np.float32))
    assert "not shown: features." in command(RUN.format("album/0003.png") + " -o r.csv")
    assert float(rows("r.csv")[0]["z_0"]) == pytest.approx(3 / 255)


@pytest.mark.parametrize(
    ("outputs", "column"),
    [
        ("float[N] y", "y_0"),
        ("float[unk2, 3] same, float[unk3] y", "y_0"),
        ("int64[N] best, float[N, 3] same", "score"),
    ],
)
def test_items_are_told_apart_whatever_the_outputs(command, outputs, column):
    body = "y = ReduceMax<keepdims = 0>(x, one)  same = Relu(x)  best = ArgMax<axis = 1, keepdims = 0>(x)"
    apps.save_model("net.onnx", f"(float[N, 3] x) => ({outputs}) {{ {body} }}", one=np.array([1]))
    np.save("three.npy", np.diag(np.float32([3, 6, 9])))
    command("run net.onnx three.npy -o r.csv --scores raw")
    found = rows("r.csv")
    assert [float(row[column]) for row in found] == [3, 6, 9]


def test_one_preset_serves_pictures_of_every_shape(command):
    text = "(float[1, 3, H, W] x) => (float[1, 4, A, B] y) { y = Conv<strides = [4, 4]>(x, w) }"
    apps.save_model("net.onnx", text, w=(4, 3, 1, 1))
    Image.new("RGB", (3, 32)).save("album/0004.png")
    command("run net.onnx album -o r.jsonl")
    assert all("regions" in line for line in apps.lines("r.jsonl"))


def test_every_nth_frame(command, stop_after):
    apps.video("clip.mkv", 11)
    line = RUN.format("clip.mkv") + " --every 3 -o r.npz"
    stop_after(2)
    command(line, status=130)
    assert "2 done" in command(line) and not list(Path().glob(".*"))
    assert numbers_in(np.load("r.npz")["y"]) == np.load("r.npz")["frame"].tolist() == [0, 3, 6, 9]
