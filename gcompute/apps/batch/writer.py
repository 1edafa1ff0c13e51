"""Saves results to the checkpoint as they come in, and writes the output files from it."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gcompute.apps.batch import migration
from gcompute.apps.batch.checkpoint import Checkpoint, Unfinished, opened_checkpoint
from gcompute.apps.batch.destinations import FORMATS, save_single
from gcompute.apps.batch.inputs import suffix_of
from gcompute.apps.batch.paths import Paths, partial_name
from gcompute.apps.batch.worker import Result
from gcompute.core.files import replacing

_COMMIT_INTERVAL = 1.0  # seconds of work that a crash may lose
_REWRITE_FACTOR = 100  # the wait before the output files are rewritten, as a multiple of how long writing them took


class ResultWriter:
    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._checkpoint: Checkpoint | None = None
        self._commit_at = self._write_at = 0.0

    @contextmanager
    def resuming(self, settings: dict[str, Any], restart: bool, say: Callable[[str], None]) -> Iterator[Unfinished]:
        """Gives the unfinished files. However the block ends, the results so far are written."""
        if not (place := self._paths.checkpoint):
            yield dict.fromkeys(self._paths.files, ())
            return
        place.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(settings)
        with opened_checkpoint(place, self._paths.files) as checkpoint:
            if not restart and migration.is_version_1_of(checkpoint, settings):
                migration.migrate(checkpoint, text, self._paths.combined)
                say(migration.NOTE)
            if not (restart or checkpoint.has_ended or checkpoint.settings in (None, text)):
                raise ValueError(
                    f"{place} holds an unfinished run with another model or other options; "
                    "repeat those to go on with it, or give --restart"
                )
            checkpoint.begin(text, restart)
            self._checkpoint, self._settings, is_complete = checkpoint, text, False
            for folder in self._paths.folders:
                for entry in [e for e in checkpoint.entries() if not folder.place(e).exists()]:
                    checkpoint.forget(entry)
            try:
                yield checkpoint.unfinished(settings["every"])
                checkpoint.end()
                is_complete = not checkpoint.unfinished(settings["every"])
            finally:
                self._write_final(checkpoint, is_complete, say)
            for folder in self._paths.folders:
                if count := folder.count_others(checkpoint):
                    say(f"{folder.path} also holds {count} frames from an earlier run.")
        if is_complete:
            place.unlink(missing_ok=True)

    def add(self, result: Result) -> None:
        for path in self._paths.singles:
            save_single(path, result)
        for folder in self._paths.folders:
            folder.save(result)
        if not (checkpoint := self._checkpoint):
            return
        checkpoint.add(result)
        if (now := time.monotonic()) >= self._commit_at:
            checkpoint.commit()
            self._commit_at = now + _COMMIT_INTERVAL
        if (now := time.monotonic()) >= self._write_at:
            for path in self._paths.combined:
                if self._may_replace(checkpoint, path):
                    self._write(checkpoint, path)
            self._write_at = now + max(_REWRITE_FACTOR * (time.monotonic() - now), _COMMIT_INTERVAL)

    def _may_replace(self, checkpoint: Checkpoint, path: str) -> bool:
        """An incomplete result may replace its own earlier file; once the run has ended, any incomplete one."""
        settings = checkpoint.written_with(path)
        return not os.path.exists(path) or settings == self._settings or bool(settings and checkpoint.has_ended)

    def _write_final(self, checkpoint: Checkpoint, is_complete: bool, say: Callable[[str], None]) -> None:
        if not any(checkpoint.entries()):
            return
        for path in self._paths.combined:
            partial = partial_name(path)
            if is_complete or self._may_replace(checkpoint, path):
                self._write(checkpoint, path)
                if checkpoint.written_with(partial):
                    os.unlink(partial)
                continue
            say(f"{path} is left as it was, as this run is not complete.")
            if not os.path.exists(partial) or checkpoint.written_with(partial):
                self._write(checkpoint, partial)
                say(f"The results so far are in {partial}.")

    def _write(self, checkpoint: Checkpoint, path: str) -> None:
        with replacing(path) as file:
            FORMATS[suffix_of(path)].write(file, checkpoint)
        checkpoint.note_written(path)
        checkpoint.commit()
