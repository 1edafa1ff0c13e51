"""Reading and writing videos. Needs the `viewer` extra."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

from PIL import Image, ImageOps

from gcompute.core.errors import require

VIDEO_SUFFIXES = ".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"
_SLACK = 1.0  # seconds by which the last packet may end before the file says that it does


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    av = require("av", "viewer")
    try:
        # An open file, so that a name is never taken for a URL, nor a playlist followed to one.
        with path.open("rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as container:
            if not container.streams.video:
                raise ValueError(f"{path} holds no video frames")
            yield container
    except av.FFmpegError as error:
        raise ValueError(f"{path} cannot be read as a video: {error.strerror}") from error


def rate_and_length(path: Path) -> tuple[float, int]:
    """Frames a second, and about how many there are."""
    with _opened(path) as container:
        stream = container.streams.video[0]
        rate = float(stream.average_rate or 25)
        return rate, stream.frames or round((container.duration or 0) / 1e6 * rate)


def read_frames(path: Path) -> Iterator[Any]:
    """PyAV's frames. Those before any damage come first, and then the error."""
    with _opened(path) as container:
        stream, count, end = container.streams.video[0], 0, 0.0
        stream.codec_context.thread_type = "AUTO"
        for packet in container.demux():
            if packet.pts is not None:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            for frame in packet.decode() if packet.stream.index == stream.index else ():
                count += 1
                yield frame
        if not count:
            raise ValueError(f"{path} holds no video frames")
        if 0 < end < (container.duration or 0) / 1e6 - _SLACK:
            raise ValueError(f"{path} is cut short after {count} frames")


def write_video(file: IO[bytes], kind: str, rate: float, pictures: Iterable[Image.Image]) -> None:
    """H.264 of the first picture's size, made even as that needs. Pictures of other shapes go between bars."""
    av = require("av", "viewer")
    with av.open(file, "w", format=kind) as container:
        stream = container.add_stream("h264", Fraction(rate).limit_denominator(1001), options={"preset": "veryfast"})
        codec = stream.codec_context
        for number, picture in enumerate(pictures):
            if number == 0:
                codec.width, codec.height = (n + n % 2 for n in picture.size)
            fitted = ImageOps.pad(picture.convert("RGB"), (codec.width, codec.height))
            container.mux(stream.encode(av.VideoFrame.from_image(fitted)))
        container.mux(stream.encode())


def upright(frame: Any) -> Image.Image:
    return frame.to_image().rotate(frame.rotation, expand=True)
