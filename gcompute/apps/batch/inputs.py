"""The files of a run, and the pictures in them."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gcompute.apps.arrays import ARRAY_SUFFIXES
from gcompute.apps.vision.options import Levels
from gcompute.apps.vision.pictures import page_count, picture_suffixes, read_pages
from gcompute.apps.vision.videos import VIDEO_SUFFIXES, rate_and_length, read_frames
from gcompute.core.errors import USER_ERRORS
from gcompute.core.files import identity


class Todo(NamedTuple):
    """A file that is not finished."""

    path: str
    length: int  # its count of pages, or about that of a video's frames
    done: Collection[int]  # the frames that an earlier run has finished


class Item(NamedTuple):
    """A picture, a file of arrays, or a frame of a video, an animation or a TIFF."""

    path: str
    frame: int | None = None
    time: float | None = None
    last: bool = True  # of its file
    data: Any = None  # the file's bytes, a frame, a picture, or the error that reading it gave; None until it is read

    @property
    def name(self) -> str:
        return self.path if self.frame is None else f"{self.path}, frame {self.frame}"


class Listing(NamedTuple):
    files: list[str]
    covered: list[str]  # files that would be inputs, but are an output or lie inside one
    passed_over: Counter[str]  # by suffix, the files in folders that are no input


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def is_video(path: str) -> bool:
    return suffix_of(path) in VIDEO_SUFFIXES


def has_frames(path: str) -> bool:
    return is_video(path) or page_count(path) > 1


def list_files(paths: Sequence[str], outputs: Iterable[str] = ()) -> Listing:
    """Each file once. A folder stands for its pictures and videos, at any depth, or for its arrays if it has none."""
    taken, listing, files = set(map(identity, outputs)) - {None}, Listing([], [], Counter()), dict[str, str]()
    for path in paths:
        found = {path: False}
        if os.path.isdir(path):
            inside = dict(_walk(path, {identity(path)}, lambda name: identity(name) in taken))
            wanted = [n for n in inside if suffix_of(n) in picture_suffixes() or is_video(n) or os.path.isdir(n)]
            found = {n: inside[n] for n in wanted or [name for name in inside if suffix_of(name) in ARRAY_SUFFIXES]}
            listing.passed_over.update(suffix_of(name) for name in inside if name not in found and not inside[name])
            if not found:
                raise ValueError(f"{path} holds no pictures, videos or arrays")
        for name, is_covered in found.items():
            if is_covered:
                listing.covered.append(name)
            else:
                files.setdefault(os.path.abspath(name), name)
    return listing._replace(files=list(files.values()))


def _walk(folder: str, seen: set[Any], is_output: Callable[[str], bool], covered: bool = False) -> Iterator[Any]:
    """Each file that is not hidden, in order of name, and whether an output covers it. No folder is entered twice."""
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError:
        yield folder, covered  # reading it fails in turn, which names it as a bad input
        return
    for path in (os.path.join(folder, name) for name in names):
        if not os.path.isdir(path):
            yield path, covered or is_output(path)
        elif identity(path) not in seen:
            seen.add(identity(path))
            yield from _walk(path, seen, is_output, covered or is_output(path))


def frame_count(path: str) -> int:
    """What cannot be opened has one, and is named when it is read."""
    with suppress(*USER_ERRORS):
        return rate_and_length(path)[1] if is_video(path) else page_count(path)
    return 1


def count_items(todos: Iterable[Todo], every: int) -> int:
    """About how many are left."""
    return sum(max(len(range(0, length, every)) - len(done), 1) for _, length, done in todos)


def items_of(todos: Iterable[Todo], every: int, levels: Levels) -> Iterator[Item]:
    for path, length, done in todos:
        if is_video(path):
            frames: Iterator[tuple[float, Any]] = ((frame.time, frame) for frame in read_frames(path))
        elif length > 1:
            frames = read_pages(Path(path), levels)
        else:
            yield Item(path)
            continue
        held: list[Item] = []  # until it is known whether another follows
        try:
            for number, (time, data) in enumerate(frames):
                if number % every == 0:
                    yield from (item for item in held if item.frame not in done)
                    held = [Item(path, number, time, False, data)]
        except USER_ERRORS as error:
            held.append(Item(path, data=error))
        held[-1] = held[-1]._replace(last=True)
        yield from (item for item in held if item.frame not in done)
