"""The results so far, on disk, so that a run which was stopped can go on and no item counts twice."""

import json
import math
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gcompute.apps.batch.inputs import Todo
from gcompute.apps.batch.worker import Result
from gcompute.core.dtypes import portable

_STILL = -1  # the frame of what is not a video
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
    COMMIT;
"""


class Entry(NamedTuple):
    path: str
    frame: int | None
    suffix: str
    record: str
    forms: str  # JSON: the name, dtype and shape of each output


def stamp(path: str) -> str:
    """Changes when the file does."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._folder = database, os.getcwd()

    def _key(self, path: str) -> bytes:
        return os.fsencode(os.path.normpath(os.path.join(self._folder, path)))

    def _place(self, item: Entry | Result) -> tuple[bytes, int]:
        return self._key(item.path), _STILL if item.frame is None else item.frame

    def is_midway_through_other(self, settings: str) -> bool:
        unfinished = "SELECT 1 FROM run, results WHERE settings != ? AND NOT ended LIMIT 1"
        return bool(self._database.execute(unfinished, [settings]).fetchone())

    def begin(self, settings: str, afresh: bool) -> None:
        if afresh or not self._database.execute("SELECT 1 FROM run WHERE settings = ?", [settings]).fetchone():
            self._database.execute("DELETE FROM results")
        self._database.execute("DELETE FROM run")
        self._database.execute("INSERT INTO run VALUES (?, 0)", [settings])

    def end(self) -> None:
        self._database.execute("UPDATE run SET ended = 1")

    def commit(self) -> None:
        self._database.commit()

    def is_empty(self) -> bool:
        return not self._database.execute("SELECT 1 FROM results LIMIT 1").fetchone()

    def add(self, result: Result) -> None:
        """One statement, so that an interrupt leaves all of a result or none."""
        arrays = {name: portable(array) for name, array in result.arrays.items()}
        forms = json.dumps([(name, array.dtype.str, array.shape) for name, array in arrays.items()])
        data = b"".join(array.tobytes() for array in arrays.values())
        about = *self._place(result), stamp(result.path), result.last, result.suffix
        row = *about, result.record, forms, data, result.marked
        self._database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def forget(self, entry: Entry) -> None:
        self._database.execute("DELETE FROM results WHERE path = ? AND frame = ?", self._place(entry))

    def left_of(self, paths: Iterable[str]) -> list[Todo]:
        """What is still to do. The results of a file that has changed are dropped."""
        todos = []
        for path in paths:
            self._database.execute("DELETE FROM results WHERE path = ? AND stamp != ?", [self._key(path), stamp(path)])
            is_last = dict(self._database.execute("SELECT frame, last FROM results WHERE path = ?", [self._key(path)]))
            if not (is_last.get(_STILL) or is_last.get(len(is_last) - 1)):
                todos.append(Todo(path, frozenset(is_last) or ()))
        return todos

    def entries(self, paths: Iterable[str]) -> Iterator[Entry]:
        """In the order of the files, however they came in."""
        query = "SELECT frame, suffix, record, forms FROM results WHERE path = ? ORDER BY frame"
        for path in paths:
            for frame, *rest in self._database.execute(query, [self._key(path)]):
                yield Entry(path, None if frame == _STILL else frame, *rest)

    def marked(self, entry: Entry) -> bytes:
        query = "SELECT marked FROM results WHERE path = ? AND frame = ?"
        return self._database.execute(query, self._place(entry)).fetchone()[0]

    def array(self, entry: Entry, name: str) -> np.ndarray:
        query, offset = "SELECT data FROM results WHERE path = ? AND frame = ?", 0
        (data,) = self._database.execute(query, self._place(entry)).fetchone()
        for other, dtype, shape in json.loads(entry.forms):
            if other == name:
                return np.ndarray(shape, dtype, data, offset)
            offset += math.prod(shape) * np.dtype(dtype).itemsize
        raise KeyError(name)


@contextmanager
def opened_journal(path: Path) -> Iterator[Journal]:
    """One that is left with no results is removed."""
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            database.executescript(_SCHEMA)
            journal = Journal(database)
            try:
                yield journal
            finally:
                journal.commit()
                if journal.is_empty():
                    database.close()
                    path.unlink()
    except sqlite3.Error as error:
        busy = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
        raise OSError(f"{path} cannot be used: {'another run is writing these results' if busy else error}") from error
