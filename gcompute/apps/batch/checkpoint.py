"""The results so far, on disk, so that a run which was stopped can go on and no item counts twice."""

import json
import math
import os
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gcompute.apps.batch.worker import Result
from gcompute.core.dtypes import portable

Unfinished = dict[str, Collection[int]]  # the files that are left, each with the frames of it that are done
STILL = -1  # the frame number of a still picture or an array
_SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA synchronous = NORMAL;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS run (settings TEXT, ended INTEGER);
    CREATE TABLE IF NOT EXISTS results (
        path BLOB, frame INTEGER, stamp TEXT, last INTEGER, suffix TEXT, record TEXT, forms TEXT, data BLOB,
        marked BLOB,
        PRIMARY KEY (path, frame)
    );
    CREATE TABLE IF NOT EXISTS times (path BLOB, frame INTEGER, time REAL, PRIMARY KEY (path, frame));
    CREATE TABLE IF NOT EXISTS written (path BLOB PRIMARY KEY, stamp TEXT, settings TEXT);
    COMMIT;
"""


class Entry(NamedTuple):
    path: str
    frame: int | None
    time: float | None
    last: bool
    suffix: str
    specs: str  # JSON: the name, dtype and shape of each output


def stamp(path: str | Path) -> str:
    """Changes when the file does."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


def key(path: str) -> bytes:
    return os.fsencode(os.path.abspath(path))


class Checkpoint:
    def __init__(self, database: sqlite3.Connection, files: Sequence[str]) -> None:
        """`files` are the run's inputs. Results of any others are passed over."""
        self.execute, self.commit, self.files = database.execute, database.commit, files

    def _value(self, query: str, *parameters: object) -> Any:
        return (self.execute(query, parameters).fetchone() or [None])[0]

    @property
    def settings(self) -> str | None:
        """The settings that the results were made with. None if there are no results."""
        return self._value("SELECT settings FROM run, results LIMIT 1")

    @property
    def has_ended(self) -> bool:
        return bool(self._value("SELECT ended FROM run"))

    def begin(self, settings: str, afresh: bool) -> None:
        if afresh or self.settings != settings:
            self.execute("DELETE FROM results")
        self.execute("DELETE FROM run")
        self.execute("INSERT INTO run VALUES (?, 0)", [settings])

    def end(self) -> None:
        self.execute("UPDATE run SET ended = 1")

    def note_written(self, path: str) -> None:
        self.execute("INSERT OR REPLACE INTO written SELECT ?, ?, settings FROM run", [key(path), stamp(path)])

    def written_with(self, path: str) -> str | None:
        """The settings of the unfinished run that left this file as it is now, if one did."""
        return self._value("SELECT settings FROM written WHERE path = ? AND stamp = ?", key(path), stamp(path))

    def add(self, result: Result) -> None:
        """The result itself is one statement, so that an interrupt leaves all of it or none."""
        item, arrays = result.item, {name: portable(array) for name, array in result.arrays.items()}
        specs = json.dumps([(name, array.dtype.str, array.shape) for name, array in arrays.items()])
        data = b"".join(array.tobytes() for array in arrays.values())
        if item.frame is not None:
            self.execute("INSERT OR REPLACE INTO times VALUES (?, ?, ?)", (*_place(item), item.time))
        row = *_place(item), stamp(item.path), item.last, result.suffix, result.record, specs, data, result.marked
        self.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def forget(self, entry: Entry) -> None:
        self.execute("DELETE FROM results WHERE path = ? AND frame = ?", _place(entry))

    def unfinished(self, every: int) -> Unfinished:
        """The results of a file that has changed are dropped."""
        left: Unfinished = {}
        for path in self.files:
            self.execute("DELETE FROM results WHERE path = ? AND stamp != ?", [key(path), stamp(path)])
            is_last = dict(self.execute("SELECT frame, last FROM results WHERE path = ?", [key(path)]))
            if not (is_last.get(STILL) or (is_last and is_last.get(every * (len(is_last) - 1)))):
                left[path] = frozenset(is_last) or ()
        return left

    def entries(self, only: str | None = None) -> Iterator[Entry]:
        """Of one file, or of all in their order, however the results came in."""
        query = "SELECT frame, time, last, suffix, forms FROM results NATURAL LEFT JOIN times WHERE path = ?"
        for path in [only] if only else self.files:
            for frame, *rest in self.execute(f"{query} ORDER BY frame", [key(path)]):
                yield Entry(path, None if frame == STILL else frame, *rest)

    def read(self, entry: Entry, column: str) -> Any:
        """Its record, data or marked picture."""
        return self._value(f"SELECT {column} FROM results WHERE path = ? AND frame = ?", *_place(entry))

    def array(self, entry: Entry, name: str) -> np.ndarray:
        offset = 0
        for other, dtype, shape in json.loads(entry.specs):
            if other == name:
                return np.ndarray(shape, dtype, self.read(entry, "data"), offset)
            offset += math.prod(shape) * np.dtype(dtype).itemsize
        raise KeyError(name)


def _place(item: Any) -> tuple[bytes, int]:
    return key(item.path), STILL if item.frame is None else item.frame


@contextmanager
def opened_checkpoint(path: Path, files: Sequence[str] = ()) -> Iterator[Checkpoint]:
    """The file is removed if it is left with no results."""
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            database.executescript(_SCHEMA)
            checkpoint = Checkpoint(database, files)
            try:
                yield checkpoint
            finally:
                checkpoint.commit()
                if checkpoint.settings is None:
                    database.close()
                    path.unlink()
    except sqlite3.Error as error:
        busy = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
        raise OSError(f"{path} cannot be used: {'another run is writing these results' if busy else error}") from error
