"""Files that are written whole or not at all, under harmless names."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

MARK = "Made by gcompute"  # in the metadata of a result, to tell it from a user's own file
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)  # to Windows, whatever the suffix


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only if the block ends normally."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    temporary = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with temporary.open("xb") as file:
            yield file
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def is_marked(path: str | os.PathLike[str]) -> bool:
    """Whether a file has `MARK`. Formats keep their metadata near one end, so only the ends are read."""
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(4096)
        file.seek(max(os.fstat(file.fileno()).st_size - 4096, 0))
        return MARK.encode() in start + file.read()
    return False


def identity(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    """The same for every name of one file or folder, through links or in another letter case. None if it is missing."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def refuse_overwriting(targets: Iterable[str | os.PathLike[str]], inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Targets are resolved as `replacing` does it, so a way through a folder that is still to be made counts too."""
    existing = {identity(os.path.realpath(target)): target for target in targets}
    if not any(existing):
        return
    for path in inputs:
        if (same := identity(path)) and same in existing:
            raise ValueError(f"{existing[same]} would overwrite the input {path}; save it under another name")


def file_names(names: Iterable[str]) -> list[str]:
    """Distinct, harmless file names for names that come from a model."""
    stems: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("._-")[-100:] or "value"
        if _DEVICE_NAME.match(stem):
            stem = f"_{stem}"
        while stem.lower() in stems:
            stem += "_"
        stems[stem.lower()] = stem
    return list(stems.values())
