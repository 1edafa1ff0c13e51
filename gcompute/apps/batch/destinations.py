"""Where a run's results go. Tables, arrays and videos are written whole, from the checkpoint."""

import io
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from gcompute.apps.arrays import ARRAY_SUFFIXES, npz_writer, write_npz
from gcompute.apps.batch.checkpoint import Checkpoint, Entry
from gcompute.apps.batch.inputs import is_video, suffix_of
from gcompute.apps.batch.spreadsheets import write_csv
from gcompute.apps.batch.worker import Result
from gcompute.apps.vision.encoding import Clip, write_video
from gcompute.apps.vision.pictures import picture_suffixes, write_picture
from gcompute.core.dtypes import portable
from gcompute.core.files import file_names, replacing

_ONE_OUTPUT = "a .npy file needs one output, of one shape for all the inputs; save them as .npz"


def is_folder(path: str) -> bool:
    return path.endswith(("/", os.sep)) or os.path.isdir(path) or not suffix_of(path)


def single_need(path: str) -> str:
    """The field of a Result that a single output is written from. Empty if the suffix allows no single output."""
    if suffix_of(path) in ARRAY_SUFFIXES:
        return "arrays"
    return "picture" if suffix_of(path) in picture_suffixes() else ""


def save_single(path: str, result: Result) -> None:
    with replacing(path) as file:
        if suffix_of(path) == ".npz":
            write_npz(file, result.arrays)
        elif suffix_of(path) == ".npy":
            if len(result.arrays) > 1:
                raise ValueError(_ONE_OUTPUT)
            np.save(file, portable(*result.arrays.values()))
        elif result.picture:
            write_picture(result.picture, file, suffix_of(path))
        else:
            raise ValueError(f"--output {path} needs a picture as input")


class Folder:
    """A file for each input, under its name, and a folder of them for each video."""

    def __init__(self, path: str, inputs: Sequence[str], files: Sequence[str]) -> None:
        parents = [os.path.abspath(name if os.path.isdir(name) else os.path.dirname(name)) for name in inputs]
        self.path, self._root, self._files = Path(path), os.path.commonpath(parents), files
        stems = Counter(os.path.splitext(os.path.relpath(name, self._root))[0].lower() for name in files)
        self._shared = {stem for stem, count in stems.items() if count > 1}

    def _place(self, name: str, frame: int | None, suffix: str) -> Path:
        """Files that differ only in their suffix keep it."""
        whole = os.path.relpath(name, self._root)
        if frame is not None:
            return self.path / f"{whole}.frames" / f"{frame:06}{suffix}"
        stem = os.path.splitext(whole)[0]
        is_taken = stem.lower() in self._shared or os.path.splitext(stem)[0].lower() in self._shared
        return self.path / f"{whole if is_taken else stem}{suffix}"

    def place(self, entry: Entry) -> Path:
        return self._place(entry.path, entry.frame, entry.suffix)

    def targets(self) -> Iterator[Path]:
        """Every file that it might replace."""
        if not self.path.exists():
            return
        for name in self._files:
            yield from (self._place(name, None, suffix) for suffix in (".png", ".npz"))
            yield from self._place(name, 0, "").parent.glob("*")

    def count_others(self, checkpoint: Checkpoint) -> int:
        """How many files in the folders of frames are not this run's."""
        frames = Counter(self.place(entry).parent for entry in checkpoint.entries() if entry.frame is not None)
        return sum(len(os.listdir(folder)) - count for folder, count in frames.items())

    def save(self, result: Result) -> None:
        target = self._place(result.item.path, result.item.frame, result.suffix)
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as file:
            file.write(result.file)


def _records(checkpoint: Checkpoint) -> Iterator[dict[str, Any]]:
    """One for each item, starting with its file and frame."""
    for entry in checkpoint.entries():
        record, where = json.loads(checkpoint.read(entry, "record")), {"file": entry.path}
        if isinstance(record, list):
            yield from (where | {"item": number} | each for number, each in enumerate(record))
        else:
            yield where | record if entry.frame is None else where | {"frame": entry.frame, "time": entry.time} | record


def _write_json_lines(file: IO[bytes], checkpoint: Checkpoint) -> None:
    file.writelines(json.dumps(record).encode() + b"\n" for record in _records(checkpoint))


def _write_csv(file: IO[bytes], checkpoint: Checkpoint) -> None:
    write_csv(file, partial(_records, checkpoint))


class _Joined(NamedTuple):
    """An output's arrays, end to end along their first axis."""

    dtype: np.dtype
    shape: tuple[int, ...] | None  # None if their other axes differ
    one_row_each: bool


def _joined_outputs(entries: Iterable[Entry]) -> dict[str, _Joined]:
    joined: dict[str, _Joined] = {}
    for specs, count in Counter(entry.specs for entry in entries).items():
        for name, dtype, shape in json.loads(specs):
            rows, *rest = shape or [1]
            _, so_far, one_row_each = joined.get(name, (dtype, (0, *rest), True))
            total = (so_far[0] + count * rows, *rest) if so_far and list(so_far[1:]) == rest else None
            joined[name] = _Joined(np.dtype(dtype), total, one_row_each and rows == 1)
    return joined


def _stream(file: IO[bytes], dtype: np.dtype, shape: tuple[int, ...], parts: Iterable[object]) -> None:
    """A .npy file, a part at a time."""
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    for part in parts:
        file.write(np.asarray(part, dtype).tobytes())


def _write_npy(file: IO[bytes], checkpoint: Checkpoint) -> None:
    (name, joined), *others = _joined_outputs(checkpoint.entries()).items()
    if others or joined.shape is None:
        raise ValueError(_ONE_OUTPUT)
    _stream(file, joined.dtype, joined.shape, (checkpoint.array(entry, name) for entry in checkpoint.entries()))


def _write_npz(file: IO[bytes], checkpoint: Checkpoint) -> None:
    outputs, count = _joined_outputs(checkpoint.entries()), sum(1 for _ in checkpoint.entries())
    stems = iter(file_names(["file", "frame", *(name + end for name in outputs for end in ("", "_input"))]))
    with npz_writer(file) as open_member:

        def add(stem: str, dtype: np.dtype, shape: tuple[int, ...], parts: Iterable[object]) -> None:
            with open_member(stem) as member:
                _stream(member, dtype, shape, parts)

        integer, text = np.dtype("int64"), np.dtype(f"U{max(map(len, checkpoint.files))}")
        add(next(stems), text, (count,), (entry.path for entry in checkpoint.entries()))
        add(next(stems), integer, (count,), (entry.frame or 0 for entry in checkpoint.entries()))
        for name, (dtype, shape, one_row_each) in outputs.items():
            stem, owners = next(stems), next(stems)
            arrays = (checkpoint.array(entry, name) for entry in checkpoint.entries())
            if shape is None:
                for i, array in enumerate(arrays):
                    add(f"{stem}/{i}", dtype, array.shape, [array])
                continue
            add(stem, dtype, shape, arrays)
            if not one_row_each:
                rows = (len(checkpoint.array(entry, name)) for entry in checkpoint.entries())
                add(owners, integer, shape[:1], ([i] * n for i, n in enumerate(rows)))


def _write_video(kind: str, file: IO[bytes], checkpoint: Checkpoint) -> None:
    def picture(entry: Entry) -> Image.Image:
        return Image.open(io.BytesIO(checkpoint.read(entry, "marked")))

    clips = []
    for path in checkpoint.files:
        if entries := list(checkpoint.entries(path)):
            times = [entry.time or 0 for entry in entries]
            video = path if is_video(path) or (suffix_of(path) == ".gif" and len(entries) > 1) else None
            clips.append(Clip(times, map(picture, entries), video, entries[-1].last))
    write_video(file, kind, clips, picture(next(checkpoint.entries())).size)


class Format(NamedTuple):
    needs: str  # the field of a Result that it is written from
    write: Callable[[IO[bytes], Checkpoint], None]


FORMATS = {
    ".csv": Format("record", _write_csv),
    ".jsonl": Format("record", _write_json_lines),
    ".npy": Format("arrays", _write_npy),
    ".npz": Format("arrays", _write_npz),
    ".mp4": Format("marked", partial(_write_video, "mp4")),
    ".mkv": Format("marked", partial(_write_video, "matroska")),
}
