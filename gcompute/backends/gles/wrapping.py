"""A moderngl object for a GL context, for the applications that share textures with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_uint
from typing import Any

from gcompute.backends.gles import egl
from gcompute.backends.gles.gl import Calls
from gcompute.backends.interrupts import uninterrupted
from gcompute.core.errors import require

_BLEND_FACTORS = 0x80C9, 0x80C8, 0x80CB, 0x80CA  # of the source's and the target's colours, then of their alphas
_FIXED_RESTART, _RESTART, _RESTART_INDEX, _SEAMLESS_CUBES = 0x8D69, 0x8F9D, 0x8F9E, 0x884F
_FRAMEBUFFERS = {0x8CA8: 0x8CAA, 0x8CA9: 0x8CA6}  # to read and to draw: each target, and the name of its binding


def wrap_current(gl: Calls) -> Any:
    """It leaves the context's state, and moderngl's default context, as the caller set them."""
    moderngl = require("moderngl", "textures")
    store = moderngl._store  # noqa: SLF001 (moderngl has no public way to read it without making one)
    with uninterrupted(), _state_kept(gl):  # moderngl calls back into Python, and crashes if that raises
        default = store.default_context
        moderngl.init_context(egl.Loader())
        context, store.default_context = moderngl.get_context(), default
    return context


@contextmanager
def _state_kept(gl: Calls) -> Iterator[None]:
    """Puts back what moderngl's set-up changes."""
    switches = (_FIXED_RESTART,) if gl.is_es else (_FIXED_RESTART, _RESTART, _SEAMLESS_CUBES)
    enabled = {switch: gl.is_enabled(switch) for switch in switches}
    factors = [gl.integer(name) for name in _BLEND_FACTORS]
    framebuffers = {target: gl.integer(binding) for target, binding in _FRAMEBUFFERS.items()}
    restart_index = None if gl.is_es else gl.integer(_RESTART_INDEX)
    try:
        yield
    finally:
        for switch, on in enabled.items():
            (gl.enable if on else gl.disable)(switch)
        egl.function("glBlendFuncSeparate", None, *[c_uint] * 4)(*factors)
        for target, framebuffer in framebuffers.items():
            egl.function("glBindFramebuffer", None, c_uint, c_uint)(target, framebuffer)
        if restart_index is not None:
            egl.function("glPrimitiveRestartIndex", None, c_uint)(restart_index)
        gl.errors()  # it asks OpenGL ES for desktop features
