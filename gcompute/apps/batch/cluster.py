"""A batch on Ray's actors. Files are read, and results written, on this node alone: the others need no shared folder.

Ray restarts a worker that dies, and retries its tasks. Only when it gives up, as for a node that is lost, do their
items go to another worker.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from PIL import Image

from gcompute.apps.batch.inputs import Item, Todo, count_items, items_of
from gcompute.apps.batch.overlap import threads
from gcompute.apps.batch.placement import cluster_devices, on_node
from gcompute.apps.batch.worker import Job, Result, Results, Worker
from gcompute.apps.vision.videos import Frame
from gcompute.core import DeviceError
from gcompute.core.errors import USER_ERRORS, require
from gcompute.models.model import Model

_ITEMS_PER_TASK, _BYTES_PER_TASK = 32, 32 << 20  # at most
_TASKS_PER_WORKER = 2  # one runs while the next is sent
_RETRIES = 2  # of a task whose worker dies


class _Actor:
    def __init__(self, device: str) -> None:
        self._device = device
        self._worker: Worker | None = None

    def run(self, source: Any, options: dict[str, Any], job: Job, items: list[Item]) -> Iterator[Result | Exception]:
        """The first task loads the model. A user's mistake is yielded, as Ray wraps and logs what is raised."""
        context = require("ray", "ray").get_runtime_context()
        try:
            if self._worker is None:
                options["device"] = self._device
                self._worker = Worker(Model(source, **options), job)
            for result in self._worker.results(items):
                if context.was_current_actor_reconstructed:
                    result.notes.append("A worker was lost, and Ray has restarted it.")
                yield result
        except USER_ERRORS as error:
            yield error


def _with_data(item: Item) -> Item:
    """A video is decoded here, so that its frames can go to all the workers."""
    if isinstance(item.data, Frame):
        return item._replace(data=item.data.picture())
    try:
        return item if item.data else item._replace(data=Path(item.path).read_bytes())
    except OSError as error:
        return item._replace(data=error)


def _chunks(items: Iterable[Item], length: int) -> Iterator[list[Item]]:
    chunk, nbytes = [], 0
    with threads() as pool:
        for item in pool.map(_with_data, items):
            chunk.append(item)
            if isinstance(item.data, Image.Image):
                nbytes += 3 * item.data.width * item.data.height
            elif isinstance(item.data, bytes):
                nbytes += len(item.data)
            if len(chunk) == length or nbytes >= _BYTES_PER_TASK:
                yield chunk
                chunk, nbytes = [], 0
    if chunk:
        yield chunk


def results(source: Any, options: dict[str, Any], job: Job, todos: list[Todo], say: Callable[[str], None]) -> Results:
    """Each item's, once, in any order."""
    ray, actors = require("ray", "ray"), []
    actor_class = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=_RETRIES)(_Actor)
    for node, info in cluster_devices(options["device"]):
        say(f"{node['NodeManagerHostname']}: {info}")
        actors.append(actor_class.options(scheduling_strategy=on_node(node)).remote(f"{info.backend}:{info.index}"))
    length = max(min(_ITEMS_PER_TASK, count_items(todos, job.every) // (4 * len(actors))), 1)
    chunks = _chunks(items_of(todos, job.every, job.preprocessing.levels), length)
    idle, stored = deque(actors * _TASKS_PER_WORKER), ray.put(source)
    running: dict[Any, tuple[Any, list[Item]]] = {}  # each task's actor, and the items whose results are still to come
    while True:
        while idle and (chunk := next(chunks, None)):
            actor = idle.popleft()
            running[actor.run.remote(stored, options, job, chunk)] = actor, chunk
        if not running:
            return
        (task,), _ = ray.wait(list(running))
        actor, left = running.pop(task)
        try:
            result = ray.get(next(task))
        except StopIteration:
            idle.append(actor)
        except ray.exceptions.RayError as error:
            if not (idle or running):
                where = f" at or soon after {left[0].name}" if left else ""
                raise DeviceError(f"Ray's workers keep failing{where}: {error}") from error
            say("A worker was lost. Sharing out its items again.")
            if left:
                chunks = chain([left], chunks)
        else:
            if isinstance(result, Exception):
                raise result
            running[task] = actor, left[1:]
            yield result
