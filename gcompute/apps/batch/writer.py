"""Keeps a run's results safe as they come in."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gcompute.apps.batch import migration
from gcompute.apps.batch.checkpoint import Checkpoint, Unfinished, opened_checkpoint
from gcompute.apps.batch.destinations import FORMATS, save_lone
from gcompute.apps.batch.inputs import suffix_of
from gcompute.apps.batch.paths import Paths, partial_name
from gcompute.apps.batch.worker import Result
from gcompute.core.files import replacing

_COMMITTING = 1.0  # seconds of work that a crash may lose
_PATIENCE = 100  # the files are written again only after this many times as long as that took


class Writer:
    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._checkpoint: Checkpoint | None = None
        self._commit_at = self._write_at = 0.0

    @contextmanager
    def keeping(self, settings: dict[str, Any], restart: bool, say: Callable[[str], None]) -> Iterator[Unfinished]:
        """Gives what is left to do. However the block ends, the results so far are written."""
        if not (place := self._paths.checkpoint):
            yield dict.fromkeys(self._paths.files, ())
            return
        place.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(settings)
        with opened_checkpoint(place, self._paths.files) as checkpoint:
            if not restart and migration.is_version_1_of(checkpoint, settings):
                migration.migrate(checkpoint, text, self._paths.wholes)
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
                self._write_last(checkpoint, is_complete, say)
            for folder in self._paths.folders:
                if count := folder.count_others(checkpoint):
                    say(f"{folder.path} also holds {count} frames from an earlier run.")
        if is_complete:
            place.unlink(missing_ok=True)

    def add(self, result: Result) -> None:
        for path in self._paths.lones:
            save_lone(path, result)
        for folder in self._paths.folders:
            folder.save(result)
        if not (checkpoint := self._checkpoint):
            return
        checkpoint.add(result)
        if (now := time.monotonic()) >= self._commit_at:
            checkpoint.commit()
            self._commit_at = now + _COMMITTING
        if (now := time.monotonic()) >= self._write_at:
            for path in self._paths.wholes:
                if self._is_free(checkpoint, path):
                    self._write(checkpoint, path)
            self._write_at = now + max(_PATIENCE * (time.monotonic() - now), _COMMITTING)

    def _is_free(self, checkpoint: Checkpoint, path: str) -> bool:
        """For an incomplete result: it may replace this run's own, or once all has been tried, any incomplete one."""
        settings = checkpoint.written_with(path)
        return not os.path.exists(path) or settings == self._settings or bool(settings and checkpoint.has_ended)

    def _write_last(self, checkpoint: Checkpoint, is_complete: bool, say: Callable[[str], None]) -> None:
        if not any(checkpoint.entries()):
            return
        for path in self._paths.wholes:
            aside = partial_name(path)
            if is_complete or self._is_free(checkpoint, path):
                self._write(checkpoint, path)
                if checkpoint.written_with(aside):
                    os.unlink(aside)
                continue
            say(f"{path} is left as it was, as this run is not complete.")
            if not os.path.exists(aside) or checkpoint.written_with(aside):
                self._write(checkpoint, aside)
                say(f"The results so far are in {aside}.")

    def _write(self, checkpoint: Checkpoint, path: str) -> None:
        with replacing(path) as file:
            FORMATS[suffix_of(path)].write(file, checkpoint)
        checkpoint.note_written(path)
        checkpoint.commit()
