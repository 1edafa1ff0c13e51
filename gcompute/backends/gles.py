"""The OpenGL ES 3.1 back end, on moderngl."""

import ctypes
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import c_char_p, c_int, c_int64, c_ssize_t, c_uint, c_void_p
from functools import cache, partial
from typing import Any

import moderngl
import numpy as np

from gcompute.backends import egl
from gcompute.backends.base import Backend, Fence
from gcompute.backends.commands import Block, Command, Copy, Dispatch, Pipeline, Recording, Shader, barriers
from gcompute.backends.info import DeviceInfo, Kind, Limits
from gcompute.backends.interrupts import uninterrupted
from gcompute.core.errors import DeviceError, UnsupportedError

_RENDERER, _VERSION, _TEXTURE0, _TEXTURE_BUFFER, _COPY_BUFFER = 0x1F01, 0x1F02, 0x84C0, 0x8C2A, 0x8F36
_OUT_OF_MEMORY, _CONTEXT_LOST = 0x505, 0x507
_MAP_READ, _MAP_REPLACE, _MAP_UNSYNCHRONIZED = 0x1, 0x2 | 0x4, 0x20
_COMMANDS_COMPLETE, _FLUSH, _TIMEOUT_EXPIRED, _SECOND = 0x9117, 0x1, 0x911B, 10**9
_STREAM_READ = 0x88E1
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
        self.new_store = egl.function("glBufferData", None, c_uint, c_ssize_t, c_void_p, c_uint)
        self.new_sync = egl.function("glFenceSync", c_void_p, c_uint, c_uint)
        self.wait_sync = egl.function("glClientWaitSync", c_uint, c_void_p, c_uint, ctypes.c_uint64)
        self.delete_sync = egl.function("glDeleteSync", None, c_void_p)
        self.flush = egl.function("glFlush", None)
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
    store = moderngl._store  # noqa: SLF001 (moderngl has no public way to read it without making one)
    default = store.default_context
    moderngl.init_context(egl.Loader())
    context, store.default_context = moderngl.get_context(), default
    return context


class GlesBackend(Backend):
    def __init__(
        self, owner: egl.HeadlessContext | egl.BorrowedContext, index: int = 0, context: moderngl.Context | None = None
    ) -> None:
        self._owner, self._gl = owner, _Calls()
        self._mapped: Block | None = None
        self._reached: Fence = 0
        self._syncs: deque[tuple[Fence, int]] = deque()  # made only on demand, as each costs a flush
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

    def _may_release(self, fence: Fence) -> bool:
        return True  # the driver itself keeps a deleted object until its commands have ended

    def _allocate(self, nbytes: int, staging: bool) -> tuple[Block, Callable[[], object]]:
        # llvmpipe compiles a shader again for each mix of buffers whose sizes are powers of two, so none is.
        buffer = self.context.buffer(reserve=nbytes + 16, dynamic=True)
        if staging:  # this usage puts it in the host's cached memory
            self._gl.bind_buffer(_COPY_BUFFER, buffer.glo)
            self._gl.new_store(_COPY_BUFFER, buffer.size, None, _STREAM_READ)
        try:
            self._check(f"allocating {nbytes:,} bytes")
        except DeviceError:
            buffer.release()
            raise
        return Block(buffer, 0, nbytes), buffer.release

    @contextmanager
    def mapped(self, block: Block, write: bool, idle: bool = False) -> Iterator[np.ndarray]:
        self._unmap()
        self._mapped = block
        self._gl.bind_buffer(_COPY_BUFFER, block.buffer.glo)
        access = _MAP_REPLACE | idle * _MAP_UNSYNCHRONIZED if write else _MAP_READ
        address = self._gl.map(_COPY_BUFFER, block.offset, block.nbytes, access)
        self._check("mapping a buffer")
        if not address:
            raise DeviceError("the driver could not map a buffer")
        memory = np.asarray((ctypes.c_uint8 * block.nbytes).from_address(address))
        # A GPU's mapped memory may be uncached, where only sequential access is quick. Idle blocks get no other.
        local = memory if self.info.is_software or idle else np.empty_like(memory) if write else memory.copy()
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

    def record(self, commands: Sequence[Command]) -> Recording:
        """GL has no command buffers, so the recording is a list of calls with their arguments ready."""
        gl, dispatches = self._gl, [command for command in commands if isinstance(command, Dispatch)]
        parameters, offsets = self._upload_parameters(dispatches)
        count = sum(dispatch.pipeline.shader.accesses.count("fetch") for dispatch in dispatches)
        textures = (c_uint * count)()
        gl.new_textures(count, textures)
        calls: list[Callable[[], Any]] = []
        recording = self._own(Recording(commands, parameters, calls), partial(gl.delete_textures, count, textures))
        barrier = partial(self.context.memory_barrier, _BARRIER)
        unused_textures, unused_offsets = iter(textures), iter(offsets)
        for command, wait in zip(commands, barriers(commands), strict=True):
            calls += [barrier] * wait
            if isinstance(command, Copy):
                source, target = command
                where = {"read_offset": source.offset, "write_offset": target.offset}
                calls.append(partial(self.context.copy_buffer, target.buffer, source.buffer, source.nbytes, **where))
            else:
                assert parameters
                uniforms = parameters.part(next(unused_offsets), len(command.parameters))
                calls += self._dispatching(command, uniforms, unused_textures)
        calls += [barrier, partial(gl.active_texture, _TEXTURE0)]
        self._check("preparing dispatches")
        return recording

    def _dispatching(self, dispatch: Dispatch, uniforms: Block, textures: Iterator[int]) -> Iterator[Callable[[], Any]]:
        gl = self._gl
        for slot, ((block, texel), access) in enumerate(dispatch.operands()):
            if access == "fetch":
                bind = partial(gl.bind_texture, _TEXTURE_BUFFER, next(textures))
                bind()
                gl.texture_range(_TEXTURE_BUFFER, _FORMATS[texel], block.buffer.glo, block.offset, block.nbytes)
                yield from (partial(gl.active_texture, _TEXTURE0 + slot), bind)
            else:
                yield partial(block.buffer.bind_to_storage_buffer, slot, offset=block.offset, size=block.nbytes)
        yield partial(uniforms.buffer.bind_to_uniform_block, 0, offset=uniforms.offset, size=uniforms.nbytes)
        yield partial(dispatch.pipeline.handle.run, *dispatch.groups)

    def submit(self, *recordings: Recording) -> Fence:
        self.submitted += 1
        try:
            for recording in recordings:
                for call in recording.handle:
                    call()
        except KeyboardInterrupt:
            self.context.memory_barrier(_BARRIER)
            raise
        return self.submitted

    @property
    def _flushed(self) -> Fence:
        """The latest fence that has, or had, a sync object."""
        return self._syncs[-1][0] if self._syncs else self._reached

    def flush(self) -> None:
        if self.submitted > self._flushed:
            self._syncs.append((self.submitted, self._gl.new_sync(_COMMANDS_COMPLETE, 0)))
            self._gl.flush()

    def _advance(self, fence: Fence, nanoseconds: int) -> bool:
        """Pass the sync objects up to a fence, giving each so long. Returns whether it was reached."""
        if fence > self._flushed:
            self.flush()
        while self._reached < fence:
            covered, sync = self._syncs[0]
            if self._gl.wait_sync(sync, _FLUSH, nanoseconds) == _TIMEOUT_EXPIRED:
                return False
            self._reached = covered
            self._syncs.popleft()
            self._gl.delete_sync(sync)
            self._check("running")
        return True

    def reached(self, fence: Fence) -> bool:
        return self._advance(fence, 0)

    def wait(self, fence: Fence) -> None:
        while not self._advance(fence, _SECOND):
            pass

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
