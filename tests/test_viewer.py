"""The real window under Xvfb, driven by real key and mouse events."""

import os
import subprocess
from pathlib import Path

import av
import numpy as np
import onnx
import pytest
from PIL import Image

from gcompute import Device, Model, reference
from gcompute.apps.cli import main
from gcompute.apps.viewer.attention import Attention, sites_of
from gcompute.apps.viewer.maps import colours
from gcompute.apps.viewer.names import Names
from gcompute.apps.viewer.patches import Grids
from gcompute.apps.viewer.session import Session
from gcompute.apps.viewer.window import Window, glfw
from gcompute.apps.vision.drawing import colour_of
from gcompute.apps.vision.options import Preprocessing
from gcompute.apps.vision.pictures import generated_picture
from tests import apps, models
from tests.harness import python, values

WEIGHTS = values((6, 3, 1, 1))
WEIGHTS[1], WEIGHTS[2] = 0, np.nan  # a dead channel and an invalid one
PICTURE = generated_picture(size=16)
EXPECTED = reference.conv(np.asarray(PICTURE).transpose(2, 0, 1)[None] / 255, WEIGHTS)[0]
PLAIN = Preprocessing(mean=[0], std=[1], crop=0)


@pytest.fixture(scope="module")
def display():
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1400x900x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
        patch.delenv("WAYLAND_DISPLAY", raising=False)
        yield
        server.terminate()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """(float[1, 3, 16, 16] x) => (float[1, 6] scores) {
        maps = Conv(x, w)  other = Conv(x, finite)  pooled = GlobalAveragePool(other)  scores = Flatten(pooled) }"""
    proto = models.model(text, w=WEIGHTS, finite=np.nan_to_num(WEIGHTS))
    proto.graph.node[0].output[0] = "../maps"
    proto.graph.output.append(onnx.helper.make_tensor_value_info("../maps", 1, (1, 6, 16, 16)))
    onnx.save(proto, "net.onnx")
    PICTURE.save("still.png")
    return tmp_path


class App:
    def __init__(self, window, *files):
        self.window, self.panels, self.stage = window, window.panels, window.panels.stage
        self.session = Session(window.device, PLAIN, progress=window.show_progress)
        self.session.open([Path(name) for name in files])
        self.id = str(glfw.get_x11_window(window.handle))
        self.send("windowfocus", self.id, "mousemove", 1390, 890)

    def send(self, *words):
        subprocess.run(["xdotool", *map(str, words)], check=True)
        self.settle()

    def settle(self):
        """Until the events have been dealt with."""
        for _ in range(5):
            self.window.turn(self.session, 0.02)
        while self.window._unsettled:
            self.window.turn(self.session)

    def keys(self, *keys):
        for key in keys:
            self.send("key", key)

    def point(self, x, y, *then):
        self.send("mousemove", "--window", self.id, int(x), int(y))
        if then:
            self.send(*then)

    def place(self, channel, row, column):
        """Where an element is on the screen."""
        grid, maps = self.stage.grid, self.session.maps
        x, y = grid.corner(self.stage.channels.tolist().index(channel))
        return self.stage.to_screen(
            (x + grid.cell[0] * (column + 0.5) / maps.width, y + grid.cell[1] * (row + 0.5) / maps.height)
        )

    def assert_drawn(self, channel, low, high, colour_map="viridis", overlay=0):
        screen = np.asarray(self.window.screenshot(self.session)).astype(float)
        for row, column in np.ndindex(12, 12):
            x, y = self.place(channel, row + 3, column + 3)
            level = round((EXPECTED[channel, row + 3, column + 3] - low) / (high - low) * 255)
            expected = colours(colour_map)[level] * (1 - overlay) + np.asarray(PICTURE)[row + 3, column + 3] * overlay
            assert np.abs(screen[int(y), int(x)] - expected).max() <= 4


@pytest.fixture
def window(display):
    with Window((1280, 720)) as window:
        yield window


@pytest.fixture
def app(folder, window):
    return App(window, "net.onnx", "still.png")


def test_the_colours_are_the_reference_values(app):
    app.assert_drawn(3, EXPECTED[3].min(), EXPECTED[3].max())
    app.keys("n")
    app.assert_drawn(4, np.nanmin(EXPECTED), np.nanmax(EXPECTED))
    app.keys("c", "c", "c", "o")
    peak = np.nanmax(np.abs(EXPECTED))
    app.assert_drawn(5, -peak, peak, "coolwarm", overlay=0.45)
    app.keys("o")
    assert app.window.screenshot(app.session).getpixel(tuple(map(int, app.place(2, 8, 8)))) == (255, 0, 255)
    assert np.flatnonzero(app.session.maps.dead).tolist() == [1] and np.flatnonzero(
        app.session.maps.invalid
    ).tolist() == [2]
    assert app.session.runs == 1


def test_pointing_enlarging_zooming_and_panning(app):
    app.point(*app.place(4, 5, 9))
    assert app.stage.hovered == (4, 5, 9, pytest.approx(EXPECTED[4, 5, 9], abs=1e-5))
    app.send("click", 1)
    assert (app.session.enlarged, app.session.channel) == (True, 4)
    x, y = app.place(4, 8, 8)
    app.point(x, y, "click", "--repeat", 3, "--delay", 20, 4)
    assert app.stage.zoom == pytest.approx(1.25**3) and app.stage.hovered[:3] == (4, 8, 8)
    before = app.place(4, 8, 8)
    app.send("mousedown", 1)
    app.point(x + 60, y - 40, "mouseup", 1)
    assert np.subtract(app.place(4, 8, 8), before) == pytest.approx((60, -40), abs=1) and app.session.enlarged
    app.point(5, 5, "key", "0")
    app.keys("Right")
    app.assert_drawn(5, EXPECTED[5].min(), EXPECTED[5].max())
    app.keys("Up")
    assert app.session.channel == 5 - app.stage.columns
    app.keys("Escape", "s")
    assert app.stage.channels.tolist() == np.argsort(-np.nan_to_num(EXPECTED).mean((1, 2)), kind="stable").tolist()
    assert app.session.runs == 1


def test_choosing_and_searching_layers(app):
    app.keys("Next")
    assert app.session.maps.layer.name == "other"
    app.keys("slash", "p", "o", "o", "l", "Return")
    assert app.panels.search == "pool" and app.panels.matches(app.session) == [2]
    assert not app.session.overlay and not list(Path().glob("other*")), "typing must not press shortcuts"
    app.point(80, 92, "click", 1)
    assert app.session.maps.layer.name == "pooled"
    assert app.session.outcome.prediction.ranking[0].label == f"class {np.nan_to_num(EXPECTED).mean((1, 2)).argmax()}"


def test_saving_help_and_quitting(app):
    app.keys("y", "y", "p", "Right", "y", "h")
    assert reference.matches(np.load("maps.npy")[0], EXPECTED) and Path("maps-2.npy").exists()
    assert reference.matches(np.load("maps-channel-0.npy"), EXPECTED[0])
    assert Image.open("maps.png").size == app.stage.canvas.texture.size
    assert app.panels.helping
    app.keys("Escape", "q")
    assert not app.panels.helping and app.panels.quitting


def test_an_idle_window_draws_nothing(app):
    frames = app.window.frames
    for _ in range(5):
        app.window.turn(app.session, 0.02)
    assert app.window.frames == frames


def test_dropped_files(app):
    for name in ("bad.onnx", "bad.png", "bad.mp4"):
        Path(name).write_text("nonsense")
        app.window.drop([name])
        app.settle()
        assert name in app.session.message and app.session.failed
    app.keys("Escape")
    app.assert_drawn(3, EXPECTED[3].min(), EXPECTED[3].max())

    os.mkdir("album")
    for i in range(2):
        Image.new("RGB", (8, 8), (255 * i,) * 3).save(f"album/{i}.png")
    onnx.save(models.classifier(), "second.onnx")
    app.window.drop(["album", "second.onnx"])
    app.settle()
    app.keys("period")
    assert (app.session.subject.name, app.session.outcome.seen.getpixel((0, 0))) == ("second.onnx", (255, 255, 255))


def test_a_video_plays_pauses_and_steps(folder, window):
    with av.open("clip.mkv", "w") as container:
        stream = container.add_stream("ffv1", 50, width=16, height=16, pix_fmt="bgr0")
        for i in range(5):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (16, 16), (10 * i, 0, 0)))))
        container.mux(stream.encode())
    app = App(window, "net.onnx", "clip.mkv")
    while app.session.frame < 6:
        app.settle()
    app.keys("space")
    app.settle()
    frame = app.session.frame
    for key, step in (("period", 1), ("comma", 0), ("comma", -1)):
        app.keys(key)
        assert app.session.outcome.seen.getpixel((0, 0))[0] == 10 * ((frame + step) % 5)


def test_the_built_in_network_and_its_controls(window):
    app = App(window)
    assert app.session.runs > 1
    app.keys("space")
    app.point(1110, 343, "click", 1)  # the stride
    app.point(1110, 396, "click", 1)
    assert app.session.subject.settings.stride == 2
    app.session.adjust(filter="spots", dilation=2, border="wrap", reduction="argmax", dtype="float16")
    app.keys("Next", "Next")
    network = app.session.subject._network
    x = network.input.numpy()
    for step in network.steps:
        expected, x = step.plain(x), step.output.numpy()
        assert reference.matches(x, expected)
    app.point(*app.place(0, 20, 30))
    assert app.stage.hovered == (0, 20, 30, x[0, 0, 20, 30])


def test_resizing_and_high_dpi(app, monkeypatch):
    app.send("windowsize", app.id, 1001, 803)
    assert app.window.screenshot(app.session).size == (1001, 803)
    app.assert_drawn(3, EXPECTED[3].min(), EXPECTED[3].max())
    top = app.stage.to_screen((0, 0))[1]
    monkeypatch.setattr(glfw, "get_window_content_scale", lambda handle: (2.0, 2.0))
    app.keys("Right")
    assert app.stage.to_screen((0, 0))[1] > 1.8 * top
    app.assert_drawn(0, EXPECTED[0].min(), EXPECTED[0].max())


def test_maps_larger_than_a_binding(folder, window, monkeypatch):
    monkeypatch.setattr("gcompute.apps.viewer.canvas._binding_capacity", lambda device: 4096)
    app = App(window, "net.onnx", "still.png")
    app.keys(*["Right"] * 4)
    app.assert_drawn(3, EXPECTED[3].min(), EXPECTED[3].max())


PATCHES, SPREAD = values((8, 3, 4, 4)), values((8, 8), seed=1)
SPELLED_OUT = """keys = Transpose<perm = [0, 1, 3, 2]>(k)  scores = MatMul(q, keys)  scaled = Mul(scores, half)
    weights = Softmax(scaled)  mixed = MatMul(weights, k)"""


def transformer(attention, opset):
    """A class token and 4x4 patches, with two heads. Returns the tokens and the weights that it should have."""
    text = f"""(float[1, 3, 16, 16] x) => (float[1, 2, 17, 4] mixed)
        <int64[3] flat = {{1, 8, 16}}, int64[4] heads = {{1, 17, 2, 4}}, float half = {{0.5}}> {{
        cut = Conv<strides = [4, 4]>(x, patches)  row = Reshape(cut, flat)  turned = Transpose<perm = [0, 2, 1]>(row)
        joined = Concat<axis = 1>(first, turned)  tokens = MatMul(joined, spread)
        split = Reshape(tokens, heads)  q = Transpose<perm = [0, 2, 1, 3]>(split)  k = Sigmoid(q)  {attention} }}"""
    first = np.ones((1, 1, 8), np.float32)
    onnx.save(models.model(text, opset, patches=PATCHES / 4, spread=SPREAD / 4, first=first), "vit.onnx")
    cut = reference.conv(np.asarray(PICTURE).transpose(2, 0, 1)[None] / 255, PATCHES / 4, stride=4)
    tokens = np.vstack([first[0], cut.reshape(8, 16).T]) @ SPREAD / 4
    queries = tokens.reshape(17, 2, 4).swapaxes(0, 1)
    powers = np.exp(queries @ (1 / (1 + np.exp(-queries))).swapaxes(1, 2) / 2)
    return tokens, powers / powers.sum(2, keepdims=True)


@pytest.mark.parametrize(
    ("attention", "opset"), [(SPELLED_OUT, 18), ("mixed = Attention(q, k, k)", 23)], ids=["softmax", "node"]
)
def test_tokens_lie_on_their_patches_and_attention_follows_the_cursor(folder, window, attention, opset):
    tokens, weights = transformer(attention, opset)
    app = App(window, "vit.onnx", "still.png")
    session = app.session
    session.select_layer(session.find("tokens"))
    app.keys("0")
    assert reference.matches(session.maps.tensor.numpy(), tokens[1:].T.reshape(8, 4, 4))
    assert reference.matches(session.query.maps, weights[:, 0, 1:].reshape(2, 4, 4)), "the class token's"
    app.point(*app.place(5, 1, 2))
    assert app.stage.hovered == (5, 1, 2, pytest.approx(tokens[1 + 6, 5], abs=1e-5))
    assert reference.matches(session.query.maps, weights[:, 1 + 6, 1:].reshape(2, 4, 4))

    app.keys("a")
    app.point(*app.place(1, 3, 0))
    row = weights[1, 1 + 12, 1:].reshape(4, 4)
    assert reference.matches(session.maps.tensor.numpy()[1], row)
    brightest = app.place(1, *np.unravel_index(row.argmax(), row.shape))
    assert window.screenshot(session).getpixel(tuple(map(int, brightest))) == tuple(colours("viridis")[255])
    app.point(1215, 20)  # the top right of the input
    assert session.query.patch == (0, 3) and session.runs == 1


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 577, 576), (1, 1, (24, 24))),
        ((577, 1, 64), (0, 1, (24, 24))),
        ((1, 6, 581, 581), (3, 5, (24, 24))),
        ((1, 6, 144, 577), (3, 1, (24, 24))),
        ((1, 144, 96), (1, 0, (12, 12))),
        ((4, 144, 96), None),
        ((1, 576), None),
        ((1, 576, 1, 1), None),
        ((1, 576, 24, 24), None),
        ((1, 12, 12, 576), None),
    ],
)
def test_which_axis_holds_the_patches(shape, expected):
    assert Grids([(1, 64, 24, 24)], (384, 384)).tokens(shape) == expected


def test_a_mask_is_drawn_on_the_input(folder, window):
    weights = np.vstack([np.full(3, 0.4), np.eye(3)]).astype(np.float32)[:, :, None, None]
    apps.save_model("mask.onnx", "(float[1, 3, 16, 16] x) => (float[1, 4, 16, 16] y) { y = Conv(x, w) }", w=weights)
    picture = Image.new("RGB", (16, 16), "white")
    picture.paste("blue", (0, 0, 8, 16))
    picture.save("halves.png")
    app = App(window, "mask.onnx", "halves.png")
    screen, tinted = window.screenshot(app.session), 0.55 * np.array(colour_of(3)) + [0, 0, 0.45 * 255]
    for blue, white in (((500, 360), (900, 360)), ((1100, 100), (1220, 100))):  # large, and beside it
        assert screen.getpixel(blue) == pytest.approx(tinted, abs=2) and screen.getpixel(white) == (255, 255, 255)
    app.keys("p", "r")
    assert Image.open("result.png").getpixel((5, 5)) == pytest.approx(tinted, abs=2)
    assert not app.session.showing_result and app.stage.channels.tolist() == [0, 1, 2, 3]


def test_boxes_are_drawn_on_the_input(folder):
    text = """(float[1, 3, 16, 16] x) => (float[1, 1, 6] y) {
        most = ReduceMax<keepdims = 0>(x)  nothing = Mul(most, zero)  y = Add(nothing, box) }"""
    apps.save_model("boxes.onnx", text, zero=np.float32(0), box=np.float32([[[4, 8, 12, 16, 0.9, 2]]]))
    assert main(["view", "boxes.onnx", "still.png", "--preset", "ultralytics-detect", "--export", "sheets"]) == 0
    drawn = Image.open("sheets/000-result.png")
    assert drawn.getpixel((drawn.width // 4, 3 * drawn.height // 4)) == colour_of(2)


def test_a_changing_count_of_boxes_keeps_the_layers(folder):
    apps.bright_spots("spots.onnx")
    apps.spotted_album("album", (2, 0, 3))
    session = Session(Device(), PLAIN)
    session.open([Path("spots.onnx"), Path("album")])
    layers, counts = session.outcome.layers, []
    for _ in range(3):
        counts.append(len(session.outcome.prediction.ranking))
        session.step(1)
    assert counts == [2, 0, 3] and session.outcome.layers is layers


@pytest.mark.parametrize("attributes", ["is_causal = 1, scale = 0.3", "softcap = 1.5"])
def test_attention_maps_follow_the_nodes_options(attributes):
    """With one-hot values, the node's output is its weights. Its four heads share two heads of keys."""
    text = f"""(float[1, 5, 12] q, float[1, 5, 6] k, float[1, 5, 10] v, float[5, 5] mask) => (float[1, 5, 20] y)
        {{ y = Attention<q_num_heads = 4, kv_num_heads = 2, {attributes}>(q, k, v, mask) }}"""
    shapes = {"q": (1, 5, 12), "k": (1, 5, 6), "mask": (5, 5)}
    inputs = {name: values(shape).astype(np.float32) for name, shape in shapes.items()}
    (weights,) = models.runtime(
        proto := models.model(text, 23), inputs | {"v": np.tile(np.eye(5, dtype="f"), (1, 1, 2))}
    )
    (site,) = sites_of(Model(proto))
    maps = Attention.at(site, shapes, Grids([(1, 1, 2, 2)], (8, 8)), inputs.get).maps((1, 0))
    assert reference.matches(maps.reshape(4, 4), weights[0, 3].reshape(4, 5)[:, 1:])


def test_long_names_keep_what_tells_them_apart():
    blocks = [
        f"/encoder/layers/layers.{n}/{part}_output_0"
        for n in (3, 11)
        for part in ("attn/qkv/Add", "attn/out/Add", "mlp/Add")
    ]
    keras = [f"StatefulPartitionedCall/model/block_{n}_expand_relu/Relu6:0" for n in (1, 12)]
    names = Names([*blocks, *keras])

    def within(length):
        return [names.fitted(name, lambda text: len(text) <= length) for name in (*blocks, *keras)]

    assert within(40)[0] == "encoder/layers.3/attn/qkv/Add"
    assert within(20)[3:] == [
        "layers.11/attn/qkv",
        "layers.11/attn/out",
        "layers.11/mlp",
        "block_1_expand_relu",
        "block_12_expand_relu",
    ]
    assert len(set(within(10))) == 8


def test_a_camera_gives_its_newest_frame_and_is_let_go(folder, window, monkeypatch):
    """FFmpeg's generator stands in for Video4Linux: its red level counts the frames."""
    graph = "color=s=16x16:r=50,format=gbrp,geq=r=N:g=0:b=0,realtime"
    monkeypatch.setattr("gcompute.apps.viewer.camera._open", lambda path: av.open(graph, format="lavfi"))
    app = App(window, "net.onnx", "/dev/video99")
    app.keys("space")
    camera, shown = app.session.source, app.session.outcome.seen.getpixel((0, 0))[0]
    while camera._newest.getpixel((0, 0))[0] < min(shown + 5, 255):
        app.settle()
    assert app.session.outcome.seen.getpixel((0, 0))[0] == shown
    app.keys("period")
    assert app.session.outcome.seen.getpixel((0, 0))[0] >= min(shown + 5, 255)
    window.drop(["still.png"])
    app.settle()
    assert not camera._thread.is_alive()


def test_a_missing_camera_is_named(folder, capfd):
    assert main(["view", "net.onnx", "--camera", "9999", "--export", "sheets"]) == 2
    assert "/dev/video9999 cannot be opened as a camera" in capfd.readouterr().err


def test_screenshot(folder, display):
    assert main(["view", "net.onnx", "still.png", "--screenshot", "shot.png", "--window", "900x600"]) == 0
    shot = Image.open("shot.png")
    assert shot.size == (900, 600) and (255, 0, 255) in {colour for _, colour in shot.getcolors(1 << 20)}


def test_without_a_display(folder):
    def view(*arguments):
        code = "import sys; from gcompute.apps.cli import main; sys.exit(main(['view', *sys.argv[1:]]))"
        return python(code, *arguments, DISPLAY="", WAYLAND_DISPLAY="", XDG_RUNTIME_DIR="")

    refused = view()
    assert refused.returncode == 2 and "--export" in refused.stderr and "Traceback" not in refused.stderr
    assert view("net.onnx", "still.png", "--export", "sheets").returncode == 0
    assert sorted(os.listdir("sheets")) == ["000-input.png", "001-maps.png", "002-other.png", "003-pooled.png"]
