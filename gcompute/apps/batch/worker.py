"""Turns items into results, on one device."""

import io
import json
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from gcompute.apps.arrays import ARRAY_SUFFIXES, decode_arrays, write_npz
from gcompute.apps.batch.inputs import Item, suffix_of
from gcompute.apps.batch.overlap import THREADS, ahead, threads
from gcompute.apps.vision import signature as clues
from gcompute.apps.vision.framing import Framing
from gcompute.apps.vision.pictures import decode_picture
from gcompute.apps.vision.pipeline import Asked, Interpreter
from gcompute.apps.vision.preprocessing import Preprocessing
from gcompute.apps.vision.results import Findings
from gcompute.apps.vision.videos import upright
from gcompute.core.errors import USER_ERRORS, DeviceError, UnsupportedError, explain
from gcompute.onnx.model import Model, Pending

_IN_FLIGHT = 2  # runs behind the one that is waited for


@dataclass(frozen=True)
class Job:
    """What is to be made of each item."""

    preprocessing: Preprocessing
    asked: Asked
    wants: frozenset[str]  # of "summary", "record", "arrays", "file" and "marked"
    batch: int | None = None  # how many pictures share a run, where the model leaves that open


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
    marked: bytes = b""  # a JPEG of the picture with the findings on it, for a video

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
        message = explain(error)
        names_the_file = os.path.basename(self.result.path) in message
        self.result.error = message if names_the_file else f"{self.result.name}: {message}"
        self.data = None


_Flight = tuple[list[_Work], Pending | None]


class Worker:
    def __init__(self, model: Model, job: Job) -> None:
        model.require()
        self._model, self._job = model, job
        self._interpreter = Interpreter(model, job.preprocessing, job.asked)

    def results(self, items: Iterable[Item]) -> Results:
        """In order. What is wrong with one file is its result's `error`; what would be wrong with all is raised."""
        works = (_Work(Result(item.path, item.frame, item.last), item.data) for item in items)
        with threads(min(THREADS, 4) if self._takes_any_size() else THREADS) as pool:
            prepared = pool.map(self._prepare, works)
            flying = ahead(map(self._submit, self._grouped(prepared)), _IN_FLIGHT)
            yield from pool.map(self._finish, chain.from_iterable(map(self._land, flying)), promptly=True)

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
            work.picture = picture if self._job.wants & {"file", "marked"} else None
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

    def _grouped(self, works: Iterable[_Work]) -> Iterator[list[_Work]]:
        """Neighbouring pictures whose inputs have one size may share a run."""
        for size, alike in groupby(works, lambda work: work.framing and work.framing.size):
            while group := list(islice(alike, self._interpreter.feeder.room(self._job.batch) if size else 1)):
                yield group

    def _submit(self, group: list[_Work]) -> _Flight:
        first, inputs = group[0], group[0].data
        if first.framing:
            inputs = self._interpreter.feeder.joined([work.data for work in group], self._job.batch)
        with self._blaming(group):
            return group, None if first.result.error else self._model.submit(inputs)
        return group, None

    def _land(self, flight: _Flight) -> list[_Work]:
        group, pending = flight
        with self._blaming(group):
            outputs = pending.result() if pending else {}
            for i, work in enumerate(group):
                work.data = self._interpreter.feeder.part(outputs, i, self._job.batch) if work.framing else outputs
        return group

    @contextmanager
    def _blaming(self, group: list[_Work]) -> Iterator[None]:
        try:
            yield
        except USER_ERRORS as error:
            all_alike = group[0].framing and not self._interpreter.feeder.follows_picture
            if isinstance(error, DeviceError) or (all_alike and isinstance(error, UnsupportedError)):
                raise
            for work in group:
                work.fail(error)

    def _finish(self, work: _Work) -> Result:
        result, outputs, wants = work.result, work.data, self._job.wants
        if result.error:
            return result
        result.notes += (clues.fallback_note(self._model),)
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
            result.file, result.suffix = _as_file(found, work.picture, outputs)
        if "marked" in wants:
            result.marked = _as_frame(found, work.picture)
        return result


def _as_file(found: Findings, picture: Image.Image | None, outputs: dict[str, np.ndarray]) -> tuple[bytes, str]:
    file = io.BytesIO()
    if picture and (drawn := found.picture(picture)):
        drawn.save(file, "PNG", compress_level=1)
        return file.getvalue(), ".png"
    write_npz(file, outputs)
    return file.getvalue(), ".npz"


def _as_frame(found: Findings, picture: Image.Image | None) -> bytes:
    if not (picture and found.has_look):
        raise ValueError("a video as --output needs pictures, and a model that gives a picture, a mask or boxes")
    file = io.BytesIO()
    found.overlay(picture).save(file, "JPEG", quality=95, subsampling=0)
    return file.getvalue()
