"""The OpenGL calls that moderngl lacks. They go through ctypes, which releases the GIL; moderngl never does."""

import re
from collections.abc import Callable, Collection
from ctypes import byref, c_bool, c_char_p, c_int, c_int64, c_ssize_t, c_uint, c_uint64, c_void_p

from gcompute.backends.gles.egl import function


class GL:
    """For one context, which must be current whenever this is used."""

    RENDERER, VERSION = 0x1F01, 0x1F02
    MAX_COMPUTE_SHADER_STORAGE_BLOCKS, MAX_SHADER_STORAGE_BUFFER_BINDINGS = 0x90DB, 0x90DD
    MAX_COMPUTE_WORK_GROUP_INVOCATIONS, MAX_COMPUTE_WORK_GROUP_SIZE = 0x90EB, 0x91BF
    MAX_COMPUTE_SHARED_MEMORY_SIZE, MAX_SHADER_STORAGE_BLOCK_SIZE, MAX_TEXTURE_BUFFER_SIZE = 0x8262, 0x90DE, 0x8C2B
    ARRAY_BUFFER, ARRAY_BUFFER_BINDING, COPY_READ_BUFFER, STREAM_READ = 0x8892, 0x8894, 0x8F36, 0x88E1
    MAP_READ_BIT, MAP_WRITE_BIT, MAP_INVALIDATE_RANGE_BIT, MAP_UNSYNCHRONIZED_BIT = 0x1, 0x2, 0x4, 0x20
    TEXTURE0, TEXTURE_BUFFER = 0x84C0, 0x8C2A
    R32UI, RG32UI, RGBA32UI, RGBA16F = 0x8236, 0x823C, 0x8D70, 0x881A
    SYNC_GPU_COMMANDS_COMPLETE, SYNC_FLUSH_COMMANDS_BIT, TIMEOUT_EXPIRED = 0x9117, 0x1, 0x911B
    PACK_ALIGNMENT, UNPACK_ALIGNMENT = 0xD05, 0xCF5
    BLEND_SRC_RGB, BLEND_DST_RGB, BLEND_SRC_ALPHA, BLEND_DST_ALPHA = 0x80C9, 0x80C8, 0x80CB, 0x80CA
    PRIMITIVE_RESTART, PRIMITIVE_RESTART_INDEX, PRIMITIVE_RESTART_FIXED_INDEX = 0x8F9D, 0x8F9E, 0x8D69
    READ_FRAMEBUFFER, READ_FRAMEBUFFER_BINDING, TEXTURE_CUBE_MAP_SEAMLESS = 0x8CA8, 0x8CAA, 0x884F

    def __init__(self) -> None:
        self.glGetString = function("glGetString", c_char_p, c_uint)
        self.glGetInteger64v = function("glGetInteger64v", None, c_uint, c_void_p)
        self.glGetInteger64i_v = function("glGetInteger64i_v", None, c_uint, c_uint, c_void_p)
        # Staging memory and ranged maps
        self.glBindBuffer = function("glBindBuffer", None, c_uint, c_uint)
        self.glBufferData = function("glBufferData", None, c_uint, c_ssize_t, c_void_p, c_uint)
        self.glMapBufferRange = function("glMapBufferRange", c_void_p, c_uint, c_ssize_t, c_ssize_t, c_uint)
        self.glUnmapBuffer = function("glUnmapBuffer", c_bool, c_uint)
        # Texture buffers
        self.glGenTextures = function("glGenTextures", None, c_int, c_void_p)
        self.glDeleteTextures = function("glDeleteTextures", None, c_int, c_void_p)
        self.glActiveTexture = function("glActiveTexture", None, c_uint)
        self.glBindTexture = function("glBindTexture", None, c_uint, c_uint)
        self.glTexBufferRangeEXT = function("glTexBufferRangeEXT", None, c_uint, c_uint, c_uint, c_ssize_t, c_ssize_t)
        # Fences
        self.glFenceSync = function("glFenceSync", c_void_p, c_uint, c_uint)
        self.glClientWaitSync = function("glClientWaitSync", c_uint, c_void_p, c_uint, c_uint64)
        self.glDeleteSync = function("glDeleteSync", None, c_void_p)
        self.glFlush = function("glFlush", None)
        # moderngl has these, but would stop every other thread while they block
        self.glFinish = function("glFinish", None)
        self.glUseProgram = function("glUseProgram", None, c_uint)
        self.glDispatchCompute = function("glDispatchCompute", None, c_uint, c_uint, c_uint)
        # To restore the state that moderngl changes
        self.glIsEnabled = function("glIsEnabled", c_bool, c_uint)
        self.glDisable = function("glDisable", None, c_uint)
        self.glBlendFuncSeparate = function("glBlendFuncSeparate", None, c_uint, c_uint, c_uint, c_uint)
        self.glBindFramebuffer = function("glBindFramebuffer", None, c_uint, c_uint)
        self.glPrimitiveRestartIndex = function("glPrimitiveRestartIndex", None, c_uint)
        self.glPixelStorei = function("glPixelStorei", None, c_uint, c_int)

        self.renderer = self.glGetString(GL.RENDERER).decode(errors="replace")
        self.version = self.glGetString(GL.VERSION).decode(errors="replace")
        self.is_es = self.version.startswith("OpenGL ES")
        self.version_number = tuple(map(int, re.findall(r"\d+", self.version)[:2]))

    def integer(self, name: int, index: int | None = None) -> int:
        value = c_int64()
        if index is None:
            self.glGetInteger64v(name, byref(value))
        else:
            self.glGetInteger64i_v(name, index, byref(value))
        return value.value

    def reset_query(self, extensions: Collection[str]) -> Callable[[], int]:
        """A call that gives other than 0 if the GPU has been reset."""
        for suffix, offered in (
            ("", self.version_number >= ((3, 2) if self.is_es else (4, 5))),
            ("KHR" if self.is_es else "", "GL_KHR_robustness" in extensions),
            ("EXT", "GL_EXT_robustness" in extensions),
            ("ARB", "GL_ARB_robustness" in extensions),
        ):
            if offered:
                return function(f"glGetGraphicsResetStatus{suffix}", c_uint)
        return lambda: 0
