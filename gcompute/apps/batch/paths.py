"""The paths that a run reads and writes, checked before anything is touched."""

import errno
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from gcompute.apps.batch.checkpoint import opened_checkpoint
from gcompute.apps.batch.destinations import FORMATS, Folder, is_folder, single_need
from gcompute.apps.batch.inputs import has_frames, list_files, suffix_of
from gcompute.core.files import identity, is_marked, refuse_overwriting


def partial_name(path: str) -> str:
    """Where an incomplete result goes, if an earlier one has its name."""
    return "{}.partial{}".format(*os.path.splitext(path))


class Paths:
    """The input `files`, and three kinds of output.

    `folders` get a file for each result, `combined` files hold all the results, and `singles` hold just one. A run
    `is_single` if it has one picture or array, all its outputs can be singles, and `is_batch` is false.
    """

    def __init__(self, inputs: Sequence[str], outputs: Sequence[str], is_batch: bool) -> None:
        # Resolved now, as a path such as new/../photos would otherwise lead nowhere until `new` is made.
        outputs = [os.path.realpath(path) + os.sep if is_folder(path) else path for path in outputs]
        self.files, self._covered, self.passed_over = list_files(inputs, [*outputs, *map(partial_name, outputs)])
        self._inputs, names = inputs, [path for path in outputs if not is_folder(path)]
        is_one = len(inputs) < 2 and not any(os.path.isdir(path) or has_frames(path) for path in inputs)
        self.is_single = is_one and not is_batch and all(map(single_need, outputs))

        self.folders = [Folder(path, inputs, self.files) for path in outputs if is_folder(path)]
        self.combined = [path for path in names if suffix_of(path) in FORMATS and not self.is_single]
        self.singles = [path for path in names if path not in self.combined]
        for path in names:
            if path in self.singles and not (is_one and single_need(path)):
                pictures = "or a picture's suffix" if is_one else "as there are several inputs or frames"
                raise ValueError(f"--output must end in {', '.join(FORMATS)}, {pictures}, or be a folder; got {path}")
            if not Path(path).parent.is_dir():
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)

        self.checkpoint: Path | None = None
        if first := next((path for path in outputs if path not in self.singles), None):
            folder, name = os.path.split(first)
            self.checkpoint = Path(folder, f".{name}.progress" if name else ".progress")

    @property
    def wants(self) -> frozenset[str]:
        """The fields of each Result that the outputs need."""
        needs = [FORMATS[suffix_of(path)].needs for path in self.combined] + list(map(single_need, self.singles))
        if self.folders:
            needs.append("file")
        if self.is_single:
            needs.append("details")
        return frozenset(needs or ["summary"])

    def refuse_overwriting_inputs(self, also_read: Iterable[str | Path]) -> None:
        """No output may replace an input, and one among the inputs may cover only earlier results."""
        targets: list[str | Path] = [*self.singles, *self.combined, *map(partial_name, self.combined)]
        for folder in self.folders:
            if folder.path.exists() and identity(folder.path) in map(identity, self._inputs):
                raise ValueError(f"--output {folder.path} is a folder of inputs; give another")
            targets += folder.targets()
        refuse_overwriting(targets, [*self.files, *also_read])

        unknown = [path for path in self._covered if not is_marked(path)]
        if unknown and self.checkpoint and self.checkpoint.exists():
            with opened_checkpoint(self.checkpoint, self.files) as checkpoint:
                saved = {identity(f.place(entry)) for f in self.folders for entry in checkpoint.entries()}
                unknown = [path for path in unknown if not (identity(path) in saved or checkpoint.written_with(path))]
        inputs = unknown if self.files else self._covered
        if inputs:
            raise ValueError(f"--output would overwrite the input {inputs[0]}, or holds it; save the results elsewhere")
