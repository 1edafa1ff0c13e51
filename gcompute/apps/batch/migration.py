"""Upgrades a checkpoint of version 1, which stored its settings as a `repr`, and no times of frames."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from gcompute.apps.arrays import ARRAY_SUFFIXES, read_arrays
from gcompute.apps.batch.checkpoint import Checkpoint, key
from gcompute.apps.batch.inputs import has_frames, is_video, suffix_of
from gcompute.apps.vision.videos import read_frames
from gcompute.core.errors import USER_ERRORS

NOTE = (
    "The results so far are from an earlier version, and are kept. The rest may differ from them, as pictures are now "
    "prepared and outputs read by presets (see the changelog). To do them all alike, give --restart."
)


def _as_version_1(settings: dict[str, Any]) -> Iterator[str]:
    """Each text that version 1 could have stored for them. It had no presets, and took a mean or a deviation alone."""
    before, after = settings["preprocessing"], settings["postprocessing"]
    asked = {name: after[name] for name in ("labels", "task", "scores", "top", "threshold", "levels")}
    asked["threshold"] = 0.25 if asked["threshold"] is None else asked["threshold"]
    for left_out in ({}, {"mean": None}, {"std": None}):
        given = [", ".join(f"{name}={value!r}" for name, value in each.items()) for each in (before | left_out, asked)]
        parts = f"Preprocessing({given[0]})", f"Asked({given[1]})"
        yield f"({settings['model']!r}, {settings['dtype']!r}, {', '.join(parts)}, {settings['wants']!r})"


def is_version_1_of(checkpoint: Checkpoint, settings: dict[str, Any]) -> bool:
    return settings["every"] == 1 and checkpoint.settings in list(_as_version_1(settings))


def migrate(checkpoint: Checkpoint, settings: str, outputs: Sequence[str]) -> None:
    """Version 1 wrote its outputs from the first result on, and kept only the first item of an array or animation."""
    checkpoint.execute("UPDATE run SET settings = ?", [settings])
    for path in outputs:
        checkpoint.note_written(path)
    for path in checkpoint.files:
        entries = list(checkpoint.entries(path))
        with suppress(*USER_ERRORS):  # the run itself names a bad file
            if entries and is_video(path):
                for number, frame in zip(range(1 + (entries[-1].frame or 0)), read_frames(path), strict=False):
                    checkpoint.execute("INSERT OR REPLACE INTO times VALUES (?, ?, ?)", (key(path), number, frame.time))
            elif entries and (has_frames(path) or (checkpoint.read(entries[0], "record") and _has_items(path))):
                checkpoint.forget(entries[0])


def _has_items(path: str) -> bool:
    arrays = read_arrays(path, path, "") if suffix_of(path) in ARRAY_SUFFIXES else {}
    return any(array.shape[:1] > (1,) for array in arrays.values())
