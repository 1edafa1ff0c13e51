"""The OpenGL ES 3.1 back end."""

import ctypes
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import c_uint
from functools import cache, partial
from typing import Any

import numpy as np

from gcompute.backends.base import Backend, Fence
from gcompute.backends.commands import (
    Block,
    Command,
    Copy,
    Dispatch,
    Piece,
    Pipeline,
    Recording,
    Shader,
    barriers,
    runs_within_a_submit,
)
from gcompute.backends.gles import egl, wrapping
from gcompute.backends.gles.gl import Calls, CompileError
from gcompute.backends.info import DeviceInfo, Limits
from gcompute.backends.interrupts import uninterrupted
from gcompute.backends.names import kind_of
from gcompute.core.errors import DeviceError, UnsupportedError

_TEXTURE0, _TEXTURE_2D, _TEXTURE_BUFFER = 0x84C0, 0xDE1, 0x8C2A
_COPY_BUFFER, _COPY_TARGET, _STORAGE_BUFFER, _UNIFORM_BUFFER, _PIXEL_BUFFER = 0x8F36, 0x8F37, 0x90D2, 0x8A11, 0x88EC
_OUT_OF_MEMORY, _CONTEXT_LOST = 0x505, 0x507
_MAP_READ, _MAP_REPLACE, _MAP_UNSYNCHRONIZED = 0x1, 0x2 | 0x4, 0x20
_COMMANDS_COMPLETE, _FLUSH, _TIMEOUT_EXPIRED, _SECOND = 0x9117, 0x1, 0x911B, 10**9
_STREAM_READ, _DYNAMIC_DRAW = 0x88E1, 0x88E8
_BARRIER = 0x8 | 0x80 | 0x200 | 0x2000  # texture fetches, pixel buffers, buffer maps and storage buffers
_FORMATS = {"r32ui": 0x8236, "rg32ui": 0x823C, "rgba32ui": 0x8D70, "rgba16f": 0x881A}
_ROW_ALIGNMENT = 0xCF5
_PIXEL_FORMATS = {1: 0x1903, 2: 0x8227, 3: 0x1907, 4: 0x1908}  # by the number of components
_PIXEL_TYPES = {"f1": 0x1401, "f2": 0x140B, "f4": 0x1406}  # by moderngl's dtype
_MAX_BLOCKS, _MAX_BINDINGS, _MAX_BLOCK_SIZE = 0x90DB, 0x90DD, 0x90DE
_MAX_INVOCATIONS, _MAX_SHARED, _MAX_TEXELS, _MAX_GROUP_SIZE = 0x90EB, 0x8262, 0x8C2B, 0x91BF
_EMPTY_SHADER = "#version 310 es\nlayout(local_size_x = 1) in;\nvoid main() {}\n"
Call = Callable[[], object]


class GlesBackend(Backend):
    """A block's buffer is a `c_uint` that holds its GL name."""

    def __init__(self, owner: egl.HeadlessContext | egl.BorrowedContext, index: int = 0, context: Any = None) -> None:
        self._owner, self._context = owner, context
        self._mapped: Block | None = None
        self._reached: Fence = 0
        self._syncs: deque[tuple[Fence, int]] = deque()  # made only on demand, as each costs a flush
        self._gathered = 0.0  # the shares of the work that the driver may be holding back, to submit as one
        with uninterrupted(), owner.current():
            self.gl = Calls()
            self._check_version()
            self.info = self._describe(index)
            self.gl.errors()
        super().__init__()

    def _check_version(self) -> None:
        gl = self.gl
        if gl.version_number < ((3, 1) if gl.is_es else (4, 3)):
            raise DeviceError(f"compute shaders need OpenGL ES 3.1 or OpenGL 4.3; this context is {gl.version}")
        if not gl.is_es:
            try:
                gl.delete_program(gl.program(_EMPTY_SHADER))
            except CompileError as error:
                raise DeviceError(
                    f"this context, OpenGL {gl.version}, cannot compile GLSL ES 3.10: it needs OpenGL 4.5 or "
                    f"ARB_ES3_1_compatibility. The driver says: {error}"
                ) from error

    def _describe(self, index: int) -> DeviceInfo:
        gl = self.gl
        binding = min(gl.integer(_MAX_BLOCK_SIZE), 2**31 - 1)
        texels = gl.integer(_MAX_TEXELS) if "GL_EXT_texture_buffer" in gl.extensions else 0
        limits = Limits(
            storage_buffers=min(gl.integer(_MAX_BLOCKS), gl.integer(_MAX_BINDINGS), 16),
            invocations=min(gl.integer(_MAX_INVOCATIONS), gl.integer(_MAX_GROUP_SIZE, 0)),
            shared_bytes=gl.integer(_MAX_SHARED),
            binding_bytes=binding,
            texel_buffers=texels * 4 >= binding,
        )
        return DeviceInfo("gles", index, gl.renderer, gl.version, kind_of(gl.renderer), limits)

    @property
    def context(self) -> Any:
        """The `moderngl.Context`. Unless the caller gave one, it is made when it is first wanted."""
        if self._context is None:
            with self.active():
                self._context = self._context or wrapping.wrap_current(self.gl)
        return self._context

    @contextmanager
    def _driver(self) -> Iterator[None]:
        with self._owner.current():
            self._unmap()
            yield

    def _unmap(self) -> None:
        """Called on every entry too, since a KeyboardInterrupt can skip any clean-up code."""
        if self._mapped:
            self.gl.bind_buffer(_COPY_BUFFER, self._mapped.buffer)
            self.gl.unmap(_COPY_BUFFER)
            lost = _CONTEXT_LOST in self.gl.errors()  # any other error says that it was not mapped after all
            self._mapped = None
            if lost:
                raise self._lost()

    def _check(self, doing: str) -> None:
        errors = self.gl.errors()
        if _CONTEXT_LOST in errors:
            raise self._lost()
        if _OUT_OF_MEMORY in errors:
            raise DeviceError(f"the device ran out of memory while {doing}")
        if errors and isinstance(self._owner, egl.HeadlessContext):  # on a borrowed context, perhaps not ours
            raise DeviceError(f"OpenGL ES error {min(errors):#x} while {doing}")

    def _check_results(self) -> None:
        """After a reset the results are garbage, and many drivers raise no error until they are asked this."""
        if self.gl.reset_status():
            raise self._lost()

    def _may_release(self, fence: Fence) -> bool:
        return True  # the driver itself keeps a deleted object until its commands have ended

    def _allocate(self, nbytes: int, staging: bool) -> tuple[Block, Callable[[], object]]:
        gl, buffer = self.gl, c_uint()
        gl.new_buffers(1, ctypes.byref(buffer))
        free = partial(gl.delete_buffers, 1, ctypes.byref(buffer))
        gl.bind_buffer(_COPY_BUFFER, buffer)
        # llvmpipe compiles a shader again for each mix of buffers whose sizes are powers of two, so none is.
        # The staging usage puts it in the host's cached memory.
        gl.new_store(_COPY_BUFFER, nbytes + 16, None, _STREAM_READ if staging else _DYNAMIC_DRAW)
        try:
            self._check(f"allocating {nbytes:,} bytes")
        except DeviceError:
            free()
            raise
        return Block(buffer, 0, nbytes), free

    @contextmanager
    def mapped(self, block: Block, write: bool, idle: bool = False) -> Iterator[np.ndarray]:
        self._unmap()
        self._mapped = block
        self.gl.bind_buffer(_COPY_BUFFER, block.buffer)
        access = _MAP_REPLACE | idle * _MAP_UNSYNCHRONIZED if write else _MAP_READ
        address = self.gl.map(_COPY_BUFFER, block.offset, block.nbytes, access)
        if not write:
            self._check_results()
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
                with uninterrupted():
                    program = self.gl.program(shader.source)
                    pipeline = self._own(Pipeline(shader, program), partial(self.gl.delete_program, program))
            except CompileError as error:
                self._check("compiling a shader")
                raise UnsupportedError(f"{self.info.name} could not compile a shader: {error}") from error
            yield pipeline

    def record(self, commands: Sequence[Command]) -> Recording:
        """GL has no command buffers, so the recording is a list of calls with their arguments ready."""
        gl, dispatches = self.gl, [command for command in commands if isinstance(command, Dispatch)]
        parameters, offsets = self._upload_parameters(dispatches)
        count = sum(dispatch.pipeline.shader.accesses.count("fetch") for dispatch in dispatches)
        textures = (c_uint * count)()
        gl.new_textures(count, textures)
        pieces: list[Piece] = []
        recording = self._own(Recording(commands, parameters, pieces), partial(gl.delete_textures, count, textures))
        barrier, waits = partial(gl.barrier, _BARRIER), barriers(commands)
        unused_textures, unused_offsets = iter(textures), iter(offsets)
        for run, share in runs_within_a_submit([command.share for command in commands]):
            calls: list[Call] = []
            for i in run:
                calls += [barrier] * waits[i]
                if isinstance(command := commands[i], Copy):
                    calls += self._copying(command.source, command.target)
                else:
                    assert parameters
                    uniforms = parameters.part(next(unused_offsets), len(command.parameters))
                    calls += self._dispatching(command, uniforms, unused_textures)
            pieces.append(Piece([*calls, barrier, partial(gl.active_texture, _TEXTURE0)], share))
        self._check("preparing dispatches")
        return recording

    def _copying(self, source: Block, target: Block) -> Iterator[Call]:
        gl = self.gl
        yield partial(gl.bind_buffer, _COPY_BUFFER, source.buffer)
        yield partial(gl.bind_buffer, _COPY_TARGET, target.buffer)
        yield partial(gl.copy, _COPY_BUFFER, _COPY_TARGET, source.offset, target.offset, source.nbytes)

    def _dispatching(self, dispatch: Dispatch, uniforms: Block, textures: Iterator[int]) -> Iterator[Call]:
        gl = self.gl
        for slot, ((block, texel), access) in enumerate(dispatch.operands()):
            if access == "fetch":
                bind = partial(gl.bind_texture, _TEXTURE_BUFFER, next(textures))
                bind()
                gl.texture_range(_TEXTURE_BUFFER, _FORMATS[texel], block.buffer, block.offset, block.nbytes)
                yield from (partial(gl.active_texture, _TEXTURE0 + slot), bind)
            else:
                yield partial(gl.bind_range, _STORAGE_BUFFER, slot, block.buffer, block.offset, block.nbytes)
        yield partial(gl.bind_range, _UNIFORM_BUFFER, 0, uniforms.buffer, uniforms.offset, uniforms.nbytes)
        yield partial(gl.use_program, dispatch.pipeline.handle)
        yield partial(gl.dispatch, *dispatch.groups, 1)

    def submit(self, *recordings: Recording) -> Fence:
        self.submitted += 1
        try:
            for calls, share in (piece for recording in recordings for piece in recording.pieces):
                if self._gathered and self._gathered + share > 1:
                    self._hand_over()
                self._gathered += share
                for call in calls:
                    call()
        except KeyboardInterrupt:
            self.gl.barrier(_BARRIER)
            raise
        return self.submitted

    def _hand_over(self) -> None:
        """End the driver's submit. Mesa's for Adreno joins up even flushed work, until something waits for it."""
        (self.gl.finish if self.info.family == "adreno" else self.gl.flush)()
        self._gathered = 0.0

    def fill_texture(self, texture: Any, pixels: Block) -> None:
        """Copy rows of pixels, with no gaps between them, into the whole of a `moderngl.Texture` that is in use."""
        gl, alignment = self.gl, self.gl.integer(_ROW_ALIGNMENT)
        layout = _PIXEL_FORMATS[texture.components], _PIXEL_TYPES[texture.dtype]
        with uninterrupted():
            gl.bind_buffer(_PIXEL_BUFFER, pixels.buffer)
            gl.pixel_store(_ROW_ALIGNMENT, 1)
            gl.write_texture(_TEXTURE_2D, 0, 0, 0, *texture.size, *layout, pixels.offset)
            gl.pixel_store(_ROW_ALIGNMENT, alignment)
            gl.bind_buffer(_PIXEL_BUFFER, 0)

    @property
    def _flushed(self) -> Fence:
        """The latest fence that has, or had, a sync object."""
        return self._syncs[-1][0] if self._syncs else self._reached

    def flush(self) -> None:
        if self.submitted > self._flushed:
            self._syncs.append((self.submitted, self.gl.new_sync(_COMMANDS_COMPLETE, 0)))
            self.gl.flush()

    def _advance(self, fence: Fence, nanoseconds: int) -> bool:
        """Pass the sync objects up to a fence, giving each so long. Returns whether it was reached."""
        if fence > self._flushed:
            self.flush()
        while self._reached < fence:
            covered, sync = self._syncs[0]
            if self.gl.wait_sync(sync, _FLUSH, nanoseconds) == _TIMEOUT_EXPIRED:
                if nanoseconds:  # a reset may leave it unsignalled for good
                    self._check_results()
                return False
            self._reached = covered
            self._syncs.popleft()
            self.gl.delete_sync(sync)
            self._check_results()
            self._check("running")
        if self._reached == self.submitted:
            self._gathered = 0.0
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
