"""Videos go in as a player shows them, and come out so."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from gcompute.apps.vision.videos import read_frames
from tests import apps

command, stop_after = apps.command, apps.stop_after
pytestmark = pytest.mark.usefixtures("folder")
GREEN = 30, 200, 30
QUARTERS = np.uint8([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [255, 255, 255]]]).repeat(16, 0).repeat(32, 1)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    apps.save_model("same.onnx", "(float[1, 3, H, W] x) => (float[1, 3, H, W] y) { y = Relu(x) }")


def film(
    path,
    pictures,
    times=None,
    codec="h264",
    form="yuv420p",
    prepare=None,
    tones=(),
    matrix=None,
    full=False,
    rate=44100,
):
    """`tones` has the pitch of each track of sound, which is silent for its first half second."""
    times = times or [n / 25 for n in range(len(pictures))]
    with av.open(path, "w") as container:
        height, width = pictures[0].shape[:2]
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = container.add_stream(codec, 25, width=width, height=height, pix_fmt=form, options=quiet)
        stream.codec_context.time_base, stream.codec_context.gop_size = Fraction(1, 25), 12
        if prepare:
            prepare(stream)
        tracks = [container.add_stream("aac", rate, layout="mono") for _ in tones]
        for pixels, time in zip(pictures, times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame = frame.reformat(format=form, dst_colorspace=matrix, dst_color_range="JPEG" if full else None)
            frame.pts, frame.time_base = round(25 * time), Fraction(1, 25)
            container.mux(stream.encode(frame))
        for track, pitch in zip(tracks, tones, strict=True):
            seconds = np.arange(round(rate * (times[-1] + 0.04))) / rate
            wave = (0.5 * np.sin(2 * np.pi * pitch * seconds) * (seconds > 0.5)).astype(np.float32)
            sound = av.AudioFrame.from_ndarray(wave[None], "fltp", "mono")
            sound.sample_rate, sound.pts = rate, 0
            container.mux(track.encode(sound) + track.encode())
        container.mux(stream.encode())


def shown(path):
    return [np.asarray(frame.picture(), int) for frame in read_frames(path)]


def tagged(**tags):
    return lambda stream: [setattr(stream.codec_context, name, value) for name, value in tags.items()]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_every_orientation(command, turns, mirrored):
    film("in.mp4", [QUARTERS] * 2, prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored))
    command("run same.onnx in.mp4 -o out.mp4")
    expected = np.rot90(QUARTERS, turns)[:, :: -1 if mirrored else 1]
    for pixels in (shown("in.mp4")[0], shown("out.mp4")[0]):
        assert pixels.shape == expected.shape and np.abs(pixels - expected)[8::16, 8::16].max() < 20


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((720, 1280), {"matrix": "ITU709", "prepare": tagged(colorspace=1)}),
        ((720, 1280), {"matrix": "ITU709"}),
        ((720, 1280), {"matrix": "ITU601", "prepare": tagged(colorspace=6)}),
        ((48, 64), {"matrix": "ITU601"}),
        ((48, 64), {"matrix": "ITU709", "full": True, "prepare": tagged(colorspace=1, color_range=2)}),
        ((48, 64), {"matrix": "ITU709", "form": "yuv420p10le", "prepare": tagged(colorspace=1)}),
    ],
    ids=["709", "untagged HD", "601 in HD", "untagged SD", "full range", "10 bits"],
)
def test_colours(command, size, options):
    film("in.mkv", [np.full((*size, 3), GREEN, np.uint8)], **options)
    command("run same.onnx in.mkv --size 16 -o out.mp4")
    assert shown("in.mkv")[0][8, 8] == pytest.approx(GREEN, abs=3)
    with av.open("out.mp4") as container:
        frame = next(container.decode())
    assert (frame.colorspace, frame.color_range) == (1, 1)
    assert frame.to_image().getpixel((8, 8)) == pytest.approx(GREEN, abs=5)


def test_hdr_is_tone_mapped():
    """In PQ, paper white is 58% of the signal."""
    steps = np.uint8([0, 64, 148]).repeat(32)[None, :, None] * np.ones((32, 1, 3), np.uint8)
    film("in.mkv", [steps], form="yuv420p10le", prepare=tagged(colorspace=9, color_primaries=9, color_trc=16))
    black, dim, white = shown("in.mkv")[0][16, 16::32, 1]
    assert black < 10 < dim < 50 and white > 148


def test_pixels_that_are_not_square(command):
    film("in.mp4", [QUARTERS], prepare=tagged(sample_aspect_ratio=Fraction(3, 2)))
    command("run same.onnx in.mp4 -o out.mkv")
    assert shown("in.mp4")[0].shape == shown("out.mkv")[0].shape == (32, 96, 3)


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv"])
@pytest.mark.parametrize("every", [1, 2])
def test_frames_keep_their_times(command, output, every):
    times = [0, 0.04, 0.08, 0.12, 2.0, 2.04, 2.6]
    film("in.mkv", [QUARTERS] * 7, times)
    command(f"run same.onnx in.mkv --every {every} -o {output} -o r.csv")
    assert [frame.time for frame in read_frames(output)] == times[::every]
    assert [float(row["time"]) for row in apps.rows("r.csv")] == times[::every]
    with av.open(output) as container:
        assert container.duration == pytest.approx(2.64e6, abs=3e4)


def test_a_clip_lasts_as_long_as_its_source(command):
    film("late.mkv", [QUARTERS] * 10, [5 + n / 25 for n in range(10)])
    film("reordered.avi", [np.roll(QUARTERS, n, 1) for n in range(50)])
    first, *rest = (Image.new("RGB", (8, 8), name) for name in ("red", "blue", "lime"))
    first.save("moving.gif", save_all=True, append_images=rest, duration=[100, 200, 1000])
    for name, seconds in {"late.mkv": 0.4, "reordered.avi": 2, "moving.gif": 1.3}.items():
        command(f"run same.onnx {name} -o out.mp4")
        with av.open("out.mp4") as container:
            assert container.duration / 1e6 == pytest.approx(seconds, abs=0.13), name


def test_frames_left_from_an_earlier_run_are_pointed_out(command):
    film("in.mkv", [QUARTERS] * 5)
    assert "earlier" not in command("run same.onnx in.mkv -o out")
    assert "also holds 2 frames from an earlier run" in command("run same.onnx in.mkv -o out --every 2")


def heard(path, track):
    """The samples, at 48 kHz from time 0."""
    with av.open(path) as container:
        frames = list(container.decode(audio=track))
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    start = round(frames[0].time * 48000)
    return np.pad(samples, (max(start, 0), 0))[max(-start, 0) :]


def pitch_of(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * 48000 / len(samples)


@pytest.mark.parametrize(("source", "output"), [("in.mp4", "out.mp4"), ("in.ts", "out.mkv")])
def test_each_track_of_sound_stays_in_step(command, source, output):
    film(source, [QUARTERS] * 25, tones=(440, 1000))
    command(f"run same.onnx {source} -o {output}")
    start = next(read_frames(output)).decoded.time
    for track, pitch in enumerate((440, 1000)):
        samples = heard(output, track)
        assert np.argmax(np.abs(samples) > 0.1) / 48000 - start == pytest.approx(0.5, abs=0.025)
        assert pitch_of(samples) == pytest.approx(pitch, abs=3) and len(samples) == pytest.approx(48000, rel=0.08)


@pytest.mark.parametrize("rate", [44100, 48000])
def test_sound_follows_its_own_clip(command, stop_after, rate):
    film("a.mp4", [QUARTERS] * 25, tones=[440], rate=rate)
    film("b.mp4", [QUARTERS] * 25)
    film("c.mp4", [QUARTERS] * 25, tones=[1000], rate=rate)
    Image.fromarray(QUARTERS).save("still.png")
    stop_after(20)
    command(line := "run same.onnx a.mp4 b.mp4 c.mp4 still.png -o out.mp4", status=130)
    assert len(heard("out.mp4", 0)) == pytest.approx(0.8 * 48000, abs=2048)
    command(line)
    tenths = heard("out.mp4", 0)[: 29 * 4800].reshape(29, 4800)
    assert [pitch_of(tenths[n]) for n in (7, 27)] == [440, 1000] and np.abs(tenths[11:24]).max() < 0.01
    assert len(shown("out.mp4")) == 76


CONTAINERS = {
    "a.ts": "h264",
    "a.mp4": "h264",
    "hevc.mp4": "libx265",
    "a.mkv": "h264",
    "lossless.mkv": "ffv1",
    "a.avi": "mpeg4",
    "a.webm": "libvpx",
    "a.mpg": "mpeg2video",
    "a.mov": "mpeg4",
    "a.wmv": "wmv2",
    "a.ogv": "libvpx",
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_damage_is_named_in_every_container(command, name):
    scene = np.random.default_rng(0).integers(0, 256, (8, 60, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    film(name, [scene[:, 3 * n : 3 * n + 96] for n in range(100)], codec=CONTAINERS[name])
    data, line = Path(name).read_bytes(), f"run same.onnx {name} --every 10 --size 8 -o r.jsonl --restart"
    assert len(shown(name)) == 100
    start, stop = len(data) * 45 // 100, len(data) * 55 // 100
    for damaged in (data[:start] + bytes(stop - start) + data[stop:], data[:stop]):
        Path(name).write_bytes(damaged)
        assert f"skipped: {name} " in command(line, status=1)
    Path(name).write_bytes(data[:start] + bytes(stop - start) + data[stop:])
    command(line, status=1)
    assert apps.lines("r.jsonl")[-1]["time"] > 2.5, "the frames after the damage are still done"
