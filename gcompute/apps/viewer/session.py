"""What the viewer shows, and what the user can do to it. It knows no window."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gcompute.apps.preprocessing import Preprocessing
from gcompute.apps.scores import read_labels
from gcompute.apps.showcase import Settings
from gcompute.apps.viewer.maps import DIVERGING, SEQUENTIAL, Maps
from gcompute.apps.viewer.sources import Generated, Source, open_source
from gcompute.apps.viewer.subjects import BuiltIn, Onnx, Outcome
from gcompute.core.dtypes import portable
from gcompute.core.errors import USER_ERRORS, explain
from gcompute.core.files import file_names, replacing
from gcompute.runtime.device import Device
from gcompute.runtime.pipelines import Progress


class Session:
    """`open` comes first. Whatever fails afterwards leaves the session as it was."""

    outcome: Outcome
    maps: Maps

    def __init__(
        self,
        device: Device,
        preprocessing: Preprocessing,
        labels: list[str] | None = None,
        dtype: str | None = None,
        progress: Progress | None = None,
        scores: str | None = None,
    ) -> None:
        self.device, self.preprocessing, self.labels, self.dtype = device, preprocessing, labels, dtype
        self._progress, self._scores = progress, scores
        self.subject: BuiltIn | Onnx = BuiltIn(device, Settings(dtype=dtype or "float32"))
        self.source: Source = Generated()
        self.frame, self.playing, self.runs = 0, True, 0
        self.layer, self.channel, self.enlarged = 1, 0, False
        self.colour_map, self.per_channel, self.sorted, self.overlay = DIVERGING[0], True, False, False
        self.message, self.failed = "", False

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn a mistake into a message."""
        try:
            yield
        except USER_ERRORS as error:
            self.message, self.failed, self.playing = explain(error), True, False

    def open(self, paths: Sequence[Path]) -> None:
        """Take a model, labels and pictures from whichever of them are given."""
        models, texts = ([path for path in paths if path.suffix.lower() == suffix] for suffix in (".onnx", ".txt"))
        pictures = [path for path in paths if path not in models + texts]
        if len(models) > 1:
            raise ValueError(f"give one model at a time; got {', '.join(map(str, models))}")
        labels = read_labels(texts[0]) if texts else self.labels
        source = open_source(pictures, self.preprocessing.levels) if pictures else self.source
        subject = (
            Onnx(models[0], self.device, self.dtype, self.preprocessing, self._progress) if models else self.subject
        )
        self._run(subject, source, 0 if pictures else self.frame, labels, layer=0 if models else self.layer)
        if models:
            self.colour_map, self.enlarged = SEQUENTIAL[0], False
        self.playing, self.message = self.playing or bool(pictures), ""

    def adjust(self, **changes: Any) -> None:
        """Change the built-in network."""
        assert isinstance(self.subject, BuiltIn)
        subject = BuiltIn(self.device, replace(self.subject.settings, **changes))
        self._run(subject, self.source, self.frame, self.labels, self.layer)

    def step(self, frames: int) -> None:
        if self.source.steps:
            self.frame += frames  # even if this picture is bad, so that the next step gets past it
            self._run(self.subject, self.source, self.frame, self.labels, self.layer)

    def _run(self, subject: BuiltIn | Onnx, source: Source, frame: int, labels: list[str] | None, layer: int) -> None:
        self.outcome = subject.run(source.frame(frame), labels, self._scores)
        self.subject, self.source, self.frame, self.labels = subject, source, frame, labels
        self.runs += 1
        if hasattr(self, "maps") and self.maps.layer is self.outcome.layers[layer]:
            self.maps.update()
        else:
            self.select_layer(layer)

    def find(self, name: str) -> int:
        names = [layer.name for layer in self.outcome.layers]
        if name not in names:
            raise ValueError(f"no layer is named {name!r}; the layers are {', '.join(names)}")
        return names.index(name)

    def select_layer(self, index: int) -> None:
        self.layer = min(max(index, 0), len(self.outcome.layers) - 1)
        self.maps = Maps(self.outcome.layers[self.layer])
        self.channel = min(self.channel, self.maps.count - 1)

    @property
    def animating(self) -> bool:
        return self.playing and self.source.interval is not None

    @property
    def order(self) -> np.ndarray:
        """The channels as the grid lists them."""
        return np.argsort(-self.maps.mean, kind="stable") if self.sorted else np.arange(self.maps.count)

    @property
    def ranges(self) -> np.ndarray:
        return self.maps.ranges(self.per_channel, self.colour_map in DIVERGING)

    def move(self, places: int) -> None:
        """Enlarge the selected channel or, if it is enlarged already, one further on in the grid."""
        order = self.order
        place = int(np.flatnonzero(order == self.channel)[0]) + places * self.enlarged
        self.channel, self.enlarged = int(order[min(max(place, 0), len(order) - 1)]), True

    def new_path(self, suffix: str) -> Path:
        """A file in the current folder that does not exist yet."""
        stem = file_names([self.maps.layer.name])[0] + f"-channel-{self.channel}" * self.enlarged
        candidates = (Path(stem + f"-{n}" * (n > 1) + suffix) for n in itertools.count(1))
        return next(path for path in candidates if not path.exists())

    def saved(self, path: Path) -> None:
        self.message, self.failed = f"Saved {path.resolve()}", False

    def save_array(self) -> None:
        values, path = (
            self.maps.tensor.numpy()[self.channel] if self.enlarged else self.maps.layer.tensor.numpy(),
            self.new_path(".npy"),
        )
        with replacing(path) as file:
            np.save(file, portable(values))
        self.saved(path)
