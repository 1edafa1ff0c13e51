"""Turns items into results, on one device."""

import io
import json
import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from typing import Any

from PIL import Image

from gcompute.apps.arrays import ARRAY_SUFFIXES, read_arrays, write_npz
from gcompute.apps.batch.inputs import Item, suffix_of
from gcompute.apps.batch.overlap import THREADS, threads
from gcompute.apps.vision.framing import Framing
from gcompute.apps.vision.options import Postprocessing, Preprocessing
from gcompute.apps.vision.pictures import read_picture, write_picture
from gcompute.apps.vision.pipeline import Pipeline
from gcompute.apps.vision.results import Drawable, Prediction, describe
from gcompute.apps.vision.signature import Arrays
from gcompute.apps.vision.videos import Frame
from gcompute.core import DeviceError, UnsupportedError
from gcompute.core.errors import USER_ERRORS, explain
from gcompute.core.overlap import ahead
from gcompute.models.model import Model, Pending

_IN_FLIGHT = 2  # runs that are submitted after the one that is waited for


@dataclass(frozen=True)
class Job:
    """What to do with each item. Checkpoints store all but `batch`, with these names and in this order."""

    preprocessing: Preprocessing
    postprocessing: Postprocessing
    wants: frozenset[str]  # the fields of a Result from `summary` on, or "details" for a long summary
    batch: int | None = None  # how many pictures share a run, where the model leaves that open
    every: int = 1  # of a video's frames, one in so many is taken


@dataclass
class Result:
    item: Item  # without its data
    error: str = ""
    notes: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)  # lines to print
    record: str = ""  # JSON; a list if an array holds several items
    inputs: Arrays = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)
    picture: Image.Image | None = None
    file: bytes = b""
    suffix: str = ""  # of the file
    marked: bytes = b""  # a JPEG of the picture with the prediction on it, for a video


Results = Generator[Result]


@dataclass
class _Work:
    """An item as it passes through the worker."""

    result: Result
    data: Any  # the item's, then the model's inputs, then its outputs
    picture: Image.Image | None = None
    framing: Framing | None = None

    def fail(self, error: Exception) -> None:
        message = explain(error)
        names_the_file = os.path.basename(self.result.item.path) in message
        self.result.error = message if names_the_file else f"{self.result.item.name}: {message}"


def fallback_note(model: Model) -> str:
    counts = Counter(node.split()[0] for node in model.on_cpu)
    return f"On the CPU: {', '.join(f'{count} {op}' for op, count in counts.items())}." if counts else ""


class Worker:
    def __init__(self, model: Model, job: Job) -> None:
        model.require()
        self._model, self._job = model, job
        self._pipeline = Pipeline(model.network, job.preprocessing, job.postprocessing)

    def results(self, items: Iterable[Item]) -> Results:
        """In order. An error in one file becomes its result's `error`; one that every file would meet is raised."""
        works = (_Work(Result(item._replace(data=None)), item.data) for item in items)
        with threads(min(THREADS, 4) if self._takes_any_size() else THREADS) as pool:
            submitted = ahead(map(self._submit, self._grouped(pool.map(self._prepare, works))), _IN_FLIGHT)
            collected = chain.from_iterable(self._collect(group, pending) for group, pending in submitted)
            yield from pool.map(self._finish, collected, promptly=True)

    def _takes_any_size(self) -> bool:
        """Such a model gets fewer threads, as each holds a few whole photos as floats."""
        shapes = [spec.shape or ("?", "?") for spec in self._model.inputs.values()]
        return not self._job.preprocessing.size and any(isinstance(n, str) for shape in shapes for n in shape[1:])

    def _prepare(self, work: _Work) -> _Work:
        path, data = work.result.item.path, work.data
        preprocessor = None if suffix_of(path) in ARRAY_SUFFIXES else self._pipeline.preprocessor
        file = io.BytesIO(data) if isinstance(data, bytes) else path
        try:
            if isinstance(data, Exception):
                raise data
            if preprocessor is None:
                work.data = read_arrays(file, path, next(iter(self._model.inputs), ""))
            else:
                picture = data.picture() if isinstance(data, Frame) else data
                if not isinstance(picture, Image.Image):
                    picture = read_picture(file, self._job.preprocessing.levels, path)
                work.data, _, work.framing = preprocessor(picture)
                work.picture = picture if self._job.wants & {"picture", "file", "marked"} else None
                work.result.notes += self._pipeline.notes
            work.result.inputs = work.data if "inputs" in self._job.wants else {}
        except USER_ERRORS as error:
            work.fail(error)
        return work

    def _grouped(self, works: Iterable[_Work]) -> Iterator[list[_Work]]:
        """Neighbouring pictures whose inputs have one size may share a run."""
        for size, alike in groupby(works, lambda work: work.framing and work.framing.size):
            while group := list(islice(alike, self._pipeline.preprocessor.batch_size(self._job.batch) if size else 1)):
                yield group

    def _submit(self, group: list[_Work]) -> tuple[list[_Work], Pending | None]:
        first, inputs = group[0], group[0].data
        if first.result.error:
            return group, None
        if first.framing:
            inputs = self._pipeline.preprocessor.joined([work.data for work in group], self._job.batch)
        with self._failing_items_on_error(group):
            return group, self._model.submit(inputs)
        return group, None

    def _collect(self, group: list[_Work], pending: Pending | None) -> list[_Work]:
        if pending is None:
            return group
        with self._failing_items_on_error(group):
            outputs = pending.result()
            for i, work in enumerate(group):
                work.data = self._pipeline.preprocessor.part(outputs, i, self._job.batch) if work.framing else outputs
        return group

    @contextmanager
    def _failing_items_on_error(self, group: list[_Work]) -> Iterator[None]:
        try:
            yield
        except USER_ERRORS as error:
            is_same_for_all = group[0].framing and not self._pipeline.preprocessor.follows_picture
            if isinstance(error, DeviceError) or (is_same_for_all and isinstance(error, UnsupportedError)):
                raise
            for work in group:
                work.fail(error)

    def _finish(self, work: _Work) -> Result:
        result, outputs, wants = work.result, work.data, self._job.wants
        if result.error:
            return result
        result.notes.append(fallback_note(self._model))
        if "arrays" in wants:
            result.arrays = outputs
        if wants == {"arrays"}:
            return result
        if work.framing:
            predictions = [self._pipeline.read(outputs, work.framing)]
        else:
            predictions = self._pipeline.read_items(outputs)
        result.notes.append(predictions[0].note)
        if "arrays" not in wants and (unread := [name for name in outputs if name not in predictions[0].read]):
            result.notes.append(f"These outputs are not shown: {', '.join(unread)}. A .npz as --output holds them all.")
        if "summary" in wants:
            for i, prediction in enumerate(predictions):
                name = f"{result.item.name}, item {i}" if len(predictions) > 1 else result.item.name
                result.summary.append(f"{name}: {prediction.summary()}")
        if "details" in wants:
            result.summary = [describe(name, array) for name, array in outputs.items()]
            for prediction in predictions:
                result.summary += [*(f"  {line}" for line in prediction.lines()), ""]
        if "record" in wants:
            records = [prediction.record() for prediction in predictions]
            result.record = json.dumps(records if len(records) > 1 else records[0])
        self._draw(result, predictions[0], work.picture, outputs)
        return result

    def _draw(self, result: Result, prediction: Prediction, source: Image.Image | None, outputs: Arrays) -> None:
        wants, file, frame = self._job.wants, io.BytesIO(), io.BytesIO()
        if source and isinstance(prediction, Drawable):
            drawn = prediction.picture(source) if wants & {"picture", "file"} else source
            result.suffix = ".png"
            if "picture" in wants:
                result.picture = drawn
            if "file" in wants:
                write_picture(drawn, file, ".png", compress_level=1)
            if "marked" in wants:
                prediction.overlay(source).save(frame, "JPEG", quality=95, subsampling=0)
        elif wants & {"picture", "marked"}:
            raise ValueError(
                "a picture or a video as --output needs pictures, and a model that gives a picture, a mask or boxes"
            )
        elif "file" in wants:
            write_npz(file, outputs)
            result.suffix = ".npz"
        result.file, result.marked = file.getvalue(), frame.getvalue()
