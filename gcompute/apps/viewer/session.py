"""What the viewer shows, and what the user can do to it. It knows no window."""

import itertools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gcompute.apps.batch.inputs import is_video, list_files
from gcompute.apps.batch.worker import fallback_note
from gcompute.apps.showcase import Settings
from gcompute.apps.viewer.attention import Patch
from gcompute.apps.viewer.camera import Camera
from gcompute.apps.viewer.grid import Point
from gcompute.apps.viewer.maps import DIVERGING, SEQUENTIAL, Maps
from gcompute.apps.viewer.names import Names
from gcompute.apps.viewer.sources import Generated, Pictures, Source, Video
from gcompute.apps.viewer.subjects import BuiltIn, Onnx, Outcome
from gcompute.apps.vision.options import Postprocessing, Preprocessing
from gcompute.apps.vision.scores import read_labels
from gcompute.apps.vision.videos import VIDEO_SUFFIXES
from gcompute.core.dtypes import portable
from gcompute.core.errors import USER_ERRORS, explain
from gcompute.core.files import file_names, replacing
from gcompute.runtime.device import Device


class Query(NamedTuple):
    """One query token's attention."""

    layer: int
    patch: Patch | None  # None: the class token, or the middle patch if there is none
    maps: np.ndarray  # for each head
    has_class_token: bool

    @property
    def name(self) -> str:
        if self.patch:
            return "patch {}, {}".format(*self.patch)
        return "the class token" if self.has_class_token else "the middle patch"


def _open_source(paths: list[Path], levels: tuple[float, float] | None) -> Source:
    """A camera, a video, or some pictures and folders of them."""
    if len(paths) == 1 and re.fullmatch(r"/dev/video\d+", os.path.realpath(paths[0])):
        return Camera(paths[0])
    if len(paths) == 1 and paths[0].suffix.lower() in (*VIDEO_SUFFIXES, ".gif"):
        return Video(paths[0])
    found = [Path(name) for name in list_files(list(map(str, paths))).files if not is_video(name)]
    if not found:
        raise ValueError(f"{paths[0]} holds no pictures" if paths[0].is_dir() else "give one video at a time")
    return Pictures(found, levels)


class Session:
    """`open` comes first. Whatever fails afterwards leaves the session as it was."""

    outcome: Outcome
    maps: Maps
    names: Names
    query: Query | None

    def __init__(
        self, device: Device, preprocessing: Preprocessing, postprocessing: Postprocessing | None = None, **options: Any
    ) -> None:
        """`options` are those of `Model`."""
        self.device, self.preprocessing, self.postprocessing = device, preprocessing, postprocessing or Postprocessing()
        self._options = options | {"device": device}
        self.subject: BuiltIn | Onnx = BuiltIn(device, Settings(dtype=options.get("dtype") or "float32"))
        self.source: Source = Generated()
        self.frame, self.playing, self.runs = 0, True, 0
        self.layer, self.channel, self.enlarged = 1, 0, False
        self.colour_map, self.per_channel, self.sorted, self.overlay = DIVERGING[0], True, False, False
        self.message, self.failed = "", False
        self.showing_result = False  # rather than a layer
        self.place: Point | None = None  # in the input, from 0 to 1: the patch whose attention is shown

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
        postprocessing = self.postprocessing
        if models and isinstance(self.subject, Onnx):  # these were the last model's
            postprocessing = replace(postprocessing, preset=None, task=None, labels=None)
        postprocessing = replace(postprocessing, labels=read_labels(texts[0])) if texts else postprocessing
        subject = Onnx(models[0], self._options, self.preprocessing) if models else self.subject
        before, source = self.source, _open_source(pictures, self.preprocessing.levels) if pictures else self.source
        try:
            self._run(subject, source, 0 if pictures else self.frame, postprocessing, layer=0 if models else self.layer)
        finally:
            for unused in {before, source} - {self.source}:
                unused.close()
        if models:
            self.colour_map, self.enlarged, self.showing_result = SEQUENTIAL[0], False, self.outcome.has_result
        self.playing, self.message = self.playing or bool(pictures), ""
        if models and isinstance(subject, Onnx):
            self.message, self.failed = fallback_note(subject.model), False
            for note in filter(None, subject.notes):
                print(note, file=sys.stderr)

    @property
    def files(self) -> list[Path]:
        """The model's and the pictures'."""
        model = self.subject.model.network.model.files if isinstance(self.subject, Onnx) else ()
        return [*model, *self.source.paths]

    def close(self) -> None:
        self.source.close()

    def adjust(self, **changes: Any) -> None:
        """Change the built-in network."""
        assert isinstance(self.subject, BuiltIn)
        subject = BuiltIn(self.device, replace(self.subject.settings, **changes))
        self._run(subject, self.source, self.frame, self.postprocessing, self.layer)

    def step(self, frames: int) -> None:
        if self.source.steps:
            self.frame += frames  # even if this picture is bad, so that the next step gets past it
            self._run(self.subject, self.source, self.frame, self.postprocessing, self.layer)

    def _run(
        self, subject: BuiltIn | Onnx, source: Source, frame: int, postprocessing: Postprocessing, layer: int
    ) -> None:
        before = self.outcome.layers if self.runs else None
        self.outcome = subject.run(source.frame(frame), postprocessing)
        self.subject, self.source, self.frame, self.postprocessing = subject, source, frame, postprocessing
        self.runs += 1
        self.showing_result &= self.outcome.has_result
        if self.outcome.layers is before and layer == self.layer:
            self._attend()
            self.maps.update()
        else:
            self.names = Names(shown.name for shown in self.outcome.layers)
            self._show(layer)

    def find(self, name: str) -> int:
        names = [layer.name for layer in self.outcome.layers]
        if name not in names:
            raise ValueError(f"no layer is named {name!r}; the layers are {', '.join(names)}")
        return names.index(name)

    def select_layer(self, index: int) -> None:
        self._show(index)
        self.showing_result = False

    def _show(self, index: int) -> None:
        self.layer = min(max(index, 0), len(self.outcome.layers) - 1)
        self._attend()
        self.maps = Maps(self.outcome.layers[self.layer])
        self.channel = min(self.channel, self.maps.count - 1)

    def toggle_result(self) -> None:
        self.showing_result = self.outcome.has_result and not self.showing_result

    @property
    def attentions(self) -> list[int]:
        """The layers that are attention maps."""
        return [index for index, layer in enumerate(self.outcome.layers) if layer.attention]

    def next_attention(self) -> None:
        if attentions := self.attentions:
            self.select_layer(next((index for index in attentions if index > self.layer), attentions[0]))

    def point_at(self, place: Point | None) -> None:
        """Show the attention of the patch there."""
        self.place = place
        if self.query and self.query.patch != self._patch(self.query.layer):
            self._attend()
            if self.query.layer == self.layer:
                self.maps.update()

    def _patch(self, index: int) -> Patch | None:
        rows, columns = self.outcome.layers[index].tensor.shape[2:]
        return self.place and (min(int(self.place[1] * rows), rows - 1), min(int(self.place[0] * columns), columns - 1))

    def _attend(self) -> None:
        """Work out the maps of the attention that is nearest to the layer."""
        self.query = None
        index = min(self.attentions, key=lambda index: abs(index - self.layer), default=self.layer)
        if attention := self.outcome.layers[index].attention:
            patch = self._patch(index)
            self.query = Query(index, patch, attention.maps(patch), bool(attention.tokens.special))
            if index == self.layer:
                self.outcome.layers[index].tensor.write(self.query.maps[None])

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
        self.showing_result = False
        self.channel, self.enlarged = int(order[min(max(place, 0), len(order) - 1)]), True

    def new_path(self, suffix: str) -> Path:
        """A file in the current folder that does not exist yet."""
        stem = file_names([self.maps.layer.name])[0]
        if self.showing_result and suffix == ".png":
            stem = "result"
        elif self.enlarged:
            stem += f"-channel-{self.channel}"
        names = (f"{stem}-{n}{suffix}" if n > 1 else stem + suffix for n in itertools.count(1))
        return next(path for path in map(Path, names) if not path.exists())

    def saved(self, path: Path) -> None:
        self.message, self.failed = f"Saved {path.resolve()}", False

    def save_array(self) -> None:
        values = self.maps.tensor.numpy()[self.channel] if self.enlarged else self.maps.layer.tensor.numpy()
        path = self.new_path(".npy")
        with replacing(path) as file:
            np.save(file, portable(values))
        self.saved(path)
