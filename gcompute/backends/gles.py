"""The OpenGL ES 3.1 back end, on moderngl."""

import ctypes
import re
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import c_char_p, c_int, c_int64, c_ssize_t, c_uint, c_void_p
from functools import cache, partial
from typing import Any

import moderngl
import numpy as np

from gcompute.backends import egl
from gcompute.backends.base import (
    Backend,
    Block,
    DeviceInfo,
    Dispatch,
    Kind,
    Limits,
    Pipeline,
    Recording,
    Shader,
    barriers,
)
from gcompute.backends.interrupts import uninterrupted
from gcompute.core.errors import DeviceError, UnsupportedError

_RENDERER, _VERSION, _TEXTURE0, _TEXTURE_BUFFER, _COPY_BUFFER = 0x1F01, 0x1F02, 0x84C0, 0x8C2A, 0x8F36
_OUT_OF_MEMORY, _CONTEXT_LOST = 0x505, 0x507
_MAP_READ, _MAP_REPLACE = 0x1, 0x2 | 0x4
_BARRIER = 0x8 | 0x80 | 0x200 | 0x2000  # texture fetches, pixel buffers, buffer maps and storage buffers
_FORMATS = {"r32ui": 0x8236, "rg32ui": 0x823C, "rgba32ui": 0x8D70, "rgba16f": 0x881A}
_MAX_BLOCKS, _MAX_BINDINGS, _MAX_BLOCK_SIZE = 0x90DB, 0x90DD, 0x90DE
_MAX_INVOCATIONS, _MAX_SHARED, _MAX_TEXELS, _MAX_GROUP_SIZE = 0x90EB, 0x8262, 0x8C2B, 0x91BF
_SOFTWARE = re.compile("llvmpipe|softpipe|swiftshader|software|basic render", re.IGNORECASE)
_DISCRETE = re.compile(r"GeForce|Quadro|NVIDIA (?!Tegra)|Tesla|Radeon.* (RX|Pro|PRO|Instinct) |Arc.* [AB]\d{3}")


class _Calls:
    """The entry points that moderngl does not wrap."""

    def __init__(self) -> None:
        self.error = egl.function("glGetError", c_uint)
        self.string = egl.function("glGetString", c_char_p, c_uint)
        self.get = egl.function("glGetInteger64v", None, c_uint, c_void_p)
        self.get_indexed = egl.function("glGetInteger64i_v", None, c_uint, c_uint, c_void_p)
        self.bind_buffer = egl.function("glBindBuffer", None, c_uint, c_uint)
        self.map = egl.function("glMapBufferRange", c_void_p, c_uint, c_ssize_t, c_ssize_t, c_uint)
        self.unmap = egl.function("glUnmapBuffer", ctypes.c_bool, c_uint)
        self.new_textures = egl.function("glGenTextures", None, c_int, c_void_p)
        self.delete_textures = egl.function("glDeleteTextures", None, c_int, c_void_p)
        self.active_texture = egl.function("glActiveTexture", None, c_uint)
        self.bind_texture = egl.function("glBindTexture", None, c_uint, c_uint)
        self.texture_range = egl.function("glTexBufferRangeEXT", None, c_uint, c_uint, c_uint, c_ssize_t, c_ssize_t)

    def limit(self, name: int, index: int | None = None) -> int:
        value = c_int64()
        if index is None:
            self.get(name, ctypes.byref(value))
        else:
            self.get_indexed(name, index, ctypes.byref(value))
        return value.value


def kind_of(renderer: str) -> Kind:
    """OpenGL does not say what kind of device it drives, so go by the name."""
    if _SOFTWARE.search(renderer):
        return "software"
    return "discrete" if _DISCRETE.search(renderer) else "integrated"


def _wrap_current() -> moderngl.Context:
    """A moderngl object for the current context, leaving moderngl's default context as the caller set it."""
    default = moderngl._store.default_context
    moderngl.init_context(egl.Loader())
    context, moderngl._store.default_context = moderngl.get_context(), default
    return context


class GlesBackend(Backend):
    def __init__(
        self, owner: egl.HeadlessContext | egl.BorrowedContext, index: int = 0, context: moderngl.Context | None = None
    ) -> None:
        self._owner, self._gl = owner, _Calls()
        self._mapped: Block | None = None
        with uninterrupted(), owner.current():
            self.context = context or _wrap_current()
            self.info = self._describe(index)
            self._errors()  # moderngl's set-up asks for desktop features
        super().__init__()

    def _describe(self, index: int) -> DeviceInfo:
        gl = self._gl
        name, version = (gl.string(key).decode(errors="replace") for key in (_RENDERER, _VERSION))
        if self.context.version_code < (310 if version.startswith("OpenGL ES") else 430):
            raise DeviceError(f"compute shaders need OpenGL ES 3.1 or OpenGL 4.3; this context is {version}")
        binding = min(gl.limit(_MAX_BLOCK_SIZE), 2**31 - 1)
        texels = gl.limit(_MAX_TEXELS) if "GL_EXT_texture_buffer" in self.context.extensions else 0
        limits = Limits(
            storage_buffers=min(gl.limit(_MAX_BLOCKS), gl.limit(_MAX_BINDINGS), 16),
            invocations=min(gl.limit(_MAX_INVOCATIONS), gl.limit(_MAX_GROUP_SIZE, 0)),
            shared_bytes=gl.limit(_MAX_SHARED),
            binding_bytes=binding,
            texel_buffers=texels * 4 >= binding,
        )
        return DeviceInfo("gles", index, name, version, kind_of(name), limits)

    @contextmanager
    def _driver(self) -> Iterator[None]:
        with self._owner.current():
            self._unmap()
            yield

    def _unmap(self) -> None:
        """Called on every entry too, since a KeyboardInterrupt can skip any clean-up code."""
        if self._mapped:
            self._gl.bind_buffer(_COPY_BUFFER, self._mapped.buffer.glo)
            self._gl.unmap(_COPY_BUFFER)
            lost = _CONTEXT_LOST in self._errors()  # any other error says that it was not mapped after all
            self._mapped = None
            if lost:
                raise self._lost()

    def _errors(self) -> set[int]:
        return {code for _, code in zip(range(8), iter(self._gl.error, 0), strict=False)}

    def _check(self, doing: str) -> None:
        errors = self._errors()
        if _CONTEXT_LOST in errors:
            raise self._lost()
        if _OUT_OF_MEMORY in errors:
            raise DeviceError(f"the device ran out of memory while {doing}")
        if errors and isinstance(self._owner, egl.HeadlessContext):  # on a borrowed context, perhaps not ours
            raise DeviceError(f"OpenGL ES error {min(errors):#x} while {doing}")

    def _allocate(self, nbytes: int) -> tuple[Block, Callable[[], object]]:
        # llvmpipe compiles a shader again for each mix of buffers whose sizes are powers of two, so none is.
        buffer = self.context.buffer(reserve=nbytes + 16, dynamic=True)
        try:
            self._check(f"allocating {nbytes:,} bytes")
        except DeviceError:
            buffer.release()
            raise
        return Block(buffer, 0, nbytes), buffer.release

    @contextmanager
    def mapped(self, block: Block, write: bool) -> Iterator[np.ndarray]:
        self._unmap()
        self._mapped = block
        self._gl.bind_buffer(_COPY_BUFFER, block.buffer.glo)
        address = self._gl.map(_COPY_BUFFER, block.offset, block.nbytes, _MAP_REPLACE if write else _MAP_READ)
        self._check("mapping a buffer")
        if not address:
            raise DeviceError("the driver could not map a buffer")
        memory = np.asarray((ctypes.c_uint8 * block.nbytes).from_address(address))
        # A GPU's mapped memory may be uncached, where only sequential access is quick.
        local = memory if self.info.is_software else np.empty_like(memory) if write else memory.copy()
        yield local
        if write and local is not memory:
            memory[:] = local
        self._unmap()

    def compile(self, shaders: Sequence[Shader]) -> Generator[Pipeline]:
        for shader in shaders:
            try:
                with uninterrupted():  # moderngl calls back into Python here, and crashes if that raises
                    program = self.context.compute_shader(shader.source)
                    pipeline = self._own(Pipeline(shader, program), program.release)
            except moderngl.Error as error:
                self._check("compiling a shader")
                raise UnsupportedError(f"{self.info.name} could not compile a shader: {error}") from error
            yield pipeline

    def record(self, dispatches: Sequence[Dispatch]) -> Recording:
        """GL has no command buffers, so the recording is a list of calls with their arguments ready."""
        gl = self._gl
        parameters, offsets = self._upload_parameters(dispatches)
        count = sum(dispatch.pipeline.shader.accesses.count("fetch") for dispatch in dispatches)
        textures = (c_uint * count)()
        gl.new_textures(count, textures)
        calls: list[Callable[[], Any]] = []
        recording = self._own(Recording(dispatches, parameters, calls), partial(gl.delete_textures, count, textures))
        barrier, unused = partial(self.context.memory_barrier, _BARRIER), iter(textures)
        for dispatch, offset, wait in zip(dispatches, offsets, barriers(dispatches), strict=True):
            calls += [barrier] * wait
            for slot, ((block, start, nbytes, texel), access) in enumerate(dispatch.operands()):
                start += block.offset
                if access == "fetch":
                    bind = partial(gl.bind_texture, _TEXTURE_BUFFER, next(unused))
                    bind()
                    gl.texture_range(_TEXTURE_BUFFER, _FORMATS[texel], block.buffer.glo, start, nbytes)
                    calls += [partial(gl.active_texture, _TEXTURE0 + slot), bind]
                else:
                    calls.append(partial(block.buffer.bind_to_storage_buffer, slot, offset=start, size=nbytes))
            start, nbytes = parameters.offset + offset, len(dispatch.parameters)
            calls.append(partial(parameters.buffer.bind_to_uniform_block, 0, offset=start, size=nbytes))
            calls.append(partial(dispatch.pipeline.handle.run, *dispatch.groups))
        calls += [barrier, partial(gl.active_texture, _TEXTURE0)]
        self._check("preparing dispatches")
        return recording

    def submit(self, recording: Recording) -> None:
        try:
            for call in recording.handle:
                call()
        except KeyboardInterrupt:
            self.context.memory_barrier(_BARRIER)
            raise

    def time(self, stages: Sequence[Sequence[Dispatch]]) -> list[float]:
        """By the host's clock: OpenGL ES 3.1 has no timer queries."""
        seconds = []
        for recording in [self.record(stage) for stage in stages]:
            self.finish()
            start = time.perf_counter()
            self.submit(recording)
            self.finish()
            seconds.append(time.perf_counter() - start)
        return seconds

    def finish(self) -> None:
        self.context.finish()
        self._check("running")

    def _destroy(self) -> None:
        self._owner.destroy()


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


def open_device(index: int) -> Backend:
    return GlesBackend(egl.HeadlessContext(_usable()[index][0]), index)
