"""Reading videos. Needs the `viewer` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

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


def upright(frame: Any) -> Image.Image:
    return frame.to_image().rotate(frame.rotation, expand=True)
