import numpy as np
import pytest
from PIL import Image

from gcompute import Model
from gcompute.apps.pictures import Preprocessing, read_labels, read_picture, top_classes
from gcompute.core.files import file_names, replacing
from tests.models import model

GREY = (np.arange(24).reshape(4, 6) * 10).astype(np.uint8)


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
    array, _ = Preprocessing(mean=[0.2], std=[0.2], bgr=True).for_model(Image.new("RGB", (6, 4), (0, 102, 153)), loaded)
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


def test_top_classes():
    assert top_classes(np.array([[0.25, 0.75]]), ["a", "b"]) == [("b", 0.75), ("a", 0.25)]
    assert top_classes(np.log([1, 3]), None, 1) == [("class 1", pytest.approx(0.75))]
    with pytest.raises(ValueError, match="1 labels, but the model has 2"):
        top_classes(np.ones(2), ["a"])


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
