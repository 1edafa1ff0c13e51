"""Imports the `vulkan` package, with the system's loader wherever that is kept."""

import os
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from gcompute.core import DeviceError, UnsupportedError
from gcompute.core.errors import require

_INSTALL = {
    "win32": "install your GPU's driver from its maker",
    "darwin": "install MoltenVK and the loader (brew install molten-vk vulkan-loader)",
}
INSTALL = _INSTALL.get(
    sys.platform,
    "install the loader and your GPU's driver, or Mesa's (Debian, Ubuntu: apt install mesa-vulkan-drivers libvulkan1)",
)
_FOLDERS = "/opt/homebrew/lib", "/usr/local/lib", "/opt/local/lib"  # which macOS does not search by itself
_NAMES = "libvulkan.1.dylib", "libvulkan.dylib", "libvulkan.so.1", "libvulkan.so", "libMoltenVK.dylib"


def load() -> None:
    if struct.calcsize("P") != 8:  # the package declares Vulkan's 64-bit handles as pointers
        raise DeviceError("Vulkan needs a 64-bit Python")
    with suppress(OSError):
        return _import()
    for path in _fallback_paths():
        with suppress(OSError):
            return _import_with(path)
    raise DeviceError(f"Vulkan's loader was not found: {INSTALL}")


def _import() -> None:
    try:
        require("vulkan", "vulkan")
    except UnsupportedError as error:
        raise DeviceError(f"Vulkan is not available: {error}") from error


def _fallback_paths() -> list[Path]:
    """MoltenVK itself comes last: it can stand in for the loader."""
    folders = [Path(sys.prefix, "lib"), *map(Path, _FOLDERS)]
    if sdk := os.environ.get("VULKAN_SDK"):
        folders.insert(0, Path(sdk, "lib"))
    return [folder / name for name in _NAMES for folder in folders if (folder / name).is_file()]


def _import_with(path: Path) -> None:
    """The package opens three fixed names as it is imported, and takes no path. So give it an FFI that opens this."""
    import _cffi_backend

    original = _cffi_backend.FFI

    class Redirected(original):  # type: ignore[misc, valid-type]
        def dlopen(self, name: str) -> Any:
            return super().dlopen(os.fspath(path))

    sys.modules.pop("vulkan._vulkancache", None)  # which holds the FFI of the import that failed
    try:
        _cffi_backend.FFI = Redirected
        _import()
    finally:
        _cffi_backend.FFI = original
