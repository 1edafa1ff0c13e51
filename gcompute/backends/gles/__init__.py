"""The OpenGL ES 3.1 back end, on moderngl."""

from contextlib import suppress
from functools import cache

from gcompute.backends.gles import egl
from gcompute.backends.info import DeviceInfo
from gcompute.core import DeviceError

try:
    from gcompute.backends.gles.backend import GlesBackend
except ImportError as error:
    raise DeviceError(
        f"OpenGL ES needs moderngl ({error}): run pip install '.[gles]' in the checkout, "
        "which on Arm needs a C++ compiler (Debian, Ubuntu: apt install g++ python3-dev)"
    ) from error


@cache
def _usable() -> list[tuple[int, DeviceInfo]]:
    found: list[tuple[int, DeviceInfo]] = []
    for display in egl.displays():
        with suppress(DeviceError):
            backend = GlesBackend(egl.HeadlessContext(display), len(found))
            found.append((display, backend.info))
            backend.close()
    if not found:
        raise DeviceError(f"no OpenGL ES 3.1 device was found: {egl.INSTALL}")
    return found


def devices() -> list[DeviceInfo]:
    return [info for _, info in _usable()]


def open_device(index: int) -> GlesBackend:
    return GlesBackend(egl.HeadlessContext(_usable()[index][0]), index)
