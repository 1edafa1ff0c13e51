"""Where the viewer's pictures come from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from gcompute.apps.vision.pictures import generated_picture, read_picture
from gcompute.apps.vision.videos import Frame, rate_and_length, read_frames


class Source(ABC):
    name: str
    paths: Sequence[Path] = ()
    interval: float | None = None  # seconds a frame, if it plays by itself
    steps = True  # whether it has more than one picture

    @abstractmethod
    def frame(self, number: int) -> Image.Image:
        """Numbers past either end wrap round."""

    def caption(self, number: int) -> str:
        return f"{self.name}, frame {number}"

    def close(self) -> None:  # noqa: B027 (most hold nothing)
        """Let go of any device."""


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
        name = self.paths[number].name
        return f"{name} ({number + 1} of {len(self.paths)})" if self.steps else name


class Video(Source):
    def __init__(self, path: Path) -> None:
        self.paths, self.name, self.interval = [path], path.name, 1 / rate_and_length(path)[0]
        self._length: int | None = None  # known once the end has been seen
        self._rewind()

    def _rewind(self) -> None:
        self._frames, self._next = self._decode(), 0

    def _decode(self) -> Iterator[Frame]:
        frames = read_frames(self.paths[0])
        yield next(frames)
        with suppress(ValueError):  # a damaged ending just shortens the video
            yield from frames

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
        return self._frame.picture()

    def caption(self, number: int) -> str:
        return super().caption(self._wrapped(number))
