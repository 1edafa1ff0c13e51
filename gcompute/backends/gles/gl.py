"""The OpenGL entry points that the back end calls. They come through ctypes, so no platform needs a compiled wheel."""

import ctypes
import re
from collections.abc import Callable
from ctypes import byref, c_bool, c_char_p, c_int, c_int64, c_ssize_t, c_uint, c_uint64, c_void_p
from functools import cached_property

from gcompute.backends.gles.egl import function

_RENDERER, _VERSION, _EXTENSIONS, _EXTENSION_COUNT = 0x1F01, 0x1F02, 0x1F03, 0x821D
_COMPUTE_SHADER, _COMPILED, _LINKED = 0x91B9, 0x8B81, 0x8B82
_LOG_BYTES = 1 << 16


class CompileError(Exception):
    """Its text is the driver's log."""


class Calls:
    """For one context, which must be current whenever this is used."""

    def __init__(self) -> None:
        self.error = function("glGetError", c_uint)
        self.enable = function("glEnable", None, c_uint)
        self.disable = function("glDisable", None, c_uint)
        self.is_enabled = function("glIsEnabled", c_bool, c_uint)
        self._string = function("glGetString", c_char_p, c_uint)
        self._get = function("glGetInteger64v", None, c_uint, c_void_p)
        self._get_indexed = function("glGetInteger64i_v", None, c_uint, c_uint, c_void_p)

        self.new_buffers = function("glGenBuffers", None, c_int, c_void_p)
        self.delete_buffers = function("glDeleteBuffers", None, c_int, c_void_p)
        self.bind_buffer = function("glBindBuffer", None, c_uint, c_uint)
        self.bind_range = function("glBindBufferRange", None, c_uint, c_uint, c_uint, c_ssize_t, c_ssize_t)
        self.new_store = function("glBufferData", None, c_uint, c_ssize_t, c_void_p, c_uint)
        self.copy = function("glCopyBufferSubData", None, c_uint, c_uint, c_ssize_t, c_ssize_t, c_ssize_t)
        self.map = function("glMapBufferRange", c_void_p, c_uint, c_ssize_t, c_ssize_t, c_uint)
        self.unmap = function("glUnmapBuffer", c_bool, c_uint)

        self.new_textures = function("glGenTextures", None, c_int, c_void_p)
        self.delete_textures = function("glDeleteTextures", None, c_int, c_void_p)
        self.active_texture = function("glActiveTexture", None, c_uint)
        self.bind_texture = function("glBindTexture", None, c_uint, c_uint)
        self.texture_range = function("glTexBufferRangeEXT", None, c_uint, c_uint, c_uint, c_ssize_t, c_ssize_t)
        self.pixel_store = function("glPixelStorei", None, c_uint, c_int)
        self.write_texture = function("glTexSubImage2D", None, c_uint, *[c_int] * 5, c_uint, c_uint, c_void_p)

        self._new_shader = function("glCreateShader", c_uint, c_uint)
        self._delete_shader = function("glDeleteShader", None, c_uint)
        self._set_source = function("glShaderSource", None, c_uint, c_int, c_void_p, c_void_p)
        self._compile = function("glCompileShader", None, c_uint)
        self._new_program = function("glCreateProgram", c_uint)
        self._attach = function("glAttachShader", None, c_uint, c_uint)
        self._link = function("glLinkProgram", None, c_uint)
        self.delete_program = function("glDeleteProgram", None, c_uint)
        self.use_program = function("glUseProgram", None, c_uint)
        self.dispatch = function("glDispatchCompute", None, c_uint, c_uint, c_uint)

        self.barrier = function("glMemoryBarrier", None, c_uint)
        self.new_sync = function("glFenceSync", c_void_p, c_uint, c_uint)
        self.wait_sync = function("glClientWaitSync", c_uint, c_void_p, c_uint, c_uint64)
        self.delete_sync = function("glDeleteSync", None, c_void_p)
        self.flush = function("glFlush", None)
        self.finish = function("glFinish", None)

        self.renderer, self.version = (self._string(key).decode(errors="replace") for key in (_RENDERER, _VERSION))
        self.is_es = self.version.startswith("OpenGL ES")
        self.version_number = tuple(map(int, re.findall(r"\d+", self.version)[:2]))

    def integer(self, name: int, index: int | None = None) -> int:
        value = c_int64()
        if index is None:
            self._get(name, byref(value))
        else:
            self._get_indexed(name, index, byref(value))
        return value.value

    def errors(self) -> set[int]:
        """Those since the last call. A lost context may never stop reporting one."""
        return {code for _, code in zip(range(8), iter(self.error, 0), strict=False)}

    @cached_property
    def extensions(self) -> set[str]:
        name = function("glGetStringi", c_char_p, c_uint, c_uint)
        return {name(_EXTENSIONS, i).decode() for i in range(self.integer(_EXTENSION_COUNT))}

    @cached_property
    def reset_status(self) -> Callable[[], int]:
        """A call that gives other than 0 if the GPU has been reset."""
        for suffix, offered in (
            ("", self.version_number >= ((3, 2) if self.is_es else (4, 5))),
            ("KHR" if self.is_es else "", "GL_KHR_robustness" in self.extensions),
            ("EXT", "GL_EXT_robustness" in self.extensions),
            ("ARB", "GL_ARB_robustness" in self.extensions),
        ):
            if offered:
                return function(f"glGetGraphicsResetStatus{suffix}", c_uint)
        return lambda: 0

    def program(self, source: str) -> int:
        """A linked compute shader."""
        shader, program = self._new_shader(_COMPUTE_SHADER), self._new_program()
        try:
            self._set_source(shader, 1, byref(c_char_p(source.encode())), None)
            self._compile(shader)
            _require("Shader", shader, _COMPILED)
            self._attach(program, shader)
            self._link(program)
            _require("Program", program, _LINKED)
        except BaseException:
            self.delete_program(program)
            raise
        finally:
            self._delete_shader(shader)  # it lasts as long as the program
        return program


def _require(kind: str, name: int, status: int) -> None:
    reached = c_int()
    function(f"glGet{kind}iv", None, c_uint, c_uint, c_void_p)(name, status, byref(reached))
    if not reached.value:
        log = ctypes.create_string_buffer(_LOG_BYTES)
        function(f"glGet{kind}InfoLog", None, c_uint, c_int, c_void_p, c_void_p)(name, _LOG_BYTES, None, log)
        raise CompileError(log.value.decode(errors="replace"))
