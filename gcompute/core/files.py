"""Files that are written whole or not at all, and the disposable cache built on them."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only if the block ends normally."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            yield file
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def file_names(names: Iterable[str]) -> list[str]:
    """Distinct, harmless file names for names that come from a model."""
    stems: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("._-")[-100:] or "value"
        while stem.lower() in stems:
            stem += "_"
        stems[stem.lower()] = stem
    return list(stems.values())


def cache_folder() -> Path:
    return platformdirs.user_cache_path("gcompute")


def _entry(section: str, key: str) -> Path:
    return cache_folder() / section / hashlib.sha256(key.encode()).hexdigest()


def _seal(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def recall(section: str, key: str) -> bytes | None:
    """A cache entry, unless it is missing or damaged."""
    try:
        stored = _entry(section, key).read_bytes()
    except OSError:
        return None
    return stored[32:] if stored[:32] == _seal(key, stored[32:]) else None


def remember(section: str, key: str, data: bytes) -> None:
    """Store a cache entry, if the cache can be written."""
    path = _entry(section, key)
    with suppress(OSError, ValueError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(_seal(key, data) + data)
