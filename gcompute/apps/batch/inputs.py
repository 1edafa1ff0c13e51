"""The files of a batch, and the pictures in them."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gcompute.apps.arrays import ARRAY_SUFFIXES
from gcompute.apps.vision.pictures import picture_suffixes
from gcompute.apps.vision.videos import VIDEO_SUFFIXES, rate_and_length, read_frames
from gcompute.core.errors import USER_ERRORS


class Todo(NamedTuple):
    path: str
    done: Collection[int] = ()  # the frames of a video that an earlier run has finished


class Item(NamedTuple):
    """A picture, a file of arrays, or a frame of a video."""

    path: str
    frame: int | None = None
    last: bool = True  # of its file
    data: Any = None  # the file's bytes, a frame, or the error that reading it gave; None if it is still to be read


class Listing(NamedTuple):
    files: list[str]
    passed_over: Counter[str]  # by suffix, the files in folders that are no input


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def is_video(path: str) -> bool:
    return suffix_of(path) in VIDEO_SUFFIXES


def list_files(paths: Sequence[str], leaving_out: Iterable[str] = ()) -> Listing:
    """Each file once. A folder stands for its pictures and videos, at any depth, or for its arrays if it has none."""
    excluded = {os.path.realpath(path) for path in leaving_out}
    files: dict[str, str] = {}
    passed_over = Counter[str]()
    for path in paths:
        found = [path]
        if os.path.isdir(path):
            inside = list(_walk(path, excluded | {os.path.realpath(path)}))
            found = [n for n in inside if suffix_of(n) in picture_suffixes() or is_video(n) or os.path.isdir(n)]
            found = found or [name for name in inside if suffix_of(name) in ARRAY_SUFFIXES]
            passed_over += Counter(map(suffix_of, inside)) - Counter(map(suffix_of, found))
            if not found:
                raise ValueError(f"{path} holds no pictures, videos or arrays")
        for name in found:
            files.setdefault(os.path.abspath(name), name)
    return Listing(list(files.values()), passed_over)


def _walk(folder: str, avoided: set[str]) -> Iterator[str]:
    """In order of name, without hidden files. Links are followed, but to no folder twice."""
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError:
        yield folder  # reading it fails in turn, which names it as a bad input
        return
    home = os.path.realpath(folder)
    for name in names:
        path = os.path.join(folder, name)
        if not os.path.isdir(path):
            if os.path.join(home, name) not in avoided:
                yield path
        elif (real := os.path.realpath(path)) not in avoided:
            avoided.add(real)
            yield from _walk(path, avoided)


def count_items(todo: Todo) -> int:
    """About how many a file has left."""
    if is_video(todo.path):
        with suppress(*USER_ERRORS):
            return max(rate_and_length(Path(todo.path))[1] - len(todo.done), 1)
    return 1


def items_of(todos: Iterable[Todo], folder: Path = Path()) -> Iterator[Item]:
    """`folder` is what the paths are relative to."""
    for todo in todos:
        if is_video(todo.path):
            yield from (item for item in _frames(todo.path, folder) if item.frame not in todo.done)
        else:
            yield Item(todo.path)


def _frames(path: str, folder: Path) -> Iterator[Item]:
    held: list[Item] = []  # until it is known whether another follows
    try:
        for number, frame in enumerate(read_frames(folder / path)):
            yield from held
            held = [Item(path, number, False, frame)]
    except USER_ERRORS as error:
        held.append(Item(path, data=error))
    yield from held[:-1]
    yield held[-1]._replace(last=True)
