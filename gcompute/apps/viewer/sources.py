"""Where the viewer's pictures come from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from gcompute.apps.pictures import generated_picture, read_picture
from gcompute.core.errors import require

_VIDEO = ".avi", ".gif", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ogv", ".ts", ".webm", ".wmv"


class Source(ABC):
    name: str
    interval: float | None = None  # seconds a frame, if it plays by itself
    steps = True  # whether it has more than one picture

    @abstractmethod
    def frame(self, number: int) -> Image.Image:
        """Numbers past either end wrap round."""

    def caption(self, number: int) -> str:
        return f"{self.name}, frame {number}"


class Generated(Source):
    name, interval = "generated picture", 1 / 30

    def frame(self, number: int) -> Image.Image:
        return generated_picture(number / 40)


class Pictures(Source):
    def __init__(self, paths: list[Path], levels: tuple[float, float] | None) -> None:
        self.paths, self.levels, self.steps = paths, levels, len(paths) > 1

    def frame(self, number: int) -> Image.Image:
        return read_picture(self.paths[number % len(self.paths)], self.levels)

    def caption(self, number: int) -> str:
        number %= len(self.paths)
        return self.paths[number].name + f" ({number + 1} of {len(self.paths)})" * self.steps


class Video(Source):
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.name
        self._length: int | None = None  # known once the end has been seen
        self._rewind()

    def _rewind(self) -> None:
        self._frames, self._next = self._decode(), 0

    def _decode(self) -> Iterator[Any]:
        av, started = require("av", "viewer"), False
        try:
            # An open file, so that a name is never taken for a URL, nor a playlist followed to one.
            with self.path.open("rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as container:
                for stream in container.streams.video[:1]:
                    self.interval = 1 / float(stream.average_rate or 25)
                    for frame in container.decode(stream):
                        started = True
                        yield frame
        except av.FFmpegError as error:
            if not started:  # a damaged ending just shortens the video
                raise ValueError(f"{self.path} cannot be read as a video: {error.strerror}") from error

        if not started:
            raise ValueError(f"{self.path} holds no video frames")

    def __iter__(self) -> Iterator[Image.Image]:
        """Each frame once."""
        return map(_upright, self._decode())

    def _wrapped(self, number: int) -> int:
        return number % self._length if self._length else max(number, 0)

    def frame(self, number: int) -> Image.Image:
        if self._wrapped(number) < self._next - 1:
            self._rewind()
        while self._next <= self._wrapped(number):
            if (frame := next(self._frames, None)) is not None:
                self._frame, self._next = frame, self._next + 1
            else:
                self._length = self._next
                self._rewind()
        return _upright(self._frame)

    def caption(self, number: int) -> str:
        return super().caption(self._wrapped(number))


def _upright(frame: Any) -> Image.Image:
    return frame.to_image().rotate(frame.rotation, expand=True)


def open_source(paths: list[Path], levels: tuple[float, float] | None = None) -> Source:
    """A video, a folder of pictures, or some pictures."""
    if len(paths) == 1 and paths[0].suffix.lower() in _VIDEO:
        return Video(paths[0])
    if len(paths) == 1 and paths[0].is_dir():
        readable = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}
        found = sorted(p for p in paths[0].iterdir() if p.suffix.lower() in readable and not p.name.startswith("."))
        if not found:
            raise ValueError(f"{paths[0]} holds no pictures")
        return Pictures(found, levels)
    return Pictures(paths, levels)
