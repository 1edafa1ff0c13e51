"""Shares out a machine's devices among processes.

Ray counts only some vendors' GPUs, and hands them out through variables such as CUDA_VISIBLE_DEVICES, which mean
nothing to Vulkan or EGL. Locks on files work for any vendor, and end with a process that is killed.
"""

import getpass
import itertools
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from gcompute.backends import backend_devices, devices, parse_device, preference
from gcompute.backends.info import DeviceInfo
from gcompute.core import DeviceError
from gcompute.core.errors import require


def usable_devices(wanted: str | None) -> list[DeviceInfo]:
    """Those of the best kind, through one back end. `wanted` may name the back end, or one device."""
    wanted = wanted or os.environ.get("GCOMPUTE_DEVICE")
    backend, index = parse_device(wanted) if wanted else (None, None)
    found = backend_devices(backend) if backend else devices() or backend_devices("gles")
    found = [info for info in found if index in (None, info.index)]
    if not found:
        raise DeviceError(f"there is no device {wanted}")
    best = min(map(preference, found))
    return [info for info in found if preference(info) == best]


def claim(wanted: str | None) -> tuple[str, Any]:
    """The name of the device that has the fewest claims, and a lock to keep for as long as it is used."""
    filelock, candidates = require("filelock", "ray"), usable_devices(wanted)
    folder = Path(tempfile.gettempdir(), f"gcompute-claims-{getpass.getuser()}")
    for sharers in itertools.count():
        for info in candidates:
            lock = filelock.FileLock(folder / f"{info.backend}-{info.index}-{sharers}", thread_local=False)
            with suppress(filelock.Timeout):
                lock.acquire(blocking=False)
                return f"{info.backend}:{info.index}", lock
    raise AssertionError("the count has no end")
