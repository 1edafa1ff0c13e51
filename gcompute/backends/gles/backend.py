"""An OpenGL ES device. moderngl owns its buffers and shaders; `GL` has the calls that moderngl lacks."""

import ctypes
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice

import moderngl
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
from gcompute.backends.gles import egl
from gcompute.backends.gles.gl import GL
from gcompute.backends.gles.wrapping import wrap_current
from gcompute.backends.info import DeviceInfo, Limits
from gcompute.backends.interrupts import uninterrupted
from gcompute.backends.names import kind_of
from gcompute.backends.switches import disabled, without
from gcompute.core import DeviceError, UnsupportedError

_SECOND = 10**9
_BARRIERS = (
    moderngl.TEXTURE_FETCH_BARRIER_BIT
    | moderngl.PIXEL_BUFFER_BARRIER_BIT
    | moderngl.BUFFER_UPDATE_BARRIER_BIT
    | moderngl.SHADER_STORAGE_BARRIER_BIT
)
_FORMATS = {"r32ui": GL.R32UI, "rg32ui": GL.RG32UI, "rgba32ui": GL.RGBA32UI, "rgba16f": GL.RGBA16F}
_EMPTY_SHADER = b"#version 310 es\nlayout(local_size_x = 1) in;\nvoid main() {}\n"
Call = Callable[[], object]
Owner = egl.HeadlessContext | egl.BorrowedContext


class GlesBackend(Backend):
    """A block's buffer is a `moderngl.Buffer`, and a pipeline's handle is a `moderngl.ComputeShader`."""

    def __init__(self, owner: Owner, index: int = 0, context: moderngl.Context | None = None) -> None:
        self._owner, self._context = owner, context
        self._mapped: Block | None = None
        self._reached: Fence = 0
        self._syncs: deque[tuple[Fence, int]] = deque()  # made only on demand, as each costs a flush
        self._batched = 0.0  # the shares of the work that the driver may be holding back, to submit as one
        with uninterrupted(), owner.current():
            self.gl = gl = GL()
            if gl.version_number < ((3, 1) if gl.is_es else (4, 3)):
                raise DeviceError(f"compute shaders need OpenGL ES 3.1 or OpenGL 4.3; this context is {gl.version}")
            # Not the caller's object, whose `gc_mode` would have it release buffers a second time.
            self._moderngl = wrap_current(gl, standalone=True)
            if not gl.is_es:
                self._require_glsl_es()
            self.info, self.reset_status = self._describe(index), gl.reset_query(self._moderngl.extensions)
            self._errors()
        super().__init__()

    def _require_glsl_es(self) -> None:
        try:
            self._moderngl.compute_shader(_EMPTY_SHADER).release()
        except moderngl.Error as error:
            raise DeviceError(
                f"this context, OpenGL {self.gl.version}, cannot compile GLSL ES 3.10: it needs OpenGL 4.5 or "
                f"ARB_ES3_1_compatibility. The driver says: {_log(error)}"
            ) from error

    def _describe(self, index: int) -> DeviceInfo:
        gl, get = self.gl, self.gl.integer
        binding = min(get(GL.MAX_SHADER_STORAGE_BLOCK_SIZE), 2**31 - 1)
        texels = get(GL.MAX_TEXTURE_BUFFER_SIZE) if "GL_EXT_texture_buffer" in self._moderngl.extensions else 0
        buffers = min(get(GL.MAX_COMPUTE_SHADER_STORAGE_BLOCKS), get(GL.MAX_SHADER_STORAGE_BUFFER_BINDINGS))
        limits = Limits(
            storage_buffers=min(buffers, 16),
            invocations=min(get(GL.MAX_COMPUTE_WORK_GROUP_INVOCATIONS), get(GL.MAX_COMPUTE_WORK_GROUP_SIZE, 0)),
            shared_bytes=get(GL.MAX_COMPUTE_SHARED_MEMORY_SIZE),
            binding_bytes=binding,
            texel_buffers=texels * 4 >= binding,
        )
        return DeviceInfo("gles", index, gl.renderer, gl.version, kind_of(gl.renderer), without(limits, disabled()))

    @property
    def context(self) -> moderngl.Context:
        """The application's object. Unless the caller gave one, it is made when it is first wanted."""
        if self._context is None:
            with self.active():
                self._context = self._context or wrap_current(self.gl, standalone=False)
                self._errors()  # it asks OpenGL ES for desktop features
        return self._context

    @contextmanager
    def _driver(self) -> Iterator[None]:
        with self._owner.current():
            self._unmap()
            yield

    def _unmap(self) -> None:
        """Called on every entry too, since a KeyboardInterrupt can skip any clean-up code."""
        if self._mapped:
            self.gl.glBindBuffer(GL.COPY_READ_BUFFER, self._mapped.buffer.glo)
            self.gl.glUnmapBuffer(GL.COPY_READ_BUFFER)
            lost = "GL_CONTEXT_LOST" in self._errors()  # any other error says that it was not mapped after all
            self._mapped = None
            if lost:
                raise self._lost()

    def _errors(self) -> set[str]:
        """Those since the last call. A lost context may never stop reporting one."""
        return set(islice(iter(lambda: self._moderngl.error, "GL_NO_ERROR"), 8))

    def _check(self, doing: str) -> None:
        errors = self._errors()
        if "GL_CONTEXT_LOST" in errors:
            raise self._lost()
        if "GL_OUT_OF_MEMORY" in errors:
            raise DeviceError(f"the device ran out of memory while {doing}")
        if errors and isinstance(self._owner, egl.HeadlessContext):  # on a borrowed context, perhaps not ours
            raise DeviceError(f"OpenGL ES error {min(errors)} while {doing}")

    def _check_reset(self) -> None:
        """After a reset the results are garbage, and many drivers raise no error until they are asked this."""
        if self.reset_status():
            raise self._lost()

    def _may_release(self, fence: Fence) -> bool:
        return True  # the driver itself keeps a deleted object until its commands have ended

    def _allocate(self, nbytes: int, staging: bool) -> tuple[Block, Callable[[], object]]:
        # llvmpipe compiles a shader again for each mix of buffers whose sizes are powers of two, so none is.
        gl, size = self.gl, nbytes + 16
        vertex_buffer = gl.integer(GL.ARRAY_BUFFER_BINDING)
        try:
            buffer = self._moderngl.buffer(reserve=size, dynamic=True)
        except moderngl.Error as error:  # it got no name for the buffer
            raise self._lost() from error
        finally:
            gl.glBindBuffer(GL.ARRAY_BUFFER, vertex_buffer)
        if staging:  # this usage puts it in the host's cached memory
            gl.glBindBuffer(GL.COPY_READ_BUFFER, buffer.glo)
            gl.glBufferData(GL.COPY_READ_BUFFER, size, None, GL.STREAM_READ)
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
        access = GL.MAP_WRITE_BIT | GL.MAP_INVALIDATE_RANGE_BIT if write else GL.MAP_READ_BIT
        if write and idle:
            access |= GL.MAP_UNSYNCHRONIZED_BIT
        self.gl.glBindBuffer(GL.COPY_READ_BUFFER, block.buffer.glo)
        address = self.gl.glMapBufferRange(GL.COPY_READ_BUFFER, block.offset, block.nbytes, access)
        if not write:
            self._check_reset()
        self._check("mapping a buffer")
        if not address:
            raise DeviceError("the driver could not map a buffer")
        local = memory = np.asarray((ctypes.c_uint8 * block.nbytes).from_address(address))
        # A GPU's mapped memory may be uncached, where only sequential access is quick. Idle blocks get no other.
        if not self.info.is_software and not idle:
            local = np.empty_like(memory) if write else memory.copy()
        yield local
        if write and local is not memory:
            memory[:] = local
        self._unmap()

    def compile(self, shaders: Sequence[Shader]) -> Generator[Pipeline]:
        for shader in shaders:
            try:
                with uninterrupted():  # moderngl calls back into Python, and crashes if that raises
                    program = self._moderngl.compute_shader(shader.source.encode())  # in a str it would seek #include
                    pipeline = self._own(Pipeline(shader, program), program.release)
            except moderngl.Error as error:
                self._check("compiling a shader")
                raise UnsupportedError(f"{self.info.name} could not compile a shader: {_log(error)}") from error
            yield pipeline

    def record(self, commands: Sequence[Command]) -> Recording:
        """GL has no command buffers, so the recording is a list of calls with their arguments ready."""
        gl, dispatches = self.gl, [command for command in commands if isinstance(command, Dispatch)]
        uniforms = self._upload_uniforms(dispatches)
        count = sum(dispatch.pipeline.shader.accesses.count("fetch") for dispatch in dispatches)
        textures = (ctypes.c_uint * count)()
        gl.glGenTextures(count, textures)
        pieces: list[Piece] = []
        recording = self._own(Recording(commands, uniforms, pieces), partial(gl.glDeleteTextures, count, textures))
        barrier, waits = partial(self._moderngl.memory_barrier, _BARRIERS), barriers(commands)
        unused_textures, unused_uniforms = iter(textures), iter(uniforms)
        for run, share in runs_within_a_submit([command.share for command in commands]):
            calls: list[Call] = []
            for i in run:
                if waits[i]:
                    calls.append(barrier)
                if isinstance(command := commands[i], Copy):
                    calls.append(partial(self._copy, command.source, command.target))
                else:
                    calls += self._dispatch_calls(command, next(unused_uniforms), unused_textures)
            pieces.append(Piece([*calls, barrier, partial(gl.glActiveTexture, GL.TEXTURE0)], share))
        self._check("preparing dispatches")
        return recording

    def _copy(self, source: Block, target: Block) -> None:
        self._moderngl.copy_buffer(target.buffer, source.buffer, source.nbytes, source.offset, target.offset)

    def _dispatch_calls(self, dispatch: Dispatch, uniforms: Block, textures: Iterator[int]) -> Iterator[Call]:
        gl, program = self.gl, dispatch.pipeline.handle
        for slot, ((block, texel), access) in enumerate(dispatch.operands()):
            if access == "fetch":
                bind = partial(gl.glBindTexture, GL.TEXTURE_BUFFER, next(textures))
                bind()
                gl.glTexBufferRangeEXT(GL.TEXTURE_BUFFER, _FORMATS[texel], block.buffer.glo, block.offset, block.nbytes)
                yield from (partial(gl.glActiveTexture, GL.TEXTURE0 + slot), bind)
            else:
                yield partial(block.buffer.bind_to_storage_buffer, slot, block.offset, block.nbytes)
        yield partial(uniforms.buffer.bind_to_uniform_block, 0, uniforms.offset, uniforms.nbytes)
        if self.info.is_software:  # the call returns only when the work is done, so it must release the GIL
            yield from (partial(gl.glUseProgram, program.glo), partial(gl.glDispatchCompute, *dispatch.groups, 1))
        else:
            yield partial(program.run, *dispatch.groups)

    def submit(self, *recordings: Recording) -> Fence:
        self.submitted += 1
        try:
            for calls, share in (piece for recording in recordings for piece in recording.pieces):
                if self._batched and self._batched + share > 1:
                    self._end_batch()
                self._batched += share
                for call in calls:
                    call()
        except KeyboardInterrupt:
            self._moderngl.memory_barrier(_BARRIERS)
            raise
        return self.submitted

    def _end_batch(self) -> None:
        """End the driver's submit. Mesa's for Adreno joins up even flushed work, until something waits for it."""
        if self.info.family == "adreno":
            self.gl.glFinish()
        else:
            self.gl.glFlush()
        self._batched = 0.0

    def fill_texture(self, texture: moderngl.Texture, pixels: Block) -> None:
        """Copy rows of pixels, with no gaps between them, from the start of a buffer into the whole of a texture."""
        assert pixels.offset == 0
        alignments = {name: self.gl.integer(name) for name in (GL.PACK_ALIGNMENT, GL.UNPACK_ALIGNMENT)}
        try:
            texture.write(pixels.buffer)
        finally:
            for name, alignment in alignments.items():
                self.gl.glPixelStorei(name, alignment)

    @property
    def _flushed(self) -> Fence:
        """The latest fence that has, or had, a sync object."""
        return self._syncs[-1][0] if self._syncs else self._reached

    def flush(self) -> None:
        if self.submitted > self._flushed:
            self._syncs.append((self.submitted, self.gl.glFenceSync(GL.SYNC_GPU_COMMANDS_COMPLETE, 0)))
            self.gl.glFlush()

    def _advance(self, fence: Fence, nanoseconds: int) -> bool:
        """Pass the sync objects up to a fence, giving each so long. Returns whether it was reached."""
        if fence > self._flushed:
            self.flush()
        while self._reached < fence:
            covered, sync = self._syncs[0]
            if self.gl.glClientWaitSync(sync, GL.SYNC_FLUSH_COMMANDS_BIT, nanoseconds) == GL.TIMEOUT_EXPIRED:
                if nanoseconds:  # a reset may leave it unsignalled for good
                    self._check_reset()
                return False
            self._reached = covered
            self._syncs.popleft()
            self.gl.glDeleteSync(sync)
            self._check_reset()
            self._check("running")
        if self._reached == self.submitted:
            self._batched = 0.0
        return True

    def reached(self, fence: Fence) -> bool:
        return self._advance(fence, 0)

    def wait(self, fence: Fence) -> None:
        while not self._advance(fence, _SECOND):
            pass

    def _destroy(self) -> None:
        self._moderngl.release()
        self._owner.destroy()


def _log(error: moderngl.Error) -> str:
    """The driver's words, without moderngl's underlined heading."""
    return str(error).split("=\n", 1)[-1].strip()
