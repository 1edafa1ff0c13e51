import av
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps
from rich.cells import cell_len

from gcompute import Model
from gcompute.apps.vision.options import Postprocessing, Preprocessing
from gcompute.apps.vision.pictures import read_picture
from gcompute.apps.vision.pipeline import Pipeline
from gcompute.apps.vision.scores import read_labels, top_classes
from gcompute.core.files import file_names, replacing
from gcompute.core.tables import printable, table
from tests.models import model

GREY = (np.arange(24).reshape(4, 6) * 10).astype(np.uint8)


def pipeline(loaded, **options):
    return Pipeline(loaded.network, Preprocessing(**options), Postprocessing())


def fed(loaded, picture, **options):
    return pipeline(loaded, **options).preprocessor(picture).inputs["x"]


def _turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(path, exif=exif)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("grey.png", Image.fromarray(GREY).save),
        ("palette.gif", Image.fromarray(GREY).convert("P").save),
        ("alpha.png", Image.fromarray(GREY).convert("RGBA").save),
        ("cmyk.tif", Image.fromarray(GREY).convert("CMYK").save),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257).save),
        ("deep.tif", Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")).save),
        ("float.tif", Image.fromarray(GREY / np.float32(255)).save),
        ("turned.png", _turned),
    ],
)
def test_pictures_as_people_have_them(tmp_path, name, save):
    save(tmp_path / name)
    np.testing.assert_array_equal(read_picture(tmp_path / name), np.stack([GREY] * 3, -1))


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(tmp_path, orientation, suffix):
    stored = Image.fromarray(GREY)
    stored.getexif()[0x0112] = orientation
    stored.save(path := tmp_path / f"turned.{suffix}", exif=stored.getexif(), lossless=True)
    np.testing.assert_array_equal(np.asarray(read_picture(path))[..., 0], ImageOps.exif_transpose(stored))


@pytest.mark.parametrize(
    ("codec", "form"),
    [("png", "rgb48be"), ("png", "rgba64be"), ("tiff", "rgb48le"), ("ppm", "rgb48be"), ("jpeg2000", "rgb48le")],
)
def test_colour_keeps_all_its_bits(tmp_path, codec, form):
    def saved(step):
        encoder = av.CodecContext.create(codec, "w")
        encoder.width, encoder.height, encoder.pix_fmt = 6, 4, form
        encoder.options = {"pred": "dwt53"} if codec == "jpeg2000" else {}
        frame = av.VideoFrame.from_ndarray(colours.astype(np.uint16) * step, "rgb48le").reformat(format=form)
        (path := tmp_path / f"deep.{codec}").write_bytes(bytes((encoder.encode(frame) + encoder.encode(None))[0]))
        return path

    colours = np.dstack([GREY, 255 - GREY, GREY // 2])
    np.testing.assert_array_equal(read_picture(saved(257)), colours)
    np.testing.assert_array_equal(read_picture(saved(16), (0, 4080)), colours)
    with pytest.raises(ValueError, match=r"values from 0 to 4080; .* --levels"):
        read_picture(saved(16))


def test_a_colour_profile_is_applied(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    swapped = swapped.replace(*(name.encode("utf-16-be") for name in ("sRGB", "sBGR")))
    for embedded, shown in ((swapped, (30, 20, 200)), (profile, (200, 20, 30)), (b"damaged", (200, 20, 30))):
        Image.new("RGB", (1, 1), (200, 20, 30)).save(tmp_path / "tagged.png", icc_profile=embedded)
        assert read_picture(tmp_path / "tagged.png").getpixel((0, 0)) == pytest.approx(shown, abs=1)


def test_transparency_is_white(tmp_path):
    Image.new("RGBA", (1, 1), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert read_picture(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)


def test_a_cut_picture_is_named(tmp_path):
    Image.effect_noise((64, 64), 50).save(path := tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(ValueError, match=r"cut\.jpg cannot be read"):
        read_picture(path)


@pytest.mark.parametrize(
    ("signature", "shape", "corner"),
    [
        ("float[N, 3, H, W]", (1, 3, 4, 6), [2, 1, -1]),
        ("float[2, 5, 8, 3]", (2, 5, 8, 3), [2, 1, -1]),
        ("uint8[1, H, W, 3]", (1, 4, 6, 3), [153, 102, 0]),
    ],
)
def test_pictures_fit_the_input(signature, shape, corner):
    loaded = Model(model(f"({signature} x) => ({signature} y) {{ y = Identity(x) }}"))
    array = fed(loaded, Image.new("RGB", (6, 4), (0, 102, 153)), mean=[0.2], std=[0.2], bgr=True)
    assert array.shape == shape
    assert (array[0, :, 0, 0] if shape[1] == 3 else array[0, 0, 0]).tolist() == pytest.approx(corner, abs=1e-5)


@pytest.mark.parametrize(
    "data", [b"cat\n\ncaf\xc3\xa9", b"\xef\xbb\xbfcat\r\n\r\ncaf\xc3\xa9\r\n\r\n \r\n", b"cat \r\rcaf\xc3\xa9\r"]
)
def test_label_files(tmp_path, data):
    (tmp_path / "labels.txt").write_bytes(data)
    assert read_labels(tmp_path / "labels.txt") == ["cat", "", "café"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_labels_in_another_encoding_are_named(tmp_path, encoding):
    (tmp_path / "labels.txt").write_text("café", encoding)
    with pytest.raises(ValueError, match=r"labels\.txt is not UTF-8"):
        read_labels(tmp_path / "labels.txt")


def test_an_empty_label_file_is_named(tmp_path):
    (tmp_path / "labels.txt").write_text("\n")
    with pytest.raises(ValueError, match=r"labels\.txt is empty"):
        read_labels(tmp_path / "labels.txt")


@pytest.mark.parametrize(
    ("ending", "scores", "shown", "note"),
    [
        ("y = Sigmoid(x)", [0.1, 0.982, 0.5], "98.2%", ""),
        ("a = Sigmoid(x)  y = Flatten(a)", [0.01, 0.02, 0], "2.0%", ""),
        ("y = Softmax(x)", [0.25, 0.75, 0], "75.0%", ""),
        ("y = LogSoftmax(x)", np.log([0.2, 0.7, 0.1]), "70.0%", ""),
        ("y = MatMul(x, w)", [0, 1, 0], "57.6%", "--scores sigmoid"),
        ("a = Exp(x)  b = ReduceSum(a)  y = Div(a, b)", [0.25, 0.75, 0], "75.0%", ""),
        ("y = Tanh(x)", [0.1, 0.7, -0.5], "0.7", "--scores softmax"),
    ],
)
def test_scores_are_read_by_how_the_model_ends(ending, scores, shown, note):
    loaded = Model(model(f"(float[1, 3] x) => (float[1, 3] y) {{ {ending} }}", w=(3, 3)))
    (found,) = pipeline(loaded).read_items({"y": np.array([scores])})
    assert (found.ranking[0].number, found.ranking[0].text) == (1, shown)
    assert note in found.note and bool(note) == bool(found.note)


def test_scores_as_the_user_says():
    assert top_classes(np.array([0, 4]), "sigmoid", None)[0].text == "98.2%"
    with pytest.raises(ValueError, match="1 labels, but the model has 2"):
        top_classes(np.ones(2), "raw", ["a"])


@pytest.mark.parametrize(
    ("signature", "body", "layout", "outcome"),
    [
        ("[N, 28, 28]", "Neg(x)", None, (1, 28, 28)),
        ("[28, 28, 3]", "Neg(x)", None, (28, 28, 3)),
        ("[3, H, W]", "Neg(x)", None, (3, 4, 6)),
        ("[N, C, H, W]", "Conv(x, grey)", None, (1, 1, 4, 6)),
        ("[N, C, H, W]", "Neg(x)", None, "--layout nchw or nhwc"),
        ("[1, 3, 9, 3]", "Neg(x)", None, "--layout nchw or nhwc"),
        ("[]", "Neg(x)", None, "--layout nchw or"),
        ("[A, B, C]", "Neg(x)", None, "--layout chw or hwc or nhw"),
        ("[N, H, W, C]", "Neg(x)", "nhwc", (1, 4, 6, 3)),
        ("[9, 8]", "Neg(x)", "hw", (9, 8)),
        ("[N, 784]", "Neg(x)", None, "does not take a picture"),
        ("[N, 5, 9, 9]", "Neg(x)", None, "does not take a picture"),
    ],
)
def test_the_layout_is_told_from_the_model_or_asked_for(signature, body, layout, outcome):
    loaded = Model(model(f"(float{signature} x) => (float[] y) {{ y = {body} }}", grey=(2, 1, 1, 1)))
    picture = Image.new("RGB", (6, 4), (255, 0, 0))
    if isinstance(outcome, str):
        with pytest.raises(ValueError, match=outcome):
            fed(loaded, picture, layout=layout)
        return
    array = fed(loaded, picture, layout=layout)
    assert array.shape == outcome
    assert 3 in outcome or np.allclose(array, 76 / 255), "one channel is the picture in grey, not its red"


@pytest.mark.parametrize(
    ("body", "number", "white"),
    [("Div", 255, 255), ("Mul", 1 / 127.5, 255), ("Sub", 116, 255), ("Sub", 0.45, 1), ("Mul", 2, None)],
)
def test_a_model_that_normalises_its_own_pixels_gets_them_plain(body, number, white):
    loaded = Model(
        model(f"(float[1, 3, 4, 6] x) => (float[] y) {{ a = {body}(x, c)  y = Flatten(a) }}", c=np.float32(number))
    )
    array = fed(loaded, Image.new("RGB", (6, 4), "white"))
    assert array[0, 0, 0, 0] == pytest.approx(white or (1 - 0.485) / 0.229)
    assert (f"from 0 to {white};" if white else "ImageNet's") in pipeline(loaded).preprocessor.assumption


@pytest.mark.parametrize(
    ("pixels", "white"),
    [(GREY / np.float32(225), 255 / 225), (GREY.astype(np.uint16) * 16, 4080), (GREY.astype(np.int32), 255)],
    ids=["floats a little over 1", "12 bits in 16", "bytes in 32 bits"],
)
def test_a_range_that_the_picture_does_not_show_is_asked_for(tmp_path, pixels, white):
    Image.fromarray(pixels).save(path := tmp_path / "deep.tif")
    with pytest.raises(ValueError, match=r"deep\.tif has values from 0 to .*--levels"):
        read_picture(path)
    np.testing.assert_array_equal(read_picture(path, (0, white)), np.stack([GREY] * 3, -1))


def test_only_what_a_terminal_would_act_on_is_spelled_out():
    plain = "a\u00a0b \u0645\u06cc\u200c\u062e \U0001f469\u200d\U0001f52c \u3000\u00ad"
    assert printable(plain) == plain
    assert printable("\x1b[2J\n\x9b\u202e\u2028\udc80") == r"\x1b[2J\n\x9b\u202e\u2028\udc80"


def test_tables_fit_the_terminal_and_lose_nothing(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    name, numbers = "/model/block.3/" * 9 + "日本", [f"{n}234567.125" for n in range(1, 13)]
    lines = table(["layer", *["a long heading"] * 12], [[name, *numbers]]).splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert all(any(f" {number} " in line for line in lines) for number in numbers)
    assert name in "".join(line.split("|")[1].strip() for line in lines if line.strip())
    assert table(["a", "b"], [["x|y", 1]]) == "| a    | b |\n|------|---|\n| x\\|y | 1 |"


def test_names_from_a_model_stay_inside_the_folder():
    assert file_names(["../../etc/passwd", "/a/b", "A_b", "", "..", "x\n\x1b[0m"]) == [
        "etc_passwd",
        "a_b",
        "A_b_",
        "value",
        "value_",
        "x_0m",
    ]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]
