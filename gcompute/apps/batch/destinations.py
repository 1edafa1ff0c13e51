"""Where a batch's results go. Tables, arrays and videos are written whole, from the journal."""

import csv
import io
import json
import os
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from gcompute.apps.batch.checkpoint import Entry, Journal
from gcompute.apps.batch.inputs import is_video, suffix_of
from gcompute.apps.batch.spreadsheets import as_text, rows_of
from gcompute.apps.vision.videos import rate_and_length, write_video
from gcompute.core.files import file_names, replacing


def is_folder(path: str) -> bool:
    return path.endswith(("/", os.sep)) or os.path.isdir(path) or not suffix_of(path)


class Folder:
    """A file for each input, under its name, and a folder of them for each video."""

    def __init__(self, path: str, inputs: Sequence[str], files: Sequence[str]) -> None:
        self.path = Path(path)
        homes = [os.path.abspath(name if os.path.isdir(name) else os.path.dirname(name)) for name in inputs]
        self._root = os.path.commonpath(homes)
        stems = Counter(os.path.splitext(self._relative(name))[0].lower() for name in files)
        self._shared = {stem for stem, count in stems.items() if count > 1}
        if any(os.path.isdir(name) and os.path.realpath(name) == os.path.realpath(path) for name in inputs):
            raise ValueError(f"--output {path} is a folder of inputs; give another")
        originals = {os.path.realpath(name) for name in files}
        for target in (self.place(name, None, suffix) for name in files for suffix in (".png", ".npz")):
            if target.exists() and os.path.realpath(target) in originals:
                raise ValueError(f"--output {path} would overwrite the input {target}")

    def _relative(self, name: str) -> str:
        return os.path.relpath(name, self._root)

    def place(self, name: str, frame: int | None, suffix: str) -> Path:
        """Files that differ only in their suffix keep it."""
        whole = self._relative(name)
        if frame is not None:
            return self.path / f"{whole}.frames" / f"{frame:06}{suffix}"
        stem = os.path.splitext(whole)[0]
        is_taken = stem.lower() in self._shared or os.path.splitext(stem)[0].lower() in self._shared
        return self.path / f"{whole if is_taken else stem}{suffix}"

    def save(self, name: str, frame: int | None, suffix: str, content: bytes) -> None:
        target = self.place(name, frame, suffix)
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as file:
            file.write(content)


def _write_json_lines(file: IO[bytes], journal: Journal, files: Sequence[str]) -> None:
    for entry in journal.entries(files):
        where = {"file": entry.path} if entry.frame is None else {"file": entry.path, "frame": entry.frame}
        file.write(json.dumps(where | json.loads(entry.record)).encode() + b"\n")


def _write_csv(file: IO[bytes], journal: Journal, files: Sequence[str]) -> None:
    # Excel reads UTF-8 only after its mark, which some programs trip on, so it is there only when it is needed.
    is_ascii = all(entry.path.isascii() and "\\u" not in entry.record for entry in journal.entries(files))
    text = io.TextIOWrapper(file, "ascii" if is_ascii else "utf-8-sig", "backslashreplace", newline="")
    writer, header = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC), None
    has_frames = any(map(is_video, files))
    for entry in journal.entries(files):
        where = {"file": entry.path, "frame": entry.frame} if has_frames else {"file": entry.path}
        for found in rows_of(json.loads(entry.record)):
            row = where | found
            if header is None:
                header = list(row)
                csv.writer(text).writerow(map(as_text, header))
            if list(row) != header:
                raise ValueError(f"the results of {entry.path} have other columns than the first; save them as .jsonl")
            writer.writerow(map(as_text, row.values()))
    text.detach()


class _Joined(NamedTuple):
    """An output's arrays, end to end along their first axis."""

    dtype: np.dtype
    shape: tuple[int, ...] | None  # None if their other axes differ
    one_row_each: bool


def _survey(entries: Iterable[Entry]) -> dict[str, _Joined]:
    joined: dict[str, _Joined] = {}
    for forms, count in Counter(entry.forms for entry in entries).items():
        for name, dtype, shape in json.loads(forms):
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


def _write_npy(file: IO[bytes], journal: Journal, files: Sequence[str]) -> None:
    (name, joined), *others = _survey(journal.entries(files)).items()
    if others or joined.shape is None:
        raise ValueError("a .npy file needs one output, of one shape for all the inputs; save them as .npz")
    _stream(file, joined.dtype, joined.shape, (journal.array(entry, name) for entry in journal.entries(files)))


def _write_npz(file: IO[bytes], journal: Journal, files: Sequence[str]) -> None:
    outputs, count = _survey(journal.entries(files)), sum(1 for _ in journal.entries(files))
    stems = iter(file_names(["file", "frame", *(name + end for name in outputs for end in ("", "_input"))]))
    with zipfile.ZipFile(file, "w") as archive:

        def add(stem: str, dtype: np.dtype, shape: tuple[int, ...], parts: Iterable[object]) -> None:
            with archive.open(f"{stem}.npy", "w", force_zip64=True) as member:
                _stream(member, dtype, shape, parts)

        integer, text = np.dtype("int64"), np.dtype(f"U{max(map(len, files))}")
        add(next(stems), text, (count,), (entry.path for entry in journal.entries(files)))
        add(next(stems), integer, (count,), (entry.frame or 0 for entry in journal.entries(files)))
        for name, (dtype, shape, one_row_each) in outputs.items():
            stem, owners = next(stems), next(stems)
            arrays = (journal.array(entry, name) for entry in journal.entries(files))
            if shape is None:
                for i, array in enumerate(arrays):
                    add(f"{stem}/{i}", dtype, array.shape, [array])
                continue
            add(stem, dtype, shape, arrays)
            if not one_row_each:
                rows = (len(journal.array(entry, name)) for entry in journal.entries(files))
                add(owners, integer, shape[:1], ([i] * n for i, n in enumerate(rows)))


def _write_video(kind: str, file: IO[bytes], journal: Journal, files: Sequence[str]) -> None:
    first = next(journal.entries(files))
    rate = 25 if first.frame is None else rate_and_length(Path(first.path))[0]
    write_video(file, kind, rate, (Image.open(io.BytesIO(journal.marked(entry))) for entry in journal.entries(files)))


class Format(NamedTuple):
    needs: str  # of each result
    write: Callable[[IO[bytes], Journal, Sequence[str]], None]


FORMATS = {
    ".csv": Format("record", _write_csv),
    ".jsonl": Format("record", _write_json_lines),
    ".npy": Format("arrays", _write_npy),
    ".npz": Format("arrays", _write_npz),
    ".mp4": Format("marked", partial(_write_video, "mp4")),
    ".mkv": Format("marked", partial(_write_video, "matroska")),
}
