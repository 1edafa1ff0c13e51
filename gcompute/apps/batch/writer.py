"""Keeps a batch's results safe as they come in."""

import errno
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gcompute.apps.batch.checkpoint import Journal, opened_journal
from gcompute.apps.batch.destinations import FORMATS, Folder, is_folder
from gcompute.apps.batch.inputs import Todo, suffix_of
from gcompute.apps.batch.worker import Result
from gcompute.core.files import replacing

_COMMITTING = 1.0  # seconds of work that a crash may lose
_PATIENCE = 100  # the files are written again only after this many times as long as that took


class Keeper:
    """The destinations of a run. With none, nothing is kept."""

    def __init__(self, outputs: Sequence[str], inputs: Sequence[str], files: Sequence[str]) -> None:
        self._files, self._outputs = files, outputs
        self._wholes = [path for path in outputs if not is_folder(path)]
        for path in self._wholes:
            if suffix_of(path) not in FORMATS:
                raise ValueError(f"--output must end in {', '.join(FORMATS)}, or be a folder, for a batch; got {path}")
            if not Path(path).parent.is_dir():
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
            if os.path.exists(path) and os.path.realpath(path) in map(os.path.realpath, files):
                raise ValueError(f"--output {path} would overwrite the input")
        self._folders = [Folder(path, inputs, files) for path in outputs if is_folder(path)]
        needs = [FORMATS[suffix_of(path)].needs for path in self._wholes] + ["file"] * bool(self._folders)
        self.wants = frozenset(needs or ["summary"])
        self._journal: Journal | None = None
        self._commit_at = self._write_at = 0.0

    @contextmanager
    def keeping(self, settings: str, restart: bool) -> Iterator[None]:
        """However the block ends, the results so far are written. The journal goes once nothing is left to do."""
        if not self._outputs:
            yield
            return
        first = Path(self._outputs[0])
        afresh = restart or not first.exists()
        if is_folder(self._outputs[0]):
            first.mkdir(parents=True, exist_ok=True)
        place = first / ".progress" if first.is_dir() else first.with_name(f".{first.name}.progress")
        with opened_journal(place) as journal:
            if not afresh and journal.is_midway_through_other(settings):
                raise ValueError(
                    f"{first} is from an unfinished run with another model or other options; "
                    "repeat those to go on with it, or give --restart"
                )
            journal.begin(settings, afresh)
            self._journal = journal
            self._forget_what_is_gone(journal)
            try:
                yield
                journal.end()
            finally:
                self._write(journal)
            is_complete = not self.left()
        if is_complete:
            place.unlink(missing_ok=True)

    def _forget_what_is_gone(self, journal: Journal) -> None:
        for folder in self._folders:
            entries = journal.entries(self._files)
            for entry in [e for e in entries if not folder.place(e.path, e.frame, e.suffix).exists()]:
                journal.forget(entry)

    def left(self) -> list[Todo]:
        return self._journal.left_of(self._files) if self._journal else [Todo(path) for path in self._files]

    def add(self, result: Result) -> None:
        if not self._journal:
            return
        for folder in self._folders:
            folder.save(result.path, result.frame, result.suffix, result.file)
        self._journal.add(result)
        if (now := time.monotonic()) >= self._commit_at:
            self._journal.commit()
            self._commit_at = now + _COMMITTING
        if (now := time.monotonic()) >= self._write_at:
            self._write(self._journal)
            self._write_at = now + max(_PATIENCE * (time.monotonic() - now), _COMMITTING)

    def _write(self, journal: Journal) -> None:
        for path in self._wholes if any(journal.entries(self._files)) else ():
            with replacing(path) as file:
                FORMATS[suffix_of(path)].write(file, journal, self._files)
