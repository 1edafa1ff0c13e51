"""Turns items into results, on one device."""

import io
import json
import os
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from gcompute.apps.arrays import ARRAY_SUFFIXES, decode_arrays, write_npz
from gcompute.apps.batches.inputs import Item, suffix_of
from gcompute.apps.batches.overlap import THREADS, ahead, threads
from gcompute.apps.findings.interpreter import Asked, Interpreter
from gcompute.apps.framing import Framing
from gcompute.apps.pictures import decode_picture
from gcompute.apps.preprocessing import Preprocessing
from gcompute.apps.videos import upright
from gcompute.core.errors import USER_ERRORS, DeviceError, UnsupportedError, explain
from gcompute.onnx.model import Model

_IN_FLIGHT = 2  # runs behind the one that is waited for


@dataclass(frozen=True)
class Job:
    """What is to be made of each item."""

    preprocessing: Preprocessing
    asked: Asked
    wants: frozenset[str]  # of "summary", "record", "arrays" and "file"


@dataclass
class Result:
    path: str
    frame: int | None
    last: bool
    error: str = ""
    notes: tuple[str, ...] = ()
    summary: str = ""
    record: str = ""  # JSON
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    file: bytes = b""
    suffix: str = ""  # of the file

    @property
    def name(self) -> str:
        return self.path if self.frame is None else f"{self.path}, frame {self.frame}"


Results = Generator[Result, None, None]


@dataclass
class _Work:
    """An item on its way through."""

    result: Result
    data: Any  # the item's, then the model's inputs, the run in flight and the outputs
    picture: Image.Image | None = None
    framing: Framing | None = None

    def opened(self) -> BinaryIO:
        return open(self.result.path, "rb") if self.data is None else io.BytesIO(self.data)

    def fail(self, error: Exception) -> None:
        result, message = self.result, explain(error)
        result.error, self.data = (
            message if os.path.basename(result.path) in message else f"{result.name}: {message}",
            None,
        )


class Worker:
    def __init__(self, model: Model, job: Job) -> None:
        self._model, self._job = model, job
        self._interpreter = Interpreter(model, job.preprocessing, job.asked)

    def results(self, items: Iterable[Item]) -> Results:
        """In order. What is wrong with one file is its result's `error`; what would be wrong with all is raised."""
        works = (_Work(Result(item.path, item.frame, item.last), item.data) for item in items)
        with threads(min(THREADS, 4) if self._takes_any_size() else THREADS) as pool:
            prepared = pool.map(self._prepare, works)
            flying = ahead(map(partial(self._on_device, self._model.submit), prepared), _IN_FLIGHT)
            landed = map(partial(self._on_device, lambda pending: pending.result()), flying)
            yield from pool.map(self._finish, landed)

    def _takes_any_size(self) -> bool:
        """Whole photos, as floats, are too large to hold a few for each of many cores."""
        shapes = [spec.shape or ("?", "?") for spec in self._model.inputs.values()]
        return not self._job.preprocessing.size and any(isinstance(n, str) for shape in shapes for n in shape[1:])

    def _prepare(self, work: _Work) -> _Work:
        path = work.result.path
        feeder = None if suffix_of(path) in ARRAY_SUFFIXES else self._interpreter.feeder
        try:
            if isinstance(work.data, Exception):
                raise work.data
            if feeder is None:
                with work.opened() as file:
                    work.data = decode_arrays(file, path, next(iter(self._model.inputs), ""))
                return work
            picture = self._picture(work)
            work.data, _, work.framing = feeder(picture)
            work.picture = picture if "file" in self._job.wants else None
            work.result.notes = (feeder.assumption,)
        except USER_ERRORS as error:
            work.fail(error)
        return work

    def _picture(self, work: _Work) -> Image.Image:
        if isinstance(work.data, Image.Image):
            return work.data
        if work.result.frame is not None:
            return upright(work.data)
        with work.opened() as file:
            return decode_picture(file, work.result.path, self._job.preprocessing.levels)

    def _on_device(self, step: Callable[[Any], Any], work: _Work) -> _Work:
        if not work.result.error:
            try:
                work.data = step(work.data)
            except USER_ERRORS as error:
                all_alike = work.framing and not self._interpreter.feeder.follows_picture
                if isinstance(error, DeviceError) or (all_alike and isinstance(error, UnsupportedError)):
                    raise
                work.fail(error)
        return work

    def _finish(self, work: _Work) -> Result:
        result, wants = work.result, self._job.wants
        if result.error:
            return result
        outputs = self._interpreter.feeder.of_one_picture(work.data) if work.framing else work.data
        if "arrays" in wants:
            result.arrays = outputs
        if wants == {"arrays"}:
            return result
        found = self._interpreter.read(outputs, work.framing)
        result.notes += (found.note,)
        if "summary" in wants:
            result.summary = found.summary()
        if "record" in wants:
            result.record = json.dumps(found.record())
        if "file" in wants:
            drawn, file = work.picture and found.picture(work.picture), io.BytesIO()
            drawn.save(file, "PNG", compress_level=1) if drawn else write_npz(file, outputs)
            result.file, result.suffix = file.getvalue(), ".png" if drawn else ".npz"
        return result
