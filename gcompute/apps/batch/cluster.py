"""A batch on Ray Data. Files are read, and results written, on this node alone: the others need no shared folder."""

import itertools
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gcompute.apps.batch.claims import claim
from gcompute.apps.batch.inputs import Item, Todo, has_frames, items_of
from gcompute.apps.batch.placement import NODE, workers
from gcompute.apps.batch.worker import Job, Result, Results, Worker
from gcompute.apps.vision.videos import Frame
from gcompute.core.errors import USER_ERRORS, DeviceError, require
from gcompute.models.model import Model

Batch = Mapping[str, np.ndarray]
_FILES_A_TASK, _BYTES_A_BLOCK, _READERS = 32, 32 << 20, 4
_ATTEMPTS = 3  # in a row that finish nothing


def _rows(things: Iterable[object]) -> Batch:
    """Ray Data moves columns; these rows are pickles."""
    return {"row": np.array([pickle.dumps(thing) for thing in things], object)}


def _things(batch: Batch) -> Iterator[Any]:
    return map(pickle.loads, batch["row"])


def _with_data(item: Item, folder: Path) -> Item:
    if isinstance(item.data, Frame):
        return item._replace(data=item.data.picture())
    try:
        return item if item.data else item._replace(data=(folder / item.path).read_bytes())
    except OSError as error:
        return item._replace(data=OSError(error.errno, error.strerror, item.path))


def _read(batch: Batch, job: Job, folder: Path) -> Iterator[Batch]:
    """A video is decoded here, so that its frames can go to all the workers."""
    for todos in _things(batch):
        for item in items_of(todos, job.every, job.preprocessing.levels, folder):
            yield _rows([_with_data(item, folder)])


class _Remote:
    """A mistake travels as a row, to be raised where the user is, as Ray would wrap it in pages of its own."""

    def __init__(self, source: Any, options: dict[str, Any], job: Job) -> None:
        self._worker: Worker | Exception
        try:
            options = dict(options)
            options["device"], self._lock = claim(options["device"])
            self._worker = Worker(Model(source, **options), job)
        except USER_ERRORS as error:
            self._worker = error

    def __call__(self, batch: Batch) -> Iterator[Batch]:
        try:
            if isinstance(self._worker, Exception):
                raise self._worker
            for result in self._worker.results(_things(batch)):
                yield _rows([result])
        except USER_ERRORS as error:
            yield _rows([error])


def _attempt(arguments: tuple[Any, ...], todos: list[Todo], placement: dict[str, Any]) -> Iterator[Result]:
    ray = require("ray", "ray")
    ray.data.DataContext.get_current().target_max_block_size = _BYTES_A_BLOCK
    share = max(min(_FILES_A_TASK, len(todos) // (4 * placement["compute"].max_size)), 1)
    tasks = [{"row": pickle.dumps(todos[start : start + share])} for start in range(0, len(todos), share)]
    items = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map_batches(
        _read,
        fn_args=[arguments[-1], Path.cwd()],
        batch_size=None,
        compute=ray.data.TaskPoolStrategy(size=_READERS),
        num_cpus=0,
        label_selector={NODE: ray.get_runtime_context().get_node_id()},
    )
    # Ray would restart a worker in its place, and wait for ever if that was on a node that has gone.
    done = items.map_batches(_Remote, fn_constructor_args=arguments, batch_size=None, max_restarts=0, **placement)
    for result in itertools.chain.from_iterable(map(_things, done.iter_batches(batch_size=None))):
        if isinstance(result, Exception):
            raise result
        yield result


def results(source: Any, options: dict[str, Any], job: Job, todos: list[Todo], say: Callable[[str], None]) -> Results:
    """Each item's, once, in any order. When a worker or a node is lost, the rest is shared out again."""
    ray, fruitless = require("ray", "ray"), 0
    seen: dict[str, set[int | None]] = defaultdict(set)
    while todos:
        try:
            with workers(options["device"], say) as placement:
                for result in _attempt((source, options, job), todos, placement):
                    if result.item.frame not in seen[result.item.path]:
                        seen[result.item.path].add(result.item.frame)
                        fruitless = 0
                        yield result
            return
        except ray.exceptions.RayError as error:
            if (fruitless := fruitless + 1) == _ATTEMPTS:
                raise DeviceError(f"Ray's workers keep failing: {error}") from error
        say("A worker was lost. Sharing out the rest again.")
        todos = [
            Todo(path, {*done, *(frame for frame in seen[path] if frame is not None)})
            for path, done in todos
            if has_frames(path) or not seen[path]
        ]
