"""GL contexts: headless OpenGL ES 3.1 ones through EGL, and the caller's own."""

import ctypes
import importlib.machinery
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import c_char_p, c_int, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from gcompute.core import DeviceError

INSTALL = "install your GPU's EGL driver, or Mesa's (Debian, Ubuntu: apt install libegl1 libegl-mesa0 libgl1-mesa-dri)"
_NONE, _SURFACE_TYPE, _RENDERABLE_TYPE, _ES3_BIT = 0x3038, 0x3033, 0x3040, 0x40
_EXTENSIONS, _DRAW, _READ, _ES_API, _PLATFORM_DEVICE = 0x3055, 0x3059, 0x305A, 0x30A0, 0x313F
_MAJOR, _MINOR, _RESET_STRATEGY, _LOSE_CONTEXT = 0x3098, 0x30FB, 0x3138, 0x31BF
_SIGNATURES: dict[str, tuple[type, ...]] = {
    "eglBindAPI": (c_int, c_int),
    "eglChooseConfig": (c_int, c_void_p, c_void_p, c_void_p, c_int, c_void_p),
    "eglCreateContext": (c_void_p, c_void_p, c_void_p, c_void_p, c_void_p),
    "eglDestroyContext": (c_int, c_void_p, c_void_p),
    "eglGetCurrentContext": (c_void_p,),
    "eglGetCurrentDisplay": (c_void_p,),
    "eglGetCurrentSurface": (c_void_p, c_int),
    "eglGetDisplay": (c_void_p, c_void_p),
    "eglGetProcAddress": (c_void_p, c_char_p),
    "eglInitialize": (c_int, c_void_p, c_void_p, c_void_p),
    "eglMakeCurrent": (c_int, c_void_p, c_void_p, c_void_p, c_void_p),
    "eglQueryString": (c_char_p, c_void_p, c_int),
}


@cache
def _egl() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libEGL.so.1")
    except OSError as error:
        raise DeviceError(f"OpenGL ES needs libEGL: {INSTALL}") from error
    for name, (result, *arguments) in _SIGNATURES.items():
        getattr(library, name).restype, getattr(library, name).argtypes = result, arguments
    return library


@cache
def _glx() -> ctypes.CDLL:
    library = ctypes.CDLL("libGLX.so.0")
    library.glXGetCurrentContext.restype = c_void_p
    return library


def function(name: str, result: type | None, *arguments: type) -> Callable[..., Any]:
    """An EGL or GL entry point."""
    return ctypes.CFUNCTYPE(result, *arguments)(Loader.load_opengl_function(name))


class Loader:
    """Hands the current context to moderngl."""

    @staticmethod
    def load_opengl_function(name: str) -> int:
        return _egl().eglGetProcAddress(name.encode()) or 0

    def release(self) -> None:
        """The context is not moderngl's to destroy."""


def _attribute_list(*values: int) -> ctypes.Array[c_int]:
    return (c_int * (len(values) + 1))(*values, _NONE)


def _preload_triton() -> None:
    """Load the library of Triton, which PyTorch imports, while its calls to its own LLVM can still find no other.

    Mesa 22's EGL opens its drivers with RTLD_GLOBAL, and nothing can undo that. A library that is loaded
    afterwards gets the driver's LLVM in place of the copy that it exports itself, and crashes as it starts.
    """
    spec = importlib.machinery.PathFinder.find_spec("triton")
    if not spec or not spec.submodule_search_locations:
        return
    for folder in spec.submodule_search_locations:
        for library in Path(folder, "_C").glob("libtriton*.so"):
            with suppress(OSError):  # a broken Triton is for its own import to report
                ctypes.CDLL(str(library))


@cache
def displays() -> list[int]:
    """One EGL display for each device, none of which needs a screen."""
    _preload_triton()
    egl = _egl()
    extensions = egl.eglQueryString(None, _EXTENSIONS) or b""
    if b"EGL_EXT_platform_device" not in extensions:  # vendors' drivers for boards with one GPU
        return [display] if (display := egl.eglGetDisplay(None)) else []
    devices, count = (c_void_p * 64)(), c_int()
    function("eglQueryDevicesEXT", c_int, c_int, c_void_p, c_void_p)(64, devices, ctypes.byref(count))
    get_display = function("eglGetPlatformDisplayEXT", c_void_p, c_int, c_void_p, c_void_p)
    return [get_display(_PLATFORM_DEVICE, device, None) for device in devices[: count.value]]


class HeadlessContext:
    def __init__(self, display: int) -> None:
        egl = _egl()
        config, count = c_void_p(), c_int()
        wanted = _attribute_list(_SURFACE_TYPE, 0, _RENDERABLE_TYPE, _ES3_BIT)
        self._display, self._context = display, None
        if egl.eglInitialize(display, None, None) and egl.eglBindAPI(_ES_API):
            egl.eglChooseConfig(display, wanted, ctypes.byref(config), 1, ctypes.byref(count))
            attributes = [_MAJOR, 3, _MINOR, 1]
            if b"EGL_EXT_create_context_robustness" in egl.eglQueryString(display, _EXTENSIONS):
                attributes += [_RESET_STRATEGY, _LOSE_CONTEXT]
            self._context = egl.eglCreateContext(display, config, None, _attribute_list(*attributes))
        if not self._context:
            raise DeviceError(f"the driver offers no OpenGL ES 3.1 context: {INSTALL}")

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the context current, then put back the thread's own, so that any thread may come next."""
        egl = _egl()
        before = self._display, None, None, None
        if (context := egl.eglGetCurrentContext()) not in (None, self._context):  # ours, if an interrupt left it
            surfaces = egl.eglGetCurrentSurface(_DRAW), egl.eglGetCurrentSurface(_READ)
            before = egl.eglGetCurrentDisplay(), *surfaces, context
        try:
            if not egl.eglMakeCurrent(self._display, None, None, self._context):
                raise DeviceError(
                    f"the OpenGL ES context cannot be made current (EGL error {egl.eglGetError():#x}); "
                    "on a thread that has a GLX context of its own, use Device.from_context()"
                )
            yield
        finally:
            egl.eglMakeCurrent(*before)

    def destroy(self) -> None:
        _egl().eglDestroyContext(self._display, self._context)


class BorrowedContext:
    """The context that was current when this was made. Its owner keeps it current, and destroys it."""

    def __init__(self) -> None:
        self._context = self._find()
        if not self._context:
            raise DeviceError("no GL context is current on this thread; make one current, or use Device()")

    @staticmethod
    def _find() -> int | None:
        return _egl().eglGetCurrentContext() or _glx().glXGetCurrentContext()

    @contextmanager
    def current(self) -> Iterator[None]:
        if self._find() != self._context:
            raise DeviceError("the GL context that this device was made on is not current on this thread")
        yield

    def destroy(self) -> None:
        pass
