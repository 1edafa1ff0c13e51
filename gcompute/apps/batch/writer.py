"""Keeps a run's results safe as they come in, and the user's files safe from them."""

import errno
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gcompute.apps.batch import migration
from gcompute.apps.batch.checkpoint import Checkpoint, opened_checkpoint
from gcompute.apps.batch.destinations import FORMATS, Folder, is_folder, lone_need, save_lone
from gcompute.apps.batch.inputs import Todo, has_frames, list_files, suffix_of
from gcompute.apps.batch.worker import Result
from gcompute.core.files import identity, is_marked, refuse_overwriting, replacing

_COMMITTING = 1.0  # seconds of work that a crash may lose
_PATIENCE = 100  # the files are written again only after this many times as long as that took


def _partial(path: str) -> str:
    """Where an incomplete result goes, if an earlier one has its name."""
    return "{}.partial{}".format(*os.path.splitext(path))


class Writer:
    """The files of a run and its outputs. Nothing is touched until `keeping`, and no output may harm an input.

    One picture or array that is saved only as a picture or as arrays is `lone`, unless it is to be a batch: it needs no
    checkpoint, and its arrays are saved as they are.
    """

    def __init__(
        self, inputs: Sequence[str], outputs: Sequence[str], also_read: Iterable[str | Path], is_batch: bool
    ) -> None:
        # A way through a folder that is still to be made, such as new/../photos, must lead now where it will then.
        outputs = [os.path.realpath(path) + os.sep if is_folder(path) else path for path in outputs]
        self.listing = list_files(inputs, [*outputs, *map(_partial, outputs)])
        self.files, names = self.listing.files, [path for path in outputs if not is_folder(path)]
        is_one = len(inputs) < 2 and not any(os.path.isdir(path) or has_frames(path) for path in inputs)
        self.is_lone = is_one and not is_batch and all(lone_need(path) and not is_folder(path) for path in outputs)
        self._wholes = [path for path in names if suffix_of(path) in FORMATS and not self.is_lone]
        self._lones = [path for path in names if path not in self._wholes]
        for path in names:
            if path in self._lones and not (is_one and lone_need(path)):
                pictures = "or a picture's suffix" if is_one else "as there are several inputs or frames"
                raise ValueError(f"--output must end in {', '.join(FORMATS)}, {pictures}, or be a folder; got {path}")
            if not Path(path).parent.is_dir():
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        self._folders = [Folder(path, inputs, self.files) for path in outputs if is_folder(path)]
        for folder in self._folders:
            if identity(folder.path) and identity(folder.path) in map(identity, inputs):
                raise ValueError(f"--output {folder.path} is a folder of inputs; give another")
        targets = [*names, *map(_partial, self._wholes), *(str(path) for f in self._folders for path in f.targets())]
        refuse_overwriting(targets, [*self.files, *also_read])

        needs = [FORMATS[suffix_of(path)].needs for path in self._wholes] + list(map(lone_need, self._lones))
        needs += ["file"] * bool(self._folders) + ["details"] * self.is_lone
        self.wants = frozenset(needs or ["summary"])
        first = next((path for path in outputs if path not in self._lones), None)
        self._place = first and (Path(first, ".progress") if is_folder(first) else _beside(Path(first)))
        self._checkpoint: Checkpoint | None = None
        self._commit_at = self._write_at = 0.0
        self._refuse_covering()

    def _refuse_covering(self) -> None:
        """An output may lie in a folder of inputs only where there is nothing but earlier results."""
        unknown = [path for path in self.listing.covered if not is_marked(path)]
        if unknown and self._place and self._place.exists():
            with opened_checkpoint(self._place) as checkpoint:
                saved = {identity(f.place(entry)) for f in self._folders for entry in checkpoint.entries(self.files)}
                unknown = [path for path in unknown if not (identity(path) in saved or checkpoint.written_with(path))]
        if inputs := unknown if self.files else self.listing.covered:
            raise ValueError(f"--output would overwrite the input {inputs[0]}, or holds it; save the results elsewhere")

    @contextmanager
    def keeping(self, settings: dict[str, Any], restart: bool, say: Callable[[str], None]) -> Iterator[list[Todo]]:
        """Gives what is left to do. However the block ends, the results so far are written."""
        if not self._place:
            yield [Todo(path) for path in self.files]
            return
        self._place.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(settings)
        with opened_checkpoint(self._place) as checkpoint:
            if not restart and migration.is_version_1_of(checkpoint, settings):
                migration.migrate(checkpoint, text, self.files, self._wholes)
                say(migration.NOTE)
            if not (restart or checkpoint.has_ended or checkpoint.settings in (None, text)):
                raise ValueError(
                    f"{self._place} holds an unfinished run with another model or other options; "
                    "repeat those to go on with it, or give --restart"
                )
            checkpoint.begin(text, restart)
            self._checkpoint, self._settings, is_complete = checkpoint, text, False
            for folder in self._folders:
                for entry in [e for e in checkpoint.entries(self.files) if not folder.place(e).exists()]:
                    checkpoint.forget(entry)
            try:
                yield checkpoint.left_of(self.files, settings["every"])
                checkpoint.end()
                is_complete = not checkpoint.left_of(self.files, settings["every"])
            finally:
                self._write_last(checkpoint, is_complete, say)
            for folder in self._folders:
                if count := folder.count_others(checkpoint):
                    say(f"{folder.path} also holds {count} frames from an earlier run.")
        if is_complete:
            self._place.unlink(missing_ok=True)

    def add(self, result: Result) -> None:
        for path in self._lones:
            save_lone(path, result)
        for folder in self._folders:
            folder.save(result)
        if not (checkpoint := self._checkpoint):
            return
        checkpoint.add(result)
        if (now := time.monotonic()) >= self._commit_at:
            checkpoint.commit()
            self._commit_at = now + _COMMITTING
        if (now := time.monotonic()) >= self._write_at:
            for path in self._wholes:
                if self._is_free(checkpoint, path):
                    self._write(checkpoint, path)
            self._write_at = now + max(_PATIENCE * (time.monotonic() - now), _COMMITTING)

    def _is_free(self, checkpoint: Checkpoint, path: str) -> bool:
        """For an incomplete result: it may replace this run's own, or once all has been tried, any incomplete one."""
        settings = checkpoint.written_with(path)
        return not os.path.exists(path) or settings == self._settings or bool(settings and checkpoint.has_ended)

    def _write_last(self, checkpoint: Checkpoint, is_complete: bool, say: Callable[[str], None]) -> None:
        for path in self._wholes if any(checkpoint.entries(self.files)) else ():
            aside = _partial(path)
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
            FORMATS[suffix_of(path)].write(file, checkpoint, self.files)
        checkpoint.note_written(path)
        checkpoint.commit()


def _beside(output: Path) -> Path:
    return output.with_name(f".{output.name}.progress")
