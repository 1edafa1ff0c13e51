"""Finding and opening devices."""

import importlib
import os
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from gcompute.backends import vulkan_loader
from gcompute.backends.base import Backend
from gcompute.backends.info import DeviceInfo
from gcompute.core import DeviceError
from gcompute.core.checks import integer, one_of

BACKENDS = ("gles", "vulkan")
_NVIDIA_DEVICE = Path("/dev/nvidiactl")


def unreachable_gpu() -> str:
    """For when no GPU was found: what to do if the machine has one of NVIDIA's all the same. Else empty."""
    if not _NVIDIA_DEVICE.exists():
        return ""
    return (
        "This machine has an NVIDIA GPU, but no Vulkan or EGL driver for it was found. In a container, start it with "
        "NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics, and install libvulkan1 and libegl1, which its Vulkan "
        "driver needs too."
    )


def _module(backend: str) -> ModuleType:
    Backend.check_process()
    if backend == "vulkan":
        vulkan_loader.load()
    elif sys.platform in ("win32", "darwin"):
        raise DeviceError("OpenGL ES is not offered on Windows or macOS, which use Vulkan")
    return importlib.import_module(f"gcompute.backends.{backend}")


def backend_devices(backend: str) -> list[DeviceInfo]:
    """One back end's devices; a DeviceError says why there are none."""
    return _module(one_of("backend", backend, BACKENDS)).devices()


def devices() -> list[DeviceInfo]:
    """Every usable device."""
    with suppress(DeviceError):
        return _some_devices()
    return []


def _some_devices() -> list[DeviceInfo]:
    """Those of every back end; if there are none, a DeviceError gives each one's reason."""
    found, reasons = [], []
    for backend in BACKENDS:
        try:
            found += backend_devices(backend)
        except DeviceError as error:
            reasons.append(str(error))
    if not found:
        raise DeviceError(f"{'; and '.join(dict.fromkeys(reasons))}\n{unreachable_gpu()}".strip())
    return found


def parse_device(text: str, name: str = "device") -> tuple[str, int | None]:
    match = re.fullmatch(rf"({'|'.join(BACKENDS)})(?::(\d+))?", text.strip().lower())
    if not match:
        raise ValueError(f"{name} must be gles or vulkan, with an optional index as in vulkan:0; got {text!r}")
    return match[1], int(match[2]) if match[2] else None


def preference(info: DeviceInfo) -> tuple[int, bool]:
    """Lower is better. Vulkan reaches more of a GPU; on a software driver OpenGL ES starts sooner."""
    return ("discrete", "integrated", "software").index(info.kind), info.is_software != (info.backend == "gles")


def open_backend(backend: str | None, index: int | None) -> Backend:
    if backend is None and (setting := os.environ.get("GCOMPUTE_DEVICE")):
        backend, default_index = parse_device(setting, "GCOMPUTE_DEVICE")
        index = default_index if index is None else index
    found = backend_devices(backend) if backend is not None else _some_devices()
    matching = found if index is None else [info for info in found if info.index == integer("index", index)]
    if not matching:
        raise DeviceError(f"no device has index {index}; there are: {'; '.join(map(str, found))}")
    best = min(matching, key=preference)
    if best.is_software and index is None and (advice := unreachable_gpu()):
        warnings.warn(f"{best.name} runs on the CPU. {advice}", RuntimeWarning, stacklevel=3)
    return _module(best.backend).open_device(best.index)
