"""Boxes, masks and pictures, from outputs in the forms that real exports have."""

import numpy as np
import onnx
import pytest
from PIL import Image, ImageOps

from gcompute import Model
from gcompute.apps.vision.framing import Framing
from gcompute.apps.vision.pictures import generated_picture
from gcompute.apps.vision.pipeline import Asked, Interpreter
from gcompute.apps.vision.preprocessing import Preprocessing
from gcompute.apps.vision.results import SIDES, Boxes, Classes, Mask, Picture, Values, colour_of
from tests import apps
from tests.models import model

command = apps.command

WIDE = Framing.stretched((128, 64), (64, 64))
CELLS = 64 + 16 + 4  # YOLO's, at 64x64
CORNERS, CENTRED = [8, 16, 24, 48], np.array([16, 32, 16, 32])  # one box, in the input's pixels
ULTRALYTICS = {"author": "Ultralytics", "task": "detect", "names": "{0: 'ant', 1: 'bee', 2: 'cat'}"}


def interpreter(notes=None, ending="Neg", signature="[1, 3, 64, 64]", **asked):
    proto = model(f"(float{signature} x) => (float[] y) {{ y = {ending}(x) }}")
    onnx.helper.set_model_props(proto, notes or {})
    return Interpreter(Model(proto), Preprocessing(), Asked(**asked))


def table(count, *rows):
    """A batch of one, with those rows and then zeros."""
    return np.pad(np.array(rows, np.float32), [(0, count - len(rows)), (0, 0)])[None]


def logit(probability):
    return np.log(probability / (1 - probability))


NEARLY = CENTRED + 1
FORMS = {
    "YOLOv8": ({}, [table(CELLS, [*NEARLY, 0, 0, 0.8], [*CENTRED, 0.1, 0, 0.9]).swapaxes(1, 2)]),
    "YOLO pose": (ULTRALYTICS, [table(CELLS, [*CENTRED, 0.1, 0, 0.9, 50, 60, 1]).swapaxes(1, 2)]),
    "YOLOv5": ({}, [table(3 * CELLS, [*CENTRED, 0.9, 0, 0, 1], [*NEARLY, 0.1, 1, 0, 0])]),
    "with suppression": ({}, [table(300, [*CORNERS, 0.9, 2], [*CORNERS, 0.1, 1])]),
    "RT-DETR": (ULTRALYTICS | {"head": "RTDETRDecoder"}, [table(300, [*CENTRED / 64, 0.9, 2])]),
    "older RT-DETR": (ULTRALYTICS | {"description": "rtdetr-l"}, [table(300, [*CENTRED / 64, 0, 0.2, 0.9])]),
    "Faster R-CNN": ({}, [np.float32([CORNERS, CORNERS]), np.array([2, 1]), np.float32([0.9, 0.1])]),
    "SSDLite": ({}, [np.float32([CORNERS] * 4), np.float32([0.9, 0, 0, 0]), np.array([2, 1, 1, 1])]),
    "DETR": ({}, [np.log([[[0.02, 0.03, 0.9, 0.05], *[[0.1, 0.1, 0.1, 70]] * 9]]), table(10, CENTRED / 64)]),
    "DETR with sigmoids": ({}, [table(10, [0, 0, 5 + logit(0.9)]) - 5, table(10, CENTRED / 64)]),
    "dense": ({}, [table(50, CORNERS, np.add(CORNERS, 1)), table(50, [0, 0, 0.9], [0, 0, 0.5])]),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_detectors_form_gives_the_same_box(form):
    notes, arrays = FORMS[form]
    found = interpreter(notes).read(dict(zip("abc", arrays, strict=False)), WIDE)
    label = "cat" if notes else "class 2"
    box = {"class": 2, "label": label, "score": pytest.approx(0.9), **dict(zip(SIDES, (16, 16, 48, 48), strict=True))}
    assert found.record() == {"boxes": [box]}


def test_suppression_spares_other_classes_and_other_places():
    rows = table(CELLS, [*CENTRED, 0.9, 0], [*CENTRED, 0, 0.8], [*CENTRED + 9, 0.7, 0], [*NEARLY, 0.6, 0])
    assert interpreter().read({"y": rows.swapaxes(1, 2)}, WIDE).scores.tolist() == pytest.approx([0.9, 0.8, 0.7])


def test_no_boxes():
    found = interpreter().read({"a": np.zeros((0, 4)), "b": np.zeros(0), "c": np.zeros(0, int)}, WIDE)
    assert found.record() == {"boxes": []} and found.overlay(Image.new("RGB", (128, 64))).getbbox() is None


@pytest.mark.parametrize("form", ["YOLO", "Mask R-CNN"])
def test_each_box_may_have_a_mask(form):
    upper = np.where(np.arange(16)[:, None] < 8, 1, -1) * np.ones((1, 1, 16, 16), np.float32)
    if form == "YOLO":
        outputs = {"a": table(CELLS, [*CENTRED, 0, 0, 0.9, 1]).swapaxes(1, 2), "b": upper}
    else:
        outputs = {"a": np.float32([CORNERS]), "b": np.array([2]), "c": np.float32([0.9]), "d": upper}
    drawn = interpreter().read(outputs, WIDE).overlay(Image.new("RGB", (128, 64)))
    assert drawn.getpixel((32, 24)) == pytest.approx(0.55 * np.array(colour_of(2)), abs=2)
    assert drawn.getpixel((32, 40)) == (0, 0, 0) and drawn.getpixel((16, 40)) == colour_of(2)


@pytest.mark.parametrize(
    ("shape", "dtype", "kind"),
    [
        ((1, 1000), "f", Classes),
        ((1, 21, 64, 64), "f", Mask),
        ((1, 150, 16, 16), "f", Mask),
        ((1, 64, 64), "i", Mask),
        ((1, 3, 128, 128), "f", Picture),
        ((1, 128, 128, 3), "B", Picture),
        ((1, 64, 64), "f", Picture),
        ((1, 128, 2, 2), "f", Values),
        ((1, 17, 192), "f", Values),
        ((1, 40, 6), "f", Values),
        ((1, 6, CELLS), "f", Boxes),
    ],
)
def test_the_task_is_told_from_the_output(shape, dtype, kind):
    values = np.random.default_rng(0).uniform(0, 3, shape).astype(dtype)
    assert type(interpreter().read({"y": values}, WIDE)) is kind


def test_three_channels_are_a_mask_if_anything_says_so():
    outputs = {"y": np.zeros((1, 3, 64, 64), np.float32)}
    for reader in (interpreter(ending="Softmax"), interpreter(labels=[*"abc"]), interpreter(task="segment")):
        assert type(reader.read(outputs, WIDE)) is Mask


def test_labels_must_fit_the_classes():
    with pytest.raises(ValueError, match="2 labels, but the model has 3"):
        interpreter(labels=["a", "b"]).read({"y": FORMS["YOLOv8"][1][0]}, WIDE)


@pytest.mark.parametrize(
    ("ending", "values", "asked", "expected"),
    [
        ("Tanh", [[-1, 0.6, 2]], {}, [0, 204, 255]),
        ("Sigmoid", [[0.2, 0.4, np.nan]], {}, [51, 102, 0]),
        ("Neg", [[10, 12, 20]], {}, [0, 51, 255]),
        ("Neg", [[10, 12, 20]], {"levels": (0, 255)}, [10, 12, 20]),
    ],
)
def test_the_levels_of_an_output_picture(ending, values, asked, expected):
    found = interpreter(ending=ending, **asked).read({"y": np.tile(np.float32(values), (1, 1, 3, 1))}, WIDE)
    assert np.asarray(found.made)[0].tolist() == expected


@pytest.mark.parametrize("options", ["", "--bgr --mean .4,.5,.6 --std .2,.3,.1", "--mean 0 --std 0.00392"])
def test_a_picture_comes_back_as_it_went_in(tmp_path, monkeypatch, command, options):
    monkeypatch.chdir(tmp_path)
    apps.save_model("net.onnx", "(float[1, H, W, 3] x) => (float[1, H, W, 3] y) { a = Neg(x)  y = Neg(a) }")
    (picture := generated_picture(size=24).crop((0, 0, 24, 17))).save("in.png")
    command(f"run net.onnx in.png -o out.png {options}")
    np.testing.assert_array_equal(Image.open("out.png"), picture)


def test_a_mask_is_saved_at_the_pictures_size_with_the_classes_as_its_values(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    weights = np.vstack([np.full(3, 0.4), np.eye(3)]).astype(np.float32)[:, :, None, None]
    apps.save_model("net.onnx", "(float[1, 3, 16, 16] x) => (float[1, 4, 16, 16] y) { y = Conv(x, w) }", w=weights)
    picture = Image.new("RGB", (64, 32), "white")
    picture.paste("blue", (0, 0, 16, 32))
    picture.save("in.png")
    command(f"run net.onnx in.png {apps.PLAIN} -o out.png -o out.jpg")
    command(f"run net.onnx in.png {apps.PLAIN} -o r.csv")
    np.testing.assert_array_equal(Image.open("out.png"), np.tile([3] * 16 + [0] * 48, (32, 1)))
    assert Image.open("out.png").convert("RGB").getpixel((0, 0)) == colour_of(3)
    assert [(row["class"], row["share"]) for row in apps.rows("r.csv")] == [("0", "0.75"), ("3", "0.25")]


def test_boxes_are_listed_and_drawn_on_the_picture(tmp_path, monkeypatch, command):
    """The box's score is the input's mean, of which the bars that keep YOLO's input square are half."""
    monkeypatch.chdir(tmp_path)
    text = """(float[1, 3, 64, 64] x) => (float[1, 2, 6] y) {
        mean = ReduceMean<keepdims = 0>(x)  score = Mul(mean, place)  y = Add(score, rest) }"""
    proto = model(text, place=table(2, [0, 0, 0, 0, 1, 0]), rest=table(2, [8, 24, 24, 60, 0, 1]))
    onnx.helper.set_model_props(proto, ULTRALYTICS)
    onnx.save(proto, "net.onnx")
    for name in ("white", "black"):
        Image.new("RGB", (640, 320), name).save(f"{name}.png")
    assert "72.4%  bee  at 80,80 to 240,320" in command("run net.onnx white.png")
    command("run net.onnx white.png black.png -o r.csv -o drawn")
    found = [list(row.values())[2:] for row in apps.rows("r.csv")]
    assert found[0][2:] == ["80.0", "80.0", "240.0", "320.0"] and found[1] == [""] * 6
    drawn = Image.open("drawn/white.png")
    assert [drawn.getpixel((x, 200)) for x in (79, 80, 239, 240)] == [(255,) * 3, *[colour_of(1)] * 2, (255,) * 3]


def test_a_mask_of_pixels_beside_the_picture_is_all_ones():
    text = "(float[1, 3, H, W] x, int32[1, H, W] m) => (float[] y, int32[] z) { y = Neg(x)  z = Neg(m) }"
    inputs = Interpreter(Model(model(text)), Preprocessing(), Asked()).feeder(Image.new("RGB", (6, 4))).inputs
    assert inputs["m"].tolist() == np.ones((1, 4, 6)).tolist()


@pytest.mark.parametrize("source", [(300, 200), (97, 211), (1, 50)])
def test_cropping_is_pillows(source):
    picture = generated_picture().resize(source)
    expected = ImageOps.fit(picture, (48, 32), Image.Resampling.BICUBIC, 0.0625)
    assert np.abs(np.asarray(Framing.cropped(source, (48, 32), 0.875).apply(picture), int) - expected).max() <= 1
