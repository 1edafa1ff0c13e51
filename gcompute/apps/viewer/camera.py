"""A live camera, through Video4Linux."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from gcompute.apps.viewer.sources import Source
from gcompute.apps.vision.videos import Frame
from gcompute.core.errors import require

_TIMEOUT = 10  # seconds to wait for the first frame


def _open(path: Path) -> Any:
    return require("av", "viewer").open(str(path.absolute()), format="v4l2")


class Camera(Source):
    """A thread keeps only the newest frame, so that a slow network does not fall behind."""

    def __init__(self, path: Path) -> None:
        self.name, self._av = str(path), require("av", "viewer")
        try:
            container = _open(path)
        except self._av.FFmpegError as error:
            raise ValueError(f"{path} cannot be opened as a camera: {error.strerror}") from error
        self.interval = 1 / float(container.streams.video[0].average_rate or 30)
        self._newest: Image.Image | None = None
        self._shown: tuple[int, Image.Image] | None = None
        self._error = "it has given no picture"
        self._started, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._watch, args=[container], daemon=True)
        self._thread.start()

    def _watch(self, container: Any) -> None:
        try:
            with container:
                for packet in container.demux(video=0):
                    if self._closing.is_set():
                        break
                    with suppress(self._av.InvalidDataError):  # cameras send a damaged frame now and then
                        for frame in packet.decode():
                            self._newest = Frame(0, frame).picture()  # a copy, out of the camera's own memory
                            self._started.set()
            self._error = "it has stopped"
        except self._av.FFmpegError as error:
            self._error = error.strerror
        finally:
            self._newest = None
            self._started.set()

    def frame(self, number: int) -> Image.Image:
        if not self._shown or self._shown[0] != number:
            self._started.wait(_TIMEOUT)
            if (newest := self._newest) is None:
                raise ValueError(f"the camera {self.name} cannot be read: {self._error}")
            self._shown = number, newest
        return self._shown[1]

    def caption(self, number: int) -> str:
        return f"camera {self.name}"

    def close(self) -> None:
        self._closing.set()
        self._thread.join(1)
