"""A disposable cache on disk. Entries are checksummed, and the least recently used go when it is full."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from gcompute.core.files import replacing

MAX_BYTES = 256 << 20
_written = 0  # bytes, since this process last trimmed the cache


def folder() -> Path:
    """XDG_CACHE_HOME moves it on every system."""
    chosen = os.environ.get("XDG_CACHE_HOME", "").strip()
    return Path(chosen, "gcompute") if chosen else platformdirs.user_cache_path("gcompute")


def _entry(section: str, key: str) -> Path:
    return folder() / section / hashlib.sha256(key.encode()).hexdigest()


def _seal(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def recall(section: str, key: str) -> bytes | None:
    """An entry, unless it is missing or damaged."""
    path = _entry(section, key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return stored[32:] if stored[:32] == _seal(key, stored[32:]) else None


def remember(section: str, key: str, data: bytes) -> bool:
    """Store an entry. Returns whether the cache could be written."""
    global _written
    path = _entry(section, key)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(_seal(key, data) + data)
    except (OSError, ValueError):
        return False
    if not _written or _written > MAX_BYTES // 16:
        _written = 0
        _trim()
    _written += len(data)
    return True


def _trim() -> None:
    entries = []
    for path in folder().glob("*/[!.]*"):
        with suppress(OSError):  # another process may be trimming too
            entries.append((path.stat(), path))
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > MAX_BYTES:
            with suppress(OSError):
                path.unlink()
