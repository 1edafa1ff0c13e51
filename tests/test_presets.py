"""Presets, and the boxes, masks and pictures that they read from outputs in the forms that real exports have."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from gcompute import Model
from gcompute.apps.vision.drawing import colour_of
from gcompute.apps.vision.framing import Framing, Resizing
from gcompute.apps.vision.options import Postprocessing, Preprocessing
from gcompute.apps.vision.pictures import generated_picture
from gcompute.apps.vision.pipeline import Pipeline
from gcompute.apps.vision.presets import PRESETS
from gcompute.apps.vision.results import SIDES, Classes, Mask, Picture, Values
from tests import apps
from tests.models import model

command = apps.command

WIDE = Framing((128, 64), (64, 64), (64, 64))
CELLS = 64 + 16 + 4  # YOLO's, at 64x64
CORNERS, CENTRED = [8, 16, 24, 48], np.array([16, 32, 16, 32])  # one box, in the input's pixels
NAMES = "{0: 'ant', 1: 'bee', 2: 'cat'}"
TYPES = {"f": "float", "i": "int64", "u": "uint8"}


def ultralytics(task="detect", **more):
    return {"author": "Ultralytics", "task": task, "names": NAMES, **more}


def named(outputs):
    arrays = outputs if isinstance(outputs, dict) else dict(zip("abcde", outputs, strict=False))
    return {name: x.astype("f") if x.dtype.kind == "f" else x for name, x in arrays.items()}


def giving(outputs, metadata=None, ending="Identity", inputs="float[1, 3, 64, 64] x"):
    """A model whose outputs are constants."""
    outputs = named(outputs)
    declared = ", ".join(f"{TYPES[x.dtype.kind]}{list(x.shape)} {name}" for name, x in outputs.items())
    nodes = "  ".join(f"{name} = {ending}({name}_value)" for name in outputs)
    proto = model(f"({inputs}) => ({declared}) {{ {nodes} }}", **{f"{name}_value": x for name, x in outputs.items()})
    onnx.helper.set_model_props(proto, metadata or {})
    return proto


def pipeline(proto, **asked):
    return Pipeline(Model(proto).network, Preprocessing(), Postprocessing(**asked))


def read(outputs, metadata=None, ending="Identity", **asked):
    return pipeline(giving(outputs, metadata, ending), **asked).read(named(outputs), WIDE)


def table(count, *rows):
    """A batch of one, with those rows and then zeros."""
    return np.pad(np.array(rows, np.float32), [(0, count - len(rows)), (0, 0)])[None]


def columns(*rows):
    return table(CELLS, *rows).swapaxes(1, 2)


def logit(probability):
    return np.log(probability / (1 - probability))


NEARLY = CENTRED + 1
ANCHORS = table(3 * CELLS, [*CENTRED, 0.9, 0, 0, 1], [*NEARLY, 0.5, 0, 0, 1], [*NEARLY, 0.1, 1, 0, 0])
LISTS = {"labels": np.array([[2, 1]]), "boxes": table(2, CORNERS, CORNERS), "scores": np.array([[0.9, 0.4]])}
TENSORFLOW = {
    "detection_anchor_indices": np.array([[7.0, 8]]),
    "detection_boxes": table(2, [0.25, 0.125, 0.75, 0.375], [0, 0, 1, 1]),
    "detection_classes": np.array([[2.0, 1]]),
    "detection_scores": np.array([[0.9, 0.8]]),
    "num_detections": np.array([1.0]),
}
# The outputs; the preset that reads them; and the metadata that shows it, or None if it has to be asked for.
FORMS = {
    "YOLOv8": ([columns([*NEARLY, 0, 0, 0.8], [*CENTRED, 0.1, 0, 0.9])], "ultralytics-detect", ultralytics()),
    "YOLOv8, bare": ([columns([*CENTRED, 0.1, 0, 0.9])], "ultralytics-detect", None),
    "with suppression": ([table(300, [*CORNERS, 0.9, 2], [*CORNERS, 0.1, 1])], "ultralytics-detect", ultralytics()),
    "with suppression, bare": ([table(300, [*CORNERS, 0.9, 2])], "ultralytics-detect", None),
    "Ultralytics's RT-DETR": (
        [table(300, [*CENTRED / 64, 0.9, 2])],
        "ultralytics-rt-detr",
        ultralytics(head="RTDETRDecoder"),
    ),
    "its older form": (
        [table(300, [*CENTRED / 64, 0, 0.2, 0.9])],
        "ultralytics-rt-detr",
        ultralytics(description="rtdetr-l"),
    ),
    "YOLOv5": ([ANCHORS], "yolov5", {"stride": "32", "names": NAMES}),
    "YOLOv7": ([ANCHORS], "yolov7", None),
    "YOLOv7 with suppression": ([np.array([[0, *CORNERS, 2, 0.9], [0, *CORNERS, 1, 0.1]])], "yolov7", {}),
    "YOLOv7 with one box": ([np.array([[0, *CORNERS, 2, 0.9]])], "yolov7", None),
    "Faster R-CNN": ([np.float32([CORNERS, CORNERS]), np.array([2, 1]), np.array([0.9, 0.1])], "torchvision", {}),
    "SSDLite": ([np.float32([CORNERS] * 4), np.array([0.9, 0, 0, 0]), np.array([2, 1, 1, 1])], "torchvision", {}),
    "DETR": ([np.log([[[0.02, 0.03, 0.9, 0.05], *[[0.1, 0.1, 0.1, 70]] * 9]]), table(10, CENTRED / 64)], "detr", None),
    "RT-DETR": ([table(10, [0, 0, 5 + logit(0.9)]) - 5, table(10, CENTRED / 64)], "rt-detr", None),
    "RT-DETR's lists": (LISTS, "rt-detr", None),
    "TensorFlow": (TENSORFLOW, "tensorflow", {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_detectors_form_gives_the_same_box_and_none_is_guessed(form):
    outputs, preset, metadata = FORMS[form]
    label = "cat" if metadata else "class 2"
    box = {"class": 2, "label": label, "score": pytest.approx(0.9), **dict(zip(SIDES, (16, 16, 48, 48), strict=True))}
    assert read(outputs, metadata, preset=preset).record() == {"boxes": [box]}
    if metadata is None:
        with pytest.raises(ValueError, match=rf"Give --preset .* these fit: (.*, )?{preset}[,.]"):
            read(outputs)
    else:
        assert read(outputs, metadata).record() == {"boxes": [box]}
        assert f"Using the preset {preset}," in pipeline(giving(outputs, metadata)).notes[0]


def test_an_unclear_model_stops_the_command_before_any_work(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    text = """(float[1, 3, 4, 4] x) => (float[1, 12, 4] a, float[1, 12, 4] boxes) <int64[3] rows = {1, 12, 4}> {
        a = Reshape(x, rows)  boxes = Sigmoid(a) }"""
    apps.save_model("net.onnx", text)
    apps.album("album", 2)
    for line in ("run net.onnx album -o out", "run net.onnx album -o out --ray", "view net.onnx album --export out"):
        output = command(line, status=2)
        assert "these fit: detr, rt-detr." in output and output.startswith("error") and not Path("out").exists()
    assert "a: float32 (1, 12, 4)" in command("run net.onnx album --task values")
    command("view net.onnx album --export out --preset detr")
    assert Path("out/000-result.png").exists()


@pytest.mark.parametrize(
    ("outputs", "preset", "words"),
    [
        ([columns([*CENTRED, 0, 0.9]) + 5], "yolov5", "not where the preset yolov5 has them"),
        ([table(9, [*CORNERS, 0.9, 0.5])], "ultralytics-detect", "not where the preset"),
        ([np.ones((1, 10))], "torchvision", "does not fit the outputs, a .1, 10.; these do: imagenet"),
    ],
)
def test_the_wrong_preset_is_named(outputs, preset, words):
    with pytest.raises(ValueError, match=words):
        read(outputs, preset=preset)


@pytest.mark.parametrize(
    ("preset", "size", "white"),
    [
        ("imagenet", (224, 224), 2.2489),
        ("ultralytics-classify", (224, 224), 1),
        ("ultralytics-detect", (640, 640), 1),
        ("torchvision", (640, 480), 1),
        ("tensorflow", (640, 480), 255),
        ("detr", (1066, 800), 2.2489),
        ("rt-detr", (640, 640), 1),
        ("depth-anything", (686, 518), 2.2489),
        ("midas", (384, 384), 1),
        ("modnet", (640, 480), 1),
        ("u2net", (320, 320), 2.2489),
        ("birefnet", (1024, 1024), 2.2489),
        ("upscaler", (640, 480), 1),
    ],
)
def test_what_each_family_makes_of_a_photo(preset, size, white):
    proto = model("(float[1, 3, H, W] x) => (float[1, 3, H, W] y) { y = Neg(x) }")
    x = pipeline(proto, preset=preset).preprocessor(Image.new("RGB", (640, 480), "white")).inputs["x"]
    assert x.shape[:1:-1] == size and x[0, 0].max() == pytest.approx(white, 1e-4)


def test_every_preset_is_in_the_manual():
    manual = (Path(__file__).parent.parent / "docs" / "presets.md").read_text()
    assert set(PRESETS) <= set(re.findall(r"`([\w-]+)`", manual))


def test_an_ultralytics_classifier_sees_the_whole_picture():
    rimmed = Image.new("RGB", (64, 64), "white")
    rimmed.paste("black", (3, 3, 61, 61))
    prepared = pipeline(giving([np.ones((1, 3))], ultralytics("classify"))).preprocessor(rimmed)
    np.testing.assert_array_equal(prepared.inputs["x"][0].transpose(1, 2, 0), np.asarray(rimmed) / 255)


def test_the_inputs_beside_the_picture():
    inputs = "float[1, 3, H, W] x, int32[1, H, W] m, int64[1, 2] orig_target_sizes"
    fed = Pipeline(Model(giving(LISTS, inputs=inputs)).network, Preprocessing(size=(4, 6)), Postprocessing())
    made = fed.preprocessor(Image.new("RGB", (9, 9))).inputs
    assert made["m"].tolist() == np.ones((1, 4, 6)).tolist() and made["orig_target_sizes"].tolist() == [[6, 4]]
    assert "rt-detr" in fed.notes[0]


POINTS = [[12, 20, 0.75], [20, 40, 0.25]]


@pytest.mark.parametrize(
    ("outputs", "metadata"),
    [
        ([columns([*CENTRED, 0.1, 0, 0.9, *np.ravel(POINTS)])], ultralytics("pose", kpt_shape="[2, 3]")),
        ([table(9, [*CORNERS, 0.9, 2, *np.ravel(POINTS)])], ultralytics("pose", kpt_shape="[2, 3]")),
        ([np.float32([CORNERS]), np.array([2]), np.array([0.9]), np.array([POINTS]), np.array([[0.75, 0.25]])], {}),
        (
            TENSORFLOW
            | {
                "detection_keypoints": np.array([[[[20, 12], [40, 20]]] * 2]) / 64,
                "detection_keypoint_scores": np.array([[[0.75, 0.25]] * 2]),
            },
            {},
        ),
    ],
)
def test_keypoints_are_listed_and_drawn(tmp_path, monkeypatch, command, outputs, metadata):
    monkeypatch.chdir(tmp_path)
    onnx.save(giving(outputs, metadata), "net.onnx")
    Image.new("RGB", (640, 640)).save("in.png")
    command("run net.onnx in.png -o out.png -o out.jsonl -o out.csv")
    ((box,),), (row,) = (line["boxes"] for line in apps.lines("out.jsonl")), apps.rows("out.csv")
    assert box["keypoints"] == [{"x": 120, "y": 200, "score": 0.75}, {"x": 200, "y": 400, "score": 0.25}]
    assert (row["keypoint_1_y"], row["keypoint_0_score"]) == ("400.0", "0.75")
    assert [Image.open("out.png").getpixel(point) for point in ((120, 200), (200, 400))] == [(255,) * 3, (0,) * 3]


@pytest.mark.parametrize("suppressed", [False, True])
def test_oriented_boxes(suppressed):
    """Two long boxes that cross are two objects, though the upright boxes round them are the same."""
    rows = [[32, 32, 40, 4, 0.9, 0.7], [32, 32, 40, 4, 0.8, -0.7], [32, 32, 40, 4, 0.7, 0.72]]
    given = (
        table(9, *([*r[:5], 0, r[5]] for r in rows[:2]))
        if suppressed
        else columns(*([*r[:5], 0, 0, r[5]] for r in rows))
    )
    found = pipeline(giving([given], ultralytics("obb"))).read({"a": given}, Framing((128, 128), (64, 64), (64, 64)))
    shown = [[box[key] for key in ("x", "y", "width", "height", "angle")] for box in found.record()["boxes"]]
    np.testing.assert_allclose(shown, [[64, 64, 80, 8, 0.7], [64, 64, 80, 8, -0.7]], atol=1e-4)
    drawn, end = found.picture(Image.new("RGB", (128, 128))), 64 + 40 * np.array([np.cos(0.7), np.sin(0.7)])
    assert drawn.crop((*end - 2, *end + 2)).getbbox() and not drawn.crop((60, 90, 68, 98)).getbbox()


def test_labels_leave_a_crowded_picture_visible():
    rng = np.random.default_rng(0)
    corners = np.tile(rng.uniform(0, 60, (200, 2)), 2) + np.array([0, 0, 1, 1])
    found = read([corners, rng.integers(0, 3, 200), rng.uniform(0.5, 1, 200)], labels=["a traffic light"] * 3)
    assert 0.05 < np.asarray(found.picture(Image.new("RGB", (128, 64)))).any(2).mean() < 0.25


def test_suppression_spares_other_classes_and_other_places():
    outputs = [columns([*CENTRED, 0.9, 0], [*CENTRED, 0, 0.8], [*CENTRED + 9, 0.7, 0], [*NEARLY, 0.6, 0])]
    for iou, scores in ((None, [0.9, 0.8, 0.7]), (0.1, [0.9, 0.8]), (0.9, [0.9, 0.8, 0.7, 0.6])):
        found = read(outputs, preset="ultralytics-detect", iou=iou)
        assert [each.score for each in found.ranking] == pytest.approx(scores)


def test_no_boxes():
    outputs = {"a": np.zeros((0, 4)), "b": np.zeros(0), "c": np.zeros(0, int)}
    found = pipeline(giving(FORMS["SSDLite"][0])).read(outputs, WIDE)
    assert found.record() == {"boxes": []} and found.overlay(Image.new("RGB", (128, 64))).getbbox() is None


UPPER = np.where(np.arange(16)[:, None] < 8, 1, 0) * np.ones((1, 1, 16, 16), np.float32)


@pytest.mark.parametrize(
    ("outputs", "metadata"),
    [
        ([columns([*CENTRED, 0, 0, 0.9, 1]), UPPER - 0.5], ultralytics("segment")),
        ([table(3 * CELLS, [*CENTRED, 0.9, 0, 0, 1, 1, *[0] * 31]), (UPPER - 0.5).repeat(32, 1)], FORMS["YOLOv5"][2]),
        ([np.float32([CORNERS]), np.array([2]), np.array([0.9]), UPPER], {}),
        (TENSORFLOW | {"detection_masks": UPPER.repeat(2, 1)}, {}),
    ],
)
def test_each_box_may_have_a_mask(outputs, metadata):
    found = read(outputs, metadata)
    drawn, (box,) = found.overlay(Image.new("RGB", (128, 64))), found.record()["boxes"]
    assert drawn.getpixel((32, 24)) == pytest.approx(0.55 * np.array(colour_of(2)), abs=2)
    assert drawn.getpixel((32, 40)) == (0, 0, 0) and drawn.getpixel((16, 40)) == colour_of(2)
    counts = box["mask"]["counts"]
    decoded = np.repeat(np.arange(len(counts)) % 2, counts).reshape(box["mask"]["size"], order="F")
    assert decoded[16:32, 16:48].all() and decoded.sum() == box["area"] == 16 * 32


@pytest.mark.parametrize(
    ("shape", "dtype", "kind"),
    [
        ((1, 1000), "f", Classes),
        ((1, 21, 64, 64), "f", Mask),
        ((1, 150, 16, 16), "f", Mask),
        ((1, 64, 64), "int64", Mask),
        ((1, 3, 128, 128), "f", Picture),
        ((1, 128, 128, 3), "B", Picture),
        ((1, 64, 64), "f", Picture),
        ((1, 128, 2, 2), "f", Values),
        ((1, 17, 192), "f", Values),
    ],
)
def test_a_plain_model_needs_no_option(shape, dtype, kind):
    outputs = [np.random.default_rng(0).uniform(0, 3, shape).astype(dtype)]
    assert type(read(outputs)) is kind and pipeline(giving(outputs)).notes[0].startswith("Assuming the preset")


def test_seven_classes_are_not_yolov7s_seven_columns():
    text = """(float[1, 3, 8, 8] x) => (float[1, 7] y) {
        mean = GlobalAveragePool(x)  row = Flatten(mean)  logits = MatMul(row, w)  y = Mul(logits, logits) }"""
    assert pipeline(model(text, w=(3, 7))).notes[0].startswith("Assuming the preset imagenet")


def test_three_channels_are_a_mask_if_anything_says_so():
    outputs = [np.zeros((1, 3, 64, 64))]
    for asked in ({"ending": "Softmax"}, {"labels": [*"abc"]}, {"task": "segment"}, {"preset": "segmenter"}):
        assert type(read(outputs, **asked)) is Mask


@pytest.mark.parametrize(
    ("form", "count", "words"),
    [
        ("YOLOv8, bare", 2, "2 labels, but the model has 3"),
        ("with suppression", 4, "4 labels, but the model has 3"),
        ("SSDLite", 2, "2 labels, but the model gives class 2"),
        ("DETR", 5, "5 labels, but the model has 3"),
    ],
)
def test_labels_must_fit_the_classes(form, count, words):
    outputs, preset, metadata = FORMS[form]
    with pytest.raises(ValueError, match=words):
        read(outputs, metadata, preset=preset, labels=["name"] * count)


@pytest.mark.parametrize(
    ("ending", "values", "asked", "expected"),
    [
        ("Tanh", [-1, 0.6, 2], {}, [0, 204, 255]),
        ("Sigmoid", [0.2, 0.4, np.nan], {}, [51, 102, 0]),
        ("Neg", [10, 12, 20], {}, [0, 51, 255]),
        ("Neg", [10, 12, 20], {"levels": (0, 255)}, [10, 12, 20]),
        ("Neg", [0.2, 0.4, 0.6], {"preset": "modnet"}, [51, 102, 153]),
        ("Sigmoid", [0.2, 0.3, 0.7], {"preset": "u2net"}, [0, 51, 255]),
        ("Neg", [-20, logit(0.2), 20], {"preset": "birefnet"}, [0, 51, 255]),
    ],
)
def test_the_levels_of_a_map(ending, values, asked, expected):
    found = read([np.tile(np.float32(values).repeat(4), (1, 1, 12, 1))], ending=ending, **asked)
    assert found.made.size == (128, 64) and np.asarray(found.made)[0, [0, 64, 127]].tolist() == expected


@pytest.mark.parametrize("options", ["", "--task picture", "--preset midas --size 480x640"])
@pytest.mark.parametrize("sizes", [("480, 640", "476, 630"), ("H, W", "A, B")])
def test_a_depth_map_is_saved_at_the_pictures_size(tmp_path, monkeypatch, command, sizes, options):
    monkeypatch.chdir(tmp_path)
    text = """(float[1, 3, {}] x) => (float[1, {}] y)
        <int64[2] start = {{2, 5}}, int64[2] end = {{-2, -5}}, int64[2] axes = {{1, 2}}, int64[1] one = {{1}}> {{
        mean = ReduceMean<keepdims = 0>(x, one)  y = Slice(mean, start, end, axes) }}"""
    apps.save_model("net.onnx", text.format(*sizes))
    (picture := Image.linear_gradient("L").resize((640, 480))).save("in.png")
    command(f"run net.onnx in.png -o out.png {options}")
    assert np.abs(np.asarray(Image.open("out.png"), int) - picture).max() <= 2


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
    onnx.helper.set_model_props(proto, ultralytics())
    onnx.save(proto, "net.onnx")
    for name in ("white", "black"):
        Image.new("RGB", (640, 320), name).save(f"{name}.png")
    assert "72.4%  bee  at 80,80 to 240,320" in command("run net.onnx white.png")
    command("run net.onnx white.png black.png -o r.csv -o drawn")
    found = [list(row.values())[2:] for row in apps.rows("r.csv")]
    assert found[0][2:] == ["80.0", "80.0", "240.0", "320.0"] and found[1] == [""] * 6
    drawn = Image.open("drawn/white.png")
    assert [drawn.getpixel((x, 200)) for x in (79, 80, 239, 240)] == [(255,) * 3, *[colour_of(1)] * 2, (255,) * 3]


@pytest.mark.parametrize(
    ("source", "scaled", "corner"), [((300, 200), (54, 36), (11, 2)), ((97, 211), (36, 78), (2, 23))]
)
def test_cropping_is_a_resize_and_then_a_cut(source, scaled, corner):
    picture, resizing = generated_picture().resize(source), Resizing(crop=0.875)
    expected = picture.resize(scaled, Image.Resampling.BICUBIC).crop((*corner, corner[0] + 32, corner[1] + 32))
    assert np.abs(np.asarray(resizing.apply(picture, resizing.framing(source, (32, 32))), int) - expected).max() <= 1
